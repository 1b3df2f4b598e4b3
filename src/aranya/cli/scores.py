"""A model's scores on some rows, beside those of a baseline that doesn't look at the features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from aranya.cli import terminal
from aranya.cli.dataset import Dataset
from aranya.cli.models import Task, task_of
from aranya.losses.ranking import NDCG_AT, LambdaRank

Scores = dict[str, dict[str, float]]  # by metric: "model" and "baseline", and "sd" over several folds

_LABELS = {"roc_auc": "ROC AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "ndcg": f"NDCG@{NDCG_AT}"}
BASELINES = {
    Task.classification: "always gives the classes' shares",
    Task.regression: "always gives the best constant",
    Task.ranking: "ranks at random",
}


def offset_of(rows: Dataset) -> dict[str, np.ndarray]:
    return {} if rows.offset is None else {"offset": rows.offset}


def score(model: Any, rows: Dataset, reference: Dataset) -> Scores:
    """Score `model` on `rows`. The baseline is fitted on `reference`."""
    scorer = {Task.classification: _of_classes, Task.regression: _of_numbers, Task.ranking: _of_ranking}
    own, baseline = scorer[task_of(model)](model, rows, reference)
    return {name: {"model": float(own[name]), "baseline": float(baseline[name])} for name in own}


def _of_classes(model: Any, rows: Dataset, reference: Dataset) -> list[dict[str, float]]:
    places = {label: place for place, label in enumerate(model.classes_.tolist())}
    count = len(places)

    def encode(labels: np.ndarray) -> np.ndarray:
        """A class that the model never saw gets an index past its own, and so is never predicted."""
        return np.array([places.setdefault(label, len(places)) for label in labels.tolist()])

    y, weight = encode(rows.y), np.ones(len(rows)) if rows.weight is None else rows.weight
    shares = np.bincount(encode(reference.y), reference.weight, count)[:count]
    totals = np.bincount(y, weight)

    def measure(probabilities: np.ndarray) -> dict[str, float]:
        is_right = probabilities.argmax(axis=1) == y
        of_truth = np.where(y < count, probabilities[np.arange(len(y)), np.minimum(y, count - 1)], 0)
        found = {
            "accuracy": np.average(is_right, weights=weight),
            "balanced_accuracy": np.mean(np.bincount(y, weight * is_right)[totals > 0] / totals[totals > 0]),
            "log_loss": np.average(-np.log(np.maximum(of_truth, 1e-15)), weights=weight),
        }
        if count == len(totals) == 2 and totals.all():
            found["roc_auc"] = metrics.roc_auc_score(y, probabilities[:, 1], sample_weight=weight)
        return found

    constant = np.broadcast_to(shares / (shares.sum() or 1), (len(y), count))
    return [measure(model.predict_proba(rows.X, **offset_of(rows))), measure(constant)]


def _of_numbers(model: Any, rows: Dataset, reference: Dataset) -> list[dict[str, float]]:
    predictions = model.predict(rows.X, **offset_of(rows)).reshape(len(rows), -1)

    def quantile(level: float) -> float:
        return np.quantile(reference.y, level, weights=reference.weight, method="inverted_cdf")

    def average(errors: np.ndarray) -> float:
        return float(np.average(errors, weights=rows.weight))

    if levels := quantile_levels(model):
        both = (predictions, np.array([quantile(level) for level in levels]))
        errors = [rows.y[:, None] - values for values in both]
        return [{"pinball_loss": average((error * (levels - (error < 0) * 1.0)).mean(axis=1))} for error in errors]

    def measure(mean: Any, median: Any) -> dict[str, float]:
        squared, spread = average((rows.y - mean) ** 2), average((rows.y - average(rows.y)) ** 2)
        found = {"rmse": squared**0.5, "mae": average(np.abs(rows.y - median))}
        return found | ({"r2": 1 - squared / spread} if spread else {})

    baseline = measure(np.average(reference.y, weights=reference.weight), quantile(0.5))
    return [measure(predictions[:, 0], predictions[:, 0]), baseline]


def quantile_levels(model: Any) -> list[float]:
    """The quantiles that a regressor predicts, if it does."""
    if getattr(model, "loss", None) != "quantile":
        return []
    levels = getattr(model, "quantile", getattr(model, "alpha", None))
    return np.atleast_1d(0.5 if levels is None else levels).tolist()


def _of_ranking(model: Any, rows: Dataset, reference: Dataset) -> list[dict[str, float]]:
    assert rows.group is not None
    # Shuffled within each query, so that a file sorted by relevance gains nothing from tied scores.
    chance = np.random.default_rng(0).random((2, len(rows)))
    order = np.lexsort((chance[0], rows.group))
    y, weight = rows.y[order], None if rows.weight is None else rows.weight[order]
    LambdaRank().check(y)
    loss = LambdaRank(y, rows.group[order])

    def measure(scores: np.ndarray) -> dict[str, float]:
        shortfall = (loss.value(y, scores[order]) * (1 if weight is None else weight)).sum()
        return {"ndcg": 1 - shortfall / (loss.total_weight(y, weight) or np.nan)}

    return [measure(model.predict(rows.X, **offset_of(rows))), measure(chance[1])]


def mean_over_folds(folds: Sequence[Scores]) -> Scores:
    if len(folds) == 1:
        return folds[0]
    found = {}
    for name in dict.fromkeys(name for fold in folds for name in fold):
        own, baseline = np.array([(fold[name]["model"], fold[name]["baseline"]) for fold in folds if name in fold]).T
        found[name] = {
            "model": own.mean(),
            "sd": own.std(ddof=1) if own[1:].size else np.nan,
            "baseline": baseline.mean(),
        }
    return found


def show_scores(heading: str, scores: Scores, task: Task) -> None:
    terminal.show(f"{heading}, beside a baseline that {BASELINES[task]}:")
    columns = list(next(iter(scores.values())))
    rows = [[_LABELS.get(name, name.replace("_", " ")), *map(_figure, row.values())] for name, row in scores.items()]
    terminal.show_table([["", *columns], *rows], figures=True)


def _figure(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 100 or not value else f"{value:,.6g}"
