"""The rows of a boosting problem, and how some are held out."""

from dataclasses import dataclass, fields, replace

import numpy as np

from aranya import _core
from aranya.caching import cached_property
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.data.team import ALONE, Team
from aranya.losses import Leaves, Loss


@dataclass(frozen=True, eq=False)
class Rows:
    """One worker's rows and all that goes with them. Every weight is positive."""

    features: Matrix
    y: np.ndarray
    weight: np.ndarray | None = None
    repeats: np.ndarray | None = None  # the user's weights, if those are whole numbers
    offset: np.ndarray | None = None  # a row per sample, and a column per output or one for all
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None  # places in the whole table, which key the random draws; None for 0, 1, ...
    team: Team = ALONE

    def __len__(self) -> int:
        return len(self.y)

    @property
    def row_ids(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.uint32) if self.ids is None else self.ids

    @cached_property
    def total_rows(self) -> int:
        return int(self.team.sum(len(self)))

    def take(self, rows: np.ndarray, *, features: bool = True) -> "Rows":
        """Return some of the rows. Without `features`, the table is left out, which saves copying it."""
        whole = replace(self, ids=self.row_ids, features=self.features if features else None)
        return replace(whole, **{name: array[rows] for name, array in whole.arrays().items()})

    def arrays(self) -> dict[str, Matrix]:
        """Return the fields that have an entry per row, by name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "team"}
        return {name: array for name, array in arrays.items() if array is not None}

    def derived_by(self, schema: Schema) -> "Rows":
        return replace(self, features=schema.derive(self.features))

    def as_one_leaf(self) -> Leaves:
        return Leaves.single(len(self), self.weight, self.team)

    def best_constant(self, loss: Loss) -> np.ndarray:
        """Return the raw score for each output that does best on top of the offset."""
        offset = self.start_scores(np.zeros(loss.n_outputs))
        best = loss.baseline(self.y, offset[0] if len(offset) == 1 else offset, self.as_one_leaf())
        return np.array(best, np.float64, ndmin=1)

    def start_scores(self, baseline: np.ndarray) -> np.ndarray:
        """Return the raw scores before any tree, with a row per output."""
        raw = np.empty((len(baseline), len(self)))
        raw[:] = baseline[:, None] if self.offset is None else baseline[:, None] + self.offset.T
        return raw


_MAX_STRATIFIED_ROWS = 200_000


def hold_out(rows: Rows, fraction: float, folds: int, seed: int, classes: bool) -> list[np.ndarray]:
    """Return masks of disjoint sets of about `fraction` of the rows, or none if the rows can't be parted.

    Groups stay whole. Otherwise each set mirrors the spread of `y`, and a class's only row is never held out.
    """
    keys = rows.row_ids if rows.groups is None else rows.groups.astype(np.uint32)
    draws = _core.hash_rows(seed % 2**32, keys)
    if rows.groups is None and rows.total_rows > _MAX_STRATIFIED_ROWS:
        places = draws / 2.0**32
    else:
        if rows.groups is not None:
            ranks = np.unique(np.concatenate(rows.team.gather(np.unique(draws)))).searchsorted(draws)
        else:
            ranks = rows.team.ranks(draws, rows.y)
        # Every (1 / fraction)th of the ranks falls in the same set. Each run of them is turned at random.
        turns = _core.hash_rows((seed + 1) % 2**32, (ranks * fraction + 1e-9).astype(np.uint32)) / 2.0**32
        places = (ranks * fraction + turns) % 1
    if classes and rows.groups is None:
        labels = rows.y.astype(np.intp)
        n_classes = max(rows.team.gather(labels.max(initial=0))) + 1
        places[rows.team.sum(np.bincount(labels, minlength=n_classes))[labels] == 1] = 1
    masks = [(fold * fraction <= places) & (places < (fold + 1) * fraction) for fold in range(folds)]
    return [mask for mask in masks if 0 < rows.team.sum(np.count_nonzero(mask)) < rows.total_rows]
