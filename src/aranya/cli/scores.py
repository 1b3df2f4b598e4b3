"""A model's scores on a dataset or over folds, as the commands print them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aranya.cli import terminal
from aranya.cli.dataset import Dataset
from aranya.explain.scores import Truth, measures, predictions, wording
from aranya.model.model import Task, model_of

Scores = dict[str, dict[str, float]]  # by measure: "model" and "baseline", and "sd" over several folds

_BASELINES = {
    Task.classification: "always gives the classes' shares",
    Task.regression: "always gives the best constant",
    Task.ranking: "ranks at random",
    Task.survival: "gives every row the same risk",
}


def score(model: Any, rows: Dataset, reference: Dataset) -> Scores:
    """Score `model` on `rows`. The baseline is fitted on `reference`."""
    model, truth = model_of(model), _truth(rows)
    given = predictions(model, rows.X, truth)[0]
    return {
        measure.key: {"model": float(measure.of(given)), "baseline": float(measure.of(measure.baseline))}
        for measure in measures(model, truth, reference=_truth(reference))
    }


def _truth(rows: Dataset) -> Truth:
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    return Truth(rows.truth.reshape(len(rows), -1), weights, rows.group, rows.offset)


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
    terminal.show(f"{heading}, beside a baseline that {_BASELINES[task]}:")
    columns = list(next(iter(scores.values())))
    rows = [[wording(name)[0], *map(_figure, row.values())] for name, row in scores.items()]
    terminal.show_table([["", *columns], *rows], figures=True)


def _figure(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 100 or not value else f"{value:,.6g}"
