"""Builds a SELECT in stages, so that a value which is read many times is written and computed once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from aranya.export.sql.dialects import Dialect

SOURCE = "source"  # the alias of the user's table
_MOST_OPERANDS = 32  # of one sum or call: engines limit an expression's depth and a function's arguments


@dataclass(frozen=True)
class Value:
    """The SQL of one value for each row. NULL is a missing value."""

    sql: str
    reads: frozenset[str] = frozenset()  # the stages' columns that it names
    may_be_nan: bool = False  # as after arithmetic. Engines order NaN among the numbers, so it must not be compared
    may_be_null: bool = True


def combined(sql: str, *operands: Value) -> Value:
    """Return the value of SQL that is written from these operands."""
    return Value(sql, frozenset().union(*(operand.reads for operand in operands)))


def in_groups(parts: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """Apply an associative operation to any number of parts, with a few operands at each level."""
    while len(parts) > 1:
        groups = [parts[start : start + _MOST_OPERANDS] for start in range(0, len(parts), _MOST_OPERANDS)]
        parts = [join(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def sum_of(values: Sequence[Value]) -> Value:
    sql = in_groups([value.sql for value in values], lambda group: f"({' + '.join(group)})")
    return replace(combined(sql, *values), may_be_nan=True)


class Query:
    """A chain of common table expressions over one table. Each passes on only the columns that later ones read."""

    def __init__(self, dialect: Dialect, table: Sequence[str]) -> None:
        self.dialect = dialect
        self._table = table
        self._names: dict[str, str] = {}  # by the SQL of the value
        self._values: dict[str, Value] = {}  # by name, like the next
        self._stages: dict[str, int] = {}

    def without_nan(self, value: Value) -> Value:
        return combined(self.dialect.nan_as_null(value.sql), value) if value.may_be_nan else value

    def column(self, value: Value) -> Value:
        """Return the value as a column of a stage, with NULL for NaN. Only a first stage's value may name `SOURCE`."""
        value = self.without_nan(value)
        if value.sql in self._values:
            return value
        if value.sql not in self._names:
            name = f"v{len(self._names)}"
            self._names[value.sql] = name
            self._values[name] = value
            self._stages[name] = self._stage_after(value.reads)
        name = self._names[value.sql]
        return Value(name, frozenset([name]), may_be_null=value.may_be_null)

    def select(self, outputs: Sequence[tuple[str, Value]]) -> str:
        """Return the query that gives these values under these names."""
        dialect = self.dialect
        selected = [f"{self.without_nan(value).sql} AS {dialect.name(name)}" for name, value in outputs]
        needed = set().union(*(value.reads for _, value in outputs))
        n_stages = max(self._stage_after(needed), 1)
        prefix = "step" if self._table[-1].lower().startswith("stage") else "stage"  # or it would hide the table
        table = ".".join(map(dialect.name, self._table))
        sources = [f"{table} AS {SOURCE}", *(f"{prefix}{stage + 1}" for stage in range(n_stages))]

        text = self._select(selected, sources[-1])
        stages = []
        for stage in reversed(range(n_stages)):
            names = sorted(needed, key=lambda name: int(name[1:]))
            computed = {name: self._values[name] for name in names if self._stages[name] == stage}
            items = [f"{computed[name].sql} AS {name}" if name in computed else name for name in names]
            select = self._select(items or ["1"], sources[stage])
            stages.append(f"{sources[stage + 1]} AS {dialect.stage(select)}")
            needed = needed.difference(computed).union(*(value.reads for value in computed.values()))
        return f"WITH {', '.join(reversed(stages))}\n{text}"

    def _stage_after(self, names: Iterable[str]) -> int:
        return max((self._stages[name] + 1 for name in names), default=0)

    def _select(self, items: Sequence[str], source: str) -> str:
        if len(items) > self.dialect.max_columns:
            raise ValueError(
                f"This model needs {len(items):,} columns at once, and {self.dialect.title} allows "
                f"{self.dialect.max_columns:,}. Fit it on fewer columns or derived features, or use dialect='duckdb'."
            )
        return "SELECT\n  " + ",\n  ".join(items) + f"\nFROM {source}"
