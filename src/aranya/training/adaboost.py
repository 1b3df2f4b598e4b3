"""AdaBoost: SAMME for classes and AdaBoost.R2 for numbers. Rows of weight 0 are predicted but never learnt from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from aranya.model.links import exp, log
from aranya.training.boost import Stopping

# Takes the round's number and row weights. Returns the member, and its prediction or class index for every row.
WeakLearner: TypeAlias = Callable[[int, np.ndarray], tuple[Any, np.ndarray]]

_LEAST_WEIGHT = np.finfo(np.float64).eps  # keeps every row able to come back
_CHANCE_MARGIN = 1e-12  # the last learner is at chance on the new weights, give or take rounding

R2_LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda errors: errors,
    "square": np.square,
    "exponential": lambda errors: 1 - exp(-errors),
}


@dataclass(frozen=True, eq=False)
class Round:
    member: Any
    error: float
    vote: float
    weights: np.ndarray  # those that the member was fitted with, summing to 1
    predictions: np.ndarray


def samme_vote(error: float, n_classes: int) -> float:
    """Return `ln((1 - error) / error) + ln(K - 1)`, which for two classes is twice Freund and Schapire's α."""
    return float(log(np.array((1 - error) / error * (n_classes - 1))))


def samme(learner: WeakLearner, y: np.ndarray, weights: np.ndarray, n_classes: int, rate: float) -> Iterator[Round]:
    """Yield rounds until a learner is perfect or no better than chance.

    With two classes, one that is worse than chance votes in reverse. A first learner at chance is kept with no vote.
    """
    weights, chance = _normalised(weights, weights > 0), 1 - 1 / n_classes
    for number in count():
        member, predictions = learner(number, weights)
        wrong = predictions != y
        wrong_weight, right_weight = (weights * wrong).sum(), (weights * ~wrong).sum()
        error = float(wrong_weight / (wrong_weight + right_weight))
        if error == 0 or (error == 1 and n_classes == 2):
            yield Round(member, error, 1 - 2 * error, weights, predictions)
            return
        is_worse = error > chance + _CHANCE_MARGIN
        if is_worse and n_classes > 2 and number == 0:
            raise ValueError(f"The first estimator is worse than random (error {error:.3g}), so it can't be boosted.")
        if error >= chance - _CHANCE_MARGIN and not (is_worse and n_classes == 2):
            if number == 0:
                yield Round(member, error, 0.0, weights, predictions)
            return
        vote = rate * samme_vote(error, n_classes)
        yield Round(member, error, vote, weights, predictions)
        weights = _reweighted(weights, vote * wrong)


def r2(learner: WeakLearner, y: np.ndarray, weights: np.ndarray, loss: str, rate: float) -> Iterator[Round]:
    """Yield rounds until a learner is perfect or its mean loss, on a scale that ends at 1, reaches a half."""
    present = weights > 0
    weights = _normalised(weights, present)
    for number in count():
        member, predictions = learner(number, weights)
        errors = np.abs(predictions - y) * present
        if not np.isfinite(largest := errors.max()):
            raise ValueError("The estimator predicted NaN or infinity.")
        losses = R2_LOSSES[loss](errors / (largest or 1.0))
        error = float((weights * losses).sum())
        if error == 0 or error >= 0.5:
            if error == 0 or number == 0:
                yield Round(member, error, float(error == 0), weights, predictions)
            return
        vote = rate * samme_vote(error, 2)
        yield Round(member, error, vote, weights, predictions)
        weights = _reweighted(weights, vote * losses)


def _reweighted(weights: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Multiply by `exp(exponents)`, measured from the largest so that nothing overflows."""
    present = weights > 0
    largest = exponents.max(where=present, initial=-np.inf)
    return _normalised(weights * exp(exponents - largest), present)


def _normalised(weights: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.maximum(weights / weights.sum(), _LEAST_WEIGHT * present)


def ballots(n_classes: int) -> np.ndarray:
    """Return a row for each class: what a vote for it adds to the scores. Two classes share one score."""
    if n_classes == 2:
        return np.array([[-2.0], [2.0]])
    return (n_classes * np.eye(n_classes) - 1) / max(1, n_classes - 1)


def winners(scores: np.ndarray) -> np.ndarray:
    """Return each row's class index from its summed ballots."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def weighted_median(predictions: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return each row's lowest prediction that has at least half of the votes at or below it."""
    order, rows = predictions.argsort(axis=1, kind="stable"), np.arange(len(predictions))
    through = votes[order].cumsum(axis=1)
    return predictions[rows, order[rows, (through >= through[:, -1:] / 2).argmax(axis=1)]]


class Validation:
    """The ensemble's error on held-out rows: the share misclassified, or with no classes the mean squared error."""

    def __init__(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int) -> None:
        self._rows, self._y, self._weights = rows, y[rows], weights[rows] / weights[rows].sum()
        self._ballots = ballots(n_classes) if n_classes else None
        self._scores: Any = 0.0
        self._predictions: list[np.ndarray] = []
        self._votes: list[float] = []
        self.curve: list[float] = []

    def watch(self, rounds: Iterable[Round], stopping: Stopping) -> Iterator[Round]:
        """Pass on the rounds until the error stops falling. `best_rounds` then says how many to keep."""
        self.best_rounds = 0
        for done, latest in enumerate(rounds, 1):
            self.curve.append(float((self._errors_after(latest) * self._weights).sum()))
            if done == 1 or self.curve[-1] < self.curve[self.best_rounds - 1] - stopping.tolerance:
                self.best_rounds = done
            yield latest
            if done - self.best_rounds >= stopping.patience:
                return

    def _errors_after(self, latest: Round) -> np.ndarray:
        predictions = latest.predictions[self._rows]
        if self._ballots is not None:
            self._scores = self._scores + latest.vote * self._ballots[predictions.astype(np.intp)]
            return winners(self._scores) != self._y
        self._predictions.append(predictions)
        self._votes.append(latest.vote)
        return (weighted_median(np.column_stack(self._predictions), np.array(self._votes)) - self._y) ** 2
