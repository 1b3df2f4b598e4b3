"""The output of an isolation forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.model.outputs.base import Output, Task

NO_TARGET = "An IsolationForest has no target to be scored against. Predict with it, or explain it with no true values."
_DIGITS = 13  # so that rounding in the sum of the trees doesn't push a row of exactly average depth over 0.5


@dataclass(frozen=True, eq=False)
class Anomaly(Output):
    """A score from 0 to 1, which is higher for a row that is less like the training rows."""

    task = Task.anomaly
    default_metric = "anomaly score"
    quantity = "anomaly score"
    description = "an anomaly score from 0 to 1"

    cutoff: float = 0.5  # a row with a higher score is an outlier

    def read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        raise ValueError(NO_TARGET)

    def predictions(self, raw: np.ndarray, link: str, threads: int) -> np.ndarray:
        return super().predictions(raw, link, threads).round(_DIGITS)

    def labels(self, scores: np.ndarray) -> np.ndarray:
        """Return -1 for each outlier and 1 for the others, as scikit-learn does."""
        return np.where(scores > self.cutoff, -1, 1)

    def metadata(self) -> dict[str, Any]:
        return {"cutoff": self.cutoff}
