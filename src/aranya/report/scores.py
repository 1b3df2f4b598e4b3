"""The section on how good the predictions are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from aranya import plot
from aranya.data.targets import read_groups, read_labels, read_values, read_weights
from aranya.explain.models import class_lists
from aranya.explain.wording import format_count, format_list, format_score
from aranya.losses.ranking import NDCG_AT, LambdaRank
from aranya.report.page import Picture, Section, Table

_MAX_TARGETS = 4


@dataclass(frozen=True, eq=False)
class Truth:
    """What comes beside the table. `y` has a column per target."""

    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    offset: np.ndarray | None

    @classmethod
    def read(cls, model: Any, n_rows: int, y: Any, weights: Any, groups: Any, offset: Any) -> "Truth":
        y = (read_labels if is_classifier(model) else read_values)(y, n_rows, several=True)
        if y.shape[1] != (expected := getattr(model, "n_outputs_", 1)):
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


@dataclass(frozen=True)
class Measure:
    name: str
    meaning: str
    of: Callable[[np.ndarray], float]  # takes one target's predictions or probabilities
    baseline: np.ndarray


def predictions(model: Any, X: Any, truth: Truth) -> list[np.ndarray]:
    """Return for each target its probabilities, its quantiles, or a column of values."""
    extras = {} if truth.offset is None else {"offset": truth.offset}
    found = (model.predict_proba if is_classifier(model) else model.predict)(X, **extras)
    if isinstance(found, list):
        return found
    return np.split(found.reshape(len(found), -1), truth.y.shape[1], axis=1)


def measures(model: Any, truth: Truth, target: int = 0) -> list[Measure]:
    """Return the ways to score one target. The first is a loss, which shuffling a column should raise."""
    y, weights = truth.y[:, target], truth.weights
    if is_classifier(model):
        return _of_classes(np.column_stack([y == label for label in class_lists(model)[target]]), weights)
    if not is_regressor(model):
        return [] if truth.groups is None else _of_ranking(y, weights, truth.groups)
    levels = _quantile_levels(model)
    return _of_quantiles(y, weights, levels) if levels else _of_numbers(y, weights)


def _of_classes(is_true: np.ndarray, weights: np.ndarray) -> list[Measure]:
    """`is_true` has a column per class. A row of a class that the model lacks has none set, and is always wrong."""
    rows, totals = np.arange(len(weights)), weights @ is_true
    shares = np.broadcast_to(totals / weights.sum(), is_true.shape)

    def log_loss(given: np.ndarray) -> float:
        return np.average(-np.log(np.maximum((given * is_true).sum(axis=1), 1e-15)), weights=weights)

    def accuracy(given: np.ndarray, weights: np.ndarray) -> float:
        return np.average(is_true[rows, given.argmax(axis=1)], weights=weights)

    def area(given: np.ndarray) -> float:
        present = np.flatnonzero(totals)[len(totals) == 2 :]
        return np.mean([metrics.roc_auc_score(is_true[:, k], given[:, k], sample_weight=weights) for k in present])

    even = weights * (is_true @ (1 / np.where(totals > 0, totals, 1)))
    found = [
        Measure("Log loss", "How surprising the true classes are. Lower is better.", log_loss, shares),
        Measure("Accuracy", "The share of rows given the right class.", partial(accuracy, weights=weights), shares),
        Measure(
            "Balanced accuracy", "The same, with each class counting equally.", partial(accuracy, weights=even), shares
        ),
        Measure("ROC AUC", "How often a class's own row is rated above another row.", area, shares),
    ]
    return found if np.count_nonzero(totals) > 1 else found[:2]


def _of_numbers(y: np.ndarray, weights: np.ndarray) -> list[Measure]:
    mean, median = np.full((len(y), 1), np.average(y, weights=weights)), _constant_quantiles(y, weights, [0.5])
    rmse, mae, r2 = (
        partial(metric, y, sample_weight=weights)
        for metric in (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    )
    found = [
        Measure("RMSE", "The root of the mean squared error. Lower is better.", rmse, mean),
        Measure("MAE", "The mean size of the errors. Lower is better.", mae, median),
        Measure("R²", "The share of the target's variance that is explained.", r2, mean),
    ]
    return found if np.ptp(y) else found[:2]


def _of_quantiles(y: np.ndarray, weights: np.ndarray, levels: list[float]) -> list[Measure]:
    def pinball(given: np.ndarray) -> float:
        return np.mean(
            [
                metrics.mean_pinball_loss(y, own, sample_weight=weights, alpha=level)
                for own, level in zip(given.T, levels, strict=True)
            ]
        )

    def share_under(index: int, given: np.ndarray) -> float:
        return np.average(y <= given[:, index], weights=weights)

    constant = _constant_quantiles(y, weights, levels)
    return [Measure("Pinball loss", "The error of the quantiles. Lower is better.", pinball, constant)] + [
        Measure(
            f"Under quantile {level:g}",
            f"The share of rows, which should be near {level:g}.",
            partial(share_under, index),
            constant,
        )
        for index, level in enumerate(levels)
    ]


def _of_ranking(y: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> list[Measure]:
    ties, chance = np.random.default_rng(0).random((2, len(y)))
    order = np.lexsort((ties, groups))  # a table sorted by relevance must not win its ties
    y, weights = y[order], weights[order]
    LambdaRank().check(y)
    loss = LambdaRank(y, groups[order])

    def shortfall(given: np.ndarray) -> float:
        return loss.value(y, given[order, 0]) @ weights / (loss.total_weight(y, weights) or np.nan)

    meaning = f"How far each query's top {NDCG_AT} fall short of the best order. Lower is better."
    return [Measure(f"1 − NDCG@{NDCG_AT}", meaning, shortfall, chance[:, None])]


def _quantile_levels(model: Any) -> list[float]:
    level = getattr(model, "quantile", getattr(model, "alpha", None))
    return np.ravel(0.5 if level is None else level).tolist() if getattr(model, "loss", None) == "quantile" else []


def _constant_quantiles(y: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    return np.tile(np.quantile(y, levels, weights=weights, method="inverted_cdf"), (len(y), 1))


def score_section(model: Any, X: Any, truth: Truth) -> Section:
    if not measures(model, truth):
        return Section("Scores", ["A ranking is scored within queries. Pass groups= to see its scores."])
    baseline = (
        "gives every row the same best guess" if is_classifier(model) or is_regressor(model) else "ranks at random"
    )
    parts: list[Any] = [
        f"The baseline ignores the columns, and {baseline}. If the model was fitted on these rows, its scores here "
        "are better than they will be on new ones."
    ]
    for target, given in enumerate(predictions(model, X, truth)[:_MAX_TARGETS]):
        rows = [
            (own.name, format_score(own.of(given)), format_score(own.of(own.baseline)), own.meaning)
            for own in measures(model, truth, target)
        ]
        name = f"Target {target} of 0 to {truth.y.shape[1] - 1}" if truth.y.shape[1] > 1 else "Measure"
        parts += [
            Table((name, "Model", "Baseline", "What it is"), rows, (1, 2)),
            _pictures(model, truth, target, given),
        ]
    return Section("Scores", parts)


def _pictures(model: Any, truth: Truth, target: int, given: np.ndarray) -> list[Picture]:
    y, weights = truth.y[:, target], truth.weights
    if is_classifier(model):
        classes, small = np.array(class_lists(model)[target], y.dtype if y.dtype == object else None), (4.2, 4.0)
        confusion = partial(plot.confusion, y, classes[given.argmax(axis=1)], sample_weight=weights)
        roc, calibration = (
            partial(draw, y, given, classes, sample_weight=weights) for draw in (plot.roc, plot.calibration)
        )
        is_small = len(classes) <= 4 and max(len(str(label)) for label in classes) <= 10
        size = small if is_small else (6.4, 4.6)
        return [
            Picture.of(
                "Confusion",
                "Rows by true and predicted class. The right answers lie on the diagonal.",
                confusion,
                size if len(classes) <= 8 else None,
            ),
            Picture.of(
                "ROC curve", "Each point is a threshold on the probability. Nearer the top left is better.", roc, size
            ),
            Picture.of(
                "Calibration",
                "Near the dashed line, a probability of 70% comes true 70% of the time.",
                calibration,
                size,
            ),
        ]
    if not is_regressor(model) or given.shape[1] > 1:
        return []
    draw = partial(plot.residuals, y, given[:, 0], sample_weight=weights)
    return [
        Picture.of(
            "True against predicted",
            "Perfect predictions would lie on the dashed line.",
            partial(draw, kind="actual"),
            (6.4, 4.2),
        ),
        Picture.of("Residuals", "Above the dashed line, the model predicts too little.", draw, (6.4, 4.2)),
    ]
