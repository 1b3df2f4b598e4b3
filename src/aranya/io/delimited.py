"""Reads CSV and its like as text, a block of lines at a time.

Arrow parses a block of plain, whole rows. The csv module, which is slower, takes the blocks that need closer reading.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aranya.io.dialect import LONGEST_CELL, fits, read_top
from aranya.io.layout import NUMERAL, ReadOptions, Source, batch_rows
from aranya.io.names import default_names

_LONGEST_BLOCK = 2**23  # characters
_SWALLOWED_SEPARATORS = 10  # fewer could well be an address
_NUMBER_OR_MISSING = re.compile(r"(?i)\d|^\W*(n/?a|nan|null)?\W*$")


class Delimited(Source):
    row_label = "data row"
    is_typed = False

    def __init__(
        self, start: str, rest: IO[str], options: ReadOptions, wanted: Sequence[str], tell_share: Callable[[], float]
    ) -> None:
        """`start` is the file's first lines, which have been read from `rest`. `tell_share` says how far that is."""
        self._tell_share = tell_share
        more = rest.readline()
        try:
            top = read_top(start, bool(more), options, wanted)
        except csv.Error:
            raise _too_long("At its top") from None
        if not top.width:
            raise ValueError("It is empty.")
        self._dialect = top.dialect
        self._options = options
        self._line = top.lines_to_data
        self._start = "".join(io.StringIO(start).readlines()[self._line :]) + more
        self._rest = rest
        self.header = default_names(top.width) if top.header is None else top.header[: top.width] or [""]
        self._keeps_blanks = sum(map(bool, self.header)) == 1
        self._has_extra_field = all(len(row) == top.width + 1 for row in top.rows)
        self.usual_decimal = "." if self._dialect.delimiter != ";" else None
        self.remarks = []
        if top.lines_above and options.header_row is None:
            self.remarks.append(f"the header is on line {top.lines_above + 1} (see --header-row)")
        if not self._dialect.quote and options.quote is None:
            self.remarks.append("its quotes don't pair up around cells, so they were read as text (see --quote)")

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        done = 0
        text = self._start
        size = min(_LONGEST_BLOCK, 8 * len(self.header) * batch_rows(len(places)))
        while text := text + self._rest.read(size) + self._rest.readline():
            if (cells := self._plain_block(text, places)) is not None:
                rows = np.arange(len(cells))
                count = len(cells)
                self._line += count
            else:
                cells, rows, count = self._any_block(text, places, done)
            self.share_read = self._tell_share()
            yield cells, rows + done + 1
            done += count
            text = ""

    def _plain_block(self, text: str, places: Sequence[int]) -> pa.RecordBatch | None:
        """Return None unless each line is one row with the header's fields, and none is blank."""
        dialect = self._dialect
        names = default_names(len(self.header))
        if dialect.escape or dialect.is_padded or len(dialect.delimiter.encode()) > 1 or text[0] == "\ufeff":
            return None
        block = pa.array([text.removesuffix("\n")])
        delimiter = re.escape(dialect.delimiter)
        quote = re.escape(dialect.quote)
        if pc.match_substring_regex(block, rf"(?m)^[\s\pZ{delimiter}{quote}]*$")[0].as_py():
            return None
        if dialect.quote and dialect.quote in text:
            field = rf"({quote}([^{quote}\n]|{quote}{quote})*{quote}|[^{quote}{delimiter}\n]*)"
            if not pc.match_substring_regex(block, rf"^{field}([{delimiter}\n]{field})*$")[0].as_py():
                return None
        chosen = [names[place] for place in places]
        content = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quote or False),
                pyarrow.csv.ConvertOptions(include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return table.combine_chunks().to_batches()[0]

    def _any_block(self, text: str, places: Sequence[int], done: int) -> tuple[pa.RecordBatch, np.ndarray, int]:
        """Return the cells, the places of their rows in the block, and its number of rows with the blank ones."""
        records = self._records(text)
        width = len(self.header)
        kept = {}
        for number, row in enumerate(records):
            if "".join(row).strip():
                if len(row) != width and not fits(row, width) and not (len(row) < width and self._options.short_rows):
                    raise self._misfit(row, done + number + 1)
            elif not self._keeps_blanks:
                continue
            row = row if len(row) >= width else row + [""] * (width - len(row))
            kept[number] = [row[place] for place in places]
        flat = pa.array(list(chain.from_iterable(kept.values())), pa.string())
        step = len(places)
        columns = [flat.take(np.arange(column, len(flat), step)) for column in range(step)]
        return pa.record_batch(columns, default_names(step)), np.array(list(kept), np.int64), len(records)

    def _records(self, text: str) -> list[list[str]]:
        """Split a block into rows. The last may take more lines of the file, if a quoted cell goes on."""
        lines = []
        records = []
        first = 0
        block = io.StringIO(text).readlines()

        def taken() -> Iterator[str]:
            for line in chain(block, iter(self._rest.readline, "")):
                lines.append(line)
                yield line

        try:
            for row in self._dialect.rows(taken()):
                if len(lines) > first + 1 and self._options.quote is None:
                    self._check_swallowed(row, lines[first:], self._line + first + 1)
                records.append(row)
                if (first := len(lines)) >= len(block):
                    break
        except csv.Error:
            raise _too_long(f"On line {self._line + first + 1}") from None
        if (stray := self._dialect.stray_quote(text := "".join(lines))) is not None:
            raise _unclosed(self._line + text.count("\n", 0, stray) + 1, "doesn't close at its end")
        self._line += len(lines)
        return records

    def _check_swallowed(self, row: list[str], lines: list[str], number: int) -> None:
        """Refuse a row of several lines if those look like rows themselves, with numbers where it has them."""
        width = len(self.header)
        numeric = [place for place, cell in enumerate(row[:width]) if NUMERAL.fullmatch(cell.strip())]
        split = (line.split(None if self._dialect.is_aligned else self._dialect.delimiter) for line in lines[1:])
        shaped = sum(
            fits(cells, width) and all(_NUMBER_OR_MISSING.search(cells[place]) for place in numeric) for cells in split
        )
        if shaped * max(width - 1, 1) >= _SWALLOWED_SEPARATORS and shaped > 0.8 * (len(lines) - 1):
            quote = self._dialect.quote
            raise _unclosed(
                number,
                f"swallows the lines up to {number + len(lines) - 1}, which look like rows",
                f" If they are one cell, pass --quote {quote!r}.",
            )

    def _misfit(self, row: list[str], number: int) -> ValueError:
        """A field too many or too few puts the rest of the row under the wrong names."""
        way_out = "Mend the row, or quote the cells that hold the delimiter."
        if self._dialect.is_aligned:
            way_out = (
                "Its columns are aligned with spaces, so an empty cell needs an NA, and text with a space needs quotes."
            )
        elif len(row) < len(self.header):
            way_out = "Mend the row, or pass --short-rows."
        elif self._has_extra_field:
            way_out = (
                "So do the other rows. If they start with row names, as R's do, start the header with a delimiter."
            )
        return ValueError(
            f"Data row {number}, which starts with {row[0][:40]!r}, doesn't have the header's "
            f"{len(self.header)} fields, but {len(row)}. {way_out}"
        )


def _unclosed(line: int, effect: str, more: str = "") -> ValueError:
    return ValueError(
        f"Line {line} has a quote that opens a cell and {effect}. Mend it, or pass --quote '' if quotes are text.{more}"
    )


def _too_long(where: str) -> ValueError:
    return ValueError(f"{where}, a cell runs past {LONGEST_CELL:,} characters. Shorten it, or close its quote.")
