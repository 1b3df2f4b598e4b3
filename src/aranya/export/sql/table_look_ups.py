"""An additive model as a look-up in each of its tables, in the place of its trees."""

import math

import numpy as np

from aranya.data import expression as ex
from aranya.data.schema import Schema
from aranya.export.sql.emitter import Emitter
from aranya.export.sql.query import Value, combined, sum_of
from aranya.model.ensemble import Ensemble
from aranya.model.tables import Axis, NotAdditiveError, Table, Terms


def tables_in_place_of(ensemble: Ensemble, schema: Schema) -> list[Table] | None:
    """Return the tables of a sum of trees, if it has them and they are no longer to write than its leaves."""
    try:
        terms = Terms(ensemble, schema)
        n_cells = sum(math.prod(axis.size for axis in terms.axes(features)) for features in terms.leaves)
        return terms.tables() if n_cells * ensemble.n_outputs <= ensemble.trees.value.size else None
    except NotAdditiveError:
        return None


def sums_of_tables(emitter: Emitter, tables: list[Table], schema: Schema) -> list[Value]:
    """Return the sum of the tables for each output."""
    by_table = []
    for table in tables:
        cell = Value("0")
        for place, axis in enumerate(table.axes):
            inner = _cell(emitter, axis, schema)
            cell = combined(f"{cell.sql} * {axis.size} + {inner.sql}", cell, inner) if place else inner
        by_output = table.values.reshape(-1, table.values.shape[-1]).T
        by_table.append([emitter.look_up(cell, np.arange(len(values)), values, values[-1]) for values in by_output])
    return [sum_of(values) for values in zip(*by_table, strict=True)]


def _cell(emitter: Emitter, axis: Axis, schema: Schema) -> Value:
    """As `Axis.cells_of`."""
    query = emitter.query
    n_columns = len(schema.columns)
    if axis.is_category:
        n_levels = len(schema.columns[axis.feature].levels)
        code: ex.Expression = ex.LevelCode(axis.feature, n_levels)
        if len(axis.points) < n_levels:
            code = ex.LookUp(code, axis.points.astype(np.int64), np.arange(len(axis.points)), len(axis.points))
        return query.column(emitter.emit(code)[0])
    is_input = axis.feature < n_columns
    expression = ex.Columns((axis.feature,)) if is_input else schema.derived[axis.feature - n_columns].expression()
    value = query.column(emitter.emit(expression)[0])
    band = query.dialect.count_below(value.sql, axis.points) if len(axis.points) else "0"
    return query.column(combined(f"CASE WHEN {value.sql} IS NULL THEN {axis.size - 1} ELSE {band} END", value))
