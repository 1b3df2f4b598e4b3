"""What the user asked BoostedTrees for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from aranya.boosting import clock
from aranya.boosting.params import BoosterParams
from aranya.data.calendar import CALENDAR_PARTS
from aranya.model.terms import Offset
from aranya.transforms.specs import FeatureSpec

_BOOSTING_SHARE = 0.92  # of a time limit; the rest finishes the model


class MemberSpec(NamedTuple):
    """One booster of a blend, with nothing left to choose."""

    params: BoosterParams
    derived_features: tuple[FeatureSpec, ...] = ()
    share: float = 1.0
    refitted_rounds: int = 0  # the first of its rounds, whose splits are grown without the validation rows


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None, or "auto" where None has a meaning, leaves the choice open. Columns are given by their indices."""

    shared_params: BoosterParams = field(default_factory=BoosterParams)  # constraints, metrics, seed and device
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)  # only those that were given
    members: tuple[MemberSpec, ...] = ()  # of a frozen estimator
    n_estimators: int | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    split_method: str = "auto"
    time: int | None = None
    finds_time: bool = True  # by the order of the rows, where no column is named
    refit: bool | None = None  # on the validation rows too, which by default the user's own are not
    target_statistics: bool | None = None
    derived_features: tuple[FeatureSpec, ...] | None = None
    trend: str | None = "auto"
    calendar_parts: tuple[str, ...] = CALENDAR_PARTS
    ignored: frozenset[int] | None = None
    row_numbers: frozenset[int] = frozenset()  # id columns that the tuner has left out
    offsets: tuple[Offset, ...] = ()
    text: tuple[int, ...] | None = None
    max_bins: int = 255
    warm_start: bool = False  # later fits may add rounds, so one plain sequence of trees is needed
    time_limit: float | None = None
    started: float = 0.0  # by `clock.now`

    @property
    def is_frozen(self) -> bool:
        return bool(self.members)

    @property
    def is_search(self) -> bool:
        """Whether several candidates are tried and blended, in the place of one booster or of given members."""
        return self.n_estimators is None and not self.warm_start and not self.members

    @property
    def needs_tuner(self) -> bool:
        """Whether anything is left to choose on held-out rows, or there are members to blend."""
        stops_early = self.n_estimators is None if self.early_stopping is None else self.early_stopping
        return stops_early or self.is_frozen

    def booster_params(self, **defaults: Any) -> BoosterParams:
        """Return a booster's parameters, in which whatever the user gave wins over `defaults`."""
        return replace(self.shared_params, **{**defaults, **self.hyperparameters})

    @property
    def deadline(self) -> float:
        """When the last tree must be grown, so that the model can be finished within the limit."""
        return self.started + _BOOSTING_SHARE * self.time_limit if self.time_limit else math.inf

    @property
    def time_left(self) -> float:
        return self.deadline - clock.now()
