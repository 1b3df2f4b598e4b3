"""The scores' formulas, on plain arrays. scikit-learn's checks would take seconds over many classes or shuffles."""

from typing import Any

import numpy as np
from scipy.special import xlogy


def mean(values: np.ndarray, weights: np.ndarray) -> float:
    return ratio(weights @ values, weights.sum())


def ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else np.nan


def running_totals(scores: np.ndarray, *amounts: np.ndarray) -> list[np.ndarray]:
    """Return the distinct scores from the highest down, and each amount's total over the rows with at least that."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    return [distinct[::-1], *(np.bincount(ranks, own)[::-1].cumsum() for own in amounts)]


def area_under(across: np.ndarray, up: np.ndarray) -> float:
    """Of a curve through running totals, as a share of its box."""
    return ratio(np.diff(across, prepend=0) @ (up - np.diff(up, prepend=0) / 2), across[-1] * up[-1])


def roc_auc(is_own: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    return area_under(*running_totals(scores, weights * ~is_own, weights * is_own)[1:])


def average_precision(is_own: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    _, found, flagged = running_totals(scores, weights * is_own, weights)
    return ratio(np.diff(found, prepend=0) @ (found / np.maximum(flagged, 1e-300)), found[-1])


def of_true_class(codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """A class past the model's own has a probability of 0."""
    count = probabilities.shape[1]
    return np.where(codes < count, probabilities[np.arange(len(codes)), np.minimum(codes, count - 1)], 0)


def top_k_accuracies(codes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Classes that tie share the places that are left."""
    own = of_true_class(codes, probabilities)[:, None]
    ahead, tied = (probabilities > own).sum(axis=1), np.maximum((probabilities == own).sum(axis=1), 1)
    return np.clip((ks[:, None] - ahead) / tied, 0, 1) @ (weights * (codes < probabilities.shape[1])) / weights.sum()


def lorenz(y: np.ndarray, predicted: np.ndarray, exposure: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return running totals of the exposure and of the target, from the highest predicted rate down."""
    rates = (predicted / np.maximum(exposure, 1e-300)).astype(np.float32)  # so that rounding errors don't break ties
    return running_totals(rates, weights * exposure, weights * y)[1:]


def gini(y: np.ndarray, predicted: np.ndarray, exposure: np.ndarray, weights: np.ndarray) -> float:
    return 2 * area_under(*lorenz(y, predicted, exposure, weights)) - 1


def share_found(y: np.ndarray, scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Return how much of `y` lies in this share of the rows, taken from the highest score down."""
    _, rows, found = running_totals(scores, weights, weights * y)
    return ratio(np.interp(share * rows[-1], np.append(0, rows), np.append(0, found)), found[-1])


def deviances(y: np.ndarray, predicted: np.ndarray, power: float) -> np.ndarray:
    """Tweedie's, which for the power 1 is Poisson's and for 2 the gamma's."""
    mu = np.maximum(predicted, 1e-15)
    if power == 1:
        return 2 * (xlogy(y, y / mu) - y + mu)
    if power == 2:
        return 2 * (np.log(mu / y) + y / mu - 1)
    first, second = 1 - power, 2 - power
    return 2 * (y**second / (first * second) - y * mu**first / first + mu**second / second)


def at_threshold(is_own: np.ndarray, flagged: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    hits, raised, wanted = (float(weights @ own) for own in (is_own & flagged, flagged, is_own))
    return {
        "flagged": ratio(raised, weights.sum()),
        "precision": hits / raised if raised else 0.0,
        "recall": ratio(hits, wanted),
        "f1": ratio(2 * hits, raised + wanted),
    }
