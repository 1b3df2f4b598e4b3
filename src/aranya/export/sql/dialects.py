"""What differs among the engines. Each method takes the SQL of its operands, and returns SQL.

A method may write an operand more than once, so it should be a column.
"""

import json
import math
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np

_ASCII_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_KEYS_A_BUCKET = 32
_LONG_STAGE = 100_000  # characters
_BRANCHES = 16  # of each CASE of a search


class Dialect(ABC):
    """Where DuckDB and PostgreSQL agree, their form is the default."""

    key: ClassVar[str]  # ours and SQLGlot's
    title: ClassVar[str]
    double: ClassVar[str]
    max_columns: ClassVar[float]
    least: ClassVar[str] = "LEAST"
    greatest: ClassVar[str] = "GREATEST"

    def __init__(self) -> None:
        import sqlglot  # only now, as it is slow to import

        self._nodes = sqlglot.exp
        self._generator = sqlglot.Dialect.get_or_raise(self.key).generator()

    def stage(self, select: str) -> str:
        """Return a common table expression whose formulas the planner won't paste into each place that reads them."""
        return f"(\n{select}\n)"

    # Names and constants

    def name(self, name: str) -> str:
        if not name or "\0" in name:
            raise ValueError(f"SQL has no name {name!r}. Give the column another name in the table, and in columns=.")
        return self._generator.generate(self._nodes.to_identifier(name, quoted=True), copy=False)

    def identity_of(self, name: str) -> Hashable:
        """Return what two names share if the engine takes them for the same."""
        return name.translate(_ASCII_TO_LOWER)

    def can_hold(self, text: str) -> bool:
        return text.encode(errors="ignore").decode() == text  # half of a surrogate pair is not UTF-8

    def text(self, text: str) -> str:
        """A query can't hold NUL, and a file of one may have its carriage returns rewritten."""
        for character in "\0\r":
            if character in text:
                parts = [self.text(part) for part in text.split(character)]
                return "(" + f" || {self._character(ord(character))} || ".join(parts) + ")"
        return self._generator.generate(self._nodes.Literal.string(text), copy=False)

    def _character(self, code: int) -> str:
        return f"chr({code})"

    def constant(self, value: Any) -> str:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bool):
            return "TRUE" if value else "FALSE"
        if isinstance(value, int):
            return str(value) if value >= 0 else f"({value})"
        return self.number(value)

    def number(self, value: float) -> str:
        """A bare 0.1 would be a decimal, and a bare 1 would divide as an integer."""
        return f"CAST(NULL AS {self.double})" if math.isnan(value) else f"'{_digits(value)}'::{self.double}"

    def as_double(self, value: str) -> str:
        return f"CAST({value} AS {self.double})"

    def nan_as_null(self, value: str) -> str:
        return f"NULLIF({value}, 'NaN')"

    # Reading the table's columns

    def read_number(self, column: str, name: str) -> str:
        return self.nan_as_null(self.as_double(column))

    def read_boolean(self, column: str, name: str) -> str:
        return self.as_double(f"CAST({column} AS INTEGER)")

    def read_seconds(self, column: str, name: str, has_zone: bool) -> str:
        return self.as_double(f"EXTRACT(EPOCH FROM CAST({column} AS {'TIMESTAMPTZ' if has_zone else 'TIMESTAMP'}))")

    @abstractmethod
    def read_text(self, column: str) -> str:
        """Return text that is compared byte by byte, whatever the column's collation."""

    # Computing

    def translations(self, replacements: dict[str, str]) -> list[Callable[[str], str]]:
        """Return the steps that put ASCII letters in lower case, and replace each of these characters."""
        pairs = [*zip(string.ascii_uppercase, string.ascii_lowercase, strict=True), *replacements.items()]
        pairs.sort(key=lambda pair: not pair[1])  # `translate` drops the characters that have no partner
        old, new = (self.text("".join(characters)) for characters in zip(*pairs, strict=True))
        return [lambda text: f"translate({text}, {old}, {new})"]

    def part_of_day(self, days: str, part: str) -> str:
        """Return the "month", "day of month" or "day of year" of a whole number of days since 1970."""
        field = {"month": "MONTH", "day of month": "DAY", "day of year": "DOY"}[part]
        return self.as_double(f"EXTRACT({field} FROM DATE '1970-01-01' + CAST({days} AS INTEGER))")

    @abstractmethod
    def count_below(self, value: str, edges: np.ndarray) -> str:
        """Return how many of the sorted edges are less than the value, or NULL if it is."""

    @abstractmethod
    def look_up(self, key: str, keys: np.ndarray, values: np.ndarray) -> str:
        """Return the value of a key among the sorted texts, integers or floats, or NULL if it isn't listed."""

    def _type_of(self, values: np.ndarray) -> str:
        return self.double if values.dtype.kind == "f" else "BIGINT"


class DuckDB(Dialect):
    key = "duckdb"
    title = "DuckDB"
    double = "DOUBLE"
    max_columns = math.inf

    def array(self, values: np.ndarray) -> str:
        """One text is far quicker to plan than a constant for each entry."""
        if values.dtype == object:
            return f"[{', '.join(map(self.text, values))}]"
        return f"'[{_listed(values)}]'::{self._type_of(values)}[]"

    def read_text(self, column: str) -> str:
        return f"decode(encode(CAST({column} AS VARCHAR)))"

    def count_below(self, value: str, edges: np.ndarray) -> str:
        count = f"len(list_filter({self.array(edges)}, lambda edge: edge < {value}))"
        return f"CASE WHEN {value} IS NOT NULL THEN {count} END"

    def look_up(self, key: str, keys: np.ndarray, values: np.ndarray) -> str:
        n_buckets = len(keys) // _KEYS_A_BUCKET | 1
        if keys.dtype.kind != "i" or n_buckets == 1:
            return f"({self.array(values)})[list_position({self.array(keys)}, {key})]"
        # A cross of categories has many keys, so this searches only those with the same remainder.
        remainders = np.abs(keys) % n_buckets
        order = remainders.argsort(kind="stable")
        starts = remainders[order].searchsorted(np.arange(1, n_buckets))

        def bucket(entries: np.ndarray) -> str:
            lists = ",".join(f"[{_listed(part)}]" for part in np.split(entries[order], starts))
            return f"('[{lists}]'::{self._type_of(entries)}[][])[abs({key}) % {n_buckets} + 1]"

        return f"{bucket(values)}[list_position({bucket(keys)}, {key})]"


class BranchingDialect(Dialect):
    """An engine whose trees are nested CASEs."""

    def leaf(self, value: float, sets_type: bool) -> str:
        """Return a leaf's value. One of each CASE `sets_type`, which the others then take."""
        return _digits(value)

    def compared(self, constant: str, column: str) -> str:
        """Return one of very many different constants, as the operand that a column meets."""
        return constant

    def sum_of_trees(self, trees: str) -> str:
        return trees


class PostgreSQL(BranchingDialect):
    key = "postgres"
    title = "PostgreSQL"
    double = "float8"
    max_columns = 1664

    def stage(self, select: str) -> str:
        if len(select) > _LONG_STAGE:  # the planner would copy it once for each later stage
            return f"MATERIALIZED (\n{select}\n)"
        return f"(\n{select} OFFSET 0\n)"

    def identity_of(self, name: str) -> Hashable:
        return name.encode()[:63].decode(errors="ignore")

    def can_hold(self, text: str) -> bool:
        return "\0" not in text and super().can_hold(text)

    def text(self, text: str) -> str:
        """An E'...' string means the same whatever `standard_conforming_strings` is."""
        escaped = text.replace("\\", "\\\\").replace("\r", "\\r")
        return "E" * (escaped != text) + super().text(escaped)

    def read_text(self, column: str) -> str:
        return f'CAST({column} AS TEXT) COLLATE "C"'

    def count_below(self, value: str, edges: np.ndarray) -> str:
        return f"({len(edges)} - width_bucket(-{value}, '{{{_listed(-edges[::-1])}}}'::float8[]))"

    def look_up(self, key: str, keys: np.ndarray, values: np.ndarray) -> str:
        kind = self._type_of(values)
        if keys.dtype.kind == "f":
            return f"('{{{_listed(values)}}}'::{kind}[])[array_position('{{{_listed(keys)}}}'::float8[], {key})]"
        entries = [value if math.isfinite(value) else repr(value) for value in values.tolist()]
        table = json.dumps(dict(zip(keys.tolist(), entries, strict=True)), separators=(",", ":"), ensure_ascii=False)
        return f"CAST({self.text(table)}::jsonb ->> CAST({key} AS TEXT) AS {kind})"

    def leaf(self, value: float, sets_type: bool) -> str:
        return self.number(value) if sets_type else _digits(value)

    def sum_of_trees(self, trees: str) -> str:
        # On a large table the JIT compiler would spend many minutes on the trees. It leaves alone the rows of a VALUES
        # list, and a row that has IN (SELECT ...) is prepared only once.
        return f"(SELECT sum(score) FROM (VALUES (0), ((0 IN (SELECT 1))::int + {trees})) AS trees (score))"


class SQLite(BranchingDialect):
    key = "sqlite"
    title = "SQLite"
    double = "REAL"
    max_columns = 2000
    least = "min"
    greatest = "max"

    def stage(self, select: str) -> str:
        return f"(\n{select} LIMIT -1 OFFSET 0\n)"

    def _character(self, code: int) -> str:
        return f"char({code})"

    def number(self, value: float) -> str:
        if math.isnan(value):
            return "NULL"
        digits = _sqlite_digits(value)
        return f"({digits})" if digits.startswith("-") else digits

    def nan_as_null(self, value: str) -> str:
        return value  # SQLite has no NaN

    def read_number(self, column: str, name: str) -> str:
        """Any column may hold text, which CAST would turn into 0."""
        is_number = f"CAST({column} AS NUMERIC) = {column}"
        return f"CASE WHEN {is_number} THEN CAST({column} AS REAL) {self._refusal(column, name, 'numbers')} END"

    def read_boolean(self, column: str, name: str) -> str:
        return self.read_number(column, name)

    def read_seconds(self, column: str, name: str, has_zone: bool) -> str:
        """From ISO 8601, or from seconds since 1970. The fraction is read apart, as `strftime` would round it."""
        rest = f"substr({column}, 20)"
        whole = f"strftime('%s', substr({column}, 1, 19) || ltrim({rest}, '.0123456789'))"
        return (
            f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS REAL) "
            f"WHEN {whole} IS NOT NULL THEN {whole} + iif({rest} GLOB '.*', CAST({rest} AS REAL), 0.0) "
            f"{self._refusal(column, name, 'ISO 8601 dates')} END"
        )

    def _refusal(self, column: str, name: str, kind: str) -> str:
        """Return a branch that fails on any text but the empty one. A bad JSON path puts our words in the error."""
        message = self.text(f"Column {name} must hold {kind}, but has ")
        return f"WHEN {column} <> '' THEN json_extract('0', {message} || {column})"

    def read_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def translations(self, replacements: dict[str, str]) -> list[Callable[[str], str]]:
        def step(pairs: Sequence[tuple[str, str]]) -> Callable[[str], str]:
            endings = "".join(f", {self.text(old)}, {self.text(new)})" for old, new in pairs)
            return lambda text: f"{'replace(' * len(pairs)}lower({text}){endings}"

        pairs = list(replacements.items())
        return [step(pairs[start : start + 10]) for start in range(0, len(pairs), 10)]  # the parser's stack is short

    def part_of_day(self, days: str, part: str) -> str:
        field = {"month": "%m", "day of month": "%d", "day of year": "%j"}[part]
        return self.as_double(f"strftime('{field}', {days} * 86400, 'unixepoch')")

    def count_below(self, value: str, edges: np.ndarray) -> str:
        search = self._search(value, edges.tolist(), [str(count) for count in range(len(edges) + 1)])
        return f"CASE WHEN {value} IS NOT NULL THEN {search} END"

    def look_up(self, key: str, keys: np.ndarray, values: np.ndarray) -> str:
        """Search for a short run of keys. Integers may be very many, and each of their runs is one JSON object."""
        entries = list(zip(keys.tolist(), values.tolist(), strict=True))
        runs = [entries[start : start + _KEYS_A_BUCKET] for start in range(0, len(entries), _KEYS_A_BUCKET)]
        edges = [run[-1][0] for run in runs[:-1]]
        if keys.dtype.kind == "i":
            objects = [",".join(f'"{listed}":{_sqlite_digits(value)}' for listed, value in run) for run in runs]
            found = self._search(key, edges, [f"'{{{members}}}'" for members in objects])
            return f"json_extract({found}, '$.' || {key})"
        branches = [
            " ".join(f"WHEN {self.constant(listed)} THEN {self.constant(value)}" for listed, value in run)
            for run in runs
        ]
        return self._search(key, edges, [f"CASE {key} {run} END" for run in branches])

    def _search(self, value: str, edges: Sequence[Any], results: Sequence[str]) -> str:
        """Return the result before the first edge that the value is at most, or else the last."""
        if not edges:
            return results[0]
        step = math.ceil(len(results) / _BRANCHES)
        branches = []
        for start in range(0, len(results), step):
            end = start + step
            result = self._search(value, edges[start : end - 1], results[start:end])
            if end < len(results):
                branches.append(f"WHEN {value}<={self.compared(self.constant(edges[end - 1]), value)} THEN {result}")
            else:
                branches.append(f"ELSE {result}")
        return f"CASE {' '.join(branches)} END"

    def leaf(self, value: float, sets_type: bool) -> str:
        return repr(value)

    def compared(self, constant: str, column: str) -> str:
        # SQLite checks each constant operand against all earlier ones, which takes minutes for a large model. This has
        # the same value, and is no constant.
        return f"ifnull({constant},{column})"


DIALECTS: dict[str, Callable[[], Dialect]] = {"duckdb": DuckDB, "sqlite": SQLite, "postgres": PostgreSQL}


def _digits(value: float) -> str:
    return repr(value).removesuffix(".0")


def _listed(values: np.ndarray) -> str:
    return ",".join(map(_digits, values.tolist()))


def _sqlite_digits(value: float) -> str:
    """SQLite can misread the shortest digits of a float by its last bit. With 19, there is no doubt."""
    if not math.isfinite(value):
        return "null" if math.isnan(value) else "9e999" if value > 0 else "-9e999"
    return repr(value) if Decimal(repr(value)) == Decimal(value) else f"{value:.18e}"
