"""Decides which kind each column of a file is, or reads it as the kind that a model knows."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.cells import Kind
from aranya.data.column import BOOLEANS, Column
from aranya.io.layout import DateOrder, DecimalMark, ReadOptions
from aranya.io.levels import PLAIN_NUMBER, LevelMatcher, tidy_level
from aranya.io.spellings import (
    clock_seconds,
    count_true,
    distinct,
    look_like_dates,
    need_date_order,
    only,
    parse_dates,
    parse_numbers,
    plain_numbers,
    serial_dates,
)
from aranya.io.tables import Batch, TableFile

MISSING_TEXT = ("", "NA", "N/A", "n/a", "?", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These may be a category's name, but never a number or a date.
MISSING_VALUE = ["na", "n/a", "n.a.", "nan", "nat", "null", "none", "-", "--", "–", "—", ".", "#n/a", "#div/0!"]
MISSING_VALUE += ["#value!", "#ref!", "#num!", "#name?", "#null!"]
_BOOLEAN_SPELLINGS = {**BOOLEANS, "t": True, "f": False, "yes": True, "no": False}
_BOOLEAN_SPELLINGS |= {"1": True, "0": False, "1.0": True, "0.0": False}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_PLURALS = {"number": "numbers", "datetime": "dates", "boolean": "true or false"}
_MEND = "Mend that cell, or pass it to --missing if it marks a gap"
_SAMPLE = 2000
_DATE_NAME = re.compile(r"(^|[\W_])(date|DATE)|Date")

Spellings = dict[str, dict[str, str]]  # for each column, its "decimal", "unit" and "date_order", where it has them


@dataclass(frozen=True)
class Reading:
    """A column as it was read, and what a user should know about that."""

    kind: Kind
    values: Any
    remark: str = ""


class ColumnReader:
    """Types the columns of one file. A column's spelling is settled once, and then holds for all its batches.

    `learned` has the training file's spellings, which settle what this file leaves open.
    """

    def __init__(self, table: TableFile, options: ReadOptions, learned: Mapping[str, Mapping[str, str]]) -> None:
        self._table, self._options, self._learned = table, options, learned
        self._matchers: dict[str, LevelMatcher] = {}
        self._missing_text = {"", *options.missing, *(() if options.na_is_text else MISSING_TEXT)}
        self._missing_numbers = [float(marker) for marker in options.missing if PLAIN_NUMBER.fullmatch(marker)]
        self.spellings: Spellings = {}

    def infer(self, batch: Batch, name: str) -> Reading:
        """Read a column as the kind that its cells suggest."""
        reading = self._infer_from_cells(batch, name)
        if reading.kind == "number" and not self._table.source.is_typed and _DATE_NAME.search(name):
            dates = serial_dates(reading.values)
            if dates.null_count == reading.values.null_count < len(dates):
                return Reading("datetime", dates, "a spreadsheet's serial numbers")
        return reading

    def _infer_from_cells(self, batch: Batch, name: str) -> Reading:
        cells = self._without_markers(batch.columns[name])
        if pa.types.is_dictionary(cells.type):
            return Reading("category", self.categories(batch, name) if _is_text(cells.type.value_type) else cells)
        if pa.types.is_nested(cells.type):
            raise ValueError(f"Column {name!r} holds {cells.type}, not one value a row. Pass --ignore {name!r}.")
        if not _is_text(cells.type):
            is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
            return Reading("datetime" if is_date else "boolean" if cells.type == pa.bool_() else "number", cells)
        text = self._values_text(cells)
        filled = text.drop_null()
        if _all(filled, lambda cells: pc.is_in(pc.ascii_lower(cells), pa.array(BOOLEANS))) and len(filled):
            return Reading("boolean", self._booleans(batch, name, text))
        if len(filled) and _all(filled, pc.ascii_is_decimal):
            if self._table.source.is_typed:
                return Reading("category", self.categories(batch, name), "digits stored as text")
            if pc.any(pc.match_substring_regex(filled, r"^0\d|^\d{16}")).as_py():
                return Reading("category", self.categories(batch, name), "codes, with leading zeros or many digits")
        if len(filled) and (seconds := clock_seconds(text)) is not None:
            return Reading("number", seconds, "times, in seconds")
        sample = filled.take(np.arange(0, len(filled), len(filled) // _SAMPLE + 1))
        if count_true(look_like_dates(sample)) > len(sample) / 2:
            return self._unless_mixed(batch, name, text, "datetime", self._dates(batch, name, text))
        if plain_numbers(sample) is not None or max(_parsed(sample, "."), _parsed(sample, ",")) > len(sample) / 2:
            return self._unless_mixed(batch, name, text, "number", self._numbers(batch, name, text, is_new=True))
        return Reading("category", self.categories(batch, name))

    def typed(self, batch: Batch, column: Column) -> Any:
        """Read a column as a model's schema has it. A category that the model never saw keeps its own text."""
        cells, name = batch.columns[column.name], column.name
        if column.kind == "category":
            return self._levels(cells, column)
        cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
        if not _is_text(cells.type):
            if column.kind != "datetime" or pa.types.is_temporal(cells.type):
                return self._without_markers(cells)
            cells = cells.cast(pa.string())
        text = self._values_text(cells)
        if column.kind == "boolean":
            return self._booleans(batch, name, text)
        values = self._dates(batch, name, text) if column.kind == "datetime" else self._numbers(batch, name, text)
        if values.null_count > text.null_count:
            unit = self._learned.get(name, {}).get("unit")
            trained = f" In training, its unit was {unit!r}." if unit else ""
            raise ValueError(f"{_first_stray(batch, name, text, values, column.kind)}{trained} {_MEND}.")
        return self._without_markers(values)

    def categories(self, batch: Batch, name: str) -> pa.DictionaryArray:
        """Read any column as categories."""
        values, codes = distinct(_as_text(batch.columns[name]))
        levels = [None if level in self._missing_text else level for level in map(tidy_level, values.to_pylist())]
        return pa.array(levels, pa.string()).dictionary_encode().take(codes)

    def describe_spelling(self, name: str) -> str:
        spelling = self.spellings.get(name, {})
        parts = ["decimal comma"] if spelling.get("decimal") == "," else []
        parts += [f"in {spelling['unit']}"] if spelling.get("unit") else []
        return ", ".join(parts + ([_ORDERS[spelling["date_order"]]] if "date_order" in spelling else []))

    def remark_on_unseen(self) -> None:
        """Say which columns had categories that the model never saw."""
        for name, matcher in self._matchers.items():
            if matcher.unseen_rows:
                self._table.remark(
                    f"column {name!r} has categories that the model never saw, such as {matcher.unseen_example!r}, "
                    f"in {matcher.unseen_rows:,} of its rows"
                )

    def _without_markers(self, cells: Any) -> Any:
        """Make gaps of the numbers, such as -999, that the user said were."""
        if not self._missing_numbers or not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
            return cells
        return only(cells, pc.invert(pc.is_in(cells.cast(pa.float64(), safe=False), pa.array(self._missing_numbers))))

    def _values_text(self, cells: Any) -> Any:
        """Trim the text of numbers or dates, and make its gaps null."""
        text = pc.utf8_trim_whitespace(_as_text(cells))
        markers = [marker.lower() for marker in (*MISSING_TEXT, *MISSING_VALUE, *self._options.missing)]
        gaps = pc.is_in(pc.ascii_lower(text), pa.array(markers))
        return only(text, pc.invert(gaps)) if pc.any(gaps).as_py() else text

    def _unless_mixed(self, batch: Batch, name: str, text: Any, kind: Kind, values: Any) -> Reading:
        """A few cells that don't fit are mistakes. Many, as in 1, 2, 3+, are the names of categories."""
        strays, filled = values.null_count - text.null_count, len(text) - text.null_count
        if not strays:
            return Reading(kind, self._without_markers(values), self.describe_spelling(name))
        found = _first_stray(batch, name, text, values, kind)
        if strays <= max(1, filled / 100) or (strays <= max(3, filled / 10) and len(pc.unique(values)) > 10):
            raise ValueError(f"{found} {_MEND}. If the cells are labels, pass --categorical {name!r}.")
        self.spellings.pop(name, None)
        self._table.remark(f"{found} With {strays} such cells, it was read as categories (see --missing)")
        return Reading("category", self.categories(batch, name), f"{_PLURALS[kind]} mixed with text")

    def _booleans(self, batch: Batch, name: str, text: Any) -> Any:
        places = pc.index_in(pc.ascii_lower(text), pa.array(_BOOLEAN_SPELLINGS))
        values = pa.array(_BOOLEAN_SPELLINGS.values()).take(places)
        if values.null_count > text.null_count:
            raise ValueError(f"{_first_stray(batch, name, text, values, 'boolean')} {_MEND}.")
        return values

    def _numbers(self, batch: Batch, name: str, text: Any, *, is_new: bool = False) -> Any:
        spelling = self.spellings.setdefault(name, {})
        if "decimal" not in spelling and (mark := self._options.decimal or self._find_decimal(batch, name, text)):
            spelling["decimal"] = mark
        decimal = cast(DecimalMark, spelling.get("decimal", "."))
        if decimal == "." and (plain := plain_numbers(text)) is not None:
            return plain
        if (seconds := clock_seconds(text)) is not None:
            return seconds
        values, units = parse_numbers(text, decimal)
        if not (unit := spelling.get("unit") or self._learned.get(name, {}).get("unit")):
            # A unit that most cells have is the column's. A rarer one, as in "3 million", is not to be dropped.
            counts = {item["values"]: item["counts"] for item in pc.value_counts(units.drop_null()).to_pylist()}
            usual = max(counts, key=counts.__getitem__, default="")
            if usual and (is_new or unicodedata.category(usual[-1]) == "Sc"):
                unit = spelling["unit"] = usual
                if not is_new:
                    self._table.remark(f"dropped the {usual!r} in column {name!r}, which had no unit in training")
        return only(values, pc.is_in(units, pa.array(["", unit or ""])))

    def _find_decimal(self, batch: Batch, name: str, text: Any) -> str | None:
        """Go by the column, the file's other columns, the training file and the delimiter, in that order."""
        marked = _with_marks(text)
        if not len(marked):
            return None
        if mark := _evident_decimal(marked):
            return mark
        if not _parsed(marked, "."):
            return None
        others = (
            _with_marks(self._values_text(cells)) for cells in batch.columns.values() if cells.type == pa.string()
        )
        settled = {spelling["decimal"] for spelling in self.spellings.values() if "decimal" in spelling}
        if len(evident := settled or {_evident_decimal(cells) for cells in others} - {None}) == 1:
            return evident.pop()
        cell = only(marked, parse_numbers(marked, ".")[0].is_valid()).drop_null()[0].as_py()
        if mark := self._table.source.usual_decimal or self._learned.get(name, {}).get("decimal"):
            if "," in cell or mark == ",":
                self._table.remark(f"took {mark!r} for the decimal mark in {cell!r} of column {name!r} (see --decimal)")
            return mark
        raise ValueError(
            f"Column {name!r} has {cell!r} in {batch.place(pc.index(text, cell).as_py())}, where the mark may stand "
            "for decimals or for thousands. Pass --decimal . or --decimal , to say which is the decimal mark."
        )

    def _dates(self, batch: Batch, name: str, text: Any) -> pa.Array:
        spelling = self.spellings.setdefault(name, {})
        if text.null_count < len(text) and (numbers := plain_numbers(text)) is not None:
            return serial_dates(numbers)
        if "date_order" not in spelling and len(cells := pc.unique(text.filter(need_date_order(text)))):
            spelling["date_order"] = self._options.date_order or self._find_date_order(batch, name, text, cells)
        order = cast(DateOrder | None, spelling.get("date_order"))
        return parse_dates(text, order, is_given=self._options.date_order is not None)

    def _find_date_order(self, batch: Batch, name: str, text: Any, cells: pa.Array) -> str:
        readings = {order: parse_dates(cells, cast(DateOrder, order)) for order in _ORDERS}
        fewest_failures = min(dates.null_count for dates in readings.values())
        orders = [order for order, dates in readings.items() if dates.null_count == fewest_failures]
        differing = [pc.index(pc.not_equal(readings[order], readings[orders[0]]), True).as_py() for order in orders]
        if max(differing) < 0:
            return orders[0]
        cell = cells[max(differing)].as_py()
        if (order := self._learned.get(name, {}).get("date_order", "")) in orders:
            self._table.remark(f"read {cell!r} in column {name!r} {_ORDERS[order]}, as in training (see --date-order)")
            return order
        raise ValueError(
            f"Column {name!r} has dates such as {cell!r} in {batch.place(pc.index(text, cell).as_py())}, which may be "
            f"{' or '.join(_ORDERS[order] for order in orders)}. Pass --date-order {' or '.join(orders)}."
        )

    def _levels(self, cells: Any, column: Column) -> pa.DictionaryArray:
        if column.name not in self._matchers:
            self._matchers[column.name] = LevelMatcher(column, self._missing_text)
        return self._matchers[column.name].read(_as_text(cells))


def _first_stray(batch: Batch, name: str, text: Any, values: Any, kind: Kind) -> str:
    row = pc.index(pc.and_(text.is_valid(), values.is_null()), True).as_py()
    return f"Column {name!r} should hold {_PLURALS[kind]}, but {batch.place(row)} has {text[row].as_py()[:60]!r}."


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _as_text(cells: Any) -> Any:
    return cells.cast(pa.string())


def _all(cells: Any, test: Callable[[Any], Any]) -> bool:
    return all(count_true(test(part)) == len(part) for part in (cells[:64], cells))


def _parsed(text: Any, decimal: DecimalMark) -> int:
    return len(text) - parse_numbers(text, decimal)[0].null_count


def _with_marks(text: Any) -> pa.Array:
    """Some of the distinct cells that have a point or a comma."""
    marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    return pc.unique(marked[:_SAMPLE])


def _evident_decimal(marked: pa.Array) -> str | None:
    """The decimal mark that makes numbers of most of the cells, and of more than the other mark does."""
    with_point, with_comma = _parsed(marked, "."), _parsed(marked, ",")
    if with_point == with_comma or max(with_point, with_comma) <= len(marked) / 2:
        return None
    return "." if with_point > with_comma else ","
