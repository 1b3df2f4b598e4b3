"""A model's scores on a dataset or over folds, as the commands print them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aranya.cli import terminal
from aranya.cli.file_rows import FileRows
from aranya.data.table import stacked
from aranya.data.wording import format_share, quoted
from aranya.evaluation import metrics
from aranya.evaluation.comparison import BaselineComparison, compare_with_baseline
from aranya.evaluation.experience import Experience
from aranya.evaluation.metric_names import shown_keys, title, wording
from aranya.evaluation.scores import Metric, baseline_wording, join_folds, metrics_for, rule_for_scores
from aranya.evaluation.thresholds import other_class_note, shown_threshold, threshold_cells, threshold_table
from aranya.evaluation.timeline import Timeline
from aranya.evaluation.truth import Truth, class_codes
from aranya.explain import concerns
from aranya.explain.models import class_lists, names_of_targets, positive_label
from aranya.model.decision import DecisionRule
from aranya.model.model import Model, model_of

ScoreTable = dict[str, dict[str, float]]  # by metric: "model" and "baseline", and "sd" over several folds

_COVERAGE = 0.9
_LISTED_TARGETS = 30


@dataclass(frozen=True, eq=False)
class FoldPredictions:
    """A model's predictions for rows whose truth is known."""

    model: Model
    truth: Truth
    reference: Truth  # what the baseline is fitted on
    predicted: list[np.ndarray]  # for each target
    covered: np.ndarray | None  # for dated rows, whether each one's interval holds the truth
    leaks: list[concerns.Concern]

    @classmethod
    def of(cls, model: Any, rows: FileRows, reference: FileRows) -> "FoldPredictions":
        """Predict `rows` with an estimator or a model. The baseline will be fitted on `reference`."""
        model = model_of(model)
        inputs = model.encode_inputs(rows.X)
        timeline = Timeline.find(model, inputs)
        truth = _truth(rows).beside(model, inputs, timeline)
        known = truth if reference is rows else _truth(reference)
        if reference is not rows and (timeline or truth.start is not None):
            known = known.beside(model, model.encode_inputs(reference.X), timeline)
        covered = None
        if timeline and model.intervals and model.intervals.shares[-1] >= _COVERAGE:
            low, high = model.predict_interval(rows.X, _COVERAGE, rows.offset).T
            covered = (low <= rows.y) & (rows.y <= high)
        predicted = model.probabilities_by_target(rows.X, rows.offset)
        return cls(model, truth, known, predicted, covered, concerns.leaks(model, inputs, truth))

    def with_rule(self, rule: DecisionRule) -> "FoldPredictions":
        """A fold's model that lacks one of the two classes has nothing to choose between, and is left as it is."""
        has_both = all(len(labels) == 2 for labels in self.model.classes)
        return replace(self, model=self.model.with_rule(rule)) if has_both else self


@dataclass(frozen=True)
class Scorecard:
    scores: ScoreTable  # with several targets, their means
    baseline: str  # what it does
    comparison: BaselineComparison
    leaks: list[concerns.Concern]
    details: dict[str, Any] = field(default_factory=dict)  # that depend on the task
    threshold_note: str = ""

    @classmethod
    def of(cls, folds: Sequence[FoldPredictions]) -> "Scorecard":
        """Scores are means over the folds. The comparison and the tables are for all of their rows together."""
        given_rule = folds[0].model.decision_rule
        folds = _about_one_class(folds)
        first = folds[0]
        model = first.model
        targets = range(model.n_targets)
        # Both are indexed by fold, and then by target.
        found = [[metrics_for(fold.model, fold.truth, target, fold.reference) for target in targets] for fold in folds]
        scores = [list(map(_scores, by_target, fold.predicted)) for by_target, fold in zip(found, folds, strict=True)]
        means = [_mean(by_target) for by_target in scores]
        # A fold's model may lack a class, and then its probabilities can't be pooled with the others'.
        kept = [at for at, fold in enumerate(folds) if class_lists(fold.model) == class_lists(model)]
        truth = Truth.joined([folds[at].truth for at in kept])
        predicted = [stacked([folds[at].predicted[target] for at in kept]) for target in targets]
        pooled = [join_folds([found[at][target] for at in kept]) for target in targets]
        comparison = compare_with_baseline(model, truth, pooled, predicted)
        if model.n_targets == 1:
            details = _details(model, truth, predicted[0], means[0])
        else:
            by_target = map(_over_folds, zip(*scores, strict=True))
            details = {"targets": dict(zip(names_of_targets(model), by_target, strict=True))}
        if covered := [metrics.mean(fold.covered, fold.truth.weights) for fold in folds if fold.covered is not None]:
            details["interval"] = {"coverage": _COVERAGE, "holds": float(np.mean(covered))}
        note = other_class_note(model, "--positive") if model.positive_class != given_rule.positive_class else ""
        return cls(_over_folds(means), baseline_wording(model, first.truth), comparison, first.leaks, details, note)

    def as_json(self) -> dict[str, Any]:
        beats_baseline = self.comparison.main.is_better
        return {
            "scores": self.scores,
            "beats_baseline": beats_baseline,
            "verdict": str(self.comparison),
            **self.details,
        }

    def note_leaks(self) -> None:
        for leak in self.leaks:
            terminal.note(str(leak))

    def show(self, heading: str) -> None:
        details = self.details
        heading += f", as means over {len(details['targets'])} targets" if "targets" in details else ""
        terminal.show(f"{heading}, beside a baseline that {self.baseline}:")
        _show_scores({title(key, details.get("positive_class")): self.scores[key] for key in shown_keys(self.scores)})
        terminal.show(str(self.comparison))
        if "interval" in details:
            share = format_share(details["interval"]["holds"])
            terminal.show(f"The {_COVERAGE:.0%} prediction interval holds the truth in {share} of the rows.")
        if "targets" in details:
            key = next(iter(self.scores))
            shown = list(details["targets"].items())[:_LISTED_TARGETS]
            more = " (--json has them all)" * (len(shown) < len(details["targets"]))
            terminal.show(f"\n{wording(key)[0]} by target{more}:")
            _show_scores({name: scores[key] for name, scores in shown if key in scores})
        if "thresholds" in details:
            name = quoted(details["positive_class"])
            terminal.show("\n" + terminal.one_line(f"Flagging rows whose probability of {name} reaches a threshold:"))
            terminal.show_table(threshold_cells(details["thresholds"]), figures=True)
            if self.threshold_note:
                terminal.show(terminal.one_line(self.threshold_note))
        if "deciles" in details:
            terminal.show("\nActual against expected rates, from the lowest predictions to the highest:")
            rows = [[str(at), *map(_figure, band.values())] for at, band in enumerate(details["deciles"], 1)]
            terminal.show_table([["Decile", "share", "actual", "expected"], *rows], figures=True)


def _about_one_class(folds: Sequence[FoldPredictions]) -> Sequence[FoldPredictions]:
    """Settle the positive class on all the folds' rows, so that every fold is scored for the same one."""
    model = folds[0].model
    if not model.is_binary:
        return folds
    classes = class_lists(model)[0]
    shares = sum(np.bincount(class_codes(fold.truth.y[:, 0], classes), fold.truth.weights, 2)[:2] for fold in folds)
    rule = rule_for_scores(model.decision_rule, np.asarray(shares))
    return [fold.with_rule(rule) for fold in folds]


def _details(model: Model, truth: Truth, predicted: np.ndarray, scores: ScoreTable) -> dict[str, Any]:
    if "gini" in scores:
        found = Experience.of(truth.y[:, 0], predicted[:, 0], truth.exposure(model), truth.weights)
        bands = zip(found.shares, found.actual, found.expected, strict=True)
        return {"deciles": [dict(zip(("share", "actual", "expected"), band, strict=True)) for band in bands]}
    if not model.is_binary:
        return {}
    positive = model.positive_class
    details = {"positive_class": positive_label(model)}
    if model.threshold is not None:
        details["threshold"] = shown_threshold(model.threshold)
    if "average_precision" in scores or model.threshold is not None:
        is_positive = class_codes(truth.y[:, 0], class_lists(model)[0]) == positive
        table = threshold_table(is_positive, predicted[:, positive], truth.weights, model.threshold)
        details |= {"flagged_class": positive_label(model), "is_first_class": positive == 0, "thresholds": table}
    return details


def _truth(rows: FileRows) -> Truth:
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    return Truth(rows.truth.reshape(len(rows), -1), weights, rows.group, rows.offset)


def _scores(by_key: dict[str, Metric], predicted: np.ndarray) -> ScoreTable:
    return {
        key: {"model": metric.of(predicted), "baseline": metric.of(metric.baseline)} for key, metric in by_key.items()
    }


def _mean(targets: Sequence[ScoreTable]) -> ScoreTable:
    """Of the metrics that every target has."""
    return {
        key: {side: float(np.mean([target[key][side] for target in targets])) for side in sides}
        for key, sides in targets[0].items()
        if all(key in target for target in targets)
    }


def _over_folds(folds: Sequence[ScoreTable]) -> ScoreTable:
    if len(folds) == 1:
        return folds[0]
    found = {}
    for key in dict.fromkeys(key for fold in folds for key in fold):
        scores, baselines = np.array([(fold[key]["model"], fold[key]["baseline"]) for fold in folds if key in fold]).T
        deviation = scores.std(ddof=1) if len(scores) > 1 else np.nan
        found[key] = {"model": scores.mean(), "sd": deviation, "baseline": baselines.mean()}
    return found


def _show_scores(scores: ScoreTable) -> None:
    rows = [[name, *map(_figure, row.values())] for name, row in scores.items()]
    terminal.show_table([["", *next(iter(scores.values()))], *rows], figures=True)


def _figure(value: float) -> str:
    return f"{value:z.4f}" if 1e-3 <= abs(value) < 100 or abs(value) < 1e-15 else f"{value:,.6g}"
