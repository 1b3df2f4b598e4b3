"""The prediction as a function of one column or two."""

from typing import Any

import numpy as np

from aranya import explain
from aranya.data.column import Column
from aranya.data.selection import column_indices
from aranya.data.table import column_of
from aranya.data.targets import match_classes, read_labels, read_values, read_weights
from aranya.data.wording import MISSING, format_amount
from aranya.explain.models import WhatIf, class_lists, output_index
from aranya.model.as_estimator import AsEstimator
from aranya.model.model import model_of
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, INK, Axes, drawing

_MAX_CURVES = 60
_MAX_LETTERS_ACROSS = 50


@drawing
def partial_dependence(
    source: Any, X: Any = None, features: Any = None, *, output: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw how the prediction moves with one column or two.

    Parameters
    ----------
    source : fitted estimator, Model or PartialDependence
    X : table, optional
    features : column, or a pair of columns, optional
        By name or position. Two give a map.
    output : class or name, optional
        Which class or output to draw. Without it, one column gets a line for each.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    **options
        Passed to `aranya.explain.partial_dependence`. Unless `percentiles` are given, one column's curve spans
        the thresholds that the model uses.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> ax = aranya.plot.partial_dependence(model, X, "age")
    """
    found = source
    if not isinstance(source, explain.PartialDependence):
        spanning: dict[str, Any] = {"percentiles": None} if np.size(features) == 1 else {}
        found = explain.partial_dependence(source, X, features, **spanning | options)
    outputs = list(range(len(found.average)))
    if output is not None or len(found.columns) == 2:
        outputs = [output_index(found.output_names, output)]
    name = found.output_names[outputs[0]]
    column = found.columns[0]
    grid = found.grid_values[0]
    measure = found.scale[0].upper() + found.scale[1:]
    measure += f" of {canvas.label(name, 32)}" * (len(outputs) == 1 and name not in ("prediction", "risk"))
    ax = canvas.prepared(ax, grid="both" if len(found.columns) == 1 else None)
    if len(found.columns) == 2:
        across = positions(ax.xaxis, column, grid)
        up = positions(ax.yaxis, found.columns[1], found.grid_values[1])
        mesh = ax.pcolormesh(across, up, found.average[outputs[0]].T, shading="nearest", cmap="viridis")
        canvas.number_ticks(ax.figure.colorbar(mesh, ax=ax, label=measure).ax.yaxis)
        return ax

    is_named = grid.dtype == object
    order = np.arange(len(grid))
    is_upright = is_named and len(grid) * (1 + max(len(str(level)) for level in grid)) > _MAX_LETTERS_ACROSS
    if is_upright and len(outputs) == 1:
        order = found.average[outputs[0]].argsort(kind="stable")
    column_axis, value_axis = (ax.yaxis, ax.xaxis) if is_upright else (ax.xaxis, ax.yaxis)
    places = positions(column_axis, column, grid[order])

    def line(values: np.ndarray, **style: Any) -> Any:
        pair = (places, values[..., order].T)
        return ax.plot(*(pair[::-1] if is_upright else pair), **style)[0]

    look: dict[str, Any] = (
        {"linestyle": "", "marker": "o", "markersize": 8} if is_named else {"marker": "o" if len(grid) < 12 else ""}
    )
    if found.individual is not None and len(outputs) == 1:
        curves = found.individual[outputs[0]]
        faint: dict[str, Any] = {"linestyle": "", "marker": "|" if is_upright else "_", "markersize": 12}
        faint = faint if is_named else {"linewidth": 0.7}
        one_row = line(curves[:: -(-len(curves) // _MAX_CURVES)], color=BLUE, alpha=0.22, **faint)
        mean = line(found.average[outputs[0]], color=INK, linewidth=2.2, **look)
        canvas.legend_above(ax, [mean, one_row], ["average", "single rows"])
    else:
        pairs = zip(outputs, canvas.class_colours(len(outputs)), strict=True)
        lines = [line(found.average[index], color=colour, linewidth=2, **look) for index, colour in pairs]
        if len(outputs) > 1:
            canvas.legend(ax, lines, found.output_names, outside=True)
    if is_named:
        (ax.set_ylim if is_upright else ax.set_xlim)(-0.5, len(grid) - 0.5)
    elif column.kind == "number":
        spread_a_long_tail(ax, grid)
    (canvas.share_ticks if found.scale == "probability" else canvas.number_ticks)(value_axis)
    value_axis.set_label_text(measure)
    return ax


def spread_a_long_tail(ax: Axes, grid: np.ndarray) -> None:
    """Use a log scale where most of the curve would be squeezed into a corner."""
    if len(grid) < 12 or grid.min() < 0 or np.quantile(grid, 0.75) - grid.min() > np.ptp(grid) / 10:
        return
    first = 10 ** np.floor(np.log10(np.quantile(grid[grid > 0], 0.1)))
    ax.set_xscale("symlog", linthresh=first, linscale=0.5)
    ax.xaxis.set_major_formatter(lambda value, _: format_amount(value))
    ax.set_xlabel(f"{ax.get_xlabel()} (log scale)")


def positions(axis: Any, column: Column, grid: np.ndarray) -> np.ndarray:
    """Set up an axis for a column, and return where the grid's points lie on it."""
    axis.set_label_text(canvas.label(column.name, 48))
    if grid.dtype == object:
        names = [f"({MISSING})" if level is None else level for level in grid]
        canvas.name_ticks(axis, names, 20 if axis.axis_name == "x" else 32)
        return np.arange(len(grid))
    if column.kind == "datetime":
        dates = canvas.matplotlib("dates")
        axis.axis_date()
        axis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))
        return dates.date2num(grid)
    canvas.number_ticks(axis, grid)
    return grid


@drawing
def decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Any = None,
    sample_weight: Any = None,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane of two numeric columns by the prediction, under the rows of `X`.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table
    y : array of shape (rows,), optional
        Colours the rows.
    features : pair of columns, optional
        Needed with over two columns. The others stay at their median, or their most frequent category.
    sample_weight : array of shape (rows,), optional
        Sizes the rows.
    resolution : int, default 300
        Points along each axis.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> ax = aranya.plot.decision_regions(model, X, y)
    """
    model = model_of(model)
    predictor = WhatIf(model, X)
    schema = model.schema
    inputs = predictor.inputs
    chosen = list(range(inputs.shape[1])) if features is None else column_indices(features, schema.names, "features")
    if len(set(chosen)) != 2 or len(chosen) != 2 or any(schema.columns[index].kind != "number" for index in chosen):
        raise ValueError(
            "decision_regions needs features to name two numeric columns. For others, see partial_dependence."
        )
    cells = [column_of(inputs, index) for index in chosen]
    axes = [_padded_range(values, resolution) for values in cells]
    typical = [_typical(column, column_of(inputs, index)) for index, column in enumerate(schema.columns)]
    predictions = []
    for rows in np.array_split(axes[1], min(resolution, 1 + len(typical) // 16)):
        plane = np.tile(typical, (len(rows) * resolution, 1))
        for index, values in zip(chosen, np.meshgrid(axes[0], rows), strict=True):
            plane[:, index] = values.ravel()
        predictions.append(AsEstimator.at_unit_exposure(predictor.model).predict(predictor.table(plane)))
    predicted = np.concatenate(predictions)
    if predicted.size != resolution**2:
        raise ValueError("decision_regions needs a model with one prediction for each row.")

    ax = canvas.prepared(ax, 5.6, 4.4, grid=None)
    weights = read_weights(sample_weight, len(cells[0]))
    sizes = np.full(len(cells[0]), 22.0 if len(cells[0]) < 1000 else 7.0)
    sizes *= 1 if weights is None else np.clip(1.5 * weights / weights.mean(), 0.35, 40)
    extent = (axes[0][0], axes[0][-1], axes[1][0], axes[1][-1])
    image: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest", "extent": extent}
    dots: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5, "alpha": 0.9}
    if y is None:
        dots["color"] = INK
    if model.classes:
        colours = canvas.class_colours(len(model.classes[0]))
        regions = match_classes(predicted, model.classes[0], "A prediction").astype(np.intp).reshape(resolution, -1)
        ax.imshow(0.75 + 0.25 * colours[regions], **image)
        if y is not None:
            dots["color"] = colours[match_classes(read_labels(y, len(sizes)), model.classes[0], "y").astype(np.intp)]
        patches = [canvas.matplotlib("patches").Patch(color=colour) for colour in colours]
        canvas.legend(ax, patches, class_lists(model)[0], outside=len(colours) > 3)
    else:
        shading = ax.imshow(predicted.reshape(resolution, -1), cmap="viridis", **image)
        canvas.number_ticks(ax.figure.colorbar(shading, ax=ax, label="Prediction").ax.yaxis)
        if y is not None:
            dots |= {"c": read_values(y, len(sizes)), "norm": shading.norm, "cmap": "viridis"}
    ax.scatter(cells[0], cells[1], sizes, **dots)
    for axis, index, values in zip((ax.xaxis, ax.yaxis), chosen, axes, strict=True):
        positions(axis, schema.columns[index], values)
    return ax


def _padded_range(values: np.ndarray, size: int) -> np.ndarray:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    margin = 0.06 * (high - low) or 0.5
    return np.linspace(low - margin, high + margin, size)


def _typical(column: Column, values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    if not len(known):
        return np.nan
    if column.kind == "category":
        return float(np.bincount(known.astype(np.intp)).argmax())
    return float(np.quantile(known, 0.5, method="lower"))
