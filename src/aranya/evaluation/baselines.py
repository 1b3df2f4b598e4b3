"""Predictions that use no features. They get the model's exposure and offset, so that the comparison is fair.

Each is fitted on the `reference` rows, and predicts the rows of `truth`.
"""

import numpy as np

from aranya.evaluation.timeline import series_of
from aranya.evaluation.truth import Truth
from aranya.model.links import LINKS, exp, log
from aranya.model.model import Model

_SCALING_STEPS = 30


def class_shares(model: Model, truth: Truth, reference: Truth, target: int, totals: np.ndarray) -> np.ndarray:
    """Return the classes' shares of their `totals` in `reference`, shifted for each row by its offset."""
    count = len(totals)
    shares = totals / (totals.sum() or 1)
    if truth.start is None or reference.start is None:
        return np.broadcast_to(shares, (len(truth.y), count))

    def scaled(start: np.ndarray, factors: np.ndarray) -> np.ndarray:
        odds = factors * (LINKS["logistic"](start[:, [target]]) if model.has_labels else LINKS[model.link](start))
        return odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)

    factors = np.ones(count)
    for _ in range(_SCALING_STEPS):
        expected = np.average(scaled(reference.start, factors), axis=0, weights=reference.weights)
        factors *= shares / np.maximum(expected, 1e-300)
    return scaled(truth.start, factors)


def mean(model: Model, truth: Truth, reference: Truth, target: int, power: float = 0.0) -> np.ndarray:
    """Return the constant, or constant rate, with the least Tweedie deviance of this power."""
    y = reference.y[:, target]
    if model.link == "exp":
        exposure = reference.exposure(model, target)
        weights = reference.weights * exp((1 - power) * log(exposure)) * (exposure > 1e-300)
        return (truth.exposure(model, target) * (weights @ y) / (weights @ exposure))[:, None]
    return (np.average(y - _start(reference, target), weights=reference.weights) + _start(truth, target))[:, None]


def quantiles(model: Model, truth: Truth, reference: Truth, target: int, levels: list[float]) -> np.ndarray:
    y = reference.y[:, target]
    if model.link == "exp":
        exposure = np.maximum(reference.exposure(model, target), 1e-100)
        rates = weighted_quantiles(y / exposure, reference.weights * exposure, levels)
        return truth.exposure(model, target)[:, None] * rates
    return _start(truth, target)[:, None] + weighted_quantiles(y - _start(reference, target), reference.weights, levels)


def last_values(truth: Truth, reference: Truth, target: int) -> np.ndarray | None:
    """Return the last value of each row's series from before these rows, or failing that its first among them.

    It is NaN where there is no earlier value. Rows that form no series get None.
    """
    if truth.timeline is None or truth.timeline.keys is None or truth.stamps is None or reference.stamps is None:
        return None
    stamps = np.vstack([truth.stamps, reference.stamps])
    y = np.append(truth.y[:, target], reference.y[:, target])
    series = series_of(stamps)
    times = stamps[:, 0]
    size = len(truth.y)
    earlier = np.flatnonzero(times < np.nanmin(times[:size]))
    order = np.append(earlier[np.argsort(-times[earlier], kind="stable")], np.argsort(times[:size], kind="stable"))
    numbers, firsts = np.unique(series[order], return_index=True)
    sources = order[firsts][numbers.searchsorted(series[:size])]
    return np.where(times[sources] < times[:size], y[sources], np.nan)


def kaplan_meier(durations: np.ndarray, ended: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the chance of lasting past each of `times`."""
    distinct, places = np.unique(durations, return_inverse=True)
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
    steps = 1 - np.bincount(places, weights * ended) / np.maximum(at_risk, 1e-300)
    return np.append(1, steps.cumprod())[distinct.searchsorted(times, "right")]


def weighted_quantiles(y: np.ndarray, weights: np.ndarray, levels: list[float] | np.ndarray) -> np.ndarray:
    order = np.flatnonzero(weights)[y[weights > 0].argsort()]  # np.quantile takes weights only from NumPy 2
    totals = weights[order].cumsum()
    return y[order[(totals / totals[-1]).searchsorted(levels)]]


def _start(truth: Truth, target: int) -> np.ndarray:
    return np.zeros(len(truth.y)) if truth.start is None else truth.start[:, target]
