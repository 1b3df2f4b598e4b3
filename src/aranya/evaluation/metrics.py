"""Each metric's formula, on plain arrays with an entry per row. Weights may be None where the type says so.

scikit-learn's functions check their input, which takes many times longer than a round of boosting.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy.special import xlogy

from aranya.model.links import log

Weights: TypeAlias = np.ndarray | None

EPSILON = float(np.finfo(np.float64).eps)


def ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else np.nan


def mean(values: np.ndarray, weights: Weights) -> float:
    return float(values.mean()) if weights is None else ratio((values * weights).sum(), weights.sum())


def mean_squared_error(y: np.ndarray, predicted: np.ndarray, weights: Weights) -> float:
    return mean((y - predicted) ** 2, weights)


def rmse(y: np.ndarray, predicted: np.ndarray, weights: Weights) -> float:
    return float(np.sqrt(mean_squared_error(y, predicted, weights)))


def mae(y: np.ndarray, predicted: np.ndarray, weights: Weights) -> float:
    return mean(np.abs(y - predicted), weights)


def mape(y: np.ndarray, predicted: np.ndarray, weights: Weights) -> float:
    return mean(np.abs(y - predicted) / np.abs(y).clip(EPSILON), weights)


def r2(y: np.ndarray, predicted: np.ndarray, weights: Weights) -> float:
    error = mean_squared_error(y, predicted, weights)
    variance = mean((y - mean(y, weights)) ** 2, weights)
    return 1 - error / variance if variance else float(error == 0)


def pinball_loss(levels: list[float], y: np.ndarray, quantiles: np.ndarray, weights: Weights) -> float:
    errors = y[:, None] - quantiles
    return mean((errors * (np.array(levels) - (errors < 0))).mean(axis=1), weights)


def deviance(y: np.ndarray, predicted: np.ndarray, weights: Weights, power: float) -> float:
    """Tweedie's, which for the power 1 is Poisson's and for 2 the gamma's."""
    mu = np.maximum(predicted, 1e-15)
    if power == 1:
        return mean(2 * (xlogy(y, y / mu) - y + mu), weights)
    if power == 2:
        return mean(2 * (np.log(mu / y) + y / mu - 1), weights)
    first = 1 - power
    second = 2 - power
    return mean(2 * (y**second / (first * second) - y * mu**first / first + mu**second / second), weights)


def log_loss(
    codes: np.ndarray, probabilities: np.ndarray, weights: Weights, bounds: tuple[float, float] = (EPSILON, 1 - EPSILON)
) -> float:
    """`codes` are class indices. Probabilities are clipped to `bounds`, which by default are scikit-learn's."""
    return mean(-log(_of_true_class(codes, probabilities).clip(*bounds)), weights)


def brier_score(codes: np.ndarray, probabilities: np.ndarray, weights: Weights) -> float:
    n_classes = probabilities.shape[1]
    errors = ((probabilities - (codes[:, None] == np.arange(n_classes))) ** 2).sum(axis=1)
    return mean(errors, weights) / (2 if n_classes == 2 else 1)


def top_k_accuracies(codes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Classes that tie share the places that are left."""
    of_truth = _of_true_class(codes, probabilities)[:, None]
    ahead = (probabilities > of_truth).sum(axis=1)
    tied = np.maximum((probabilities == of_truth).sum(axis=1), 1)
    return np.clip((ks[:, None] - ahead) / tied, 0, 1) @ (weights * (codes < probabilities.shape[1])) / weights.sum()


def _of_true_class(codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """A class that the model never saw has a probability of 0."""
    n_classes = probabilities.shape[1]
    return probabilities[np.arange(len(codes)), np.minimum(codes, n_classes - 1)] * (codes < n_classes)


def precision_recall_f1(key: str, hits: Any, positives: Any, flagged: Any, undefined: float = 0.0) -> np.ndarray:
    """Return the one that `key` names, from the weights of the true positives, the positives and the flagged rows."""
    totals = {"precision": flagged, "recall": positives, "f1": (positives + flagged) / 2}[key]
    return np.divide(hits, totals, out=np.full(np.shape(totals), undefined), where=totals > 0)


def at_threshold(is_positive: np.ndarray, is_flagged: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """Return the share "flagged", the "precision", the "recall" and the "f1"."""
    hits, positives, flagged = (float(weights @ rows) for rows in (is_positive & is_flagged, is_positive, is_flagged))
    found = {"flagged": ratio(flagged, weights.sum())}
    for key, undefined in (("precision", 0.0), ("recall", np.nan), ("f1", np.nan)):
        found[key] = float(precision_recall_f1(key, hits, positives, flagged, undefined))
    return found


def roc_auc(is_positive: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
    positives, positive_totals = _ranked(scores, weights, is_positive)
    negatives, negative_totals = _ranked(scores, weights, ~is_positive)
    below = negative_totals[negatives.searchsorted(positives)]
    below_or_tied = negative_totals[negatives.searchsorted(positives, "right")]
    return ratio(mean(below + below_or_tied, np.diff(positive_totals)), 2 * negative_totals[-1])


def one_against_rest_auc(
    codes: np.ndarray, probabilities: np.ndarray, weights: Weights, by_size: bool = False
) -> float:
    """Return the mean ROC AUC of the classes that the rows have."""
    sizes = np.bincount(codes, weights)[: probabilities.shape[1]]
    areas = np.array([roc_auc(codes == code, probabilities[:, code], weights) for code in np.flatnonzero(sizes)])
    return mean(areas, sizes[sizes > 0] if by_size else None) if len(areas) else np.nan


def average_precision(is_positive: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
    positives, positive_totals = _ranked(scores, weights, is_positive)
    negatives, negative_totals = _ranked(scores, weights, ~is_positive)
    right = positive_totals[-1] - positive_totals[positives.searchsorted(positives)]
    wrong = negative_totals[-1] - negative_totals[negatives.searchsorted(positives)]
    return mean(right / np.maximum(right + wrong, 1e-300), np.diff(positive_totals))


def _ranked(scores: np.ndarray, weights: Weights, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chosen rows' scores in order, and the weight before each place and after the last."""
    scores = scores[chosen]
    if weights is None:
        return np.sort(scores), np.arange(len(scores) + 1.0)
    order = scores.argsort(kind="stable")
    return scores[order], np.append(0, weights[chosen][order].cumsum())


def running_totals(scores: np.ndarray, *amounts: np.ndarray) -> list[np.ndarray]:
    """Return the distinct scores from the highest down, and each amount's total over the rows with at least that."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    return [distinct[::-1], *(np.bincount(ranks, amount)[::-1].cumsum() for amount in amounts)]


def lorenz(y: np.ndarray, predicted: np.ndarray, exposure: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return running totals of the exposure and of the target, from the highest predicted rate down."""
    rates = (predicted / np.maximum(exposure, 1e-300)).astype(np.float32)  # so that rounding errors don't break ties
    return running_totals(rates, weights * exposure, weights * y)[1:]


def gini(y: np.ndarray, predicted: np.ndarray, exposure: np.ndarray, weights: np.ndarray) -> float:
    across, up = lorenz(y, predicted, exposure, weights)
    area = np.diff(across, prepend=0) @ (up - np.diff(up, prepend=0) / 2)
    return 2 * ratio(area, across[-1] * up[-1]) - 1


def share_found(y: np.ndarray, scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Return how much of `y` lies in this share of the rows, taken from the highest score down."""
    _, rows, found = running_totals(scores, weights, weights * y)
    return ratio(np.interp(share * rows[-1], np.append(0, rows), np.append(0, found)), found[-1])
