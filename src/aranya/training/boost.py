"""The boosting loop, shared by histogram boosting and Friedman's gradient boosting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from aranya.data.team import ALONE, Team
from aranya.losses import Leaves, Loss

Member = TypeVar("Member", covariant=True)


@dataclass(eq=False)
class Scores:
    """Some rows' targets and weights, and the model's running raw scores with a row per output."""

    y: np.ndarray
    weight: np.ndarray | None
    raw: np.ndarray
    queries: np.ndarray | None = None

    @property
    def for_loss(self) -> np.ndarray:
        """The raw scores in the shape that a `Loss` takes."""
        return self.raw[0] if len(self.raw) == 1 else self.raw


@dataclass(frozen=True)
class Step:
    """What a learner is asked to fit: one output's derivatives in one round."""

    round: int
    output: int
    loss: Loss
    gradient: np.ndarray
    hessian: np.ndarray | None


class Learner(Protocol[Member]):
    def fit(self, steps: Sequence[Step], train: Scores, validation: Scores | None) -> Sequence[Member]:
        """Fit a round's member for each output, and add their shrunken predictions to both sets of raw scores."""


@dataclass(frozen=True)
class Stopping:
    """Stop once `patience` rounds have gone by with no fall in the validation score beyond both tolerances."""

    patience: int
    tolerance: float = 0.0
    relative_tolerance: float = 0.0

    def is_progress(self, before: float, after: float) -> bool:
        return before - after > max(self.tolerance, self.relative_tolerance * abs(after))


Metric: TypeAlias = Callable[[Scores], float]  # lower is better


@dataclass(eq=False)
class Booster(Generic[Member]):
    """Adds a member for each output in each round. The curves hold the mean loss after each round."""

    loss: Loss
    learner: Learner[Member]
    train: Scores
    validation: Scores | None = None
    metric: Metric | None = None  # needed with `validation`
    first_round: int = 0
    threads: int = 1
    team: Team = ALONE
    rounds_kinks: bool = True
    members: list[Member] = field(default_factory=list)
    train_curve: list[float] = field(default_factory=list)
    validation_curve: list[float] = field(default_factory=list)
    best_rounds: int = 0  # how many of this booster's rounds to keep
    best_validation_raw: np.ndarray | None = None  # after that many, if there is a metric

    def __post_init__(self) -> None:
        train = self.train
        self._gradient = np.empty_like(train.raw)
        self._hessian = np.empty_like(train.raw) if self.loss.has_hessian else None
        self._all_rows = Leaves.single(len(train.y), train.weight, self.team)
        self._total_weight = float(self.team.sum(self.loss.total_weight(train.y, train.weight))) or 1.0
        self.differentiate()

    def run(self, rounds: int, stopping: Stopping | None = None, on_round: Callable[[], object] | None = None) -> None:
        """Boost until there are `rounds` rounds, `stopping` says so, or `on_round` returns true."""
        curve, progressed = self.validation_curve, self.best_rounds
        while (done := len(self.train_curve)) < rounds:
            if stopping and done - progressed >= stopping.patience:
                return
            self._add_round(self.first_round + done)
            if not (stopping and progressed):
                self.best_rounds = progressed = done + 1
            elif curve[-1] < curve[self.best_rounds - 1]:
                self.best_rounds = done + 1
                if stopping.is_progress(curve[progressed - 1], curve[-1]):
                    progressed = done + 1
            if self.validation and self.metric and self.best_rounds > done:
                self.best_validation_raw = self.validation.raw.copy()
            if on_round and on_round():
                return

    def _add_round(self, number: int) -> None:
        steps = [
            Step(number, output, self.loss, gradient, None if self._hessian is None else self._hessian[output])
            for output, gradient in enumerate(self._gradient)
        ]
        self.members += self.learner.fit(steps, self.train, self.validation)
        self.train_curve.append(self.differentiate())
        if self.validation and self.metric:
            self.validation_curve.append(self.metric(self.validation))

    def differentiate(self) -> float:
        """Get the next round's derivatives, and with them the mean loss so far."""
        train, raw = self.train, self.train.for_loss
        self.loss = self.loss.adapted(train.y, raw, self._all_rows)
        hessian = None if self._hessian is None else self._hessian.reshape(raw.shape)
        total = self.loss.derivatives(
            train.y, raw, train.weight, self._gradient.reshape(raw.shape), hessian, self.threads
        )
        if self.loss.has_kink and self.rounds_kinks:
            for gradient, scores in zip(self._gradient, train.raw, strict=True):
                gradient *= self._pulls(np.abs(train.y - scores))
        return (total if self.team.size == 1 else float(self.team.sum(total))) / self._total_weight

    def _pulls(self, errors: np.ndarray) -> np.ndarray:
        """Return the share of its gradient that each row keeps, which is a half at the median error and 0 at none.

        Tied targets sit on the kink, or near it without ever crossing. At full strength they would pull just like rows
        that are far off, and no tree could tell the two apart. Leaves still take the loss's own steps.
        """
        is_off, weight = errors > 0, self.train.weight
        rows = Leaves.single(int(is_off.sum()), None if weight is None else weight[is_off], self.team)
        return errors / (errors + (rows.quantile(errors[is_off], 0.5)[0] or 1.0))
