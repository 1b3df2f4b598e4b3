"""The top of a report: what is predicted, on which rows, how well, from what, and what to check."""

from typing import Any

import numpy as np

from aranya.data.wording import format_brief, format_cell, format_count, format_list, format_share, quoted
from aranya.evaluation import metrics
from aranya.evaluation.drift import are_training_rows
from aranya.evaluation.metric_names import title
from aranya.evaluation.scores import baseline_wording
from aranya.evaluation.thresholds import top_shares
from aranya.explain import concerns
from aranya.explain.concerns import Concern
from aranya.explain.models import class_lists, positive_label
from aranya.model.model import Task
from aranya.model.outputs.anomaly import Anomaly
from aranya.report.drivers import ColumnRanking
from aranya.report.effects import Effect
from aranya.report.page import Section, Summary
from aranya.report.study import Study

_NAMED_DRIVERS = 4
_MANY_DRIVERS = 20
_FEW_CASES = 100
_LEAST_BIAS = 0.05
_HEADLINES = (  # the first three that a task has
    *("average_precision", "lift", "roc_auc", "accuracy", "top_5_accuracy", "balanced_accuracy"),
    *("deviance_explained", "gini", "actual_over_expected", "rmse_vs_no_change", "rmse", "mae", "r2"),
    *("pinball_loss", "concordance", "brier_score", "ndcg"),
)


def answer_section(study: Study, X: Any, ranking: ColumnRanking, effects: list[Effect]) -> Section:
    names = study.model.schema.names
    sentences = {effect.column: effect.sentence for effect in effects}
    drivers = [(names[at], sentences.get(at, "")) for at in ranking.drivers[:_NAMED_DRIVERS]]
    none = "No column stands out."
    if study.comparison and not study.comparison.has_skill:
        none = "None can be named, since the model isn't shown to beat the baseline."
    lines = [
        ("What it predicts", _prediction(study)),
        ("Judged on" if study.comparison else "Examined on", _rows(study)),
        ("How good it is", _quality(study)),
        ("Main drivers", drivers or none),
    ]
    if drivers and ranking.shuffled and len(ranking.drivers) > _MANY_DRIVERS:
        lines.append(("", "The model leans on many columns, so each one alone moves it little."))
    return Section("Summary", [Summary(lines, _concerns(study, X), _tiles(study))])


def _prediction(study: Study) -> str:
    model = study.model
    classes = [[*map(quoted, labels)] for labels in class_lists(study.model)]
    name = study.names[0] if study.names else "the target"
    if model.n_targets > 1:
        kind = "labels of 0 or 1" if model.has_labels else "classes" if classes else "numbers"
        return f"{model.n_targets} {kind} for each row: {format_list(study.target_names, 6)}."
    if study.positive is not None:
        positive = classes[0][study.positive]
        text = f"The chance that {name} is {positive} rather than {classes[0][1 - study.positive]}."
        if model.threshold is not None:
            text += f" It says {positive} from a chance of {format_share(model.threshold)}."
        return text
    if classes:
        return f"The class of {name}, one of {len(classes[0]):,}: {format_list(classes[0], 4)}."
    if study.horizon:
        event = study.names[1] if study.names[1:] else "the event"
        return f"The risk of {event}, and the chance of lasting without it. The duration is {name}."
    if isinstance(model.output, Anomaly):
        return f"How unlike the training rows a row is, from 0 to 1. Over {model.output.cutoff:.3g}, it is an outlier."
    if model.task is Task.ranking:
        return f"A score that ranks each query's rows by {name}."
    if model.quantiles:
        return f"Quantiles of {name}: {format_list([*map(format_share, model.quantiles)], 8)}."
    return f"The value of {name}" + f", in proportion to {study.exposure_name}" * bool(study.exposure_name) + "."


def _rows(study: Study) -> str:
    model = study.model
    truth = study.truth
    profile = study.model.history.profile
    text = format_count(len(study.rows), "row")
    if len(study.rows) < study.n_rows:
        text += f" of the table's {study.n_rows:,}"
    if truth and truth.timeline and truth.stamps is not None:
        column = model.schema.columns[truth.timeline.time]
        times = truth.stamps[:, 0]
        first, last = (format_cell(column, time) for time in (np.nanmin(times), np.nanmax(times)))
        text += f", with {column.name} from {first} to {last}"
    if truth and study.positive is not None:
        cases = int(np.sum(study.codes == study.positive))
        name = quoted(positive_label(model))
        text += f", of which {cases:,} ({format_share(cases / len(study.rows))}) are {name}"
        text += ". With so few, the scores are rough" * (cases < _FEW_CASES)
    elif truth and study.horizon:
        text += f". {truth.y[:, 1].sum():,.0f} of them ended in the event, and the rest are censored"
    elif truth and study.exposure_name and model.n_targets == 1:
        total, exposure = (format_brief(study.weights @ values) for values in (truth.y[:, 0], truth.exposure(model)))
        text += f". The target adds up to {total}, and {study.exposure_name} to {exposure}"
    text += ". The rows are weighted" * bool(np.ptp(study.weights))
    if not study.comparison or are_training_rows(model, study.what_if.inputs):
        return text + "."
    trained = f"the {profile.n_rows:,} training rows" if profile else "the training rows"
    return f"{text}. The scores are fair if none of {trained} is among them."


def _quality(study: Study) -> str:
    truth = study.truth
    comparison = study.comparison
    if truth is None:
        return "No true values were given, so there are no scores."
    if comparison is None:
        return "A ranking is scored within queries. Pass groups= to see its scores."
    text = str(comparison) + f" The baseline {baseline_wording(study.model, truth)}." * (not comparison.naive)
    if comparison.has_skill and study.positive is not None and "lift" in study.metrics[0]:
        is_positive = study.codes == study.positive
        tops = top_shares(len(study.rows))
        top = tops[np.abs(np.log(tops / min(0.2, 5 * metrics.mean(is_positive, study.weights)))).argmin()]
        found = metrics.share_found(is_positive, study.predicted[0][:, study.positive], study.weights, top)
        name = quoted(positive_label(study.model))
        text += f" The {format_share(top)} of rows rated highest hold {format_share(found)} of all {name} rows."
    return text


def _tiles(study: Study) -> list[tuple[str, ...]]:
    count = study.model.n_targets
    idle = {"rmse" if study.comparison and study.comparison.naive else "rmse_vs_no_change"}
    idle |= {"rmse", "mae"} if count > 1 else set()  # the targets' units may differ
    shared = [key for key in _HEADLINES if key not in idle and sum(key in by_key for by_key in study.metrics) == count]
    tiles = []
    for key in shared[:3]:
        targets = zip(study.metrics, study.predicted, strict=True)
        scores = np.mean([by_key[key].beside_baseline(predicted) for by_key, predicted in targets], axis=0)
        tiles.append((title(key, positive_label(study.model)) + ", mean" * (count > 1), *map(format_brief, scores)))
    return tiles


def _concerns(study: Study, X: Any) -> list[Concern]:
    model = study.model
    inputs = study.what_if.inputs
    truth = study.truth
    found = concerns.leaks(model, study.inputs, truth) if truth else []
    return [*found, *concerns.ids(model, X, inputs), *concerns.about_rows(model, X, inputs), *_bias(study)]


def _bias(study: Study) -> list[Concern]:
    """Whether the predictions add up to clearly more or less than the truth."""
    model = study.model
    truth = study.truth
    weights = study.weights
    is_mean = model.task is Task.regression and model.n_targets == 1 and not model.quantiles
    if truth is None or not (is_mean or study.positive is not None):
        return []
    y = truth.y[:, 0] if is_mean else study.codes == study.positive
    predicted = study.predicted[0][:, study.positive or 0]
    actual = metrics.mean(y, weights)
    expected = metrics.mean(predicted, weights)
    spread = (y - predicted) ** 2 if is_mean else np.maximum(predicted * (1 - predicted), actual * (1 - actual))
    standard_error = np.sqrt(weights**2 @ spread) / weights.sum()
    if abs(actual - expected) <= max(4 * standard_error, _LEAST_BIAS * metrics.mean(np.abs(y), weights)):
        return []
    shown = format_brief if is_mean else format_share
    heading = f"The {'predictions' if is_mean else 'probabilities'} run {'high' if expected > actual else 'low'}."
    return [Concern(heading, f"They average {shown(expected)}, and the truth {shown(actual)}.")]
