"""Predictions along time: forecasts, and survival."""

from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.decoding import decode_column
from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.data.targets import read_outcomes, read_values
from aranya.evaluation.baselines import kaplan_meier, weighted_quantiles
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, GREY, INK, ORANGE, PALETTE, RED, Axes, drawing
from aranya.plot.effects import positions

_MOST_PERIODS = 400
_ROWS_PER_PERIOD = 30
RISK_GROUPS = ("lowest risk", "second quarter", "third quarter", "highest risk")


@drawing
def over_time(
    times: Any, y: Any, predicted: Any, *, interval: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the truth and the prediction along time. Rows of one time, or of one short period, are averaged.

    Parameters
    ----------
    times : column of shape (rows,)
        Dates or numbers.
    y, predicted : arrays of shape (rows,)
        The true and the predicted values.
    interval : array of shape (rows, 2), optional
        Lower and upper bounds, as `predict_interval` gives them.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.over_time([2021, 2022, 2023], [5, 7, 6], [5.5, 6, 6.5], interval=[[4, 7], [4, 8], [4, 9]])
    """
    table = Table({str(getattr(times, "name", None) or "Time"): times})
    size = len(times)
    schema = Schema.infer(table)
    if schema.columns[0].kind not in ("datetime", "number"):
        raise ValueError(f"times must be dates or numbers, but they are of the kind {schema.columns[0].kind}.")
    lines = [read_values(y, size), read_values(predicted, size, "predicted")]
    lines += [] if interval is None else [*read_values(interval, size, "interval", several=True).T]
    weights = canvas.weights_of(sample_weight, size)
    return draw_over_time(schema.columns[0], schema.encode_inputs(table)[:, 0], lines, weights, ax=ax)


@drawing
def draw_over_time(
    column: Column,
    times: np.ndarray,
    lines: list[np.ndarray],
    weights: np.ndarray,
    measure: str = "",
    pools: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """`lines` are the truth, the prediction and perhaps its bounds. With `pools`, a period has dozens of rows."""
    kept = np.isfinite(times) & (weights > 0)
    distinct, periods = np.unique(times[kept], return_inverse=True)
    most = int(np.clip(kept.sum() // _ROWS_PER_PERIOD, 2, _MOST_PERIODS // 4)) if pools else _MOST_PERIODS
    periods //= -(-len(distinct) // most)
    totals = np.bincount(periods, weights[kept])
    when, truth, predicted, *bounds = (
        np.bincount(periods, (weights * values)[kept]) / totals for values in (times, *lines)
    )
    ax = canvas.prepared(ax, 6.4, 3.6)
    across = positions(ax.xaxis, column, decode_column(column, when))
    marks: list[Any] = ax.plot(across, truth, color=INK, linewidth=1.2, marker="." if len(across) < 40 else "")
    marks += ax.plot(across, predicted, color=BLUE, linewidth=1.6)
    if bounds:
        marks.append(ax.fill_between(across, bounds[0], bounds[1], color=BLUE, alpha=0.16, linewidth=0))
    canvas.legend_above(ax, marks, ["truth", "prediction", "interval"][: len(marks)])
    canvas.number_ticks(ax.yaxis)
    ax.set_ylabel(measure or ("Mean" if len(across) < kept.sum() else "Value"))
    return ax


@drawing
def survival(y: Any, times: Any, chances: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the observed (Kaplan-Meier) and the predicted survival curves of four groups, from low risk to high.

    Parameters
    ----------
    y : array of shape (rows, 2)
        Each row's duration, and 1 if it ended in the event or 0 if it is censored.
    times : array of shape (times,)
        Rising.
    chances : array of shape (rows, times)
        As `predict_survival(X, times)` gives them.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.survival([[3, 1], [9, 0]], [0, 4, 8], [[1, 0.4, 0.2], [1, 0.9, 0.7]])
    """
    times = np.asarray(times, np.float64)
    chances = np.asarray(chances)
    durations, ended = read_outcomes(y, None, len(chances)).T
    weights = canvas.weights_of(sample_weight, len(chances))
    ax = canvas.prepared(ax)
    marks = []
    names = []
    groups = risk_groups(-chances.mean(axis=1), weights)
    for name, rows, colour in zip(RISK_GROUPS, groups, (BLUE, PALETTE[2], ORANGE, RED), strict=True):
        if weights[rows].any():
            followed = times[times <= durations[rows].max()]
            observed = kaplan_meier(durations[rows], ended[rows], weights[rows], followed)
            marks += ax.plot(followed, observed, color=colour, drawstyle="steps-post")
            ax.plot(times, np.average(chances[rows], axis=0, weights=weights[rows]), "--", color=colour, linewidth=1.1)
            names.append(name)
    canvas.legend(ax, [*marks, *ax.plot([], [], "--", color=GREY)], [*names, "predicted"], outside=True)
    canvas.number_ticks(ax.xaxis)
    canvas.share_ticks(ax.yaxis)
    ax.set(xlabel="Time", ylabel="Share with no event yet", ylim=(-0.02, 1.02))
    return ax


def risk_groups(risks: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return a mask for each quarter of the rows, the lowest risks first."""
    groups = weighted_quantiles(risks, weights, [0.25, 0.5, 0.75]).searchsorted(risks)
    return [groups == group for group in range(len(RISK_GROUPS))]
