"""Codes for histograms: bins of about equal weight."""

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.data.binned import MAX_BINS, BinnedData, Bins, Entries
from aranya.data.ranks import column_blocks, kept_levels, rank, rank_short_columns, transposed
from aranya.data.table import Matrix
from aranya.data.team import ALONE, Team
from aranya.threads import map_in_threads

_SAMPLE_ROWS = 200_000


def bin_table(
    table: Matrix,
    categorical: np.ndarray,
    max_bins: int,
    repeats: np.ndarray | None,
    threads: int,
    row_ids: np.ndarray | None = None,
    team: Team = ALONE,
) -> BinnedData:
    """Find bins on a sample of every worker's rows, and code these. Whether a row is drawn depends on its id alone."""
    n_rows, sample = table.shape[0], table
    draws = _core.hash_rows(0, np.arange(n_rows, dtype=np.uint32) if row_ids is None else row_ids)
    if not (chosen := draws <= 2.0**32 * min(1.0, _SAMPLE_ROWS / int(team.sum(n_rows)))).all():
        sample, repeats = table[chosen], None if repeats is None else repeats[chosen]
    if team.size > 1:
        samples, all_repeats = zip(*team.gather((sample, repeats)), strict=True)
        sample = scipy.sparse.vstack(samples) if scipy.sparse.issparse(table) else np.concatenate(samples)
        repeats = None if repeats is None else np.concatenate(all_repeats)
    if scipy.sparse.issparse(table):
        edges = _sparse_edges(sample.tocsc(), max_bins, repeats)
    else:
        edges = _dense_edges(sample, categorical, max_bins, repeats, threads)
    del sample, draws, chosen
    return apply_bins(table, Bins.from_edges(edges, categorical), threads)


def _dense_edges(
    table: np.ndarray, categorical: np.ndarray, max_bins: int, repeats: np.ndarray | None, threads: int
) -> list[np.ndarray]:
    def edges_of(values: np.ndarray, feature: int) -> np.ndarray:
        distinct, masses = _tally(values, repeats)
        return (
            distinct[kept_levels(masses, MAX_BINS)]
            if categorical[feature]
            else _upper_bounds(distinct, masses, max_bins)
        )

    def edges_of_block(features: range) -> list[np.ndarray]:
        return list(map(edges_of, transposed(table[:, features.start : features.stop]), features))

    threads = threads if len(table) > 4000 else 1
    blocks = map_in_threads(edges_of_block, column_blocks(table.shape[1], threads), threads)
    return [edges for block in blocks for edges in block]


def _sparse_edges(table: Matrix, max_bins: int, repeats: np.ndarray | None) -> list[np.ndarray]:
    """A column with fewer entries than bins gets a bin for each value. There may be millions, so they go together."""
    sizes, total = np.diff(table.indptr), table.shape[0] if repeats is None else repeats.sum()
    is_short = sizes < min(max_bins, table.shape[0])
    distinct, counts, _ = rank_short_columns(table[:, is_short])
    bounds = _midway(distinct, np.roll(distinct, -1))
    bounds[counts.cumsum() - 1] = np.inf

    def edges_of(feature: int) -> np.ndarray:
        stored = slice(table.indptr[feature], table.indptr[feature + 1])
        weights = None if repeats is None else repeats[table.indices[stored]]
        zeros = total - (sizes[feature] if weights is None else weights.sum())
        return _upper_bounds(*_tally(table.data[stored], weights, zeros), max_bins)

    short = iter(np.split(bounds, counts.cumsum()))
    return [next(short) if own else edges_of(feature) for feature, own in enumerate(is_short.tolist())]


def apply_bins(table: Matrix, bins: Bins, threads: int) -> BinnedData:
    n_rows, n_features = table.shape
    if isinstance(table, np.ndarray):
        codes = np.empty((n_features, n_rows), np.uint8)
        _core.bin_dense(table, bins, codes, threads)
        return BinnedData(bins, n_rows, codes)
    table = table.tocsc()
    codes, zero_codes = np.empty(table.nnz, np.uint8), np.empty(n_features, np.uint8)
    _core.bin_entries(table.data, table.indptr, bins, codes, zero_codes, threads)
    return BinnedData(bins, n_rows, codes, Entries.of(table, zero_codes))


def _tally(values: np.ndarray, weights: np.ndarray | None, zeros: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values and their weights. `zeros` is the weight of a sparse column's absent rows."""
    if weights is None:
        ordered = np.sort(values)
        ordered = ordered[: ordered.searchsorted(ordered.dtype.type(np.nan))]
        is_new = np.ones(len(ordered) + 1, bool)
        np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:-1])
        starts = is_new.nonzero()[0]
        distinct, masses = ordered if len(starts) > len(ordered) else ordered[starts[:-1]], starts[1:] - starts[:-1]
    else:
        ranks = np.empty(len(values), np.uint32)
        distinct = rank(values, ranks)
        masses = np.bincount(ranks, weights, len(distinct) + 1)[:-1]
        distinct, masses = distinct[masses > 0], masses[masses > 0]
    if zeros:
        first, last = distinct.searchsorted(0), distinct.searchsorted(0, "right")
        masses = np.concatenate([masses[:first], [zeros + masses[first:last].sum()], masses[last:]])
        distinct = np.concatenate([distinct[:first], [0], distinct[last:]])
    return distinct, masses


def _upper_bounds(distinct: np.ndarray, masses: np.ndarray, max_bins: int) -> np.ndarray:
    """Cut between neighbours, into bins of about equal weight. The last bin has no bound."""
    if len(distinct) <= max_bins:
        lasts = np.arange(len(distinct) - 1)
    else:
        # A heavy value fills one bin and no more, which leaves the others to the rest.
        share, heavy = masses.sum() / max_bins, 0
        while (now_heavy := int(np.count_nonzero(masses > share))) > heavy:
            share, heavy = masses[masses <= share].sum() / (max_bins - now_heavy), now_heavy
        through = (np.minimum(masses, share) if heavy else masses).cumsum(dtype=np.float64)
        lasts = through.searchsorted(np.arange(1, max_bins) * (through[-1] / max_bins))
        if heavy:  # cut on both sides of each, and thin the other cuts to make room
            alone = np.flatnonzero(masses > share)
            needed = np.union1d(alone, alone - 1)[: max_bins - 1]
            others = np.setdiff1d(lasts, needed)
            room = min(len(others), max_bins - 1 - len(needed))
            lasts = np.append(needed, others[np.linspace(0, len(others) - 1, room).round().astype(np.intp)])
        lasts = np.unique(lasts[(lasts >= 0) & (lasts < len(distinct) - 1)])
    return np.append(_midway(distinct[lasts].astype(np.float64), distinct[lasts + 1].astype(np.float64)), np.inf)


def _midway(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)
