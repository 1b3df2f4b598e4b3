"""Predictions that use no features. They get the model's exposure and offset, so that the comparison is fair."""

import numpy as np

from aranya.explain.timeline import series_of
from aranya.explain.truth import Truth
from aranya.model.links import LINKS, exp, log
from aranya.model.model import Model

_SCALING_STEPS = 30


def class_shares(model: Model, truth: Truth, known: Truth, target: int, codes: np.ndarray) -> np.ndarray:
    """Return the classes' shares in `known`, whose classes are `codes`, shifted for each row by its offset."""
    count = len(model.classes[target])
    shares = np.bincount(codes, known.weights, count)[:count]
    shares = shares / (shares.sum() or 1)
    if truth.start is None or known.start is None:
        return np.broadcast_to(shares, (len(truth.y), count))

    def scaled(start: np.ndarray, factors: np.ndarray) -> np.ndarray:
        odds = factors * (LINKS["logistic"](start[:, [target]]) if model.has_labels else LINKS[model.link](start))
        return odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)

    factors = np.ones(count)
    for _ in range(_SCALING_STEPS):
        factors *= shares / np.maximum(np.average(scaled(known.start, factors), axis=0, weights=known.weights), 1e-300)
    return scaled(truth.start, factors)


def mean(model: Model, truth: Truth, known: Truth, target: int, power: float = 0.0) -> np.ndarray:
    """Return the constant, or constant rate, with the least Tweedie deviance of this power."""
    y = known.y[:, target]
    if model.link == "exp":
        exposure = known.exposure(model, target)
        weights = known.weights * exp((1 - power) * log(exposure)) * (exposure > 1e-300)
        return (truth.exposure(model, target) * (weights @ y) / (weights @ exposure))[:, None]
    return (np.average(y - _start(known, target), weights=known.weights) + _start(truth, target))[:, None]


def quantiles(model: Model, truth: Truth, known: Truth, target: int, levels: list[float]) -> np.ndarray:
    y = known.y[:, target]
    if model.link == "exp":
        exposure = np.maximum(known.exposure(model, target), 1e-100)
        return truth.exposure(model, target)[:, None] * weighted_quantiles(
            y / exposure, known.weights * exposure, levels
        )
    return _start(truth, target)[:, None] + weighted_quantiles(y - _start(known, target), known.weights, levels)


def last_values(truth: Truth, known: Truth, target: int) -> np.ndarray | None:
    """Return the last value of each row's series from before these rows, or failing that its first among them.

    It is NaN where there is no earlier value. Rows that form no series get None.
    """
    if truth.timeline is None or truth.timeline.keys is None or truth.stamps is None or known.stamps is None:
        return None
    stamps, y = np.vstack([truth.stamps, known.stamps]), np.append(truth.y[:, target], known.y[:, target])
    series, times, size = series_of(stamps), stamps[:, 0], len(truth.y)
    earlier = np.flatnonzero(times < np.nanmin(times[:size]))
    order = np.append(earlier[np.argsort(-times[earlier], kind="stable")], np.argsort(times[:size], kind="stable"))
    sources, (numbers, firsts) = np.zeros(series.max() + 1, np.intp), np.unique(series[order], return_index=True)
    sources[numbers] = order[firsts]
    sources = sources[series[:size]]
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
