"""Cox's loss for durations that may be censored, and Harrell's concordance.

Their outcomes have two columns: the duration, and 1 if it ended in the event or 0 if it was cut short.
"""

import numpy as np

from aranya import _core
from aranya.data.leaves import Leaves
from aranya.losses.base import Loss
from aranya.model.links import exp, log
from aranya.model.outputs.survival import RiskSets


class Cox(RiskSets, Loss):
    """The negative log partial likelihood of one set of rows, for each event, with Efron's rule for ties.

    The raw score is the logarithm of the hazard ratio. Whole weights count as repeated rows, and tied events with
    other weights share their mean.
    """

    link = "exp"
    max_step = 1.0  # as for any exponential

    def for_queries(self, y: np.ndarray, queries: np.ndarray | None) -> "Cox":
        return Cox(y)

    def total_weight(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        return float((y[:, 1] if weight is None else y[:, 1] * weight).sum())

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return np.zeros(1)  # the baseline hazard takes up any constant

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        losses = -raw * self._ended
        losses[self._events] += self._terms(raw, None)[0]
        return losses

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self._terms(raw, None)[1] - self._ended

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """A bound from above, which is close wherever no one row is much of the risk."""
        return self._terms(raw, None)[1]

    def derivatives(
        self,
        y: np.ndarray,
        raw: np.ndarray,
        weight: np.ndarray | None,
        gradient: np.ndarray,
        hessian: np.ndarray | None,
        threads: int,
    ) -> float:
        return self.fused(weight).differentiate(raw, gradient, hessian, threads)

    def fused(self, weight: np.ndarray | None) -> _core.FusedLoss:
        times, shares, gone = self._ties(weight)
        return _core.FusedLoss.cox(self._time_of_row, self._ended, len(self._times), times, shares, gone, weight)

    def residuals(self, weight: np.ndarray | None) -> np.ndarray:
        """Return each row's events less those expected of an average row: one number for how soon it ended."""
        return self._ended - self._terms(np.zeros(len(self._ended)), weight)[1]

    def _terms(self, raw: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each event's weighted logarithm of the risk that remains, and each row's expected number of events."""
        times, shares, gone = self._ties(weight)
        top = raw.max(initial=0)
        ratios = exp(np.maximum(raw - top, -500))
        remaining = self._remaining_risk(ratios, weight)
        through = self._by_time(shares / remaining, times).cumsum()
        spared = self._by_time(shares / remaining * gone, times)
        expected = ratios * (through[self._time_of_row] - self._ended * spared[self._time_of_row])
        return shares * (log(remaining) + top), expected


def concordance(outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the share of pairs, one of which is known to have ended first, in which that one has the higher risk.

    Equal risks count a half, and a pair weighs the product of its rows' weights. With no such pair, it is NaN.
    """
    ended = outcomes[:, 1] > 0
    weights = np.ones(len(risks)) if weights is None else weights
    order = 2 * np.unique(outcomes[:, 0], return_inverse=True)[1] + ~ended  # a censored row outlasts its time's events
    ranks = np.unique(risks, return_inverse=True)[1]
    span = 2 * len(risks)

    def pairs(groups: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> float:
        """The weight of the pairs within groups, of an event among `firsts` and a later row among `seconds`."""
        keys = groups * span + order
        later = np.flatnonzero(seconds)[keys[seconds].argsort()]
        firsts = firsts & ended
        through = np.append(0, weights[later].cumsum())
        begin, end = keys[later].searchsorted([keys[firsts] + 1, (groups[firsts] + 1) * span])
        return float((weights[firsts] * (through[end] - through[begin])).sum())

    everyone = np.ones(len(risks), bool)
    right = pairs(ranks, everyone, everyone) / 2
    for bit in range(int(ranks.max()).bit_length()):  # the highest at which two ranks differ
        is_set = (ranks >> bit & 1).astype(bool)
        right += pairs(ranks >> bit + 1, is_set, ~is_set)
    return right / (pairs(np.zeros_like(ranks), everyone, everyone) or np.nan)
