"""Exact CART, which all the classic methods grow: a coded table, the plan of a tree, and the grower."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aranya import _core
from aranya.data.binned import BinnedData
from aranya.data.binning import apply_bins, bin_table
from aranya.data.ranks import rank_table
from aranya.data.table import Matrix
from aranya.data.targets import repeat_counts
from aranya.model.tree import Tree
from aranya.training.limits import Limits
from aranya.training.prune import prune


def code_table(
    features: Matrix, categorical: np.ndarray, weights: np.ndarray | None, threads: int, max_bins: int | None = None
) -> BinnedData:
    """Rank or bin the features, once for all trees. Rows of weight 0 have no say in the bins or the levels."""
    repeats = repeat_counts(weights)
    if weights is None or weights.all():
        if max_bins is None:
            return rank_table(features, categorical, repeats, threads)
        return bin_table(features, categorical, max_bins, repeats, threads)
    if max_bins is None:
        return rank_table(features, categorical, np.sign(weights) if repeats is None else repeats, threads)
    rows = np.flatnonzero(weights)
    return apply_bins(features, code_table(features[rows], categorical, weights[rows], threads, max_bins).bins, threads)


@dataclass(frozen=True)
class TreePlan:
    """How to grow and prune one tree.

    `impurity` is "gini" or "entropy", with a class count for each output, or else "squared_error",
    "absolute_error" or "poisson". A classification tree's values are each output's class shares, side by side,
    and a monotone constraint bounds the share of the second class.
    """

    limits: Limits
    impurity: str = "squared_error"
    n_outputs: int = 1
    class_counts: tuple[int, ...] = ()
    min_weight_fraction: float = 0.0  # of the total, in a leaf
    min_impurity_decrease: float = 0.0  # a split's gain over the total weight
    ccp_alpha: float = 0.0


class CartGrower:
    """Grows trees to one plan on one table. Several threads may call `grow` at once."""

    def __init__(self, data: BinnedData, plan: TreePlan) -> None:
        self.data, self.plan = data, plan
        self._grower = _core.ExactGrower(data, plan.impurity, plan.n_outputs, plan.class_counts)

    def grow(
        self, y: np.ndarray, weights: np.ndarray | None, seed: int, threads: int = 1, features: Sequence[int] = ()
    ) -> Tree:
        """Grow on the rows of positive weight, and on `features` if given. See `Tree.completed` for inner nodes."""
        return prune(Tree(**self._grower.grow(y, weights, self.plan, features, seed, threads)), self.plan.ccp_alpha)

    def cancel(self) -> None:
        """Make running and later calls of `grow` give up."""
        self._grower.cancel()


def times(weights: np.ndarray | None, factors: np.ndarray | None) -> np.ndarray | None:
    """Multiply two sets of row weights, where None stands for ones."""
    return factors if weights is None else weights if factors is None else weights * factors
