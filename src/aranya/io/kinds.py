"""Decides which kind each column of a file is, or reads it as the kind that a model knows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.cells import Kind, Level, as_labels, read_column
from aranya.data.column import Column
from aranya.data.dates import is_named_as_date, serial_dates
from aranya.data.levels import PLAIN_NUMBER, tidy_level
from aranya.data.prose import find_prose
from aranya.data.spellings import distinct, only, plain_numbers
from aranya.data.text import MISSING_TEXT, TextColumn, evident_decimal, with_marks, with_nulls
from aranya.data.text import Reading as Reading
from aranya.io.files import Batch, TableFile
from aranya.io.layout import ReadOptions

Spellings = dict[str, dict[str, str]]  # each column's `TextColumn.spelling`

FREE_TEXT = "free text"  # the remark on a column of it


class ColumnReader:
    """Types the columns of one file. A column's spelling is settled once, and then holds for all its batches.

    `learned` has the training file's spellings, which settle what this file leaves open.
    """

    def __init__(self, table: TableFile, options: ReadOptions, learned: Mapping[str, Mapping[str, str]]) -> None:
        self.table = table
        self.is_typed = table.source.is_typed
        self.options = options
        self.learned = learned
        self._missing_text = {"", *options.missing, *(() if options.na_is_text else MISSING_TEXT)}
        self._missing_numbers = [float(marker) for marker in options.missing if PLAIN_NUMBER.fullmatch(marker)]
        self._unseen: dict[str, tuple[Level, int]] = {}  # an example, and the number of rows
        self._had_text: set[str] = set()
        self.spellings: Spellings = {}

    def infer(self, batch: Batch, name: str) -> Reading:
        """Read a column as the kind that its cells suggest."""
        reading = self._infer_from_cells(batch, name)
        is_plain = reading.kind == "number" and not reading.remark
        if is_plain and not self.is_typed and is_named_as_date(name):
            dates = serial_dates(reading.values)
            is_whole = dates.null_count == reading.values.null_count < len(dates)
            if is_whole and pc.max(dates).as_py().year <= date.today().year + 10:
                return Reading("datetime", dates, "a spreadsheet's serial numbers")
        return reading

    def _infer_from_cells(self, batch: Batch, name: str) -> Reading:
        cells = self._without_markers(batch.columns[name])
        if pa.types.is_dictionary(cells.type):
            is_text = _is_text(cells.type.value_type)
            return _category_reading(self.categories(batch, name)) if is_text else Reading("category", cells)
        if pa.types.is_nested(cells.type):
            raise ValueError(f"Column {name!r} holds {cells.type}, not one value a row. Pass --ignore {name!r}.")
        if not _is_text(cells.type):
            is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
            return Reading("datetime" if is_date else "boolean" if cells.type == pa.bool_() else "number", cells)
        reading = _FileText(self, batch, name, cells).infer()
        if reading.kind == "category":
            return _category_reading(self.categories(batch, name), reading.remark)
        return replace(reading, values=self._without_markers(reading.values))

    def typed(self, batch: Batch, column: Column) -> Any:
        """Read a column as a model's schema has it. A category that the model never saw keeps its own text."""
        cells = batch.columns[column.name]
        cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
        if column.kind == "category":
            return self._levels(cells, column)
        is_serial = column.kind == "datetime" and not self.is_typed and not pa.types.is_temporal(cells.type)
        if _is_text(cells.type) or is_serial:
            cells = _FileText(self, batch, column.name, cells).read(column.kind, column.zone)
            return self._without_markers(cells)
        cells = self._without_markers(cells)
        if column.spelling and _is_number(cells.type):
            column.check_fractions(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        return cells

    def categories(self, batch: Batch, name: str) -> pa.DictionaryArray:
        """Read any column as categories."""
        values, codes = distinct(batch.columns[name].cast(pa.string()))
        levels = [None if level in self._missing_text else level for level in map(tidy_level, values.to_pylist())]
        return pa.array(levels, pa.string()).dictionary_encode().take(codes)

    def remark_on_unseen(self) -> None:
        """Say which columns had categories that the model never saw."""
        for name, (example, rows) in self._unseen.items():
            self.table.remark(
                f"column {name!r} has categories unknown to the model, such as {example!r}, in {rows:,} of its rows"
            )

    def _without_markers(self, cells: Any) -> Any:
        """Make missing values of the numbers, such as -999, that the user said were."""
        if not self._missing_numbers or not _is_number(cells.type):
            return cells
        return only(cells, pc.invert(pc.is_in(cells.cast(pa.float64(), safe=False), pa.array(self._missing_numbers))))

    def _levels(self, cells: Any, column: Column) -> pa.DictionaryArray:
        """Give each cell as the text of the level that it means."""
        is_number = self.is_typed and _is_number(cells.type)
        labels = as_labels(read_column(cells if is_number else cells.cast(pa.string()), column.name))
        found: list[str | None] = []
        unseen: Counter[Level] = Counter()
        for value, rows in zip(labels.levels, labels.counts().tolist(), strict=True):
            text = str(value)
            code = column.matcher.codes.get(value)
            is_missing = code is None and (text := tidy_level(text)) in self._missing_text
            if code is None:
                code = column.matcher.code_of_tidied(text) if is_missing else column.matcher.code_of(value)
            if code is None and not is_missing and not column.vocabulary:
                unseen[text] += rows
            found.append(str(column.levels[code]) if code is not None else None if is_missing else text)
        if any(text is not None and not PLAIN_NUMBER.fullmatch(text) for text in found):
            self._had_text.add(column.name)
        if unseen:
            example, rows = self._unseen.get(column.name, (next(iter(unseen)), 0))
            self._unseen[column.name] = example, rows + unseen.total()
            if column.name not in self._had_text:  # a file's numbers are text too, so it takes a column of them
                column.check_takes_number(example)
        return pa.array(found, pa.string()).dictionary_encode().take(pa.array(labels.codes, mask=labels.codes < 0))


class _FileText(TextColumn):
    """One batch of a file's column of text."""

    is_one_document = True
    advice: ClassVar[Mapping[str, str]] = {
        "stray": "Mend that cell, or pass it to --missing if it marks a missing value",
        "labels": "If the cells are labels, pass --categorical {name!r}",
        "mixed": "see --missing",
        "order": "Pass --date-order {orders}",
    }

    def __init__(self, reader: ColumnReader, batch: Batch, name: str, cells: Any) -> None:
        self._reader = reader
        self._batch = batch
        options = reader.options
        self.is_typed = reader.is_typed
        self.missing = options.missing
        self.given_decimal = options.decimal
        self.given_order = options.date_order
        super().__init__(name, cells.cast(pa.string()), batch.place, reader.spellings.setdefault(name, {}))
        self.learned = reader.learned.get(name, {})

    def read(self, kind: Kind, zone: str | None = "") -> Any:
        may_be_serial = kind == "datetime" and not self.is_typed and self.text.null_count < len(self.text)
        if may_be_serial and (numbers := plain_numbers(self.text)) is not None and pc.max(numbers).as_py() < 1e7:
            return self.checked(kind, serial_dates(numbers))  # larger ones are like 20240131
        return super().read(kind, zone)

    def remark(self, text: str, *, is_minor: bool = False) -> None:
        self._reader.table.remark(text)

    def open_decimal(self, cell: str) -> str:
        """Go by the file's other columns, the delimiter and the training file, in that order."""
        settled = {spelling["decimal"] for spelling in self._reader.spellings.values() if "decimal" in spelling}
        others = (
            with_marks(with_nulls(pc.utf8_trim_whitespace(cells), self.missing))
            for cells in self._batch.columns.values()
            if cells.type == pa.string()
        )
        if len(evident := settled or {mark for cells in others if (mark := evident_decimal(cells))}) == 1:
            return evident.pop()
        if mark := self._reader.table.source.usual_decimal or self.learned.get("decimal"):
            if "," in cell or mark == ",":
                self.remark(f"took {mark!r} for the decimal mark in {cell!r} of column {self.name!r} (see --decimal)")
            return mark
        raise ValueError(
            f"Column {self.name!r} has {cell!r} in {self.where(cell)}, where the mark may stand "
            "for decimals or for thousands. Pass --decimal . or --decimal , to say which is the decimal mark."
        )


def _category_reading(values: pa.DictionaryArray, remark: str = "") -> Reading:
    if not remark and len(values.dictionary) > len(values) / 2:
        counts = np.bincount(values.indices.drop_null().to_numpy(), minlength=len(values.dictionary))
        remark = FREE_TEXT if find_prose(values.dictionary.to_pylist(), counts)[0] == "free" else ""
    return Reading("category", values, remark)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)
