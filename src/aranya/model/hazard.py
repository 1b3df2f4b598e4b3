"""What turns a survival model's risks into curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.model.links import exp


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The cumulative hazard of a row whose risk is 1. It steps up at each of `times`, and is flat after the last."""

    times: np.ndarray
    cumulative: np.ndarray

    def survival(self, risks: np.ndarray, times: Any) -> np.ndarray:
        given = np.atleast_1d(times)
        if given.ndim != 1 or given.dtype.kind not in "fiu" or not (given >= 0).all():
            raise ValueError("times must be a number or a list of numbers, none of them negative or NaN.")
        hazards = np.append(0, self.cumulative)[self.times.searchsorted(given, "right")]
        with np.errstate(over="ignore"):
            return exp(-risks[:, None] * hazards)
