"""Losses of the target's own scale for a model on a log link, whose effects multiply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya import _core
from aranya.data.leaves import Leaves
from aranya.losses.base import Loss
from aranya.losses.regression import AbsoluteError, Poisson, Quantile
from aranya.model.links import exp, log


@dataclass(frozen=True)
class MeanOnLogLink(Poisson):
    """Estimates the mean, as the squared error does, and reports that error."""

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return 0.5 * (exp(raw) - y) ** 2

    def derivatives(self, *arguments: Any) -> float:
        return _core.mean_on_log_link(*arguments)


@dataclass(frozen=True)
class QuantileOnLogLink(Loss):
    """For positive targets. A quantile of the logarithms is the logarithm of the quantile."""

    loss: Quantile | AbsoluteError

    @property
    def link(self) -> str:  # type: ignore[override]
        return "sorted_exp" if isinstance(self.loss, Quantile) else "exp"

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self.loss.value(y, exp(raw))

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self.loss.gradient(log(y), raw)

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return self.loss.baseline(log(y), offset, rows)

    def steps(self, y: np.ndarray, raw: np.ndarray, leaves: Leaves, output: int = 0) -> np.ndarray:
        return self.loss.steps(log(y), raw, leaves, output)

    def derivatives(self, y: np.ndarray, raw: np.ndarray, *arguments: Any) -> float:
        total = self.loss.derivatives(y, exp(raw), *arguments)
        self.loss.derivatives(log(y), raw, *arguments)  # whose gradient takes the place of that one's
        return total


def on_log_link(loss: Loss) -> Loss:
    """Return the form of the squared error, the absolute error or the quantile loss whose effects multiply."""
    if loss.link == "exp":
        return loss
    return QuantileOnLogLink(loss) if isinstance(loss, Quantile | AbsoluteError) else MeanOnLogLink()
