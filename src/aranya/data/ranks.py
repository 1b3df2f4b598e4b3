"""Codes for exact trees: each value's rank among the distinct ones of its column."""

import numpy as np
import scipy.sparse

from aranya.data.binned import MAX_BINS, BinnedData, Bins, Entries
from aranya.data.table import Matrix, column_blocks, take_columns
from aranya.threads import map_in_threads

_MAX_SINGLETON_LEVELS = 8


def rank_table(table: Matrix, categorical: np.ndarray, repeats: np.ndarray | None, threads: int) -> BinnedData:
    """Give each distinct value a code of its own."""
    n_rows, n_features = table.shape
    if scipy.sparse.issparse(table):
        return _rank_sparse(table.tocsc(), categorical)
    codes = np.empty((n_features, n_rows), np.uint32)

    def rank_block(features: range) -> list[np.ndarray]:
        edges = []
        for feature, column in zip(features, take_columns(table, features), strict=True):
            distinct = rank(column, codes[feature])
            if categorical[feature]:
                kept = kept_levels(np.bincount(codes[feature], repeats, len(distinct) + 1)[:-1], n_rows)
                codes[feature] = np.append(np.where(kept, kept.cumsum() - 1, kept.sum()), kept.sum())[codes[feature]]
                distinct = distinct[kept]
            edges.append(distinct)
        return edges

    threads = threads if n_rows > 4000 else 1
    edges = [
        feature_edges
        for block in map_in_threads(rank_block, column_blocks(n_features, threads), threads)
        for feature_edges in block
    ]
    bins = Bins.from_edges(edges, categorical, exact=True)
    return BinnedData(bins, n_rows, codes.astype(np.uint8) if bins.code_counts.max() <= MAX_BINS else codes)


def _rank_sparse(table: Matrix, categorical: np.ndarray) -> BinnedData:
    codes = np.empty(table.nnz, np.uint32)
    zero_codes = np.empty(table.shape[1], np.uint32)
    sizes = np.diff(table.indptr)
    is_short = sizes < MAX_BINS
    distinct, counts, ranks = rank_short_columns(table[:, is_short])
    codes[is_short.repeat(sizes)], zero_codes[is_short] = np.split(ranks, [sizes[is_short].sum()])

    def rank_column(feature: int) -> np.ndarray:
        stored = slice(*table.indptr[feature : feature + 2])
        ranks = np.empty(sizes[feature] + 1, np.uint32)
        distinct = rank(np.append(table.data[stored], np.zeros(1)), ranks)
        codes[stored] = ranks[:-1]
        zero_codes[feature] = ranks[-1]
        return distinct

    short = iter(np.split(distinct, counts.cumsum()))
    edges = [next(short) if is_few else rank_column(feature) for feature, is_few in enumerate(is_short.tolist())]
    return BinnedData(Bins.from_edges(edges, categorical, True), table.shape[0], codes, Entries.of(table, zero_codes))


def rank_short_columns(table: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rank all of a CSC matrix's columns in one sort, with a zero added to each.

    Returns their distinct values one after another, each column's count of them, and the ranks of the entries and
    then of the added zeros.
    """
    columns = np.append(np.arange(table.shape[1]).repeat(np.diff(table.indptr)), np.arange(table.shape[1]))
    values = np.append(table.data, np.zeros(table.shape[1]))
    order = np.lexsort((values, columns))
    columns = columns[order]
    values = values[order]
    ranks = np.empty(len(order), np.uint32)
    is_missing = np.isnan(values)
    is_new = ~is_missing
    is_new[1:] &= (values[1:] != values[:-1]) | (columns[1:] != columns[:-1])
    counts = np.bincount(columns[is_new], minlength=table.shape[1])
    ranks[order] = is_new.cumsum() - 1 + is_missing - (counts.cumsum() - counts)[columns]
    return values[is_new], counts, ranks


def rank(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Write each value's rank among the distinct ones, with missing values last, and return those."""
    is_missing = np.isnan(values)
    order = np.flatnonzero(~is_missing) if is_missing.any() else np.arange(len(values))
    order, ordered = _sorted(values, order)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    ranks[order] = is_new.cumsum(dtype=np.uint32) - 1
    ranks[is_missing] = np.count_nonzero(is_new)
    return ordered[is_new]


def count_distinct(values: np.ndarray) -> int:
    """Count the distinct values, of which none is NaN. It is quicker than `np.unique`, which hashes integers."""
    ordered = np.sort(values)
    return min(1, len(values)) + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def stable_order(values: np.ndarray) -> np.ndarray:
    """As a stable `argsort` of floats with no NaN."""
    return _sorted(values + 0.0, np.arange(len(values)))[0]  # adding 0 makes -0 into 0


def _sorted(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some places in the order of their values, and those values. It is several times as quick as `argsort`."""
    with np.errstate(over="ignore"):
        bits = (values[places] if len(places) < len(values) else values).astype(np.float32).view(np.int32)
    bits ^= (bits >> 31) & 0x7FFFFFFF  # now they rise as the values do
    keys = np.left_shift(bits, 32, dtype=np.int64)
    keys |= places
    keys.sort()
    keys &= 0xFFFFFFFF
    ordered = values.take(keys)
    if (ordered[1:] < ordered[:-1]).any():  # among values that are equal as float32
        order = ordered.argsort(kind="stable")
        return keys[order], ordered[order]
    return keys, ordered


def kept_levels(masses: np.ndarray, limit: int) -> np.ndarray:
    """Mark the levels that get a code. The others go with the missing values: ids would only be memorised."""
    kept = masses > (1 if np.count_nonzero(masses == 1) > _MAX_SINGLETON_LEVELS else 0)
    if np.count_nonzero(kept) > limit:
        kept[np.argsort(-masses, kind="stable")[limit:]] = False
    return kept
