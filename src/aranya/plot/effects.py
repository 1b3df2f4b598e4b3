"""The prediction as a function of one column or two."""

from typing import Any

import numpy as np

from aranya import explain
from aranya.data.column import Column
from aranya.data.schema import column_indices
from aranya.data.table import column_of
from aranya.data.targets import match_classes, read_labels, read_values, read_weights
from aranya.explain.models import (
    Probe,
    class_lists,
    output_index,
    with_column,
)
from aranya.explain.wording import MISSING
from aranya.model.as_estimator import AsEstimator
from aranya.model.model import model_of
from aranya.plot.canvas import (
    BLUE,
    INK,
    Axes,
    class_colours,
    drawing,
    label,
    legend,
    matplotlib,
    name_ticks,
    number_ticks,
    prepared,
)

_MAX_CURVES = 60


@drawing
def partial_dependence(
    source: Any, X: Any = None, features: Any = None, *, output: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw a `PartialDependence`, or work one out from a model, `X`, `features` and the `options` for that.

    `output` picks a class or an output. Without it, one column gets a line for each, and two need a choice.
    """
    is_ready = isinstance(source, explain.PartialDependence)
    found = source if is_ready else explain.partial_dependence(source, X, features, **options)
    outputs = list(range(len(found.average)))
    if output is not None or len(found.columns) == 2:
        outputs = [output_index(found.output_names, output)]
    name = found.output_names[outputs[0]]
    measure = found.scale.capitalize() + f" of {label(name, 24)}" * (len(outputs) == 1 and name != "prediction")
    ax = prepared(ax, grid="both" if len(found.columns) == 1 else None)
    across = _positions(ax.xaxis, found.columns[0], found.grid_values[0])
    if len(found.columns) == 2:
        up = _positions(ax.yaxis, found.columns[1], found.grid_values[1])
        mesh = ax.pcolormesh(across, up, found.average[outputs[0]].T, shading="nearest", cmap="viridis")
        number_ticks(ax.figure.colorbar(mesh, ax=ax, label=measure).ax.yaxis)
        return ax

    is_named, lines = found.grid_values[0].dtype == object, []
    look: dict[str, Any] = {"linestyle": "", "marker": "o"} if is_named else {"marker": "o" if len(across) < 12 else ""}
    if found.individual is not None and len(outputs) == 1:
        curves = found.individual[outputs[0]]
        curves = curves[:: -(-len(curves) // _MAX_CURVES)]
        faint: dict[str, Any] = {"linestyle": "", "marker": "_", "markersize": 12} if is_named else {"linewidth": 0.7}
        one_row = ax.plot(across, curves.T, color=BLUE, alpha=0.22, **faint)[0]
        mean = ax.plot(across, found.average[outputs[0]], color=INK, linewidth=2.2, **look)[0]
        above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "frameon": False}
        ax.legend([mean, one_row], ["average", "single rows"], ncols=2, fontsize="small", **above)
    else:
        for index, colour in zip(outputs, class_colours(len(outputs)), strict=True):
            lines += ax.plot(across, found.average[index], color=colour, linewidth=2, **look)
    if len(outputs) > 1:
        legend(ax, lines, found.output_names, outside=True)
    if is_named:
        ax.set_xlim(-0.5, len(across) - 0.5)
    number_ticks(ax.yaxis)
    ax.set_ylabel(measure)
    return ax


def _positions(axis: Any, column: Column, grid: np.ndarray) -> np.ndarray:
    """Set up an axis for a column, and return where the grid's points lie on it."""
    axis.set_label_text(label(column.name, 48))
    if grid.dtype == object:
        name_ticks(axis, [f"({MISSING})" if level is None else level for level in grid], 20)
        return np.arange(len(grid))
    if column.kind == "datetime":
        dates = matplotlib("dates")
        axis.axis_date()
        axis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=6))
        axis.set_major_formatter(dates.AutoDateFormatter(axis.get_major_locator()))
        return dates.date2num(grid)
    number_ticks(axis, grid)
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
    """Colour the plane of two numeric columns by the prediction, under the rows of `X` sized by `sample_weight`.

    With more columns, `features` picks two. The others stay at their median, or their most frequent category.
    """
    model = model_of(model)
    probe = Probe(model, X)
    schema, inputs = model.schema, probe.inputs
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
            plane = with_column(plane, index, values.ravel())
        predictions.append(AsEstimator.at_unit_exposure(probe.model).predict(probe.table(plane)))
    predicted = np.concatenate(predictions)
    if predicted.size != resolution**2:
        raise ValueError("decision_regions needs a model with one prediction for each row.")

    ax, weights = prepared(ax, 5.6, 4.4, grid=None), read_weights(sample_weight, len(cells[0]))
    sizes = np.full(len(cells[0]), 22.0 if len(cells[0]) < 1000 else 7.0)
    sizes *= 1 if weights is None else np.clip(1.5 * weights / weights.mean(), 0.35, 40)
    extent = (axes[0][0], axes[0][-1], axes[1][0], axes[1][-1])
    image: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest", "extent": extent}
    dots: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5, "alpha": 0.9}
    if model.classes:
        colours = class_colours(len(model.classes[0]))
        regions = match_classes(predicted, model.classes[0], "A prediction").astype(np.intp).reshape(resolution, -1)
        ax.imshow(0.75 + 0.25 * colours[regions], **image)
        dots["color"] = INK
        if y is not None:
            dots["color"] = colours[match_classes(read_labels(y, len(sizes)), model.classes[0], "y").astype(np.intp)]
        patches = [matplotlib("patches").Patch(color=colour) for colour in colours]
        legend(ax, patches, class_lists(model)[0], outside=len(colours) > 3)
    else:
        shading = ax.imshow(predicted.reshape(resolution, -1), cmap="viridis", **image)
        number_ticks(ax.figure.colorbar(shading, ax=ax, label="Prediction").ax.yaxis)
        dots |= (
            {"color": INK} if y is None else {"c": read_values(y, len(sizes)), "norm": shading.norm, "cmap": "viridis"}
        )
    ax.scatter(cells[0], cells[1], sizes, **dots)
    for axis, index, values in zip((ax.xaxis, ax.yaxis), chosen, axes, strict=True):
        _positions(axis, schema.columns[index], values)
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
