"""Takes up a booster's rounds from an attempt that was cut short."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from aranya.data.binning import BinnedData
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree

_CELLS_AT_ONCE = 2**22


class Round(NamedTuple):
    """What one round added to a booster."""

    trees: list[Tree]  # one per output
    train_loss: float
    validation_loss: list[float]  # empty with no held-out rows
    best_rounds: int


def replay(rounds: Sequence[Round], data: BinnedData, raw: np.ndarray, threads: int) -> None:
    """Add the rounds' trees to the raw scores, one after another as they were added when they were grown."""
    trees = [tree for round_ in rounds for tree in round_.trees]
    if not trees:
        return
    numbers, outputs = np.divmod(np.arange(len(trees), dtype=np.int32), len(raw))
    n_features = len(data.bins.code_counts)
    ensemble = Ensemble(TreeStack.of(trees), np.ones(len(trees)), outputs, numbers, np.zeros(len(raw)), n_features)
    step = _CELLS_AT_ONCE // n_features + 1 if data.entries is None else data.n_rows + 1
    for start in range(0, data.n_rows, step):
        rows = slice(start, start + step)
        raw[:, rows] = ensemble.raw(_decoded(data, rows), threads, raw[:, rows].T).T


def _decoded(data: BinnedData, rows: slice) -> Matrix:
    """Return values that take the same paths as the rows' own: their levels, or their bins' upper bounds."""
    bins = data.bins
    values = np.insert(bins.edges, bins.edge_starts[1:], np.nan)  # the code after a feature's last is its gap
    starts = bins.edge_starts[:-1] + np.arange(len(bins.code_counts))
    if data.entries is None:
        return values[starts[:, None] + data.codes[:, rows]].T
    stored = values[starts.repeat(np.diff(data.entries.column_starts)) + data.codes]
    shape = (data.n_rows, len(starts))
    return scipy.sparse.csc_array((stored, data.entries.rows, data.entries.column_starts), shape).tocsr()
