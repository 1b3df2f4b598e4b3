"""How a caller follows a fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Round(NamedTuple):
    """What one round added to a booster, and the mean losses after it."""

    members: Sequence[Any]  # one per output
    train_loss: float
    validation_loss: float  # NaN with no held-out rows


class Callback:
    """A fit runs several boosters, some at once on different threads. It numbers them in the same way every time."""

    def earlier_rounds(self, booster: int) -> Sequence[Round]:
        """Return the rounds that a booster had in an attempt that was cut short, for it to go on from."""
        return ()

    def after_round(self, booster: int, latest: Round, phase: str, done: float) -> None:
        """Hear of a round, and of the share of its phase that is done. An exception ends the fit."""


class ShowProgress(Callback):
    def __init__(self, bar: Callable[[str, float], None]) -> None:
        self._bar = bar

    def after_round(self, booster: int, latest: Round, phase: str, done: float) -> None:
        self._bar(phase, done)
