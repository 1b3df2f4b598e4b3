"""Codes for histograms: bins of about equal weight, and narrower ones along a long tail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.data.binned import MAX_BINS, BinnedData, Bins, Entries
from aranya.data.communicator import SINGLE_WORKER, Communicator
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.draws import drawn_rows
from aranya.data.ranks import kept_levels, rank, rank_short_columns
from aranya.data.table import Matrix, column_blocks, stacked, take_columns, take_rows
from aranya.progress import tracked
from aranya.threads import map_in_threads

_SAMPLE_ROWS = 200_000
# A column of many distinct values is cut at quantiles, which a smaller sample tells as well.
_QUANTILE_SAMPLE_CELLS = 2**21
_FEWEST_QUANTILE_ROWS = 25_000  # a hundred for each bin
_MANY_VALUES = 16 * MAX_BINS
_ROWS_WORTH_THREADS = 20_000  # shorter columns spend their time in Python, under its lock
# Distances from the median at which a tail is cut, in widths of the middle 90%. A normal column ends before the first.
_TAIL_STEPS = np.append(1.4567, np.full(200, 1.2)).cumprod()
_BINS_PER_TAIL_CUT = 8
_LARGEST = 1.7e308
_STEPS_PAST_A_SAMPLE = 5  # the whole table's tail reaches about this much further than a small sample's


class _Tally(NamedTuple):
    """A column's distinct values in order, without NaN."""

    distinct: np.ndarray
    cumulative: np.ndarray  # the weight of the rows under each, and last that of all. These are whole numbers

    @classmethod
    def of_masses(cls, distinct: np.ndarray, masses: np.ndarray) -> "_Tally":
        return cls(distinct, np.append(0, masses.cumsum()))

    @property
    def masses(self) -> np.ndarray:
        return self.cumulative[1:] - self.cumulative[:-1]


@dataclass(frozen=True, eq=False)
class _Sample:
    """The rows of a table that its bins are found on."""

    table: Matrix
    repeats: np.ndarray | None
    rows: np.ndarray
    quantile_rows: np.ndarray  # those of them that are enough for a column of many values

    @classmethod
    def of(
        cls, table: Matrix, repeats: np.ndarray | None, row_ids: np.ndarray | None, communicator: Communicator
    ) -> "_Sample":
        """Draw from every worker's rows. Whether a row is drawn depends on its id alone."""
        n_rows, n_columns = table.shape
        total_rows = int(communicator.sum(n_rows))
        rows = drawn_rows(0, n_rows, row_ids, _SAMPLE_ROWS / total_rows)
        ids = rows.astype(np.uint32) if row_ids is None else row_ids[rows]
        if communicator.size > 1 or (scipy.sparse.issparse(table) and len(rows) < n_rows):
            part = (take_rows(table, rows), None if repeats is None else repeats[rows], ids)
            tables, all_repeats, all_ids = zip(*communicator.gather(part), strict=True)
            table = stacked(tables)
            repeats = None if repeats is None else np.concatenate(all_repeats)
            ids = np.concatenate(all_ids)
            rows = np.arange(len(ids))
        size = max(_FEWEST_QUANTILE_ROWS, _QUANTILE_SAMPLE_CELLS // n_columns)
        is_smaller = size <= len(rows) / 2  # or else trying it first would cost more than it saves
        quantile_rows = rows[drawn_rows(0, len(ids), ids, size / total_rows)] if is_smaller else rows
        return cls(table.tocsc() if scipy.sparse.issparse(table) else table, repeats, rows, quantile_rows)

    @property
    def has_two_sizes(self) -> bool:
        return len(self.quantile_rows) < len(self.rows)


def bin_table(
    table: Matrix,
    categorical: np.ndarray,
    max_bins: int,
    repeats: np.ndarray | None,
    threads: int,
    row_ids: np.ndarray | None = None,
    communicator: Communicator = SINGLE_WORKER,
    coder: Callable[[Matrix, Bins, int], BinnedData] | None = None,  # in the place of `apply_bins`
) -> BinnedData:
    """Find bins on a sample of every worker's rows, and code these. `repeats` are whole-number weights."""
    sample = _Sample.of(table, repeats, row_ids, communicator)
    if scipy.sparse.issparse(table):
        bins = Bins.of(*_sparse_edges(sample, max_bins), categorical)
        if communicator.size == 1 and sample.table.shape == table.shape:
            table = sample.table  # which is by column already
    else:
        bins = Bins.from_edges(_dense_edges(sample, categorical, max_bins, threads), categorical)
    del sample
    return (coder or apply_bins)(table, bins, threads)


def _dense_edges(sample: _Sample, categorical: np.ndarray, max_bins: int, threads: int) -> list[np.ndarray]:
    def tallies_on(rows: np.ndarray, features: list[int]) -> Iterator[tuple[int, _Tally]]:
        repeats = None if sample.repeats is None else sample.repeats[rows]
        columns = take_columns(sample.table, features, rows if len(rows) < len(sample.table) else None)
        for feature, values in zip(features, columns, strict=True):
            yield feature, _tally(values, repeats)

    def edges_of_block(features: range) -> list[np.ndarray]:
        edges = {}
        if sample.has_two_sizes:
            numbers = [feature for feature in features if not categorical[feature]]
            for feature, tally in tallies_on(sample.quantile_rows, numbers):
                if len(tally.distinct) >= _MANY_VALUES:
                    edges[feature] = _quantile_bounds(tally, max_bins)
        for feature, tally in tallies_on(sample.rows, [feature for feature in features if feature not in edges]):
            if categorical[feature]:
                edges[feature] = tally.distinct[kept_levels(tally.masses, MAX_BINS)]
            else:
                edges[feature] = _upper_bounds(tally, max_bins)
        return [edges[feature] for feature in features]

    threads = threads if len(sample.rows) > _ROWS_WORTH_THREADS else 1
    blocks = map_in_threads(edges_of_block, column_blocks(len(categorical), threads), threads)
    return [edges for block in blocks for edges in block]


def _sparse_edges(sample: _Sample, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all columns' edges, and how many each has.

    A column with fewer entries than bins gets a bin for each value. There may be millions, so they go together.
    """
    table = sample.table
    repeats = sample.repeats
    sizes = np.diff(table.indptr)
    is_short = sizes < min(max_bins, table.shape[0])
    short = np.flatnonzero(is_short & (sizes > 0))
    counts = np.ones(len(sizes), np.intp)
    distinct, counts[short], _ = rank_short_columns(table[:, short])
    next_values = np.roll(distinct, -1)
    owners = short.repeat(counts[short])
    next_values[counts[short].cumsum() - 1] = np.nan
    is_short[owners[_single(distinct) == _single(next_values)]] = False
    bounds = np.where(np.isnan(next_values), np.inf, _midway(distinct, next_values))

    total = len(sample.rows) if repeats is None else repeats.sum()
    is_quantile_row = np.zeros(table.shape[0], bool)
    is_quantile_row[sample.quantile_rows] = True
    quantile_total = len(sample.quantile_rows) if repeats is None else repeats[sample.quantile_rows].sum()

    def tally_of(values: np.ndarray, rows: np.ndarray, total: float) -> _Tally:
        weights = None if repeats is None else repeats[rows]
        return _with_zeros(_tally(values, weights), total - (len(rows) if weights is None else weights.sum()))

    def edges_of(feature: int) -> np.ndarray:
        stored = slice(table.indptr[feature], table.indptr[feature + 1])
        values = table.data[stored]
        rows = table.indices[stored]
        if sample.has_two_sizes and len(rows) + 1 >= _MANY_VALUES:
            kept = is_quantile_row[rows]
            tally = tally_of(values[kept], rows[kept], quantile_total)
            if len(tally.distinct) >= _MANY_VALUES:
                return _quantile_bounds(tally, max_bins)
        return _upper_bounds(tally_of(values.copy(), rows, total), max_bins)

    long = [edges_of(feature) for feature in np.flatnonzero(~is_short).tolist()]
    counts[~is_short] = [len(bounds) for bounds in long]
    edges = np.full(counts.sum(), np.inf)
    edges[(is_short & (sizes > 0)).repeat(counts)] = bounds[is_short[owners]]
    edges[(~is_short).repeat(counts)] = np.concatenate([[], *long])
    return edges, counts


def apply_bins(table: Matrix, bins: Bins, threads: int) -> BinnedData:
    n_rows, n_features = table.shape
    if isinstance(table, np.ndarray):
        codes = np.empty((n_features, n_rows), np.uint8)
        _core.bin_dense(table, bins, codes, threads)
        return BinnedData(bins, n_rows, codes)
    if isinstance(table, DiskMatrix):
        return BinnedData.of_pieces(bins, n_rows, _coded_pieces(table, bins, threads), table.folder)
    table = table.tocsc()
    codes = np.empty(table.nnz, np.uint8)
    zero_codes = np.empty(n_features, np.uint8)
    _core.bin_entries(table.data, table.indptr, bins, codes, zero_codes, threads)
    return BinnedData(bins, n_rows, codes, Entries.of(table, zero_codes))


def _coded_pieces(table: DiskMatrix, bins: Bins, threads: int) -> Iterator[np.ndarray]:
    for feature, column in enumerate(tracked("Binning", table.columns)):
        feature_bins = bins.of_features(np.array([feature]))
        for values in column.pieces():
            yield apply_bins(values[:, None], feature_bins, threads).codes[0]


def _tally(values: np.ndarray, weights: np.ndarray | None) -> _Tally:
    """Count a column's values. It may sort them in place."""
    if weights is not None:
        ranks = np.empty(len(values), np.uint32)
        distinct = rank(values, ranks)
        masses = np.bincount(ranks, weights, len(distinct) + 1)[:-1]
        return _Tally.of_masses(distinct[masses > 0], masses[masses > 0])
    values.sort()
    values = values[: values.searchsorted(values.dtype.type(np.nan))]
    is_new = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:-1])
    starts = is_new.nonzero()[0]
    return _Tally(values if len(starts) > len(values) else values.take(starts[:-1]), starts)


def _with_zeros(tally: _Tally, zeros: float) -> _Tally:
    """Add the weight of a sparse column's absent rows."""
    if not zeros:
        return tally
    distinct, cumulative = tally
    first = distinct.searchsorted(0)
    last = distinct.searchsorted(0, "right")
    return _Tally(
        np.concatenate([distinct[:first], np.zeros(1, distinct.dtype), distinct[last:]]),
        np.concatenate([cumulative[: first + 1], cumulative[last:] + zeros]),
    )


def _upper_bounds(tally: _Tally, max_bins: int, cuts_tails: bool = True) -> np.ndarray:
    """Cut between neighbours. The last bin has no bound."""
    distinct = tally.distinct
    ends = None
    if len(blurred := _blurred_steps(distinct)):
        ends = np.delete(np.arange(len(distinct)), blurred)
        tally = _Tally(distinct[ends], tally.cumulative[np.append(0, ends + 1)])
    if len(tally.distinct) <= max_bins:
        lasts = np.arange(len(tally.distinct) - 1)
    else:
        lasts = _even_cuts(tally, max_bins)
        if cuts_tails and len(tails := _tail_cuts(tally.distinct, lasts, max_bins // _BINS_PER_TAIL_CUT)):
            lasts = _in_order(np.concatenate([_even_cuts(tally, max_bins - len(tails)), tails]))
    lasts = lasts if ends is None else ends[lasts]
    bounds = _midway(distinct[lasts], distinct[1:][lasts])
    return np.concatenate([bounds, [np.inf]])


def _quantile_bounds(tally: _Tally, max_bins: int) -> np.ndarray:
    """As `_upper_bounds`, from a small sample. It lacks the furthest values, so a long tail is cut past its own."""
    values = tally.distinct
    middle, distances = _tail_distances(values, _even_cuts(tally, max_bins))
    if not len(distances):
        return _upper_bounds(tally, max_bins, cuts_tails=False)
    steps = np.arange(len(distances) - 1)
    earlier_steps = np.maximum(steps - _STEPS_PAST_A_SAMPLE, 0)
    tails = []
    for bounds in (middle - distances, middle + distances):
        places = values.searchsorted(bounds)
        tails.append(bounds[:-1][places[steps + 1] != places[earlier_steps]])  # with a value next to it or just before
    tail = _thinned(np.sort(np.concatenate(tails)), max_bins // _BINS_PER_TAIL_CUT)
    return _in_order(np.concatenate([_upper_bounds(tally, max_bins - len(tail), cuts_tails=False), tail]))


def _even_cuts(tally: _Tally, n_bins: int) -> np.ndarray:
    """Return the last value's place in each but the last of some bins of about equal weight."""
    total = tally.cumulative[-1]
    share = total / n_bins
    n_values = len(tally.distinct)
    if total - n_values + 1 > share and (masses := tally.masses).max() > share:
        return _cuts_around_heavy_values(masses, total, n_bins)
    wanted = np.ceil(np.arange(1, n_bins) * share).astype(tally.cumulative.dtype)
    lasts = tally.cumulative[1:].searchsorted(wanted)
    return _in_order(lasts[lasts < n_values - 1])


def _cuts_around_heavy_values(masses: np.ndarray, total: float, n_bins: int) -> np.ndarray:
    """A value with more than a bin's share fills one bin and no more, which leaves the others to the rest."""
    share = total / n_bins
    n_heavy = 0
    while len(heavy := (masses > share).nonzero()[0]) > n_heavy:
        n_heavy = len(heavy)
        share = (total - masses[heavy].sum()) / (n_bins - n_heavy)
    through = np.minimum(masses, share).cumsum()
    # Cut on both sides of each, and thin the other cuts to make room.
    needed = sorted({*heavy.tolist(), *(heavy - 1).tolist()})[: n_bins - 1]
    is_cut = np.zeros(len(masses) + 1, bool)  # the last entry takes the cut before the first value
    is_cut[through.searchsorted(np.arange(1, n_bins) * (through[-1] / n_bins))] = True
    is_cut[needed] = False
    others = is_cut.nonzero()[0]
    is_cut[others] = False
    is_cut[_thinned(others, n_bins - 1 - len(needed))] = True
    is_cut[needed] = True
    return is_cut[: len(masses) - 1].nonzero()[0]


def _tail_cuts(values: np.ndarray, even_cuts: np.ndarray, limit: int) -> np.ndarray:
    """Return cuts at steadily growing distances from the middle, where bins of equal weight would be very wide."""
    middle, distances = _tail_distances(values, even_cuts)
    if not limit or not len(distances):
        return even_cuts[:0]
    lasts = values.searchsorted(np.append(middle - distances, middle + distances), "right") - 1
    return _thinned(_in_order(lasts[(lasts >= 0) & (lasts < len(values) - 1)]), limit)


def _tail_distances(values: np.ndarray, even_cuts: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the median and the distances from it at which to cut, or none if no value is as far as the first."""
    if not len(even_cuts):
        return 0.0, _TAIL_STEPS[:0]
    margin = len(even_cuts) // 20
    low, middle, high = values[even_cuts[[margin, len(even_cuts) // 2, -1 - margin]]].tolist()
    if not 0 < (high - low) * _TAIL_STEPS[0].item() < max(values[-1].item() - middle, middle - values[0].item()):
        return middle, _TAIL_STEPS[:0]
    # Only as far as they and their sums with the median are finite.
    return middle, (high - low) * _TAIL_STEPS[: _TAIL_STEPS.searchsorted((_LARGEST - abs(middle)) / (high - low))]


def _in_order(places: np.ndarray) -> np.ndarray:
    """As `np.unique`, which takes ten times as long for so few."""
    places = np.sort(places)
    return np.concatenate([places[:1], places[1:][places[1:] != places[:-1]]])


def _thinned(cuts: np.ndarray, limit: int) -> np.ndarray:
    if len(cuts) <= limit:
        return cuts
    return cuts[np.rint(np.arange(limit) * ((len(cuts) - 1) / max(1, limit - 1))).astype(np.intp)]


def _blurred_steps(distinct: np.ndarray) -> np.ndarray:
    """Return the places of the values that differ from the next by mere rounding: less than float32 can show.

    Some columns need more digits, and keep them: those that vary little about a large offset, and those too large for
    float32 to count in ones, such as epoch seconds.
    """
    if distinct.dtype == np.float32:
        return np.empty(0, np.intp)
    single = _single(distinct)
    if not len(places := np.flatnonzero(single[1:] == single[:-1])):
        return places
    finite = distinct[int(distinct[0] == -np.inf) : len(distinct) - int(distinct[-1] == np.inf)]
    spread = finite[-1].item() - finite[0].item() if len(finite) else 0.0
    with np.errstate(over="ignore"):
        sizes = np.abs(distinct[places])
        steps = distinct[places + 1] - distinct[places]
    rounding = np.where(sizes < 2.0**24, 2.0**-23 * sizes, np.minimum(1e-14 * sizes, 0.5))
    return places[(steps <= rounding) & (sizes <= 2.0**11 * spread)]


def _midway(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return bounds between the values, which also part their float32 copies wherever those differ."""
    with np.errstate(invalid="ignore", over="ignore"):
        middle = np.multiply(low, 0.5, dtype=np.float64) + np.multiply(high, 0.5, dtype=np.float64)
        if low.dtype != np.float32:
            single_low = low.astype(np.float32).astype(np.float64)
            single_high = high.astype(np.float32).astype(np.float64)
            is_crossed = (single_low < single_high) & ((middle < single_low) | (single_high <= middle))
            middle = np.where(is_crossed, single_low / 2 + single_high / 2, middle)
    return np.where((low <= middle) & (middle < high), middle, low)


def _single(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
