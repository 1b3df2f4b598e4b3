"""Pictures and tables of how well classes are predicted."""

from functools import partial
from typing import Any

import numpy as np

from aranya import plot
from aranya.data.wording import format_count, format_number, format_score, format_share, quoted
from aranya.evaluation import metrics
from aranya.evaluation.scores import MANY_CLASSES
from aranya.evaluation.thresholds import other_class_note, shown_threshold, threshold_cells, threshold_table
from aranya.explain.models import class_lists, positive_label
from aranya.report.page import Picture, Table
from aranya.report.study import Study

_LISTED_CLASSES = 12
_THIRD = (4.2, 4.0)
_HALF = (6.4, 4.2)
_CALIBRATION = "Near the dashed line, outcomes are as frequent as their probabilities say."


def class_parts(study: Study) -> list[Any]:
    assert study.truth is not None
    y = study.truth.y[:, 0]
    probabilities = study.predicted[0]
    weights = study.weights
    classes = np.array(class_lists(study.model)[0], y.dtype if y.dtype == object else None)
    roc, calibration, precision, lift = (
        partial(draw, y, probabilities, classes, pos_label=positive_label(study.model), sample_weight=weights)
        for draw in (plot.roc, plot.calibration, plot.precision_recall, plot.lift)
    )
    chosen = study.model.decision_rule.choose(probabilities)
    confusion = partial(plot.confusion, y, classes[chosen], sample_weight=weights)
    if len(classes) > MANY_CLASSES:
        caption = "How often the true class is among the model's first few guesses."
        guesses = partial(plot.top_k, y, probabilities, classes, sample_weight=weights)
        pictures = [
            Picture.of("First guesses", caption, guesses, _HALF),
            Picture.of("Calibration", _CALIBRATION, calibration, _HALF),
        ]
        return [pictures, *_by_class(study, chosen)]
    caption = "Rows by true and predicted class"
    if study.positive is not None:
        threshold = 0.5 if study.model.threshold is None else study.model.threshold
        caption += f", at a threshold of {format_number(threshold)} for {quoted(positive_label(study.model))}"
    caption += "."
    size = _THIRD if len(classes) <= 4 and max(len(str(label)) for label in classes) <= 10 else (6.4, 4.6)
    confused = Picture.of("Confusion", caption, confusion, size)
    calibrated = Picture.of("Calibration", _CALIBRATION, calibration, size)
    caption = "Each point is a threshold on the probability. Nearer the top left is better."
    roc_curve = Picture.of("ROC curve", caption, roc, size)
    table = _by_class(study, chosen) if study.positive is None else _thresholds(study)
    if study.positive is None or "average_precision" not in study.metrics[0]:
        return [[confused, roc_curve, calibrated], *table]
    pictures = [
        Picture.of("Precision and recall", "Flagging more rows finds more, with more false alarms.", precision, _THIRD),
        Picture.of("Lift", "What looking only at the rows rated highest would bring.", lift, _THIRD),
        calibrated,
    ]
    return [pictures, *table, [confused, roc_curve]]


def _thresholds(study: Study) -> list[Any]:
    assert study.positive is not None
    name = quoted(positive_label(study.model))
    chosen = study.model.threshold
    table = threshold_table(study.codes == study.positive, study.predicted[0][:, study.positive], study.weights, chosen)
    header, *rows = threshold_cells(table)
    text = (
        f"A row is flagged if its probability of {name} reaches the threshold. Precision is the share of flagged rows "
        f"that are {name}, and recall is the share of all {name} rows that are flagged."
    )
    if study.positive != study.given_rule.positive_class:
        text += " " + other_class_note(study.model, "pos_label= or --positive")
    marked = [] if chosen is None else [[row["threshold"] for row in table].index(shown_threshold(chosen))]
    return [text, Table(header, rows, range(len(header)), marked)]


def _by_class(study: Study, chosen: np.ndarray) -> list[Any]:
    classes = class_lists(study.model)[0]
    codes = study.codes
    weights = study.weights
    count = len(classes)
    totals = np.bincount(codes, weights, count)[:count]
    hits = np.bincount(codes, weights * (codes == chosen), count)[:count]
    present = np.flatnonzero(totals)
    rows = []
    shown = present[np.lexsort((-totals[present], hits[present] / totals[present]))][:_LISTED_CLASSES]
    is_right = hits >= totals * (1 - 1e-9)
    shown = shown[~is_right[shown]] if count > MANY_CLASSES else shown
    for code in shown:
        has_class = codes == code
        found = metrics.at_threshold(has_class, chosen == code, weights)
        mistakes = np.bincount(chosen, weights * has_class * (chosen != code), count)
        recall = format_share(found["recall"])
        precision = format_share(found["precision"]) if found["flagged"] else "–"
        average_precision = format_score(metrics.average_precision(has_class, study.predicted[0][:, code], weights))
        taken_for = str(classes[mistakes.argmax()]) if mistakes.any() else ""
        rows.append((str(classes[code]), f"{has_class.sum():,}", recall, precision, average_precision, taken_for))
    text = "The hardest classes come first."
    if len(shown) < len(present):
        text = f"Of the {format_count(len(present), 'class')} here, {is_right[present].sum():,} have every row right."
        text += " These are the hardest." * bool(rows)
    header = ("Class", "Rows", "Recall", "Precision", "Average precision", "Most often taken for")
    return [text, *[Table(header, rows, (1, 2, 3, 4))] * bool(rows)]
