"""What the classic methods share: a coded table, the plan of one tree, and each member's random draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from aranya.data.binning import BinnedData, apply_bins, bin_table, rank_table
from aranya.data.table import Matrix
from aranya.data.targets import repeat_counts
from aranya.model.tree import Tree
from aranya.training.grow import CartGrower, CartSettings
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
    """How to grow and prune one tree. See `CartGrower` for the first three."""

    impurity: str = "squared_error"
    n_outputs: int = 1
    class_counts: tuple[int, ...] = ()
    settings: CartSettings = field(default_factory=CartSettings)
    ccp_alpha: float = 0.0


class TreeMaker:
    """Makes trees to one plan on one table. Several threads may call `make` at once."""

    def __init__(self, data: BinnedData, plan: TreePlan) -> None:
        self.data, self.plan = data, plan
        self._grower = CartGrower(data, plan.impurity, plan.n_outputs, plan.class_counts)
        self.cancel = self._grower.cancel

    def make(
        self, y: np.ndarray, weights: np.ndarray | None, seed: int, threads: int, features: Sequence[int] = ()
    ) -> Tree:
        return prune(self._grower.grow(y, weights, self.plan.settings, seed, threads, features), self.plan.ccp_alpha)


def member_seed(seed: int, *place: int) -> int:
    """Derive the seed of one member of an ensemble from its place alone, so that the order of work doesn't matter."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1)[0]) >> 1


def random_stream(seed: int, *place: int) -> np.random.RandomState:
    """Return draws for one place. NumPy keeps this class's streams fixed, so a saved model can repeat them."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=place)))


def times(weights: np.ndarray | None, factors: np.ndarray | None) -> np.ndarray | None:
    """Multiply two sets of row weights, where None stands for ones."""
    return factors if weights is None else weights if factors is None else weights * factors
