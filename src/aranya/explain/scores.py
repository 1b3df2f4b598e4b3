"""How good a model's predictions are, beside those of a baseline that doesn't look at the columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from aranya.data.targets import read_groups, read_labels, read_outcomes, read_values, read_weights
from aranya.explain.models import (
    class_lists,
)
from aranya.explain.wording import format_count, format_list
from aranya.losses.ranking import NDCG_AT, ndcg_scorer
from aranya.losses.survival import concordance
from aranya.model.model import Model, Task

_WORDING = {
    "log_loss": ("Log loss", "How surprising the true classes are. Lower is better."),
    "accuracy": ("Accuracy", "The share of rows given the right class."),
    "balanced_accuracy": ("Balanced accuracy", "The same, with each class counting equally."),
    "roc_auc": ("ROC AUC", "How often a class's own row is rated above another row."),
    "rmse": ("RMSE", "The root of the mean squared error. Lower is better."),
    "mae": ("MAE", "The mean size of the errors. Lower is better."),
    "r2": ("R²", "The share of the target's variance that is explained."),
    "pinball_loss": ("Pinball loss", "The error of the quantiles. Lower is better."),
    "concordance": ("Concordance", "How often, of two rows, the one whose event came first has the higher risk."),
    "ndcg": (f"NDCG@{NDCG_AT}", f"How near each query's top {NDCG_AT} come to the best order, which scores 1."),
}
_UNDER = "under_quantile_"


@dataclass(frozen=True, eq=False)
class Truth:
    """What comes beside the table. `y` has a column per target, or for survival the duration and the event."""

    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    offset: np.ndarray | None

    @classmethod
    def read(cls, model: Model, n_rows: int, y: Any, weights: Any, groups: Any, offset: Any) -> "Truth":
        y = read_known(model, y, n_rows)
        if y.shape[1] != (expected := model.n_targets) and not model.hazard:
            raise ValueError(
                f"y has {format_count(y.shape[1], 'column')}, but the model has {format_count(expected, 'target')}."
            )
        for labels, classes in zip(y.T, class_lists(model), strict=False):
            if set(labels.tolist()).isdisjoint(classes):
                raise ValueError(
                    f"y has none of the model's classes, which are {format_list([*map(repr, classes)], 10)}."
                )
        weights = read_weights(weights, n_rows)
        return cls(
            y,
            np.ones(n_rows) if weights is None else weights,
            None if groups is None else read_groups(groups, n_rows),
            None if offset is None else read_values(offset, n_rows, "offset", several=True),
        )

    def take(self, rows: np.ndarray) -> "Truth":
        groups, offset = (None if part is None else part[rows] for part in (self.groups, self.offset))
        return Truth(self.y[rows], self.weights[rows], groups, offset)


@dataclass(frozen=True, eq=False)
class Measure:
    key: str
    of: Callable[[np.ndarray], float]  # takes one target's predictions or probabilities
    baseline: np.ndarray  # the baseline's predictions

    @property
    def is_loss(self) -> bool:
        return self.key in ("log_loss", "rmse", "mae", "pinball_loss")


def read_known(model: Model, y: Any, n_rows: int) -> np.ndarray:
    if model.hazard:
        return read_outcomes(y, None, n_rows)
    return (read_labels if model.classes else read_values)(y, n_rows, several=True)


def wording(key: str) -> tuple[str, str]:
    """Return a measure's name and meaning."""
    level = key.removeprefix(_UNDER)
    return _WORDING.get(key) or (f"Under quantile {level}", f"The share of rows, which should be near {level}.")


def predictions(model: Model, X: Any, truth: Truth) -> list[np.ndarray]:
    """Return for each target its probabilities, its quantiles, or a column of values."""
    if model.classes:
        return model.probabilities_by_target(X, truth.offset)
    found = model.predict(X, truth.offset)
    return np.split(found.reshape(len(found), -1), model.n_targets, axis=1)


def measures(model: Model, truth: Truth, target: int = 0, reference: Truth | None = None) -> list[Measure]:
    """Return the ways to score one target, the main one first. The baseline is fitted on `reference`, or `truth`."""
    reference = reference or truth
    y, weights, known = truth.y[:, target], truth.weights, (reference.y[:, target], reference.weights)
    if model.classes:
        return _of_classes(y, weights, class_lists(model)[target], *known)
    if model.hazard:
        return [Measure("concordance", lambda given: concordance(truth.y, given[:, 0], weights), np.ones((len(y), 1)))]
    if model.task is not Task.regression:
        return [] if truth.groups is None else _of_ranking(y, weights, truth.groups)
    if levels := list(model.quantiles):
        return _of_quantiles(y, weights, levels, _quantiles(*known, levels))
    return _of_numbers(y, weights, np.average(known[0], weights=known[1]), _quantiles(*known, [0.5])[0])


def _of_classes(
    labels: np.ndarray, weights: np.ndarray, classes: list[Any], known: np.ndarray, known_weights: np.ndarray
) -> list[Measure]:
    places, count = {label: place for place, label in enumerate(classes)}, len(classes)

    def encode(labels: np.ndarray) -> np.ndarray:
        """A class that the model never saw gets an index past its own, and so is never predicted."""
        return np.array([places.setdefault(label, len(places)) for label in labels.tolist()])

    y, shares = encode(labels), np.bincount(encode(known), known_weights, count)[:count]
    totals = np.bincount(y, weights, count)
    present = np.flatnonzero(totals[:count])

    def log_loss(given: np.ndarray) -> float:
        of_truth = np.where(y < count, given[np.arange(len(y)), np.minimum(y, count - 1)], 0)
        return np.average(-np.log(np.maximum(of_truth, 1e-15)), weights=weights)

    def accuracy(weights: np.ndarray, given: np.ndarray) -> float:
        return np.average(given.argmax(axis=1) == y, weights=weights)

    def area(given: np.ndarray) -> float:
        judged = present[1:] if count == 2 else present
        return float(np.mean([_area(y == own, given[:, own], weights) for own in judged]))

    scores: dict[str, Callable[[np.ndarray], float]] = {
        "log_loss": log_loss,
        "accuracy": partial(accuracy, weights),
        "balanced_accuracy": partial(accuracy, weights / np.where(totals > 0, totals, 1)[y]),
    }
    if len(present) > 1:
        scores["roc_auc"] = area
    constant = np.broadcast_to(shares / (shares.sum() or 1), (len(y), count))
    return [Measure(key, score, constant) for key, score in scores.items()]


def _area(is_own: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """ROC AUC, without scikit-learn's checks, which take seconds over 1,000 classes."""
    ranks = np.unique(scores, return_inverse=True)[1]
    own, others = np.bincount(ranks, weights * is_own), np.bincount(ranks, weights * ~is_own)
    return own @ (others.cumsum() - others / 2) / (own.sum() * others.sum())


def _of_numbers(y: np.ndarray, weights: np.ndarray, mean: float, median: float) -> list[Measure]:
    scores = [("rmse", metrics.root_mean_squared_error, mean), ("mae", metrics.mean_absolute_error, median)]
    if np.ptp(y[weights > 0]):
        scores.append(("r2", metrics.r2_score, mean))
    return [
        Measure(key, partial(score, y, sample_weight=weights), np.full((len(y), 1), constant))
        for key, score, constant in scores
    ]


def _of_quantiles(y: np.ndarray, weights: np.ndarray, levels: list[float], best: np.ndarray) -> list[Measure]:
    def pinball(given: np.ndarray) -> float:
        errors = y[:, None] - given
        return np.average((errors * (np.array(levels) - (errors < 0))).mean(axis=1), weights=weights)

    def share_under(index: int, given: np.ndarray) -> float:
        return np.average(y <= given[:, index], weights=weights)

    constant = np.tile(best, (len(y), 1))
    shares = [Measure(f"{_UNDER}{level:g}", partial(share_under, at), constant) for at, level in enumerate(levels)]
    return [Measure("pinball_loss", pinball, constant), *shares]


def _of_ranking(y: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> list[Measure]:
    ndcg = ndcg_scorer(y, groups, weights)
    return [Measure("ndcg", lambda given: ndcg(given[:, 0]), np.random.default_rng(1).random((len(y), 1)))]


def _quantiles(y: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    order = np.flatnonzero(weights)[y[weights > 0].argsort()]  # np.quantile takes weights only from NumPy 2
    totals = weights[order].cumsum()
    return y[order[(totals / totals[-1]).searchsorted(levels)]]
