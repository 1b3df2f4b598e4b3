"""Integer codes for feature values: quantile bins for histograms, or ranks for exact trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.data.table import Matrix
from aranya.threads import map_in_threads

MAX_BINS = 255  # one more code, for gaps, fills a byte
SAMPLE_ROWS = 200_000
_MAX_SINGLETON_LEVELS = 8


@dataclass(frozen=True, eq=False)
class Bins:
    """What each feature's codes stand for. A feature's code count is also its code for a gap.

    An edge is a category's level, a distinct value if `exact`, and otherwise a bin's upper bound.
    """

    edges: np.ndarray
    edge_starts: np.ndarray
    code_counts: np.ndarray
    categorical: np.ndarray
    exact: bool = False

    @classmethod
    def from_edges(cls, edges: Sequence[np.ndarray], categorical: np.ndarray, exact: bool = False) -> "Bins":
        counts = np.array([len(own) for own in edges], np.uint32)
        starts = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
        return cls(np.concatenate(edges, dtype=np.float64), starts, counts, categorical, exact)


@dataclass(frozen=True, eq=False)
class Entries:
    """Where a sparse table's codes belong, column by column."""

    column_starts: np.ndarray
    rows: np.ndarray
    zero_codes: np.ndarray


@dataclass(frozen=True, eq=False)
class BinnedData:
    """A table as codes: an array with a row per feature, or a sparse table's entries."""

    bins: Bins
    n_rows: int
    codes: np.ndarray
    entries: Entries | None = None

    @property
    def n_features(self) -> int:
        return len(self.bins.code_counts)

    def take(self, rows: np.ndarray) -> "BinnedData":
        if self.entries is None:
            return replace(self, n_rows=len(rows), codes=self.codes.take(rows, axis=1))
        shape = (self.n_rows, self.n_features)
        taken = scipy.sparse.csc_array((self.codes, self.entries.rows, self.entries.column_starts), shape)[rows]
        taken.sort_indices()
        return BinnedData(self.bins, len(rows), taken.data, _entries(taken, self.entries.zero_codes))


def bin_table(
    table: Matrix, categorical: np.ndarray, max_bins: int, repeats: np.ndarray | None, threads: int
) -> BinnedData:
    """Find bins on a sample of the rows, and code them all."""
    rows = sampled_rows(np.arange(table.shape[0], dtype=np.uint32), table.shape[0])
    sample, repeats = (table, repeats) if rows.all() else (table[rows], None if repeats is None else repeats[rows])
    return apply_bins(table, find_bins(sample, categorical, max_bins, repeats, threads), threads)


def sampled_rows(row_ids: np.ndarray, total_rows: int) -> np.ndarray:
    """Mark the rows that the bins are found on. The choice depends on a row's id alone."""
    return _core.hash_rows(0, row_ids) <= min(1.0, SAMPLE_ROWS / total_rows) * 2.0**32


def find_bins(table: Matrix, categorical: np.ndarray, max_bins: int, repeats: np.ndarray | None, threads: int) -> Bins:
    """Give each feature bins of about equal weight, or its most frequent levels."""
    table = table.tocsc() if scipy.sparse.issparse(table) else table
    total = table.shape[0] if repeats is None else repeats.sum()

    def edges_of(values: np.ndarray, feature: int, weights: np.ndarray | None, zeros: float = 0) -> np.ndarray:
        distinct, masses = _tally(values, weights, zeros)
        if categorical[feature]:
            return distinct[_kept_levels(masses, MAX_BINS)]
        return np.append(_quantile_cuts(distinct, masses, max_bins), np.inf)

    def edges_of_block(features: range) -> list[np.ndarray]:
        if isinstance(table, np.ndarray):
            columns = _transposed(table[:, features.start : features.stop])
            return [edges_of(column, feature, repeats) for column, feature in zip(columns, features, strict=True)]
        edges = []
        for feature in features:
            stored = slice(table.indptr[feature], table.indptr[feature + 1])
            weights = None if repeats is None else repeats[table.indices[stored]]
            zeros = total - (stored.stop - stored.start if weights is None else weights.sum())
            edges.append(edges_of(table.data[stored], feature, weights, zeros))
        return edges

    # A sparse table's many short columns hold the GIL, so threads would only wait for each other.
    threads = threads if isinstance(table, np.ndarray) and table.shape[0] > 4000 else 1
    blocks = map_in_threads(edges_of_block, _blocks(table.shape[1], threads), threads)
    return Bins.from_edges([edges for block in blocks for edges in block], categorical)


def apply_bins(table: Matrix, bins: Bins, threads: int) -> BinnedData:
    n_rows, n_features = table.shape
    if isinstance(table, np.ndarray):
        codes = np.empty((n_features, n_rows), np.uint8)
        _core.bin_dense(table, bins, codes, threads)
        return BinnedData(bins, n_rows, codes)
    table = table.tocsc()
    codes, zero_codes = np.empty(table.nnz, np.uint8), np.empty(n_features, np.uint8)
    _core.bin_entries(table.data, table.indptr, bins, codes, threads)
    _core.bin_dense(np.zeros((1, n_features)), bins, zero_codes, 1)
    return BinnedData(bins, n_rows, codes, _entries(table, zero_codes))


def rank_table(table: Matrix, categorical: np.ndarray, repeats: np.ndarray | None, threads: int) -> BinnedData:
    """Give each distinct value a code of its own."""
    n_rows, n_features = table.shape
    if scipy.sparse.issparse(table):
        return _rank_sparse(table.tocsc(), categorical)
    codes = np.empty((n_features, n_rows), np.uint32)

    def rank_block(features: range) -> list[np.ndarray]:
        edges = []
        for feature, column in zip(features, _transposed(table[:, features.start : features.stop]), strict=True):
            distinct = _rank(column, codes[feature])
            if categorical[feature]:
                kept = _kept_levels(np.bincount(codes[feature], repeats, len(distinct) + 1)[:-1], n_rows)
                codes[feature] = np.append(np.where(kept, kept.cumsum() - 1, kept.sum()), kept.sum())[codes[feature]]
                distinct = distinct[kept]
            edges.append(distinct)
        return edges

    threads = threads if n_rows > 4000 else 1
    edges = [own for block in map_in_threads(rank_block, _blocks(n_features, threads), threads) for own in block]
    bins = Bins.from_edges(edges, categorical, exact=True)
    return BinnedData(bins, n_rows, codes.astype(np.uint8) if bins.code_counts.max() <= MAX_BINS else codes)


def _rank_sparse(table: Matrix, categorical: np.ndarray) -> BinnedData:
    codes, zero_codes, edges = np.empty(table.nnz, np.uint32), np.empty(table.shape[1], np.uint32), []
    for feature in range(table.shape[1]):
        stored = slice(table.indptr[feature], table.indptr[feature + 1])
        ranks = np.empty(stored.stop - stored.start + 1, np.uint32)
        edges.append(_rank(np.append(table.data[stored], 0), ranks))
        codes[stored], zero_codes[feature] = ranks[:-1], ranks[-1]
    return BinnedData(Bins.from_edges(edges, categorical, True), table.shape[0], codes, _entries(table, zero_codes))


def _entries(table: Matrix, zero_codes: np.ndarray) -> Entries:
    return Entries(table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False), zero_codes.astype("u4"))


def _blocks(n_features: int, threads: int) -> list[range]:
    size = max(1, min(16, -(-n_features // (2 * threads))))
    return [range(start, min(start + size, n_features)) for start in range(0, n_features, size)]


def _transposed(block: np.ndarray) -> np.ndarray:
    """Copy a few columns to contiguous rows, in tiles that stay in cache."""
    columns = np.empty(block.shape[::-1], block.dtype)
    for start in range(0, len(block), 4096):
        columns[:, start : start + 4096] = block[start : start + 4096].T
    return columns


def _rank(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Write each value's rank among the distinct ones, with gaps last, and return those."""
    gaps = np.isnan(values)
    # NumPy's vector sort gives up on arrays with NaN.
    order = np.flatnonzero(~gaps)[values[~gaps].argsort()] if gaps.any() else values.argsort()
    ordered = values[order]
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    ranks[order] = is_new.cumsum(dtype=np.uint32) - 1
    ranks[gaps] = np.count_nonzero(is_new)
    return ordered[is_new]


def _tally(values: np.ndarray, weights: np.ndarray | None, zeros: float) -> tuple[np.ndarray, np.ndarray]:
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
        distinct = _rank(values, ranks)
        masses = np.bincount(ranks, weights, len(distinct) + 1)[:-1]
        distinct, masses = distinct[masses > 0], masses[masses > 0]
    if zeros:
        first, last = distinct.searchsorted(0), distinct.searchsorted(0, "right")
        masses = np.concatenate([masses[:first], [zeros + masses[first:last].sum()], masses[last:]])
        distinct = np.concatenate([distinct[:first], [0], distinct[last:]])
    return distinct, masses


def _quantile_cuts(distinct: np.ndarray, masses: np.ndarray, max_bins: int) -> np.ndarray:
    """Cut midway between neighbours, into bins of about equal weight."""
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
    low, high = distinct[lasts].astype(np.float64), distinct[lasts + 1].astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)


def _kept_levels(masses: np.ndarray, limit: int) -> np.ndarray:
    """Mark the levels that get a code. The others go with the gaps: ids would only be memorised."""
    kept = masses > (1 if np.count_nonzero(masses == 1) > _MAX_SINGLETON_LEVELS else 0)
    if np.count_nonzero(kept) > limit:
        kept[np.argsort(-masses, kind="stable")[limit:]] = False
    return kept
