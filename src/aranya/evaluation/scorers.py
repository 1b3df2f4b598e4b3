"""The common scikit-learn scorers by their names, made from `metrics` so that they are quick enough for every round.

Each takes the targets (class indices for a classifier), the predictions with a column per class or output, and the
weights or None. Higher is better. Classes that the rows lack are no obstacle.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from aranya.evaluation import metrics
from aranya.evaluation.metrics import Weights
from aranya.model.decision import DecisionRule

Score: TypeAlias = Callable[[np.ndarray, np.ndarray, Weights], float]


def named_scorer(name: str, classes: np.ndarray | None, rule: DecisionRule) -> Score | None:
    """Return None for a name that only scikit-learn can score."""
    if classes is None:
        if name not in _OF_NUMBERS:
            return None
        sign = -1 if name.startswith("neg_") else 1
        return lambda y, predictions, weights: sign * _OF_NUMBERS[name](y, predictions[:, 0], weights)
    if name in _AVERAGED:
        return partial(_of_chosen_classes, *_AVERAGED[name], rule)
    if len(classes) == 2:
        # scikit-learn takes the label 1 as the positive one, wherever it sorts.
        positive = 0 if classes.tolist()[0] == 1 else 1
        if name in _OF_ONE_CLASS:
            return partial(_of_chosen_classes, name, positive, rule)
        if name == "roc_auc":
            return lambda y, shares, weights: metrics.roc_auc(y == 1, shares[:, 1], weights)
        if name == "average_precision":
            return lambda y, shares, weights: metrics.average_precision(y == positive, shares[:, positive], weights)
    return _OF_PROBABILITIES.get(name)


def neg_log_loss(y: np.ndarray, shares: np.ndarray, weights: Weights) -> float:
    return -metrics.log_loss(y, shares, weights)


def _of_chosen_classes(
    key: str, average: str | int, rule: DecisionRule, y: np.ndarray, shares: np.ndarray, weights: Weights
) -> float:
    """Return the precision, recall or F1. `average` is one class's index, or says how the classes are weighted."""
    count = shares.shape[1]
    if count == 2 and rule.threshold is None:
        chosen = (shares[:, 1] > shares[:, 0]).astype(np.intp)  # quicker than argmax
    else:
        chosen = rule.choose(shares)
    hits = np.bincount(y, chosen == y if weights is None else (chosen == y) * weights, count)
    true = np.bincount(y, weights, count)
    flagged = np.bincount(chosen, weights, count)
    by_class = metrics.precision_recall_f1(key, hits, true, flagged)
    if isinstance(average, int):
        return by_class[average]
    return metrics.mean(by_class, {"weighted": true, "macro": true + flagged > 0, "present": true > 0}[average])


_OF_NUMBERS: dict[str, Score] = {
    "r2": metrics.r2,
    "neg_mean_squared_error": metrics.mean_squared_error,
    "neg_root_mean_squared_error": metrics.rmse,
    "neg_mean_absolute_error": metrics.mae,
    "neg_mean_absolute_percentage_error": metrics.mape,
}
_OF_PROBABILITIES: dict[str, Score] = {
    "neg_log_loss": neg_log_loss,
    "neg_brier_score": lambda y, shares, weights: -metrics.brier_score(y, shares, weights),
    "roc_auc_ovr": metrics.one_against_rest_auc,
    "roc_auc_ovr_weighted": partial(metrics.one_against_rest_auc, by_size=True),
}
_OF_ONE_CLASS = ("precision", "recall", "f1")
_AVERAGED: dict[str, tuple[str, str]] = {
    "balanced_accuracy": ("recall", "present"),
    **dict.fromkeys(("accuracy", "f1_micro", "precision_micro", "recall_micro"), ("recall", "weighted")),
    **{f"{key}_{average}": (key, average) for key in _OF_ONE_CLASS for average in ("macro", "weighted")},
}
