"""Turns an expression into SQL: a value for each place along its width."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Protocol

import numpy as np

from aranya.data import expression as ex
from aranya.data.calendar import DAY
from aranya.data.zones import clock_changes
from aranya.export.sql.query import Query, Value, combined, in_groups, sum_of

_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_COMPARISONS = {"equal": "=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
# Of the columns a and b. PostgreSQL would raise an error on dividing by 0, and on leaving the range of exp or ln.
_FORMULAS = {
    "divide": "CASE WHEN {b} = 0 THEN {a} * {inf} ELSE {a} / {b} END",
    "negative": "(-{a})",
    "absolute": "abs({a})",
    "sign": "CAST(sign({a}) AS {double})",
    "minimum": "CASE WHEN {a} <= {b} THEN {a} WHEN {a} > {b} THEN {b} END",
    "maximum": "CASE WHEN {a} >= {b} THEN {a} WHEN {a} < {b} THEN {b} END",
    "fmax": "CASE WHEN {a} > {b} OR {b} IS NULL THEN {a} ELSE {b} END",
    "exp": "CASE WHEN {a} < -708 THEN 0.0 WHEN {a} > 709.78 THEN {inf} ELSE exp({a}) END",
    "log": "CASE WHEN {a} > 0 THEN ln({a}) WHEN {a} = 0 THEN -{inf} END",
}


class Inputs(Protocol):
    """The input columns in a query."""

    def encoded(self, column: int) -> Value:
        """Return a column as the schema encodes it, as a double."""

    def code(self, column: int) -> Value:
        """Return a category's index among its levels. Missing and unseen values come after the last."""


class Emitter:
    def __init__(self, query: Query, inputs: Inputs) -> None:
        self.query = query
        self._dialect = query.dialect
        self._inputs = inputs

    def emit(self, expression: ex.Expression, raw_scores: Sequence[Value] = ()) -> list[Value]:
        """Return an expression's values. A link also needs `raw_scores`."""
        known: dict[ex.Expression, list[Value]] = {}

        def values(node: ex.Expression) -> list[Value]:
            if node not in known:
                known[node] = written(node)
            return known[node]

        def by_place(*operands: ex.Expression) -> list[tuple[Value, ...]]:
            width = max(operand.width for operand in operands)
            return list(zip(*(values(operand) * (width // operand.width) for operand in operands), strict=True))

        def written(node: ex.Expression) -> list[Value]:
            match node:
                case ex.Constant(constant):
                    return [self.constant(value) for value in constant.ravel().tolist()]
                case ex.Columns(indices):
                    return [self._inputs.encoded(column) for column in indices]
                case ex.LevelCode(column):
                    return [self._inputs.code(column)]
                case ex.RawScores():
                    return list(raw_scores)
                case ex.Apply("where", (ex.Apply("isnan", (tested,)), fallback, kept)) if tested is kept:
                    return [self._or_else(*pair) for pair in by_place(kept, fallback)]
                case ex.Apply(
                    "where", (ex.Apply("equal", (tested, ex.Constant(zero))), ex.Apply("absolute", (signed,)), kept)
                ) if tested is signed is kept and not zero.any():
                    return values(kept)  # this makes -0 into 0, and "divide" here doesn't tell them apart
                case ex.Apply("logaddexp", (first, second)):
                    return values(_log_add_exp(first, second))
                case ex.Apply(function, operands) if node.dtype is np.int64:
                    return [replace(self.apply(function, *row), may_be_nan=False) for row in by_place(*operands)]
                case ex.Apply(function, operands):
                    return [self.apply(function, *row) for row in by_place(*operands)]
                case ex.AlongRow("sort", operand):
                    return self._sorted(values(operand))
                case ex.AlongRow("cumsum", operand):
                    return list(accumulate(values(operand), lambda *pair: self.query.column(sum_of(pair))))
                case ex.AlongRow("softmax", operand):
                    return self._softmax(values(operand))
                case ex.WeightedSum(operand, weights):
                    return [sum_of(values(operand * weights))]
                case ex.Take(table, index):
                    return [self.look_up(value, np.arange(len(table)), table, 0) for value in values(index)]
                case ex.LookUp(key, keys, entries, default):
                    return [self.look_up(value, keys, entries, default) for value in values(key)]
                case ex.PartOfDate(seconds, part, zone):
                    return [self._part_of_date(value, part, zone) for value in values(seconds)]
            raise TypeError(f"{type(node).__name__} is not a node of an expression.")

        return values(expression)

    def constant(self, value: float) -> Value:
        return Value(self._dialect.constant(value), may_be_null=math.isnan(value))

    def apply(self, function: str, *operands: Value) -> Value:
        """Return one of `expression.Function` of these values. A test of a missing value is NULL, and so not true."""
        dialect = self._dialect
        if function in _ARITHMETIC:
            sql = f" {_ARITHMETIC[function]} ".join(operand.sql for operand in operands)
            return replace(combined(f"({sql})", *operands), may_be_nan=True)
        parts = [self.query.without_nan(operand).sql for operand in operands]
        if function in _COMPARISONS:
            return combined(f"{parts[0]} {_COMPARISONS[function]} {parts[1]}", *operands)
        if function == "isnan":
            return combined(f"{parts[0]} IS NULL", *operands)
        if function == "where":
            return combined(f"CASE WHEN {parts[0]} THEN {parts[1]} ELSE {parts[2]} END", *operands)
        if function in ("minimum", "maximum") and not any(operand.may_be_null for operand in operands):
            name = dialect.least if function == "minimum" else dialect.greatest  # some engines' would skip a NULL
            return replace(combined(f"{name}({', '.join(parts)})", *operands), may_be_null=False)
        columns = [self._short(operand) for operand in operands]
        formula = _FORMULAS[function]
        sql = formula.format(a=columns[0].sql, b=columns[-1].sql, inf=dialect.number(math.inf), double=dialect.double)
        return replace(combined(sql, *columns), may_be_nan=function == "divide")

    def look_up(self, key: Value, keys: np.ndarray, values: np.ndarray, default: float) -> Value:
        fallback = self.constant(values.dtype.type(default).item())
        is_listed = values != default
        if not is_listed.any():
            return fallback
        key = self.query.column(key)
        found = combined(self._dialect.look_up(key.sql, keys[is_listed], values[is_listed]), key)
        return self._or_else(found, fallback)

    def greatest(self, columns: Sequence[Value]) -> Value:
        sql = in_groups(
            [column.sql for column in columns], lambda group: f"{self._dialect.greatest}({', '.join(group)})"
        )
        return self.query.column(combined(sql, *columns))

    def _short(self, value: Value) -> Value:
        """Return a column or a constant, which a formula may repeat."""
        return self.query.column(value) if value.reads or value.may_be_nan else value

    def _or_else(self, value: Value, fallback: Value) -> Value:
        sql = f"COALESCE({self.query.without_nan(value).sql}, {fallback.sql})"
        return replace(combined(sql, value, fallback), may_be_nan=fallback.may_be_nan, may_be_null=fallback.may_be_null)

    def _sorted(self, values: Sequence[Value]) -> list[Value]:
        """A value's rank is the number of those that come before it. Equal ones keep their order."""
        if len(values) == 1:
            return list(values)
        columns = [self.query.column(value) for value in values]
        ranks = []
        for place, column in enumerate(columns):
            tests = [f"{other.sql} <= {column.sql}" for other in columns[:place]]
            tests += [f"{other.sql} < {column.sql}" for other in columns[place + 1 :]]
            count = sum_of([Value(f"CAST({test} AS INTEGER)") for test in tests])
            ranks.append(self.query.column(combined(count.sql, *columns)))
        branches = " ".join(f"WHEN {rank.sql} THEN {column.sql}" for rank, column in zip(ranks, columns, strict=True))
        return [combined(f"CASE {place} {branches} END", *ranks, *columns) for place in range(len(columns))]

    def _softmax(self, values: Sequence[Value]) -> list[Value]:
        columns = [self.query.column(value) for value in values]
        highest = self.greatest(columns)
        odds = [self.query.column(self.apply("exp", self.apply("subtract", column, highest))) for column in columns]
        total = self.query.column(sum_of(odds))
        return [combined(f"({part.sql} / {total.sql})", part, total) for part in odds]

    def _part_of_date(self, seconds: Value, part: str, zone: str) -> Value:
        """As `calendar.part_of_date`. The zone's rules are ours, since the engine's may be others, or none."""
        column = self.query.column
        seconds = column(seconds)
        if zone:
            starts, offsets = clock_changes(zone)
            offset = self.constant(float(offsets[0]))
            if len(starts) > 1:
                whole = column(combined(f"floor({seconds.sql})", seconds))
                changes = combined(self._dialect.count_below(whole.sql, starts[1:] - 1), whole)
                offset = self.look_up(changes, np.arange(len(offsets)), offsets, offsets[-1])
            seconds = column(self.apply("add", seconds, offset))
        days = column(combined(f"floor({seconds.sql} / {DAY})", seconds))
        if part == "hour of day":
            return combined(f"(({seconds.sql} - {days.sql} * {DAY}) / 3600.0)", seconds, days)
        if part == "weekday":
            return combined(f"({days.sql} + 3 - 7 * floor(({days.sql} + 3) / 7.0))", days)
        return combined(self._dialect.part_of_day(days.sql, part), days)


def _log_add_exp(first: ex.Values, second: ex.Values) -> ex.Expression:
    return np.maximum(first, second) + np.log(np.exp(-abs(first - second)) + 1)
