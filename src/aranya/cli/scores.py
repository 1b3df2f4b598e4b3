"""A model's scores on a dataset or over folds, as the commands print them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aranya.cli import terminal
from aranya.cli.dataset import Dataset
from aranya.explain import concerns, metrics
from aranya.explain.experience import Experience
from aranya.explain.models import class_lists, names_of_targets
from aranya.explain.scores import Measure, baseline_wording, measures, rare_class, shown_keys, wording
from aranya.explain.thresholds import for_class, threshold_cells, threshold_table
from aranya.explain.timeline import Timeline
from aranya.explain.truth import Truth, class_codes, predictions
from aranya.explain.verdict import judge
from aranya.explain.wording import format_share, quoted
from aranya.model.model import Model, model_of

Scores = dict[str, dict[str, float]]  # by measure: "model" and "baseline", and "sd" over several folds

_COVERAGE, _LISTED_TARGETS = 0.9, 30


@dataclass(frozen=True, eq=False)
class Trial:
    """A model's predictions for rows whose truth is known."""

    model: Model
    truth: Truth
    reference: Truth  # what the baseline is fitted on
    given: list[np.ndarray]
    covered: np.ndarray | None  # for dated rows, whether each one's interval holds the truth
    leaks: list[concerns.Concern]

    @classmethod
    def of(cls, model: Any, rows: Dataset, reference: Dataset) -> "Trial":
        model, covered = model_of(model), None
        inputs = model.encode_inputs(rows.X)
        truth = known = _truth(rows).beside(model, inputs, timeline := Timeline.find(model, inputs))
        if reference is not rows:
            is_plain = timeline is None and truth.start is None
            known = _truth(reference)
            known = known if is_plain else known.beside(model, model.encode_inputs(reference.X), timeline)
        if timeline and model.intervals and model.intervals.shares[-1] >= _COVERAGE:
            low, high = model.predict_interval(rows.X, _COVERAGE, rows.offset).T
            covered = (low <= rows.y) & (rows.y <= high)
        given = predictions(model, rows.X, rows.offset)
        return cls(model, truth, known, given, covered, concerns.leaks(model, inputs, truth))


@dataclass(frozen=True)
class Scorecard:
    scores: Scores  # with several targets, their means
    baseline: str  # what it does
    verdict: str
    beats_baseline: bool
    leaks: list[str]
    details: dict[str, Any] = field(default_factory=dict)  # that depend on the task

    @classmethod
    def of(cls, trials: Sequence[Trial], threshold: float | None) -> "Scorecard":
        """Scores are means over the trials. The verdict and the tables are for all of their rows together."""
        model, first = trials[0].model, trials[0]
        found = [
            [measures(own.model, own.truth, target, own.reference, threshold) for own in trials]
            for target in range(model.n_targets)
        ]
        by_target = [
            [_scores(some, own.given[target]) for some, own in zip(each, trials, strict=True)]
            for target, each in enumerate(found)
        ]
        means = [_mean([each[fold] for each in by_target]) for fold in range(len(trials))]
        # A fold's model may lack a class, and then its probabilities can't be pooled with the others'.
        kept = [at for at, own in enumerate(trials) if class_lists(own.model) == class_lists(model)]
        truth = Truth.joined([trials[at].truth for at in kept])
        given = [np.vstack([trials[at].given[target] for at in kept]) for target in range(model.n_targets)]
        verdict = judge(model, truth, [Measure.joined([each[at] for at in kept]) for each in found], given)
        if model.n_targets == 1:
            details = _details(model, truth, given[0], means[0], threshold)
        else:
            details = {"targets": dict(zip(names_of_targets(model), map(_over_folds, by_target), strict=True))}
        if covered := [metrics.mean(own.covered, own.truth.weights) for own in trials if own.covered is not None]:
            details["interval"] = {"coverage": _COVERAGE, "holds": float(np.mean(covered))}
        baseline, leaks = baseline_wording(model, first.truth), [*map(str, first.leaks)]
        return cls(_over_folds(means), baseline, str(verdict), verdict.main.is_better, leaks, details)

    def as_json(self) -> dict[str, Any]:
        return {"scores": self.scores, "beats_baseline": self.beats_baseline, "verdict": self.verdict, **self.details}

    def note_leaks(self) -> None:
        for text in self.leaks:
            terminal.note(text)

    def show(self, heading: str) -> None:
        details = self.details
        heading += f", as means over {len(details['targets'])} targets" if "targets" in details else ""
        terminal.show(f"{heading}, beside a baseline that {self.baseline}:")
        _show_scores({wording(key)[0]: self.scores[key] for key in shown_keys(self.scores)})
        terminal.show(self.verdict)
        if "interval" in details:
            share = format_share(details["interval"]["holds"])
            terminal.show(f"The {_COVERAGE:.0%} prediction interval holds the truth in {share} of the rows.")
        if "targets" in details:
            key, shown = next(iter(self.scores)), list(details["targets"].items())[:_LISTED_TARGETS]
            more = " (--json has them all)" * (len(shown) < len(details["targets"]))
            terminal.show(f"\n{wording(key)[0]} by target{more}:")
            _show_scores({name: own[key] for name, own in shown if key in own})
        if "thresholds" in details:
            name, other = quoted(details["flagged_class"]), " (give --threshold 1 minus it)" * details["is_first_class"]
            terminal.show(
                "\n" + terminal.one_line(f"Flagging rows whose probability of {name} reaches a threshold{other}:")
            )
            terminal.show_table(threshold_cells(details["thresholds"]), figures=True)
        if "deciles" in details:
            terminal.show("\nActual against expected rates, from the lowest predictions to the highest:")
            rows = [[str(at), *map(_figure, own.values())] for at, own in enumerate(details["deciles"], 1)]
            terminal.show_table([["Decile", "share", "actual", "expected"], *rows], figures=True)


def _details(model: Model, truth: Truth, given: np.ndarray, scores: Scores, threshold: float | None) -> dict[str, Any]:
    if "gini" in scores:
        found = Experience.of(truth.y[:, 0], given[:, 0], truth.exposure(model), truth.weights)
        bands = zip(found.shares, found.actual, found.expected, strict=True)
        return {"deciles": [dict(zip(("share", "actual", "expected"), own, strict=True)) for own in bands]}
    if "average_precision" not in scores and threshold is None:
        return {}
    codes = class_codes(truth.y[:, 0], classes := class_lists(model)[0])
    sought = int(rare_class(np.bincount(codes, truth.weights, 2)[:2]) != 0)
    table = threshold_table(codes == sought, given[:, sought], truth.weights, for_class(threshold, sought))
    return {"flagged_class": classes[sought], "is_first_class": not sought, "thresholds": table}


def _truth(rows: Dataset) -> Truth:
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    return Truth(rows.truth.reshape(len(rows), -1), weights, rows.group, rows.offset)


def _scores(some: Sequence[Measure], given: np.ndarray) -> Scores:
    return {own.key: {"model": own.of(given), "baseline": own.of(own.baseline)} for own in some}


def _mean(targets: Sequence[Scores]) -> Scores:
    """Of the measures that every target has."""
    keys = [key for key in targets[0] if all(key in own for own in targets)]
    return {
        key: {side: float(np.mean([own[key][side] for own in targets])) for side in targets[0][key]} for key in keys
    }


def _over_folds(folds: Sequence[Scores]) -> Scores:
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


def _show_scores(scores: Scores) -> None:
    rows = [[name, *map(_figure, row.values())] for name, row in scores.items()]
    terminal.show_table([["", *next(iter(scores.values()))], *rows], figures=True)


def _figure(value: float) -> str:
    return f"{value:z.4f}" if 1e-3 <= abs(value) < 100 or abs(value) < 1e-15 else f"{value:,.6g}"
