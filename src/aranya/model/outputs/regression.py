"""Outputs that are numbers: one for each target, or quantiles of one target."""

from dataclasses import dataclass

from aranya.model.intervals import Intervals
from aranya.model.leaf_targets import LeafTargets
from aranya.model.outputs.base import Output, Task


@dataclass(frozen=True, eq=False)
class Regression(Output):
    """A number for each target."""

    task = Task.regression
    default_metric = "R²"

    n_targets: int = 1
    intervals: Intervals | None = None
    keeps_columns: bool = False  # whether a lone output is predicted as a column
    leaf_targets: LeafTargets | None = None  # of a quantile forest


@dataclass(frozen=True, eq=False)
class Quantiles(Regression):
    """A column for each of some quantiles of one target."""

    quantiles: tuple[float, ...] = (0.5,)
