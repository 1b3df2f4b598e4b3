"""Many rounds in one call of the core, with the GIL released. They are the plain loop's rounds, bit for bit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya import _core
from aranya.boosting.backend import Scores
from aranya.boosting.callbacks import Round
from aranya.boosting.rounds import FinishedRounds, Rounds
from aranya.boosting.vector_leaves import Sketcher
from aranya.growth.splittable import Splittable
from aranya.growth.stopping import StoppingRule
from aranya.losses import Loss
from aranya.losses.fused import fused_form
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree


@dataclass(frozen=True, eq=False)
class FusedScores:
    """Some rows' running raw scores and their loss, in the form that the core reads."""

    loss: _core.FusedLoss
    raw: np.ndarray
    total_weight: float

    @classmethod
    def of(cls, loss: Loss, scores: Scores) -> "FusedScores | None":
        """Return None for a loss that the core lacks."""
        fused = fused_form(loss, scores.y, scores.weight)
        return None if fused is None else cls(fused, scores.raw, loss.total_weight(scores.y, scores.weight) or 1.0)


@dataclass(frozen=True, eq=False)
class LoopSettings:
    """What the core reads to turn grown trees into rounds."""

    seed: int
    first_round: int
    learning_rate: float
    starting_rate: float  # in its place, for the first rounds
    starting_rounds: int
    l1: float
    l2: float
    max_step: float
    monotone: tuple[int, ...]  # by the grower's numbers for the features
    stopping: StoppingRule | None
    sketcher: Sketcher | None


class FusedRounds(Rounds):
    """`run` has the loop add some of the given rounds, and returns the last one's training and validation loss."""

    def __init__(
        self,
        loop: "_core.BoostingLoop | _core.DeviceLoop",
        run: Callable[[Any, range, float], tuple[float, float]],
        kept: Splittable,
        validation_shape: tuple[int, ...] | None,
    ) -> None:
        self._loop = loop
        self._run = run
        self._kept = kept
        self._validation_shape = validation_shape

    @property
    def n_rounds(self) -> int:
        return self._loop.n_rounds

    @property
    def has_stalled(self) -> bool:
        return self._loop.has_stalled

    def advance(self, numbers: range, seconds: float) -> Round:
        train_loss, validation_loss = self._run(self._loop, numbers, seconds)
        return Round((), train_loss, validation_loss, {"loss": validation_loss} if self._validation_shape else {})

    def history(self) -> FinishedRounds:
        loop = self._loop
        shape = self._validation_shape
        sizes, fields = loop.take_trees()
        self._kept.restore(fields["feature"])
        # A stack holds its trees' nodes end to end, so they are packed as if they were one tree's.
        trees = replace(TreeStack.of([Tree(**fields)]), sizes=sizes.astype(np.min_scalar_type(-sizes.max())))
        return FinishedRounds(
            trees=trees,
            best_rounds=loop.best_rounds,
            train_curve=loop.train_curve(),
            validation_curve=loop.validation_curve(),
            score_curves={"loss": loop.validation_curve()} if shape else {},
            validation_raw=loop.best_validation_raw().reshape(shape) if shape else None,
        )
