"""Finds the rows that are duplicates of others, as a join, a second export or resampling leaves them."""

from dataclasses import replace

import numpy as np

from aranya import _core
from aranya.data.rows import Rows
from aranya.data.table import Matrix, by_blocks

_SAMPLE_ROWS = 200_000
_CELLS_FOR_SCALES = 200_000
_ROWS_FOR_SCALES = 2000
# Fractions are rounded to a grid before they are hashed. It is as coarse as it can be while a row keeps this many bits.
_BITS_A_ROW = 48
_BITS_A_COLUMN = (8, 14)  # at least and at most, over the column's spread


def find_duplicates(rows: Rows, left_out: frozenset[int] = frozenset(), threads: int = 1) -> np.ndarray | None:
    """Return for each row the id of the first that has the same features, or None if the table has no duplicates.

    Copies may differ in an id, or by a jitter that is tiny beside a column's spread. In a table of few distinct rows,
    twins are no duplicates: new rows will have twins too. Their targets differ as noise has it,
    where those of duplicates agree.
    """
    communicator = rows.communicator
    hashes = _hash_rows(rows.features, _scales(rows, left_out), threads)
    highest = min(2**64 * _SAMPLE_ROWS // rows.total_rows, 2**64 - 1)
    chosen = np.flatnonzero(hashes <= np.uint64(highest))  # twins are drawn together
    sample, y = map(np.concatenate, zip(*communicator.gather((hashes[chosen], rows.y[chosen])), strict=True))
    if not _has_duplicates(sample, y):
        return None
    every_hash, ids = map(np.concatenate, zip(*communicator.gather((hashes, rows.row_ids)), strict=True))
    distinct, kinds = np.unique(every_hash, return_inverse=True)
    firsts = np.full(len(distinct), np.iinfo(ids.dtype).max, ids.dtype)
    np.minimum.at(firsts, kinds, ids)
    return firsts[kinds if communicator.size == 1 else distinct.searchsorted(hashes)]


def _has_duplicates(hashes: np.ndarray, y: np.ndarray) -> bool:
    ordered = np.sort(hashes)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) <= len(hashes) / 200:
        return False
    _, kinds, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    _, targets, target_sizes = np.unique(y, return_inverse=True, return_counts=True)
    exact_sizes = np.unique(kinds * len(target_sizes) + targets, return_counts=True)[1]
    repeats = np.gcd.reduce(exact_sizes)  # over 1 if the whole table was given several times
    if len(sizes) < 0.15 * len(hashes) / repeats:
        return False
    chance_to_differ = 1 - ((target_sizes / len(y)) ** 2).sum()
    return bool(repeats > 1 or len(exact_sizes) - len(sizes) <= 0.1 * chance_to_differ * np.count_nonzero(sizes > 1))


def _scales(rows: Rows, left_out: frozenset[int]) -> np.ndarray:
    """Return what each column is multiplied by before it is rounded and hashed. An id or an ignored column gets 0."""
    n_columns = rows.features.shape[1]
    chosen = rows.drawn(min(_ROWS_FOR_SCALES, _CELLS_FOR_SCALES // n_columns + 2))
    columns = rows.gathered_columns(np.arange(n_columns), chosen)
    scales = np.ones(n_columns)
    if columns.shape[1] > 1:
        table = np.sort(np.where(np.isfinite(columns), columns, 0)).astype(np.float64, copy=False).T
        is_whole = (table == np.rint(table)).all(axis=0)
        spreads = table[len(table) * 9 // 10] / 2 - table[len(table) // 10] / 2
        # In a column that is mostly one value, that spread is the jitter's own.
        spreads = np.maximum(spreads, np.ldexp(np.abs(table[[1, -2]]).max(axis=0), -_BITS_A_COLUMN[0]))
        bits = int(np.clip(_BITS_A_ROW // max(1, int(np.count_nonzero(~is_whole))), *_BITS_A_COLUMN))
        powers = np.where(spreads > 0, bits - 1 - np.frexp(spreads)[1], _BITS_A_ROW)
        scales = np.where(is_whole, 1.0, np.ldexp(1.0, np.minimum(powers, 1000)))
        is_id = is_whole & (table[1:] > table[:-1]).all(axis=0)
        if np.count_nonzero(is_id) < n_columns / 2:
            scales[is_id] = 0
    scales[list(left_out)] = 0
    return scales


def _hash_rows(table: Matrix, scales: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """Return 64 bits for each row, which are the same for a sparse table and its dense form."""

    def hash_block(block: Matrix, _: slice) -> np.ndarray:
        hashes = np.empty(block.shape[0], np.uint64)
        _core.hash_cells(block, scales, hashes, threads)
        return hashes

    return by_blocks(hash_block, table, "Looking for duplicates")


def spelled_out(rows: Rows) -> Rows:
    """Give each row as many times as its whole-number weight says."""
    assert rows.repeats is not None and rows.weight is not None
    taken = replace(rows, weight=rows.weight / rows.repeats, repeats=None).take(
        np.arange(len(rows)).repeat(rows.repeats.astype(np.intp))
    )
    is_plain = rows.communicator.all(np.all(taken.weight == 1))
    return replace(
        taken, weight=None if is_plain else taken.weight, ids=rows.communicator.ranks(taken.row_ids).astype(np.uint32)
    )


def numbered_by_content(rows: Rows) -> Rows:
    """Make every random draw the same whatever the order of the rows."""
    return replace(rows, ids=rows.communicator.ranks(rows.y, _hash_rows(rows.features)).astype(np.uint32))
