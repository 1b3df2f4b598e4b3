"""How the prediction moves with one column or two."""

from dataclasses import dataclass, field, replace
from itertools import product, takewhile
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from aranya.data.cells import read_column
from aranya.data.column import Column
from aranya.data.decoding import decode_column
from aranya.data.schema import Schema
from aranya.data.selection import column_indices
from aranya.data.table import column_of
from aranya.data.targets import read_weights
from aranya.explain.grids import make_grid
from aranya.explain.models import WhatIf, ensemble_of, output_names, positive_label, raw_scale, some_rows, with_column
from aranya.model.as_estimator import AsEstimator
from aranya.model.model import model_of

_CELLS_PER_CALL = 2**22


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """Predictions with some columns set to each point of a grid, in the shapes that scikit-learn gives.

    Attributes
    ----------
    grid_values : list of ndarray
        For each column.
    average : ndarray of shape (outputs, points) or (outputs, points, points)
        Two classes have one output: the probability of the positive one.
    individual : ndarray or None
        The same, with an axis of rows after the first.
    output_names : list of str

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.partial_dependence(model, X, "age").grid_values
    [array([20., 30., 40., 50.])]
    """

    columns: tuple[Column, ...] = field(repr=False)
    grid_values: list[np.ndarray]  # for each column: numbers, dates, or categories with None for missing values
    average: np.ndarray  # (outputs, points) or (outputs, points, points); two classes have one output
    individual: np.ndarray | None = field(repr=False)  # (outputs, rows, points...)
    output_names: list[str]
    scale: str  # "probability", "prediction" or the kind of raw score

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    kind: str = "average",
    response: str = "prediction",
    grid_resolution: int = 40,
    percentiles: tuple[float, float] | None = (0.05, 0.95),
    custom_values: dict[Any, Any] | None = None,
    sample_weight: Any = None,
    max_rows: int | None = 2000,
    random_state: Any = 0,
) -> PartialDependence:
    """Set one column or two to each point of a grid in every row, and average the predictions.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table
    features : column, or a pair of columns
        By name or position. A calendar part that the model derived, such as "weekday of day", can stand for one.
    kind : {"average", "individual", "both"}, default "average"
        The last two also keep each row's own curve.
    response : {"prediction", "raw"}, default "prediction"
        A classifier's predictions are its probabilities.
    grid_resolution : int, default 40
        A column with fewer values gets all of them, and one with more categories the most frequent.
    percentiles : pair of floats or None, default (0.05, 0.95)
        The ends of a grid of even steps. With None, the grid follows the rows and spans the model's thresholds.
    custom_values : dict, optional
        The grid of some columns.
    sample_weight : array of shape (rows,), optional
    max_rows : int or None, default 2000
        More rows than this are sampled.
    random_state : int, default 0

    Returns
    -------
    PartialDependence

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.partial_dependence(model, X, "age").average
    array([[0., 0., 1., 1.]])
    """
    model = model_of(model).with_texts_of(X)
    what_if = WhatIf(model, X)
    features = [features] if np.isscalar(features) else list(features)
    schema, inputs = _with_calendar_columns(model.schema, what_if, features)
    chosen = column_indices(features, schema.names, "features")
    if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
        raise ValueError(f"features must be one column or two different ones. Got {features!r} instead.")
    if kind not in ("average", "individual", "both") or response not in ("prediction", "raw"):
        raise ValueError("kind must be 'average', 'individual' or 'both', and response 'prediction' or 'raw'.")
    if grid_resolution < 2 or (percentiles is not None and not 0 <= percentiles[0] < percentiles[1] <= 1):
        raise ValueError("grid_resolution must be at least 2, and percentiles two rising numbers from 0 to 1.")
    given = custom_values or {}
    given = dict(zip(column_indices(given, schema.names, "custom_values"), given.values(), strict=True))
    if not set(given) <= set(chosen) or not all(map(len, given.values())):
        raise ValueError("custom_values must give at least one value each, and only for columns among features.")

    columns = tuple(schema.columns[index] for index in chosen)
    grids = [
        _encode_grid(column, given[index])
        if index in given
        else make_grid(model, index, column, column_of(inputs, index), grid_resolution, percentiles)
        for index, column in zip(chosen, columns, strict=True)
    ]
    n_rows = inputs.shape[0]
    weights = read_weights(sample_weight, n_rows)
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    rows = rows[some_rows(len(rows), max_rows, check_random_state(random_state))]
    inputs = inputs[rows].astype(np.float64)
    weights = None if weights is None else weights[rows]

    points = np.array(list(product(*grids)))
    step = max(1, _CELLS_PER_CALL // (inputs.size + len(rows)))
    means = []
    curves = []
    for batch in np.split(points, np.arange(step, len(points), step)):
        table = inputs[np.tile(np.arange(len(rows)), len(batch))]
        for index, values in zip(chosen, batch.T, strict=True):
            table = with_column(table, index, values.repeat(len(rows)))
        responses = _respond(what_if, table, response).reshape(len(batch), len(rows), -1).T
        means.append(np.average(responses, axis=1, weights=weights))
        if kind != "average":
            curves.append(responses)

    shape = [len(grid) for grid in grids]
    average = np.concatenate(means, axis=-1).reshape(-1, *shape)
    individual = np.concatenate(curves, axis=-1).reshape(-1, len(rows), *shape) if curves else None
    scale = raw_scale(model) if response == "raw" else "probability" if model.classes else "prediction"
    shown = [decode_column(column, grid) for column, grid in zip(columns, grids, strict=True)]
    is_of_positive = model.is_binary and response == "prediction"
    names = [str(positive_label(model))] if is_of_positive else output_names(model, len(average))
    return PartialDependence(columns, shown, average, individual, names, scale)


def _with_calendar_columns(schema: Schema, what_if: WhatIf, features: list[Any]) -> tuple[Schema, Any]:
    """If a calendar part is asked for, make them all input columns of its model, which can then be set freely."""
    parts = list(takewhile(lambda feature: feature.acts_as_column, schema.derived))
    names = [part.describe(schema.names) for part in parts]
    if not set(features) & set(names) - set(schema.names):
        return schema, what_if.inputs
    columns = list(schema.columns)
    for name, part in zip(names, parts, strict=True):
        first, levels = part.value_names or (0, ())
        columns.append(Column(name, "category" if levels else "number", ("",) * first + levels))
    wider = Schema(tuple(columns), derived=schema.derived[len(parts) :])
    if any(columns[index].kind == "datetime" for index in column_indices(features, wider.names, "features")):
        raise ValueError("features can't pair a calendar part with a date column.")
    what_if.model = replace(what_if.model, schema=wider.as_numbers())
    return wider, replace(schema, derived=tuple(parts)).derive(what_if.inputs)


def _respond(what_if: WhatIf, inputs: Any, response: str) -> np.ndarray:
    model = what_if.model
    if response == "raw":
        return ensemble_of(model, "response='raw'").raw(model.schema.derive(inputs), model.threads())
    if not model.classes:
        return AsEstimator.at_unit_exposure(model).predict(what_if.table(inputs))
    shares = AsEstimator.at_unit_exposure(model).predict_proba(what_if.table(inputs))
    if model.is_binary:
        return shares[:, [model.positive_class]]
    return np.hstack(shares) if isinstance(shares, list) else shares


def _encode_grid(column: Column, values: Any) -> np.ndarray:
    grid = column.encode(read_column(values, column.name)).astype(np.float64)
    for value, code in zip(values, grid, strict=True):
        if column.kind == "category" and np.isnan(code) and value is not None and value == value:
            raise ValueError(f"custom_values has {value!r}, which is not a category of {column.name!r}.")
    return grid
