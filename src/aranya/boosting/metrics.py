"""The scores of the held-out rows: the one that early stopping goes by, and others that are only tracked."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from aranya.boosting.backend import Scores
from aranya.data.communicator import Communicator
from aranya.evaluation.metrics import Weights
from aranya.evaluation.scorers import Score, named_scorer, neg_log_loss
from aranya.evaluation.user_metrics import is_plain, plain_score
from aranya.losses import AbsoluteError, Huber, Loss
from aranya.losses.fused import fused_form
from aranya.losses.objective import Objective
from aranya.model.decision import DecisionRule
from aranya.model.links import LINKS

MAX_GATHERED_SCORES = 10_000_000


Metric: TypeAlias = Callable[[Scores], float]


@dataclass(frozen=True)
class _BinaryScoring:
    """An entry of `scoring` for a classifier that has a `pos_label` or a `threshold`."""

    scoring: Any
    rule: DecisionRule


def with_decision_rule(scoring: Mapping[str, Any], rule: DecisionRule) -> dict[str, Any]:
    """Return what `Metrics` takes, with each metric made to follow a positive class and a threshold."""
    return {name: metric if metric == "loss" else _BinaryScoring(metric, rule) for name, metric in scoring.items()}


class Metrics:
    """Scores one set of rows. Early stopping goes by the first metric."""

    def __init__(
        self,
        scoring: Mapping[str, Any],
        loss: Loss,
        classes: np.ndarray | None,
        rows: Scores,
        communicator: Communicator,
    ) -> None:
        made = [
            (_loss_metric(loss, rows, communicator), -1.0)
            if entry == "loss"
            else _scorer_metric(entry, loss.link, classes, rows, communicator)
            for entry in scoring.values()
        ]
        self._metrics = {name: metric for name, (metric, _) in zip(scoring, made, strict=True)}
        self._first, self._direction = made[0]

    def scores(self, rows: Scores) -> dict[str, float]:
        return {name: metric(rows) for name, metric in self._metrics.items()}

    def loss_among(self, scores: Mapping[str, float]) -> float:
        """Return the first, turned so that lower is better."""
        return -self._direction * next(iter(scores.values()))

    def loss(self, rows: Scores) -> float:
        return -self._direction * self._first(rows)


def _loss_metric(loss: Loss, rows: Scores, communicator: Communicator) -> Metric:
    """The mean loss on `rows`. Huber's changes shape from round to round, so the absolute error stands in."""
    loss = AbsoluteError() if type(loss).value is Huber.value else loss.for_queries(rows.y, rows.queries)
    total_weight = float(communicator.sum(loss.total_weight(rows.y, rows.weight))) or 1.0
    fused = fused_form(loss, rows.y, rows.weight)
    overrides_derivatives = type(loss).derivatives is not Loss.derivatives and not isinstance(loss, Objective)

    def metric(scores: Scores) -> float:
        if fused:
            total = fused.evaluate(scores.raw, 1)
        elif overrides_derivatives:
            unused = np.empty((2, *scores.for_loss.shape))
            total = loss.derivatives(scores.y, scores.for_loss, scores.weight, unused[0], unused[1], 1)
        else:
            values = loss.value(scores.y, scores.for_loss)
            total = (values if scores.weight is None else values * scores.weight).sum()
        return float(total if communicator.size == 1 else communicator.sum(total)) / total_weight

    return metric


def _scorer_metric(
    scoring: Any, link: str, classes: np.ndarray | None, rows: Scores, communicator: Communicator
) -> tuple[Metric, float]:
    """Also return 1 if higher is better, and otherwise -1. A scorer needs every worker's predictions."""
    if communicator.size > 1 and communicator.sum(rows.raw.size) > MAX_GATHERED_SCORES:
        raise ValueError(
            f"On a cluster, scoring takes at most {MAX_GATHERED_SCORES:,} held-out predictions. "
            "Leave it at 'loss', or hold out fewer rows."
        )
    y = np.concatenate(communicator.gather(rows.y if classes is None else rows.y.astype(np.intp)))
    weights = None if rows.weight is None else np.concatenate(communicator.gather(rows.weight))
    rule = DecisionRule()
    if isinstance(scoring, _BinaryScoring):
        rule = scoring.rule
        scoring = scoring.scoring
    # Names and plain functions take class 1 for the positive one. A scorer object has a pos_label of its own.
    columns = slice(None)
    if not rule.is_default and (isinstance(scoring, str) or is_plain(scoring)):
        if rule.positive_class == 0:
            y = 1 - y
            columns = slice(None, None, -1)
        classes = np.arange(2)
        rule = DecisionRule(1, rule.threshold)
    if is_plain(scoring):
        score, direction = plain_score(scoring, 0 if classes is None else len(classes), y, weights)
    else:
        score = _score_of(scoring, classes, y, rule)
        direction = 1.0

    def metric(scores: Scores) -> float:
        predictions = LINKS[link](np.concatenate(communicator.gather(scores.raw), axis=1).T)[:, columns]
        # All must stop at the same round, even if the scorer draws at random.
        return communicator.gather(float(score(y, predictions, weights)))[0]

    return metric, direction


def _score_of(scoring: Any, classes: np.ndarray | None, y: np.ndarray, rule: DecisionRule) -> Score:
    """Rare classes may be missing from the held-out rows. Where that leaves no score, the log loss stands in."""
    name = scoring if isinstance(scoring, str) else ""
    quick = named_scorer(name, classes, rule)
    if classes is None:
        return quick or partial(_ask, get_scorer(scoring), _Regressor())
    present = np.flatnonzero(np.bincount(y))
    if len(present) == 1 and name.startswith(("roc_auc", "average_precision")):
        return neg_log_loss
    scorer = get_scorer(scoring)

    def of_all(y: np.ndarray, shares: np.ndarray, weights: Weights) -> float:
        return _ask(scorer, _Classifier(classes, rule), classes[y], shares, weights)

    def of_present(y: np.ndarray, shares: np.ndarray, weights: Weights) -> float:
        with suppress(ValueError):  # scorers of probabilities want a column for each class in y, and no other
            return of_all(y, shares, weights)
        if len(present) == 1:
            return neg_log_loss(y, shares, weights)
        kept = shares[:, present].clip(1e-300)
        kept /= kept.sum(axis=1, keepdims=True)
        return _ask(scorer, _Classifier(classes[present], rule), classes[y], kept, weights)

    return quick or (of_all if len(present) == len(classes) else of_present)


def _ask(scorer: Any, estimator: Any, y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return scorer(estimator, predictions, y, **({} if weights is None else {"sample_weight": weights}))


# Scorers call an estimator. These take the finished predictions in the place of X.
class _Regressor(RegressorMixin, BaseEstimator):
    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0]


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray, rule: DecisionRule) -> None:
        self.classes = self.classes_ = classes
        self.rule = rule

    def predict_proba(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return self.classes_[self.rule.choose(predictions)]
