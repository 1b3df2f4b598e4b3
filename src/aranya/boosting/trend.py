"""Fits a straight line in time, for the trees to start from."""

from dataclasses import dataclass, replace

import numpy as np

from aranya.data.rows import Rows
from aranya.data.table import column_of
from aranya.losses import Loss, Poisson
from aranya.model.links import exp
from aranya.model.terms import Trend

_PASSES = 3


@dataclass(frozen=True)
class MeanOnLogLink(Poisson):
    """Estimates the mean, as the squared error does, and reports that error. Its effects multiply."""

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return 0.5 * (exp(raw) - y) ** 2


def fit_trend(rows: Rows, column: int, loss: Loss, direction: int = 0) -> Trend:
    """Find the slope and the level in turn. It never goes against `direction`, and quantiles share the middle one's."""
    times, whole = column_of(rows.features, column), rows.as_one_leaf()
    known = np.isfinite(times)
    ends = np.array([(-times).max(initial=-np.inf, where=known), times.max(initial=-np.inf, where=known)])
    rows.team.max_in_place(ends)
    first, last = -float(ends[0]), float(ends[1])
    if not first < last:
        return Trend(column, 0.0, 0.0, 0.0, 0.0, 1.0)
    middle = whole.sum(np.where(known, times - first, 0))[0] / whole.sum(known * 1.0)[0]
    trend = Trend(column, first, last, first + _rounded(middle), 1 / (last - first), reach=last - first)
    along, rise = trend.compute(rows.features), 0.0

    def scores(rise: float) -> np.ndarray:
        moved = rows.with_offset(rise * along[:, None])
        raw = moved.start_scores(loss.best_constant(moved))
        return raw[0] if len(raw) == 1 else raw

    start = raw = scores(0.0)
    for _ in range(_PASSES):
        rise += loss.adapted(rows.y, raw, whole).line_search(rows.y, raw, whole, loss.n_outputs // 2, along)[0]
        raw = scores(rise)
    rise = rise if rise * direction >= 0 else 0.0
    slopes = np.atleast_2d(loss.adapted(rows.y, start, whole).gradient(rows.y, start))[loss.n_outputs // 2]
    gain = -rise * whole.sum(slopes * along)[0]
    return replace(trend, slope=_rounded(rise) / (last - first), gain=_rounded(max(0.0, gain)))


def _rounded(value: float) -> float:
    """So that the trend doesn't hang on how the workers' sums were added up."""
    return float(f"{value:.6g}")
