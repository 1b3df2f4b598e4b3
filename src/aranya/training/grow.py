"""Growing single trees: the settings that the compiled growth loop reads, and exact CART."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from aranya import _core
from aranya.data.binning import BinnedData
from aranya.model.tree import Tree


@dataclass(frozen=True)
class Limits:
    """The shape of a tree. None means no limit."""

    max_leaves: int | None = None  # with a limit, the best split is made first
    max_depth: int | None = None
    min_rows: int = 1  # in a leaf
    min_rows_to_split: int = 2
    features_per_split: int | None = None
    random_cuts: bool = False  # try one random cut per feature
    monotone: tuple[int, ...] = ()  # -1, 0 or 1 for each feature, or empty


def count_features(max_features: float | str | None, n_features: int) -> int:
    """Resolve `max_features`: a count, a fraction, "sqrt", "log2", or None for all."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_features) if max_features == "sqrt" else math.log2(n_features)))
    return int(max_features) if isinstance(max_features, Integral) else max(1, int(max_features * n_features))


@dataclass(frozen=True)
class CartSettings:
    limits: Limits = Limits()
    min_weight_fraction: float = 0.0  # of the total, in a leaf
    min_impurity_decrease: float = 0.0  # a split's gain over the total weight


class CartGrower:
    """Grows CART trees on one table. Several threads may call `grow` at once.

    `impurity` is "gini" or "entropy", with a class count for each output, or else "squared_error",
    "absolute_error" or "poisson". A classification tree's values are each output's class shares, side by side,
    and a monotone constraint bounds the share of the second class.
    """

    def __init__(self, data: BinnedData, impurity: str, n_outputs: int = 1, class_counts: Sequence[int] = ()) -> None:
        self._grower = _core.ExactGrower(data, impurity, n_outputs, class_counts)

    def grow(
        self,
        y: np.ndarray,
        weights: np.ndarray | None,
        settings: CartSettings,
        seed: int,
        threads: int = 1,
        features: Sequence[int] = (),
    ) -> Tree:
        """Grow on the rows of positive weight, and on `features` if given. See `Tree.completed` for inner nodes."""
        return Tree(**self._grower.grow(y, weights, settings, features, seed, threads))

    def cancel(self) -> None:
        """Make running and later calls of `grow` give up."""
        self._grower.cancel()
