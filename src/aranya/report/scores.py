"""The section on how good the predictions are."""

from functools import partial
from typing import Any

import numpy as np

from aranya import plot
from aranya.explain.models import (
    class_lists,
)
from aranya.explain.scores import Truth, measures, predictions, wording
from aranya.explain.wording import format_score
from aranya.model.model import Model, Task
from aranya.report.page import Picture, Section, Table

_MAX_TARGETS = 4


def score_section(model: Model, X: Any, truth: Truth) -> Section:
    if not measures(model, truth):
        return Section("Scores", ["A ranking is scored within queries. Pass groups= to see its scores."])
    baseline = "gives every row the same best guess" if model.task is not Task.ranking else "ranks at random"
    parts: list[Any] = [
        f"The baseline ignores the columns, and {baseline}. If the model was fitted on these rows, its scores here "
        "are better than they will be on new ones."
    ]
    for target, given in enumerate(predictions(model, X, truth)[:_MAX_TARGETS]):
        rows = []
        for own in measures(model, truth, target):
            label, meaning = wording(own.key)
            rows.append((label, format_score(own.of(given)), format_score(own.of(own.baseline)), meaning))
        name = f"Target {target} of 0 to {model.n_targets - 1}" if model.n_targets > 1 else "Measure"
        parts += [
            Table((name, "Model", "Baseline", "What it is"), rows, (1, 2)),
            _pictures(model, truth, target, given),
        ]
    return Section("Scores", parts)


def _pictures(model: Model, truth: Truth, target: int, given: np.ndarray) -> list[Picture]:
    y, weights = truth.y[:, target], truth.weights
    if model.classes:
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
    if model.task is not Task.regression or given.shape[1] > 1:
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
