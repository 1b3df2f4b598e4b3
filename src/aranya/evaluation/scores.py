"""The metrics that suit each kind of output, each with a baseline's predictions to compare with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from aranya.data.table import stacked
from aranya.evaluation import baselines, metrics
from aranya.evaluation.metric_names import UNDER_QUANTILE
from aranya.evaluation.truth import Truth, class_codes
from aranya.losses.ranking import ndcg_scorer
from aranya.losses.survival import concordance
from aranya.model.decision import DecisionRule
from aranya.model.model import Model, Task
from aranya.model.outputs.anomaly import NO_TARGET, Anomaly
from aranya.model.outputs.classification import Classes
from aranya.model.outputs.ranking import Ranking
from aranya.model.outputs.regression import Quantiles
from aranya.model.outputs.survival import BaselineHazard, Survival

RARE_SHARE = 1 / 3
MANY_CLASSES = 10

Formula = Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # of the truth, the predictions and the weights


@dataclass(frozen=True, eq=False)
class Metric:
    """A formula bound to some rows of one target. Its arrays have an entry for each row."""

    key: str
    formula: Formula
    y: np.ndarray  # what the formula needs of the truth
    weights: np.ndarray
    baseline: np.ndarray  # the baseline's predictions

    @property
    def is_loss(self) -> bool:
        return self.key.endswith(("_loss", "_deviance")) or self.key.startswith(("rmse", "mae", "brier"))

    def of(self, predicted: np.ndarray) -> float:
        """Score the target's predictions or probabilities."""
        return float(self.formula(self.y, predicted, self.weights))

    def beside_baseline(self, predicted: np.ndarray) -> tuple[float, float]:
        """Return the score of these predictions, and the baseline's."""
        return self.of(predicted), self.of(self.baseline)

    def on(self, rows: np.ndarray, factors: np.ndarray | float = 1.0) -> "Metric":
        """Keep some rows, and multiply their weights."""
        return replace(self, y=self.y[rows], weights=self.weights[rows] * factors, baseline=self.baseline[rows])


def join_folds(folds: Sequence[dict[str, Metric]]) -> dict[str, Metric]:
    """Return the metrics that all folds have, for their rows one after the other."""
    joined = {}
    for key, first in folds[0].items():
        if all(key in fold for fold in folds):
            parts = [(fold[key].y, fold[key].weights, fold[key].baseline) for fold in folds]
            joined[key] = Metric(key, first.formula, *map(stacked, zip(*parts, strict=True)))
    return joined


def metrics_for(model: Model, truth: Truth, target: int = 0, reference: Truth | None = None) -> dict[str, Metric]:
    """Return one target's metrics by key, the main one first. The baseline is fitted on `reference`, or `truth`."""
    reference = reference or truth
    match model.output:
        case Classes():
            found = _of_classes(model, truth, reference, target)
        case Survival(hazard=BaselineHazard() as hazard):
            found = _of_survival(model, hazard, truth, reference)
        case Anomaly():
            raise ValueError(NO_TARGET)
        case Ranking():
            found = _of_ranking(truth)
        case Quantiles():
            found = _of_quantiles(model, truth, reference)
        case _:
            found = _of_numbers(model, truth, reference, target)
    return {metric.key: metric for metric in found}


def baseline_wording(model: Model, truth: Truth) -> str:
    """Finish the sentence "The baseline ..."."""
    if truth.start is None:
        return model.output.baseline_wording
    if model.task is Task.ranking:
        return "ranks by the offset"
    if model.task is Task.regression and model.link == "exp":
        return "gives every row the same rate, times its exposure"
    return f"{model.output.baseline_wording}, with each row's offset"


def rare_class(shares: np.ndarray) -> int | None:
    """Return the one of two classes that is much the less common."""
    return int(shares.argmin()) if len(shares) == 2 and shares.min() < RARE_SHARE * shares.sum() else None


def rule_for_scores(rule: DecisionRule, shares: np.ndarray) -> DecisionRule:
    """Name the class that scores are about: the user's, or else the rare one of the two, or else the second."""
    return rule if rule.has_pos_label else rule.about(0 if rare_class(shares) == 0 else 1)


def deviance_power(model: Model, y: np.ndarray) -> float | None:
    """Return the Tweedie power of a model of counts or amounts, if these targets are fit for it."""
    if model.task is not Task.regression or y.min() < 0 or not y.any():
        return None
    power = model.history.tweedie_power
    # A multiplicative trend puts the squared error on a log link. Any other loss on one is for counts or amounts.
    is_for_counts = model.link == "exp" and not (model.history.choices or {}).get("trend")
    if power is None and (is_for_counts or model.history.criterion == "poisson"):
        power = 1.0
    return None if power == 2 and not y.all() else power


def horizon(truth: Truth) -> float:
    """Return the time at which survival is scored: the median duration."""
    return float(baselines.weighted_quantiles(truth.y[:, 0], truth.weights, [0.5])[0])


def _of_classes(model: Model, truth: Truth, reference: Truth, target: int) -> list[Metric]:
    classes = model.classes[target].tolist()
    count = len(classes)
    codes = class_codes(truth.y[:, target], classes)
    reference_codes = codes if reference is truth else class_codes(reference.y[:, target], classes)
    shares = np.bincount(reference_codes, reference.weights, count)[:count]
    rule = model.decision_rule if model.has_labels else rule_for_scores(model.decision_rule, shares)
    positive = rule.positive_class
    is_sought = model.has_labels or rare_class(shares) == positive  # a label is sought however common it is
    has_several = len(np.unique(codes)) > 1

    def accuracy(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
        return metrics.mean(rule.choose(probabilities) == y, weights)

    def of_positive(formula: Formula) -> Formula:
        return lambda y, probabilities, weights: formula(y == positive, probabilities[:, positive], weights)

    def at_threshold(key: str, y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
        return metrics.at_threshold(y == positive, rule.choose(probabilities) == positive, weights)[key]

    formulas: dict[str, Formula] = {"log_loss": partial(metrics.log_loss, bounds=(1e-15, np.inf))}
    if is_sought and has_several:
        formulas["average_precision"] = of_positive(metrics.average_precision)
        formulas["lift"] = of_positive(lambda y, p, w: metrics.share_found(y, p, w, 0.1) / 0.1)
    formulas["accuracy"] = accuracy
    if count > MANY_CLASSES:
        formulas["top_5_accuracy"] = lambda y, p, w: metrics.top_k_accuracies(y, p, w, np.array([5]))[0]
    formulas["balanced_accuracy"] = lambda y, p, w: accuracy(y, p, w / np.maximum(np.bincount(y, w), 1e-300)[y])
    if has_several:
        formulas["roc_auc"] = of_positive(metrics.roc_auc) if count == 2 else metrics.one_against_rest_auc
    if rule.threshold is not None:
        formulas |= {key: partial(at_threshold, key) for key in ("flagged", "precision", "recall", "f1")}
    baseline = baselines.class_shares(model, truth, reference, target, shares)
    return [Metric(key, formula, codes, truth.weights, baseline) for key, formula in formulas.items()]


def _of_numbers(model: Model, truth: Truth, reference: Truth, target: int) -> list[Metric]:
    y = truth.y[:, target]
    weights = truth.weights
    power = deviance_power(model, np.append(y, reference.y[:, target]))
    mean = baselines.mean(model, truth, reference, target, power or 0)
    median = baselines.quantiles(model, truth, reference, target, [0.5])
    found = [] if power is None else _of_counts(model, truth, target, power, mean)
    found.append(Metric("rmse", _of_column(metrics.rmse), y, weights, mean))
    last = None if truth.start is not None else baselines.last_values(truth, reference, target)
    if last is not None and (with_last := weights * ~np.isnan(last)).sum() > weights.sum() / 2:
        found.append(Metric("rmse_vs_no_change", _of_column(metrics.rmse), y, with_last, np.nan_to_num(last)[:, None]))
    found.append(Metric("mae", _of_column(metrics.mae), y, weights, median))
    if np.ptp(y[weights > 0]):
        found.append(Metric("r2", _of_column(metrics.r2), y, weights, mean))
    return found


def _of_column(formula: Formula) -> Formula:
    return lambda y, predicted, weights: formula(y, predicted[:, 0], weights)


def _of_counts(model: Model, truth: Truth, target: int, power: float, baseline: np.ndarray) -> list[Metric]:
    known = np.column_stack([truth.y[:, target], truth.exposure(model, target), baseline])

    def deviance(known: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
        return metrics.deviance(known[:, 0], predicted[:, 0], weights, power)

    formulas: dict[str, Formula] = {
        {1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie") + "_deviance": deviance,
        "deviance_explained": lambda k, p, w: 1 - metrics.ratio(deviance(k, p, w), deviance(k, k[:, 2:], w)),
        "gini": lambda k, p, w: metrics.gini(k[:, 0], p[:, 0], k[:, 1], w),
        "actual_over_expected": lambda k, p, w: metrics.ratio(w @ k[:, 0], w @ p[:, 0]),
    }
    return [Metric(key, formula, known, truth.weights, baseline) for key, formula in formulas.items()]


def _of_quantiles(model: Model, truth: Truth, reference: Truth) -> list[Metric]:
    levels = list(model.quantiles)

    def share_under(index: int, y: np.ndarray, quantiles: np.ndarray, weights: np.ndarray) -> float:
        return metrics.mean(y <= quantiles[:, index], weights)

    formulas: dict[str, Formula] = {"pinball_loss": partial(metrics.pinball_loss, levels)}
    formulas |= {f"{UNDER_QUANTILE}{level:g}": partial(share_under, index) for index, level in enumerate(levels)}
    baseline = baselines.quantiles(model, truth, reference, 0, levels)
    return [Metric(key, formula, truth.y[:, 0], truth.weights, baseline) for key, formula in formulas.items()]


def _of_survival(model: Model, hazard: BaselineHazard, truth: Truth, reference: Truth) -> list[Metric]:
    durations, ended = truth.y.T
    weights = truth.weights
    time = horizon(truth)
    risks = truth.exposure(model)[:, None]
    found = [Metric("concordance", _of_column(concordance), truth.y, weights, risks)]
    lasting = hazard.survival(np.ones(1), time)[0, 0]
    overall = baselines.kaplan_meier(reference.y[:, 0], reference.y[:, 1], reference.weights, np.array([time]))[0]
    if not (0 < lasting < 1 and 0 < overall < 1 and (durations > time).any()):
        return found

    def brier(outlasts: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> float:
        return metrics.mean_squared_error(outlasts, lasting ** risks[:, 0], weights)

    # A row whose fate is known also stands for those that were censored before then.
    seen_until = np.where(durations > time, time, np.nextafter(durations, -np.inf))
    uncensored = np.maximum(baselines.kaplan_meier(durations, 1 - ended, weights, seen_until), 1e-9)
    risks = risks / metrics.mean(risks[:, 0], weights) * np.log(overall) / np.log(lasting)
    stands_for = weights * ((durations > time) | (ended > 0)) / uncensored
    return [*found, Metric("brier_score", brier, durations > time, stands_for, risks)]


def _of_ranking(truth: Truth) -> list[Metric]:
    if truth.groups is None:
        return []

    def ndcg(known: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        return ndcg_scorer(known[:, 0].copy(), np.unique(known[:, 1], return_inverse=True)[1], weights)(scores[:, 0])

    baseline = np.random.default_rng(1).random((len(truth.y), 1)) if truth.start is None else truth.start
    return [Metric("ndcg", ndcg, np.column_stack([truth.y[:, 0], truth.groups]), truth.weights, baseline)]
