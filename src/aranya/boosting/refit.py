"""The back end for a booster whose first rounds keep the splits of given trees, and fit only their leaves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aranya import _core
from aranya.boosting.cpu import CpuBackend
from aranya.boosting.fold import Fold
from aranya.boosting.growth import Growth
from aranya.boosting.params import BoosterParams
from aranya.growth.splittable import Splittable
from aranya.model.ensemble import Ensemble


class RefitBackend(CpuBackend):
    """The given trees' leaves are summed over all rows, whatever `subsample` is, and one with no rows gets 0.

    Each threshold moves to the nearest edge of the fold's bins. Covers and row counts are new, and gains are kept.
    """

    def __init__(self, fold: Fold, params: BoosterParams, splits: Ensemble) -> None:
        super().__init__(fold, params)
        trees = splits.trees
        n_features = fold.binned.n_features
        n_rounds, odd_trees = divmod(len(trees), self._trees_a_round)
        is_in_rounds = not odd_trees and (splits.outputs == np.arange(len(trees)) % self._trees_a_round).all()
        if splits.n_features != n_features or not is_in_rounds:
            raise ValueError(
                f"To be refitted, trees must read {n_features} features, and come in rounds of {self._trees_a_round}."
            )
        self._first_grown_round = fold.first_round + n_rounds
        self._is_refitting = True
        self._subsample = 1.0
        # These rows may leave a feature too few to split on, though the given trees do.
        self._kept = Splittable(np.union1d(self._kept.features, trees.feature.astype(np.intp)), n_features)
        self._trees = trees
        if not self._kept.is_all:
            self._trees = trees.with_features(self._kept.features.searchsorted(np.arange(n_features)))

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
