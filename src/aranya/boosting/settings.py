"""What the user asked BoostedTrees for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aranya.boosting import clock
from aranya.features.requests import Request
from aranya.model.terms import Offset

BY_LOSS = {"loss": "loss"}
_BOOSTING_SHARE = 0.92


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How one booster grows its trees. Each field is a parameter of the estimators."""

    learning_rate: float
    max_leaf_nodes: int | None
    min_samples_leaf: int
    l2_regularization: float
    subsample: float = 1.0
    max_features: float | str | None = 1.0
    splitter: str = "best"
    features_per_path: int | None = None
    max_depth: int | None = None
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    vector_leaves: bool = False
    derived_features: tuple[Request, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None, or "auto" where None has a meaning, leaves the choice to the recipe. Columns are given by their indices."""

    shape: Mapping[str, Any] = field(default_factory=dict)  # the fields of `Shape` that were given
    n_estimators: int | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    validation: str = "auto"
    time: int | None = None
    scoring: Mapping[str, Any] = field(default_factory=BY_LOSS.copy)  # by name; the first judges
    refit: bool | None = None  # on the held-out rows too, which by default the user's own are not
    target_statistics: bool | None = None
    trend: str | None = "auto"
    calendar_parts: tuple[str, ...] | None = None
    ignored: frozenset[int] | None = None
    offsets: tuple[Offset, ...] = ()
    text: tuple[int, ...] | None = None
    max_bins: int = 255
    category_cost: float = 0.5  # see `Growth`
    monotone: tuple[int, ...] = ()
    interaction_groups: tuple[tuple[int, ...], ...] = ()
    columns_per_path: int | None = None
    resumable: bool = False  # later fits may add rounds, so one plain sequence of trees is needed
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    time_limit: float | None = None
    started: float = 0.0  # by `clock.now`

    @property
    def deadline(self) -> float:
        """When the last tree must be grown, so that the model can be finished within the limit."""
        return self.started + _BOOSTING_SHARE * self.time_limit if self.time_limit else math.inf

    @property
    def time_left(self) -> float:
        return self.deadline - clock.now()
