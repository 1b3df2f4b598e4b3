"""The tasks, and what every kind of output can be asked."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from aranya.data.rows import Rows
from aranya.data.targets import read_values
from aranya.model.decision import DecisionRule
from aranya.model.intervals import Intervals
from aranya.model.leaf_targets import LeafTargets
from aranya.model.links import LINKS, linked


class Task(StrEnum):
    classification = "classification"
    regression = "regression"
    ranking = "ranking"
    survival = "survival"
    anomaly = "anomaly"

    @property
    def is_censored(self) -> bool:
        """Whether the target is a duration and an event, in two columns."""
        return self is Task.survival

    @property
    def is_relative(self) -> bool:
        """Whether a prediction only compares a row with other rows, and so has no level of its own."""
        return self in (Task.ranking, Task.survival, Task.anomaly)


class Output:
    """Turns raw scores into predictions, and holds the state that takes. Each kind is a frozen dataclass.

    Raw scores have a row per sample and a column per output. `link` is a name in `LINKS`.
    """

    task: ClassVar[Task]
    default_metric: ClassVar[str]  # the name of what `score` gives
    # The words that explanations use:
    quantity: ClassVar[str] = "prediction"
    description: ClassVar[str] = "a number"
    baseline_wording: ClassVar[str] = "always gives the best constant"  # finishes the sentence "The baseline ..."

    # A kind that has one of these makes it a field.
    n_targets: int = 1
    classes: tuple[np.ndarray, ...] = ()  # the labels of each target
    quantiles: tuple[float, ...] = ()
    rule: DecisionRule = DecisionRule()
    intervals: Intervals | None = None
    leaf_targets: LeafTargets | None = None
    keeps_columns: bool = False

    def read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Check a user's true values, and return them with a column per target."""
        return read_values(y, n_rows, several=True)

    def predictions(self, raw: np.ndarray, link: str, threads: int) -> np.ndarray:
        """Return what `predict` gives."""
        values = linked(link, raw, threads)
        return values if self.keeps_columns else flat(values)

    def probabilities(self, raw: np.ndarray, link: str, threads: int) -> Any:
        """Return what `predict_proba` gives."""
        return linked(link, raw, threads)

    def by_target(self, raw: np.ndarray, link: str) -> list[np.ndarray]:
        """Return what metrics take: for each target its probabilities, its quantiles, or a column of values."""
        return np.split(LINKS[link](raw), self.n_targets, axis=1)

    def fitted(self, rows: Rows, raw_scores: Callable[[], np.ndarray]) -> "Output":
        """Return the output with any state that it learns after the trees, from the training rows' raw scores."""
        return self

    def metadata(self) -> dict[str, Any]:
        """Return the state that an exported model must carry beside its graph, as values for JSON."""
        return {}


def flat(columns: np.ndarray) -> np.ndarray:
    """Return a lone column as a vector."""
    return columns[:, 0] if columns.shape[1] == 1 else columns
