"""A rating table as a curve, as points for levels, or for a pair as a map."""

from typing import Any

import numpy as np

from aranya import explain
from aranya.data.column import Column
from aranya.data.decoding import as_dates
from aranya.data.wording import MISSING, format_date, format_number
from aranya.explain.models import output_index
from aranya.model.links import exp
from aranya.plot import canvas
from aranya.plot.canvas import GREY, Axes, drawing
from aranya.plot.effects import positions, spread_a_long_tail

_STANDARD_ERRORS = 2  # to each side
_MOST_LEVELS = 30
_EDGE_TICKS = 7


@drawing
def rating_table(source: Any, columns: Any = None, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """Draw what a column or a pair adds to the raw score, or for a model that multiplies its relativities.

    For AdditiveTrees, a band spans two standard errors to each side. Levels with no training rows are left out.

    Parameters
    ----------
    source : fitted estimator, Model, RatingTables or RatingTable
    columns : str or pair of str, optional
        The names of the table's columns. A RatingTable needs none.
    output : class or name, optional
        Which raw score to draw. Without it, one column gets a line for each. A pair's map needs one.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = aranya.plot.rating_table(aranya.AdditiveTreesRegressor(n_pairs=0).fit(X, y), "bmi")
    """
    table = source
    if not isinstance(source, explain.RatingTable):
        if columns is None:
            raise ValueError("rating_table needs the name of a column, or a pair of them.")
        table = (source if isinstance(source, explain.RatingTables) else explain.rating_tables(source))[columns]
    outputs = list(range(len(table.outputs)))
    if output is not None or len(table.bands) == 2:
        outputs = [output_index(table.outputs, output)]
    measure = f"Added to the {table.scale}" if table.relativities is None else "Relativity"
    if len(outputs) == 1 and table.outputs[outputs[0]] not in ("prediction", "risk"):
        measure += f" of {canvas.label(table.outputs[outputs[0]], 24)}"
    if len(table.bands) == 2:
        return _draw_map(canvas.prepared(ax, grid=None), table, outputs[0], measure)

    ax = canvas.prepared(ax)
    values = table.by_output(table.values)
    reach = 0 * values if table.errors is None else _STANDARD_ERRORS * table.by_output(table.errors)
    curves = np.array([values, values - reach, values + reach])[..., outputs]
    curves = curves if table.relativities is None else exp(curves)
    bands = table.bands[0]
    is_curve = bands.edges is not None and bands.kind != "boolean" and np.isfinite(bands.edges).any()
    lines = _draw_steps(ax, table, curves) if is_curve else _draw_levels(ax, table, curves)
    (ax.axhline if is_curve else ax.axvline)(table.relativities is not None, color=GREY, linewidth=1, zorder=1)
    value_axis = ax.yaxis if is_curve else ax.xaxis
    value_axis.set_label_text(measure)
    canvas.number_ticks(value_axis)
    if len(outputs) > 1:
        canvas.legend(ax, lines[: len(outputs)], table.outputs, outside=True)
    elif len(lines) > 1:
        canvas.legend_above(ax, lines[1:], [MISSING])
    return ax


def _draw_steps(ax: Axes, table: explain.RatingTable, curves: np.ndarray) -> list[Any]:
    """`curves` is (value, lower and upper bound; cells; outputs). Return the lines, with any for missing last."""
    bands = table.bands[0]
    assert bands.edges is not None
    finite = bands.edges[np.isfinite(bands.edges)]
    margin = 0.05 * (np.ptp(finite) or 10.0)
    first_width = min(margin, np.diff(finite[:2]).sum() or margin)
    inner = np.maximum(bands.edges, finite[0] - first_width)  # which gives a band of -inf a place
    edges = np.concatenate([[inner[0] - first_width], inner, [inner[-1] + margin]])
    column = Column(bands.column, "datetime" if bands.kind == "datetime" else "number")
    places = positions(ax.xaxis, column, as_dates(edges) if bands.kind == "datetime" else edges)
    lines = []
    of_missing = []
    for colour, (values, lower, upper) in zip(
        canvas.class_colours(curves.shape[2]), np.moveaxis(curves, 2, 0), strict=True
    ):
        ax.stairs(upper[:-1], places, baseline=lower[:-1], fill=True, color=colour, alpha=0.2, linewidth=0)
        lines.append(ax.stairs(values[:-1], places, baseline=None, color=colour, linewidth=2))
        if table.shares is not None and table.shares[-1] > 0:
            of_missing.append(ax.axhline(values[-1], color=colour, linestyle=":"))
    ax.use_sticky_edges = False
    if bands.kind == "number":
        spread_a_long_tail(ax, inner)
    return lines + of_missing[:1]


def _draw_levels(ax: Axes, table: explain.RatingTable, curves: np.ndarray) -> list[Any]:
    cells = _shown_cells(table, 0)
    cells = cells[curves[0, cells, 0].argsort(kind="stable")]
    lines = []
    for place, colour in enumerate(canvas.class_colours(curves.shape[2])):
        values, lower, upper = curves[:, cells, place]
        heights = np.arange(len(cells)) + 0.6 * ((place + 0.5) / curves.shape[2] - 0.5)
        ax.hlines(heights, lower, upper, color=colour, alpha=0.35, linewidth=3)
        lines += ax.plot(values, heights, "o", color=colour)
    _name_cells(ax.yaxis, table.bands[0], cells)
    ax.set_ylim(-0.5, len(cells) - 0.5)
    return lines


def _draw_map(ax: Axes, table: explain.RatingTable, output: int, measure: str) -> Axes:
    """Every cell is drawn at the same size, so the axes go roughly by quantiles."""
    across, up = (_shown_cells(table, dimension) for dimension in range(2))
    values = table.by_output(table.values)[..., output][np.ix_(across, up)]
    limit = np.abs(values).max() or 1.0
    image = ax.imshow(
        values.T, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect="auto", interpolation="none"
    )
    bar = ax.figure.colorbar(image, ax=ax, label=measure).ax.yaxis
    if table.relativities is None:
        canvas.number_ticks(bar)
    else:
        bar.set_major_formatter(lambda value, _: format_number(float(np.exp(value)), 3))
    _name_cells(ax.xaxis, table.bands[0], across)
    _name_cells(ax.yaxis, table.bands[1], up)
    return ax


def _shown_cells(table: explain.RatingTable, dimension: int) -> np.ndarray:
    """Of many levels, return the commonest, or if that is unknown those with the largest effects."""
    bands = table.bands[dimension]
    sizes = np.abs(table.values) + 1 if table.shares is None else table.shares
    sizes = np.moveaxis(sizes, dimension, 0).reshape(len(bands.labels), -1).sum(axis=1)
    if bands.levels is None:
        return np.arange(len(sizes) - int(sizes[-1] == 0))
    return np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(sizes))])


def _name_cells(axis: Any, bands: explain.Bands, cells: np.ndarray) -> None:
    """Label an axis on which each cell takes one unit."""
    is_cut = bands.levels is not None and len(cells) == _MOST_LEVELS < len(bands.levels)
    axis.set_label_text(canvas.label(bands.column, 40) + f" ({len(cells)} of its levels)" * is_cut)
    if bands.edges is None or bands.kind == "boolean" or not np.isfinite(bands.edges).any():
        canvas.name_ticks(axis, [bands.labels[cell] for cell in cells], 24)
        return
    has_missing = len(cells) == len(bands.labels)
    last = len(bands.edges) - 1 - has_missing * (len(bands.edges) // _EDGE_TICKS)
    places = np.unique(np.linspace(0, last, _EDGE_TICKS).round().astype(np.intp))
    edges = bands.edges[places]
    names = [format_date(edge)[:10] if bands.kind == "datetime" else format_number(edge, 3) for edge in edges]
    ticks = [*(places + 0.5), *[len(cells) - 1] * has_missing]
    slant = 30 if bands.kind == "datetime" and axis.axis_name == "x" else 0
    axis.set_ticks(ticks, names + [MISSING] * has_missing, fontsize="small", rotation=slant)
