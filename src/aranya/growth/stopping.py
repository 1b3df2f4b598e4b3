"""Early stopping, for every kind of boosting."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class StoppingRule:
    """Stop once `patience` rounds have gone by with no fall in the validation loss beyond both tolerances.

    With `windowed`, as in GradientBoosting, stop instead at a round that beats none of the `patience` before it.
    """

    patience: int
    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    windowed: bool = False


class EarlyStopping:
    """Follows a validation loss, round by round. With no rule it never stalls, and every round is the best."""

    def __init__(self, rule: StoppingRule | None, earlier: Iterable[float] = ()) -> None:
        self.rule = rule
        self.curve: list[float] = []
        self.best_rounds = 0  # up to the lowest loss
        self.progressed_rounds = 0  # up to its last fall beyond the tolerances
        for loss in earlier:
            self.add(loss)

    def add(self, loss: float) -> None:
        rule = self.rule
        curve = self.curve
        curve.append(loss)
        if rule is None or len(curve) == 1:
            self.best_rounds = self.progressed_rounds = len(curve)
        elif loss < curve[self.best_rounds - 1]:
            self.best_rounds = len(curve)
            if curve[self.progressed_rounds - 1] - loss > max(rule.tolerance, rule.relative_tolerance * abs(loss)):
                self.progressed_rounds = len(curve)

    @property
    def has_stalled(self) -> bool:
        rule = self.rule
        curve = self.curve
        if rule is None or len(curve) <= rule.patience:
            return False
        if rule.windowed:
            return curve[-1] + rule.tolerance >= max(curve[-rule.patience - 1 : -1])
        return len(curve) - self.progressed_rounds >= rule.patience
