"""The back end for a booster whose first rounds keep the splits of given trees, and fit only their leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aranya import _core
from aranya.boosting.cpu import CpuBackend
from aranya.boosting.fold import Fold
from aranya.boosting.growth import Growth
from aranya.boosting.params import BoosterParams
from aranya.growth.splittable import Splittable
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack


class Splits(NamedTuple):
    """Trees whose splits a booster's first rounds keep."""

    ensemble: Ensemble  # one booster's, on the same features
    learning_rate: float  # of those rounds


def given_trees(splits: Ensemble, kept: Splittable, trees_a_round: int) -> tuple[Splittable, TreeStack]:
    """Return the features that a grower needs for these trees too, and the trees with its numbers for them."""
    trees = splits.trees
    is_in_rounds = len(trees) % trees_a_round == 0 and (splits.outputs == np.arange(len(trees)) % trees_a_round).all()
    if splits.n_features != kept.total or not is_in_rounds:
        raise ValueError(
            f"To be refitted, trees must read {kept.total} features, and come in rounds of {trees_a_round}."
        )
    # These rows may leave a feature too few to split on, though the given trees do.
    kept = Splittable(np.union1d(kept.features, trees.feature.astype(np.intp)), kept.total)
    return kept, trees if kept.is_all else trees.with_features(kept.features.searchsorted(np.arange(kept.total)))


class RefitBackend(CpuBackend):
    """The given trees' leaves are summed over all rows, whatever `subsample` is, and one with no rows gets 0.

    Each threshold moves to the nearest edge of the fold's bins. Covers and row counts are new, and gains are kept.
    """

    def __init__(self, fold: Fold, params: BoosterParams, splits: Ensemble) -> None:
        super().__init__(fold, params)
        self._kept, self._trees = given_trees(splits, self._kept, self._trees_a_round)
        self._first_grown_round = fold.first_round + len(self._trees) // self._trees_a_round
        self._is_refitting = True
        self._subsample = 1.0

    def _prepare(self, numbers: range) -> tuple[_core.TreeSource, int]:
        if self._is_refitting and numbers.start >= self._first_grown_round:
            self._is_refitting = False
            self._subsample = self._growth.subsample
            self._source = None
        if self._is_refitting:
            numbers = numbers[: self._first_grown_round - numbers.start]
        return super()._prepare(numbers)

    def _source_of_trees(self, growth: Growth) -> tuple[Callable[..., _core.TreeSource], Any]:
        return (_core.GivenTrees, self._trees) if self._is_refitting else super()._source_of_trees(growth)
