"""Losses for numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya import _core
from aranya.data.leaves import Leaves, ratio
from aranya.losses.base import Loss
from aranya.model.links import exp, log


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error, which estimates the mean.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.SquaredError().value(np.array([3.0]), np.array([1.0])).round(2).tolist()
    [2.0]
    """

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return 0.5 * (raw - y) ** 2

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return raw - y

    @property
    def newton_leaves(self) -> bool:
        return True

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        rough = self.steps(y, offset, rows)
        return rough + self.steps(y, offset + rough, rows)  # the second pass makes a constant target exact

    def steps(self, y: np.ndarray, raw: np.ndarray, leaves: Leaves, output: int = 0) -> np.ndarray:
        return leaves.mean(y - raw)

    def derivatives(self, *arguments: Any) -> float:
        return _core.squared_error(*arguments)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which estimates quantiles.

    Parameters
    ----------
    levels : tuple of float
        One or several rising levels. Each has an output.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.Quantile((0.9,)).value(np.array([3.0]), np.array([1.0])).round(2).tolist()
    [1.8]
    """

    levels: tuple[float, ...] = (0.5,)
    link = "sorted"
    has_kink = True

    @property
    def n_outputs(self) -> int:
        return len(self.levels)

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return np.atleast_2d(self.gradient(y, raw) * (raw - y)).mean(axis=0)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        levels = np.array(self.levels)
        return (raw > y) - (levels[:, None] if raw.ndim > 1 else levels)

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return np.concatenate([self.steps(y, offset, rows, output) for output in range(self.n_outputs)])

    def steps(self, y: np.ndarray, raw: np.ndarray, leaves: Leaves, output: int = 0) -> np.ndarray:
        return leaves.quantile(y - np.atleast_2d(raw)[output], self.levels[output])

    def derivatives(
        self,
        y: np.ndarray,
        raw: np.ndarray,
        weight: np.ndarray | None,
        gradient: np.ndarray,
        hessian: np.ndarray | None,
        threads: int,
    ) -> float:
        total = 0.0
        for scores, slopes, level in zip(np.atleast_2d(raw), np.atleast_2d(gradient), self.levels, strict=True):
            total += _core.pinball(y, scores, weight, slopes, None, threads, level)
        return total / len(self.levels)


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The absolute error, which estimates the median.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.AbsoluteError().value(np.array([3.0]), np.array([1.0])).round(2).tolist()
    [2.0]
    """

    has_kink = True

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return np.abs(raw - y)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return np.sign(raw - y)

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return self.steps(y, offset, rows)

    def steps(self, y: np.ndarray, raw: np.ndarray, leaves: Leaves, output: int = 0) -> np.ndarray:
        return leaves.quantile(y - raw, 0.5)

    def derivatives(self, *arguments: Any) -> float:
        return _core.absolute_error(*arguments)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared for small errors and linear for large ones, which gives a robust mean.

    Parameters
    ----------
    quantile : float
        Each round sets `delta` to this quantile of the absolute errors.
    delta : float
        The error at which the loss turns linear.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.Huber(delta=1.0).value(np.array([3.0]), np.array([1.0])).round(2).tolist()
    [1.5]
    """

    quantile: float = 0.9
    delta: float = 1.0

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        capped = np.minimum(np.abs(raw - y), self.delta)
        return capped * (np.abs(raw - y) - 0.5 * capped)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return np.clip(raw - y, -self.delta, self.delta)

    def adapted(self, y: np.ndarray, raw: np.ndarray, rows: Leaves) -> "Huber":
        errors = np.abs(raw - y)
        delta = rows.quantile(errors, self.quantile)[0]
        if delta == 0:  # as it is when nearly all errors are, and that would leave no gradient at all
            total_error = _core.absolute_error(y, raw, rows.weight, errors, None, 1)
            delta = ratio(rows.communicator.sum(total_error), rows.sum(np.ones(len(y))))[0]
        return replace(self, delta=float(delta))

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return rows.quantile(y - offset, 0.5)

    def steps(self, y: np.ndarray, raw: np.ndarray, leaves: Leaves, output: int = 0) -> np.ndarray:
        """Friedman's step: the median, plus the mean of the capped distances from it."""
        medians = leaves.quantile(y - raw, 0.5)
        return medians + leaves.mean(np.clip(y - raw - medians[leaves.of_row], -self.delta, self.delta))

    def derivatives(self, *arguments: Any) -> float:
        return _core.huber(*arguments, parameter=self.delta)  # type: ignore[misc]


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the Tweedie deviance on a log link, for amounts that are often 0.

    Parameters
    ----------
    power : float
        The variance grows as the mean to this power, which is from 1 to 2.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.Tweedie(1.5).value(np.array([0.0]), np.array([0.0])).round(2).tolist()
    [2.0]
    """

    power: float = 1.5
    link = "exp"
    max_step = 1.0  # Newton's step on an exponential overshoots badly where the mean is far too low

    def check(self, y: np.ndarray) -> None:
        wrong = y <= 0 if self.power == 2 else y < 0
        if wrong.any():
            needs = "above 0" if self.power == 2 else "of at least 0, never negative"
            row = wrong.argmax()
            raise ValueError(f"The {type(self).__name__} loss needs y {needs}, but row {row} has {y[row]:g}.")

    def penalty_unit(self, y: np.ndarray, rows: Leaves) -> float:
        return float(exp((2 - self.power) * log(rows.mean(y)))[0])

    def _terms(self, y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return μ^(2 - power) and y · μ^(1 - power)."""
        return exp((2 - self.power) * raw), y * exp((1 - self.power) * raw)

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        expected, observed = self._terms(y, raw)
        if self.power == 1:
            return y * (log(y) - raw) - y + expected
        if self.power == 2:
            return raw - log(y) + observed - 1
        floor = exp((2 - self.power) * log(y)) / ((1 - self.power) * (2 - self.power))
        return floor - observed / (1 - self.power) + expected / (2 - self.power)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        expected, observed = self._terms(y, raw)
        return expected - observed

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        expected, observed = self._terms(y, raw)
        return (2 - self.power) * expected + (self.power - 1) * observed

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        expected, observed = self._terms(y, offset)
        if not (total := rows.sum(observed))[0] > 0:
            raise ValueError(f"The {type(self).__name__} loss needs some y above 0.")
        return log(ratio(total, rows.sum(expected)))

    def derivatives(self, *arguments: Any) -> float:
        return _core.tweedie(*arguments, parameter=self.power)  # type: ignore[misc]


@dataclass(frozen=True)
class Poisson(Tweedie):
    """Half the Poisson deviance on a log link, for counts and rates.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.Poisson().value(np.array([0.0]), np.array([0.0])).round(2).tolist()
    [1.0]
    """

    power: float = 1.0


@dataclass(frozen=True)
class Gamma(Tweedie):
    """Half the gamma deviance on a log link, for positive amounts whose spread grows with their size.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> aranya.losses.Gamma().value(np.array([2.0]), np.array([0.0])).round(2).tolist()
    [0.31]
    """

    power: float = 2.0


def tweedie_power_of(loss: Loss) -> float | None:
    return float(loss.power) if isinstance(loss, Tweedie) else None
