"""The parameters of one booster."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aranya.growth.stopping import StoppingRule

BY_LOSS = {"loss": "loss"}

# The fields of `BoosterParams` that are also parameters of the estimators, and that the tuner may choose.
HYPERPARAMETERS = (
    "learning_rate",
    "max_leaf_nodes",
    "min_samples_leaf",
    "l2_regularization",
    "subsample",
    "max_features",
    "splitter",
    "features_per_path",
    "max_depth",
    "l1_regularization",
    "min_split_gain",
    "vector_leaves",
)


@dataclass(frozen=True, kw_only=True)
class BoosterParams:
    """All that `train_booster` reads beside the rows. Columns are given by their indices."""

    n_estimators: int = 100  # the rounds to add; with early stopping, at most
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    min_samples_leaf: int = 20
    l2_regularization: float = 1.0
    subsample: float = 1.0
    max_features: float | str | None = 1.0
    splitter: str = "best"
    features_per_path: int | None = None
    max_depth: int | None = None
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    vector_leaves: bool = False
    category_cost: float = 0.5  # see `Growth`, also for the next
    few_levels: int = 16

    monotone: tuple[int, ...] = ()
    interaction_groups: tuple[tuple[int, ...], ...] = ()
    columns_per_path: int | None = None

    scoring: Mapping[str, Any] = field(default_factory=BY_LOSS.copy)  # by name; early stopping watches the first
    early_stopping: StoppingRule | None = None
    deadline: float = math.inf  # by `clock.now`; the first round is grown regardless

    seed: int = 0
    threads: int = 1
    device: str = "cpu"

    def may_interact(self, columns: Sequence[int]) -> bool:
        """Whether the constraints let one path, or one feature, read all of these columns."""
        is_in_a_group = not self.interaction_groups or any(
            set(columns) <= set(group) for group in self.interaction_groups
        )
        return is_in_a_group and len(columns) <= (self.columns_per_path or len(columns))
