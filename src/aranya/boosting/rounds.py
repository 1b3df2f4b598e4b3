"""A booster's rounds so far: the interface that `train_booster` drives."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from aranya.boosting.callbacks import Round
from aranya.model.stack import TreeStack


class FinishedRounds(NamedTuple):
    """What a booster's rounds have left."""

    trees: TreeStack  # up to the best round
    best_rounds: int
    train_curve: np.ndarray
    validation_curve: np.ndarray  # NaN with no validation set
    score_curves: dict[str, np.ndarray]
    validation_raw: np.ndarray | None  # at the best round


class Rounds(ABC):
    """Adds rounds to one booster, and follows their validation loss."""

    @property
    @abstractmethod
    def n_rounds(self) -> int: ...

    @property
    @abstractmethod
    def has_stalled(self) -> bool:
        """Whether early stopping has ended the booster."""

    @abstractmethod
    def advance(self, numbers: range, seconds: float) -> Round:
        """Add the first of these rounds, and perhaps more for about so many seconds. Return the last that was added."""

    @abstractmethod
    def history(self) -> FinishedRounds:
        """Call it once, after the last round."""
