"""What an exported model takes, and the part of its graph that does the schema's work."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from aranya.data.column import Column
from aranya.data.levels import is_hash_name
from aranya.data.schema import Schema
from aranya.export.graph import Graph, free_name
from aranya.export.onnx_emitter import emit
from aranya.export.tree_ensemble import FIRST_CODE
from aranya.model.model import model_of

MATRIX = "X"


def onnx_inputs(model: Any, X: Any) -> dict[str, np.ndarray]:
    """Turn any table that `predict` takes into the arrays that `to_onnx(model)` takes.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table

    Returns
    -------
    dict
        An array for each of the graph's inputs, by name.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"size": ["small", "large"]}, [1, 5])
    >>> aranya.export.onnx_inputs(model, {"size": ["large"]})["size"].tolist()
    [['large']]
    """
    model = model_of(model)
    check_exportable(model.schema, "ONNX")
    schema = model.schema
    encoded = model.encode_inputs(X)
    encoded = np.asarray(encoded.toarray() if scipy.sparse.issparse(encoded) else encoded, np.float64)
    columns = [_decoded(column, values)[:, None] for column, values in zip(schema.columns, encoded.T, strict=True)]
    if _takes_matrix(schema):
        return {MATRIX: np.hstack(columns)}
    inputs = enumerate(zip(input_names(schema), columns, strict=True))
    return {name: values for index, (name, values) in inputs if index not in schema.ignored}


def check_exportable(schema: Schema, form: str) -> None:
    """Refuse text features and CatBoost's hashes, which no `form` of export can compute."""
    if columns := [schema.columns[index].name for index in schema.text_features]:
        raise ValueError(
            f"This model reads the words of {columns[0]!r}, which {form} has no way to find. "
            "To export it, fit it with text_features=[]."
        )
    if schema.hashed_columns:
        raise ValueError(
            f"This model has CatBoost's counters (CTRs), which look categories up by a hash that {form} can't compute. "
            "Serve it with Aranya, or fit it with a one_hot_max_size that covers every column's levels."
        )
    for column in (schema.columns[index] for index in schema.of_kind("category")):
        if column.matching == "hashes" and any(map(is_hash_name, column.levels)):
            raise ValueError(
                f"This model knows categories of {column.name!r} only by CatBoost's hash, which {form} can't compute. "
                "To export it, import it with X=, a table that has those categories."
            )


def input_names(schema: Schema) -> list[str]:
    if _takes_matrix(schema):
        return [MATRIX]
    return [name or free_name(name, set(schema.names)) for name in schema.names]


def _takes_matrix(schema: Schema) -> bool:
    return not schema.named and all(input_type(column) is np.float64 for column in schema.columns)


def input_type(column: Column) -> type:
    """Numbers come as float64, which has NaN for missing values, unless they are ids too long for it."""
    if all(not isinstance(level, str) and float(level) == level for level in column.levels):
        return np.float64
    return np.int64 if all(isinstance(level, int) and abs(level) < 2**63 for level in column.levels) else object


def _keys(column: Column) -> np.ndarray:
    dtype = input_type(column)
    return np.array([str(level) for level in column.levels] if dtype is object else column.levels, dtype)


def _decoded(column: Column, values: np.ndarray) -> np.ndarray:
    """Turn codes back into levels, and missing values into something that is not a level."""
    if column.kind != "category":
        return values
    keys = _keys(column)
    missing: Any = np.nan
    if keys.dtype != np.float64:
        missing = "" if keys.dtype == object else -1
        while missing in column.matcher.codes:
            missing += " " if keys.dtype == object else -1
    return np.append(keys, np.array([missing], keys.dtype))[np.fmin(values, len(keys)).astype(np.intp)]


class Features:
    """Declares a graph's inputs, and builds from them what trees and expressions read."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self.schema = schema
        self._graph = graph
        self._is_matrix = _takes_matrix(schema)
        self._names = input_names(schema)
        self._codes: dict[int, str] = {}
        if self._is_matrix:
            graph.input(MATRIX, np.float64, len(schema.columns))
        else:
            for index, column in enumerate(schema.columns):
                if index not in schema.ignored:
                    graph.input(self._names[index], input_type(column), 1)

    def table(self, features: Sequence[int]) -> str:
        """Return these features side by side as float64, with the codes of categories counted from `FIRST_CODE`."""
        schema = self.schema
        op = self._graph.op
        if self._is_matrix and not schema.derived and not schema.categorical.any():
            table = op("Gather", MATRIX, np.array(features, np.int64), axis=1)
        else:
            table = op("Concat", *map(self._feature, features), axis=1)
        if not (schema.conventions and schema.conventions.missing_range):
            return table
        low, high = schema.conventions.missing_range
        has_range = schema.conventions.columns_with_missing_range(schema.n_features, schema.of_kind("category"))
        is_in_range = op("And", op("GreaterOrEqual", table, low), op("LessOrEqual", table, high))
        is_missing = op("And", is_in_range, has_range[list(features)])
        return op("Where", is_missing, np.nan, table)

    def encoded(self, column: int) -> str:
        """Return an input column as the schema encodes it."""
        if self.schema.columns[column].kind == "category":
            return self._graph.op("Sub", self._feature(column), float(FIRST_CODE))
        return self.table([column]) if self.schema.conventions else self._input(column)

    def code(self, column: int) -> str:
        """Return a level's index, with missing and unseen values after the last."""
        if column not in self._codes:
            self._codes[column] = _level_code(self._graph, self.schema.columns[column], self._input(column))
        return self._codes[column]

    def _input(self, column: int) -> str:
        if column in self.schema.ignored:  # which only a tree that adds nothing may name
            return self.encoded(min(set(range(len(self._names))) - set(self.schema.ignored)))
        return self._graph.op("Gather", MATRIX, [column], axis=1) if self._is_matrix else self._names[column]

    def _feature(self, index: int) -> str:
        columns = self.schema.columns
        if index >= len(columns):
            return emit(self.schema.derived[index - len(columns)].expression(), self._graph, self)
        if columns[index].kind != "category":
            return self._input(index)
        codes = np.append(np.arange(len(columns[index].levels)) + FIRST_CODE, np.nan)
        return self._graph.op("Gather", codes, self.code(index))


def _level_code(graph: Graph, column: Column, value: str) -> str:
    """As `Column.encode`, but as int64, with the number of levels in the place of NaN."""
    keys = _keys(column)
    missing = len(column.levels)
    if len(keys) == 0:
        keys = np.array([np.nan])  # a column of missing values alone: every row gets 0 either way
    codes = np.arange(len(keys), dtype=np.int64)
    if column.matching == "codes":
        whole = graph.op("Mul", graph.op("Sign", value), graph.op("Floor", graph.op("Abs", value)))
        return graph.op("Where", graph.op("IsNaN", value), missing, graph.look_up(whole, keys, codes, 0))
    exact = graph.look_up(value, keys, codes, missing)
    rounded = {key: code for key, code in column.matcher.by_float32.items() if code is not None}
    if keys.dtype != np.float64 or not rounded:
        return exact
    value = graph.cast(graph.cast(value, np.float32), np.float64)
    nearest = graph.look_up(value, np.array(list(rounded)), np.array(list(rounded.values()), np.int64), missing)
    return graph.op("Where", graph.op("Equal", exact, missing), nearest, exact)
