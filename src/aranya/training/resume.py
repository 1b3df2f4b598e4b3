"""Takes up a booster's rounds from an attempt that was cut short."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from aranya.data.binned import BinnedData
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble
from aranya.model.tree import Tree
from aranya.training.boost import Booster
from aranya.training.staging import Stage

_CELLS_AT_ONCE = 2**22


class Round(NamedTuple):
    """What one round added to a booster."""

    trees: list[Tree]  # one per output
    train_loss: float
    validation_loss: list[float]  # empty with no held-out rows
    best_rounds: int

    @classmethod
    def latest_of(cls, booster: Booster[Tree]) -> "Round":
        trees = booster.members[-booster.loss.n_outputs :]
        return cls(trees, booster.train_curve[-1], booster.validation_curve[-1:], booster.best_rounds)


def restore(booster: Booster[Tree], rounds: Sequence[Round], stage: Stage) -> None:
    """Put a new booster in the state that it had after these rounds."""
    if not rounds:
        return
    booster.members = [tree for round_ in rounds for tree in round_.trees]
    booster.train_curve = [round_.train_loss for round_ in rounds]
    booster.validation_curve = [loss for round_ in rounds for loss in round_.validation_loss]
    booster.best_rounds = rounds[-1].best_rounds
    _replay(booster.members, stage.data, booster.train.raw, booster.threads)
    if booster.validation and stage.held_out_data:
        kept, raw = booster.best_rounds * booster.loss.n_outputs, booster.validation.raw
        _replay(booster.members[:kept], stage.held_out_data, raw, booster.threads)
        booster.best_validation_raw = raw.copy()
        _replay(booster.members[kept:], stage.held_out_data, raw, booster.threads)
    booster.differentiate()


def _replay(trees: Sequence[Tree], data: BinnedData, raw: np.ndarray, threads: int) -> None:
    """Add the trees to the raw scores, one after another as they were added when they were grown."""
    if not trees:
        return
    ensemble = Ensemble.of_rounds(trees, np.zeros(len(raw)), data.n_features)
    step = _CELLS_AT_ONCE // data.n_features + 1 if data.entries is None else data.n_rows + 1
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
