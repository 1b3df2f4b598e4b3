"""Predicted counts and amounts against the true ones."""

from typing import Any

import numpy as np

from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.data.targets import read_values
from aranya.evaluation import metrics
from aranya.evaluation.experience import Experience
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, GREY, INK, ORANGE, Axes, drawing


@drawing
def actual_expected(
    y: Any, predicted: Any, *, by: Any = None, exposure: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the actual and the expected rate in each tenth of the predictions, or in bands of a column.

    Parameters
    ----------
    y, predicted : arrays of shape (rows,)
        The true and the predicted counts or amounts, each for the row's whole exposure.
    by : column of shape (rows,), optional
        Numbers or dates are cut into tenths. Of categories, the twelve commonest are shown.
    exposure : array of shape (rows,), optional
        What the counts are in proportion to. By default, 1.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.actual_expected([0, 1, 0, 3], [0.2, 0.6, 1.0, 2.1], by=["car", "car", "van", "van"])
    """
    arrays = _read(y, predicted, exposure, sample_weight)
    cells = None
    if by is not None:
        table = Table({str(getattr(by, "name", None) or ""): by})
        if table.shape[0] != len(arrays[0]):
            raise ValueError(f"by has {table.shape[0]} rows, but y has {len(arrays[0])}.")
        schema = Schema.infer(table)
        cells = (schema.columns[0], schema.encode_inputs(table)[:, 0])
    measure = "Mean" if exposure is None else "Rate per unit of exposure"
    return draw_experience(Experience.of(*arrays, cells), measure, ax)


@drawing
def draw_experience(found: Experience, measure: str, ax: Axes | None = None) -> Axes:
    """Draw the actual and the expected rate of each band."""
    ax = canvas.prepared(ax, grid="y")
    places = np.arange(len(found.labels))
    actual = ax.errorbar(places, found.actual, found.margin, fmt="o", color=INK, markersize=4, elinewidth=0.9, zorder=3)
    (expected,) = ax.plot(places, found.expected, "D", color=ORANGE, markersize=7)
    ax.plot(places, np.where(found.is_ordered, found.expected, np.nan), color=ORANGE)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    # The bars have no scale of their own, and fill the lowest quarter.
    heights = 0.25 * found.shares / found.shares.max()
    bars = ax.bar(places, heights, 0.8, color="#d6e6f2", transform=ax.get_xaxis_transform(), zorder=0.6)
    canvas.legend_above(ax, [actual, expected, bars], ["actual, with 95% interval", "expected", "size"])
    canvas.name_ticks(ax.xaxis, found.labels, 24)
    canvas.number_ticks(ax.yaxis)
    ax.set(xlabel=canvas.label(found.name, 60), ylabel=measure, xlim=(-0.6, len(places) - 0.4))
    return ax


@drawing
def lorenz(y: Any, predicted: Any, *, exposure: Any = None, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the share of the true total that lies in the rows with the highest predicted rates, and give the Gini index.

    Parameters
    ----------
    y, predicted, exposure, sample_weight, ax
        As for `actual_expected`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.lorenz([0, 1, 0, 3], [0.2, 0.6, 1.0, 2.1], exposure=[1, 0.5, 1, 1])
    """
    arrays = _read(y, predicted, exposure, sample_weight)
    ax = canvas.prepared(ax, 4.8, 4.0)
    shares = [np.append(0, totals / (totals[-1] or 1)) for totals in metrics.lorenz(*arrays)]
    lines = ax.plot(*canvas.thinned(*shares), color=BLUE)
    lines += ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    canvas.legend(ax, lines, [f"Gini {metrics.gini(*arrays):z.3f}", "chance"])
    canvas.share_ticks(ax.xaxis, ax.yaxis)
    across = "rows" if exposure is None else "exposure"
    ax.set(xlabel=f"Share of the {across}, highest rates first", ylabel="Share of the true total")
    return ax


def _read(y: Any, predicted: Any, exposure: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    size = len(y)
    exposure = np.ones(size) if exposure is None else read_values(exposure, size, "exposure")
    return read_values(y, size), read_values(predicted, size, "predicted"), exposure, canvas.weights_of(weights, size)
