"""What calamine doesn't tell of an xlsx sheet, found in its XML."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import reduce
from typing import IO
from xml.etree import ElementTree

_MOST_SPARSE_CELLS = 2_000_000
# Tags may have a prefix, and attributes come in any order. Each pattern starts with a cell's letters and number.
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+)(\d+)")'
_FILLED = re.compile(_CELL + rb"[^>]*+(?<!/)>(?!\s*</)")
_NEGATIVE = re.compile(_CELL + rb"[^>]*+>(?:\s*<(?:\w+:)?f\b[^<]*+(?:</[^<]*+)?)?\s*<(?:\w+:)?v>(-[\d.]+)<")
_FORMULA = re.compile(_CELL + rb"([^>]*+)>\s*<(?:\w+:)?f\b[^<]*+(?:</(?:\w+:)?f>)?\s*(<(?:\w+:)?v\b[^>]*+>)?([^<]*+)")


class Markup:
    """Rows and columns count from 0. Nothing is found in a workbook of another format."""

    def __init__(self, file: IO[bytes]) -> None:
        self._parts: dict[str, str] = {}
        self._book = b""
        self._last = ("", b"")
        if zipfile.is_zipfile(file):
            self._archive = zipfile.ZipFile(file)
            names = {name.lower(): name for name in self._archive.namelist()}
            if {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= names.keys():
                self._book = self._archive.read(names["xl/workbook.xml"])
                links = ElementTree.fromstring(self._archive.read(names["xl/_rels/workbook.xml.rels"]))
                targets = {link.get("Id"): link.get("Target", "").lower() for link in links}
                for sheet in ElementTree.fromstring(self._book).iterfind("{*}sheets/{*}sheet"):
                    target = "".join(targets.get(value, "") for key, value in sheet.items() if key.endswith("}id"))
                    if part := names.get("xl/" + target.removeprefix("/").removeprefix("xl/")):
                        self._parts[sheet.get("name", "")] = part

    def far_corner(self, sheet: str) -> str | None:
        """Name the last cell of a vast and nearly empty sheet, since calamine makes room for every cell up to it."""
        count = 0
        rows = {b"1"}
        columns = {b"A"}
        for cell in _FILLED.finditer(self._xml(sheet)):
            count += 1
            columns.add(cell[1])
            rows.add(cell[2])
        letters = max(columns, key=_column)
        height = max(map(int, rows))
        is_vast = (_column(letters) + 1) * height > max(_MOST_SPARSE_CELLS, 100 * count)
        return f"{letters.decode()}{height}" if is_vast else None

    def early_dates(self, sheet: str) -> Iterator[tuple[int, int, datetime | timedelta]]:
        """Yield what each negative number would be as a date, or within a day of 0 as a time."""
        epoch = datetime(1904, 1, 1) if re.search(rb'date1904="(1|true)"', self._book) else datetime(1899, 12, 30)
        for letters, number, value in _NEGATIVE.findall(self._xml(sheet)):
            if (days := float(value)) > (datetime.min - epoch).days:
                span = timedelta(milliseconds=round(days * 86_400_000))
                yield int(number) - 1, _column(letters), epoch + span if days <= -1 else span

    def bare_formulas(self, sheet: str) -> Iterator[tuple[int, int]]:
        """Yield the formulas that no spreadsheet program has worked out."""
        xml = self._xml(sheet)
        formulas = _FORMULA.findall(xml) if re.search(rb"[<:]f[ >/]", xml) else []
        # XlsxWriter stores 0 for every formula, and asks for a recalculation.
        are_zeros = all(formula[-1] == b"0" for formula in formulas)
        is_stale = are_zeros and re.search(rb'fullCalcOnLoad="(1|true)"', self._book)
        for letters, number, attributes, tag, value in formulas:
            if is_stale or not (value.strip() or (tag and b't="str"' in attributes)):
                yield int(number) - 1, _column(letters)

    def _xml(self, sheet: str) -> bytes:
        if self._last[0] != sheet:
            self._last = sheet, self._archive.read(self._parts[sheet]) if sheet in self._parts else b""
        return self._last[1]


def _column(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1
