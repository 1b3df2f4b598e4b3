"""How a caller follows a fit, and stops it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Round(NamedTuple):
    """What one round added to a booster, and the mean losses after it."""

    members: Sequence[Any]  # one per output
    train_loss: float
    validation_loss: float  # NaN with no held-out rows
    scores: Mapping[str, float]  # of the held-out rows, by each metric's name


@dataclass
class RateRequest:
    """Carries a callback's new learning rate back to the booster."""

    learning_rate: float | None = None


@dataclass(frozen=True)
class Progress:
    """What each of the `callbacks` of BoostedTrees is called with, after every round.

    Attributes
    ----------
    phase : str
        "Boosting" for a fit that is one step. The defaults may go through "Looking ahead", "Looking for features",
        "Finding the best round" and "Boosting on all rows".
    booster : int
        Which of the fit's boosters had the round, from 0. They are numbered alike on any number of threads.
    round : int
        How many rounds that booster now has.
    train_loss : float
        The mean loss of the training rows.
    validation_loss : float
        What early stopping watches, so lower is better. It is NaN if the phase has no validation set.
    scores : dict
        The validation set's value of each metric in `scoring`, by name. Empty with no validation set.
    done : float
        The share of the phase that is done, which with early stopping is a guess.
    learning_rate : float
        That of this round. `set_learning_rate` changes it for the next ones.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.BoostedTreesRegressor(n_estimators=50, callbacks=[lambda progress: progress.round == 5])
    >>> model.fit([[0], [1], [2], [3]], [0, 1, 2, 3]).n_estimators_
    5
    """

    phase: str
    booster: int
    round: int
    train_loss: float
    validation_loss: float
    scores: Mapping[str, float]
    done: float
    learning_rate: float = math.nan
    request: RateRequest = field(default_factory=RateRequest, repr=False, compare=False)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Give this booster another learning rate, from its next round on."""
        if not 0 < learning_rate < math.inf:
            raise ValueError(f"The learning rate must be a number above 0. Got {learning_rate!r} instead.")
        self.request.learning_rate = float(learning_rate)


class Callback:
    """A fit runs several boosters, some at once on different threads."""

    may_stop = False
    # If no callback does, the core runs many rounds at a time. `after_round` then gets the last, without its members.
    needs_every_round = True

    def earlier_rounds(self, booster: int) -> Sequence[Round]:
        """Return the rounds that a booster had in an attempt that was cut short, for it to go on from."""
        return ()

    def after_round(self, latest: Round, progress: Progress) -> bool | None:
        """Return True to end the fit with its best booster so far. An exception ends it with none."""
        return None

    def free_threads(self) -> int | None:
        """Return how many threads the next round may use, if boosters that run side by side share them."""
        return None


class ShowProgress(Callback):
    needs_every_round = False

    def __init__(self, bar: Callable[[str, float], None]) -> None:
        self._bar = bar

    def after_round(self, latest: Round, progress: Progress) -> None:
        self._bar(progress.phase, progress.done)


class UsersCallbacks(Callback):
    """Calls them from one thread at a time, and never again once one has stopped the fit."""

    may_stop = True

    def __init__(self, functions: Sequence[Callable[[Progress], Any]]) -> None:
        self._functions = functions
        self._lock = threading.Lock()
        self._is_over = False

    def after_round(self, latest: Round, progress: Progress) -> bool:
        with self._lock:
            if not self._is_over:
                self._is_over = True  # as it stays if one raises
                answers = [function(progress) for function in self._functions]
                self._is_over = any(map(_says_stop, answers))
            return self._is_over


def _says_stop(answer: Any) -> bool:
    """Only a bool does, since a function that logs may return a count or a handle."""
    return type(answer).__name__ in ("bool", "bool_") and bool(answer)
