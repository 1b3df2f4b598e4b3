"""Reads one sheet of a workbook, through calamine."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from aranya.io.layout import HEADER_SEARCH_ROWS, DecimalMark, ReadOptions, count_wanted, find_header
from aranya.io.names import default_names, listed


class Sheet:
    """Without `--sheet`, the first visible sheet of those that have most of the wanted columns."""

    row_label, is_typed = "sheet row", False
    usual_decimal: DecimalMark | None = None

    def __init__(self, file: IO[bytes], options: ReadOptions, wanted: Sequence[str]) -> None:
        try:
            book = CalamineWorkbook.from_filelike(file)
            name = _choose_sheet(book, options.sheet, wanted)
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise ValueError(f"It can't be read as a workbook ({error}).") from None
        if not rows:
            raise ValueError(f"Sheet {name!r} is empty.")
        self.remarks = [f"read sheet {name!r} (see --sheet)"] if book.sheet_names[1:] and not options.sheet else []
        top = [[_as_text(cell) for cell in row] for row in rows[:1000]]
        header = find_header(top, wanted, options.header_row)
        if header and options.header_row is None:
            self.remarks.append(f"the header is in row {header + 1} (see --header-row)")
        self.header = default_names(len(rows[0])) if header is None else [name.strip() for name in top[header]]
        self.first_row = 1 if header is None else header + 2
        self._rows = rows[self.first_row - 1 :]

    def batches(self, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        if self._rows:
            columns = [_as_array(cells) for cells in zip(*self._rows, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, default_names(len(columns)))


def _choose_sheet(book: CalamineWorkbook, given: str | None, wanted: Sequence[str]) -> str:
    if given is not None:
        if given not in book.sheet_names:
            raise ValueError(f"It has no sheet named {given!r}. Its sheets are {listed(book.sheet_names)}.")
        return given

    def wanted_names(name: str) -> int:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEADER_SEARCH_ROWS)
        return max((count_wanted([_as_text(cell) for cell in row], wanted) for row in rows), default=-1)

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    names = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown] or book.sheet_names
    return names[0] if len(names) == 1 else max(names, key=wanted_names)


def _as_array(cells: Sequence[Any]) -> pa.Array:
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(map(_as_text, cells), pa.string())


def _as_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell).lower() if isinstance(cell, bool) else str(cell)
    text = repr(cell).removesuffix(".0")
    # Beside text with decimal commas, a true 1.234 must not pass for a thousand and more.
    return text + "0" if text[-4:-3] == "." else text
