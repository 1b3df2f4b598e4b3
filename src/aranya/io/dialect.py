"""How a text file parts its fields, and finding that from its first lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from aranya.io.layout import (
    HEADER_SEARCH_ROWS,
    MOST_COLUMNS,
    NUMERAL,
    ReadOptions,
    check_width,
    count_wanted,
    find_header,
)
from aranya.io.names import default_names

LONGEST_CELL = 2**26
_DELIMITERS = "\t;,|"
_STAND_IN = "\x1f"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'  # may be empty
    escape: str = ""  # comes before a quote within quotes, which is otherwise doubled
    is_padded: bool = False  # whether spaces before a field are passed over

    @property
    def is_aligned(self) -> bool:
        return self.delimiter == " " and self.is_padded

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Split lines into rows, taking no more lines than each row needs."""
        if len(self.delimiter) > 1:
            rows = replace(self, delimiter=_STAND_IN).rows(line.replace(self.delimiter, _STAND_IN) for line in lines)
            return ([cell.replace(_STAND_IN, self.delimiter) for cell in row] for row in rows)
        csv.field_size_limit(LONGEST_CELL)
        if self.escape:  # which the csv module would obey before any character
            escaped = re.escape(self.escape)
            doubled = {self.quote: 2 * self.quote}
            pair = re.compile(f"{escaped}([{escaped}{re.escape(self.quote)}])")
            lines = (pair.sub(lambda match: doubled.get(match[1], match[1]), line) for line in lines)
        return csv.reader(
            (line.strip() + "\n" for line in lines) if self.is_aligned else lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.is_padded,
        )

    def stray_quote(self, text: str, *, is_cut: bool = False) -> int | None:
        """Return the place of the first quote that opens a cell and doesn't close it. The csv module would read on."""
        if not self.quote or self.quote not in text:
            return None
        quote = re.escape(self.quote)
        escape = re.escape(self.escape)
        end = rf"{re.escape(self.delimiter)}|\n"
        inside = f"[^{quote}{escape}]++|" + (f"{escape}." if escape else 2 * quote)
        opening = " *+" * self.is_padded + quote
        quoted = rf"{opening}(?:{inside})*+(?:{quote} *(?={end}|\Z)" + r"|\Z" * is_cut + ")"
        bare = rf"(?:(?!{end}).)*+" if self.delimiter[1:] else rf"[^{re.escape(self.delimiter)}\n]*+"
        sound = re.match(rf"(?s)(?:(?:{quoted}|(?!{opening}){bare})(?:{end}|\Z))*+", text)
        return sound.end() if sound and sound.end() < len(text) else None


@dataclass(frozen=True)
class Top:
    """The start of a file, as one dialect reads it."""

    dialect: Dialect
    header: list[str] | None
    rows: list[list[str]]  # the first ones below the header that aren't blank
    lines_above: int
    lines_to_data: int

    @property
    def width(self) -> int:
        """The number of fields up to the last name."""
        if self.header is None:
            return len(self.rows[0]) if self.rows else 0
        return max((place + 1 for place, name in enumerate(self.header) if name), default=1)

    def merit(self, wanted: Sequence[str]) -> tuple[float, ...]:
        """The wanted names count most, then rows that fit several columns, and last the cells that are numbers."""
        width = self.width
        first = self.rows[0] if self.rows else [""]
        share = sum(fits(row, width) for row in self.rows) / len(self.rows) if self.rows else 1
        numbers = sum(bool(NUMERAL.fullmatch(cell.strip())) for cell in first) / len(first)
        return count_wanted(self.header or default_names(width), wanted), share * (width > 1), width > 1, share, numbers


def fits(row: list[str], width: int) -> bool:
    """Separators at the end of a row do no harm."""
    return len(row) >= width and not "".join(row[width:]).strip()


def read_top(text: str, is_cut: bool, options: ReadOptions, wanted: Sequence[str]) -> Top:
    """Try each delimiter on the text, which `is_cut` if the file goes on, and keep the best."""
    lines = io.StringIO(text).readlines()
    for line in lines:
        if len(line) >= MOST_COLUMNS:
            check_width(_count_fields(line, options.delimiter))
    present = [mark for mark in _DELIMITERS if mark in text or mark == ","]
    dialects = [Dialect(mark) for mark in ([options.delimiter] if options.delimiter else present)]
    dialects += [Dialect(" ", is_padded=True)] * (options.delimiter in (None, " ") and " " in text)
    tops = [_read_top(lines, is_cut, dialect, options, wanted) for dialect in dialects]
    # Spaces are mostly within cells, so they part the fields only of a header that has no other delimiter.
    if not options.delimiter and tops[-1].dialect.is_aligned and set(_DELIMITERS) & set(lines[tops[-1].lines_above]):
        tops.pop()
    return max(tops, key=lambda top: top.merit(wanted))


def _count_fields(line: str, delimiter: str | None) -> int:
    """Count them without trying each dialect, which takes minutes for millions."""
    unquoted = re.sub(r'"[^"]*"?', "x", line)
    delimiters = delimiter.split() if delimiter else _DELIMITERS
    separators = max(map(unquoted.count, delimiters), default=0)
    return separators + 1 if separators else len(unquoted.split())


def _read_top(lines: list[str], is_cut: bool, dialect: Dialect, options: ReadOptions, wanted: Sequence[str]) -> Top:
    # A title may have any quotes, so until the header is found, a line with a stray one is split as it stands.
    dialect = replace(dialect, quote='"' if options.quote is None else options.quote)
    rows: list[list[str]] = []
    starts = [0]
    while starts[-1] < len(lines) and len(rows) < max(HEADER_SEARCH_ROWS, options.header_row or 0):
        rest = iter(ahead := lines[starts[-1] : starts[-1] + HEADER_SEARCH_ROWS])
        row = next(dialect.rows(rest))
        taken = len(ahead) - len(list(rest))
        if dialect.stray_quote("".join(ahead[:taken])) is not None:
            row = next(replace(dialect, quote="").rows(ahead))
            taken = 1
        rows.append([cell.strip(" \"'") for cell in row] or [""])
        starts.append(starts[-1] + taken)
    found = find_header(rows, wanted, options)
    above = starts[found or 0]
    dialect = _with_quoting(dialect, "".join(lines[above:]), is_cut, options)
    rest = iter(lines[above:])
    reader = dialect.rows(rest)
    header = None if found is None else [name.strip() for name in next(reader)]
    below = list(rest)
    data = [row for row in islice(dialect.rows(below), 1000) if "".join(row).strip()]
    if header and header[1:] and data and _has_row_names(dialect, lines[above], below[0], len(header), data):
        header = ["", *header]
    return Top(dialect, header, data, above, len(lines) - len(below))


def _with_quoting(dialect: Dialect, text: str, is_cut: bool, options: ReadOptions) -> Dialect:
    # Apostrophes count as quotes only if the header has them, or two far apart could swallow the rows between.
    quote = "'" if options.quote is None and text.startswith("'") else dialect.quote
    if not quote or quote not in text:
        return dialect
    delimiter = re.escape(dialect.delimiter)
    mark = re.escape(quote)
    has_padded_quote = dialect.delimiter != " " and bool(re.search(rf"(?m)(^|{delimiter}) +{mark}", text))
    doubled = replace(dialect, quote=quote, is_padded=dialect.is_padded or has_padded_quote)
    for choice in (doubled, replace(doubled, escape="\\"), replace(doubled, is_padded=dialect.is_padded)):
        if choice.stray_quote(text, is_cut=is_cut) is None:
            return choice
    # Where cells were plainly quoted, a stray quote is a fault to report. Otherwise quotes are just text.
    cells = re.findall(rf"(?m)(?:^|{delimiter}) *{mark}([^{mark}\n]*){mark} *(?=$|{delimiter})", text)
    are_quoted = 2 * len(cells) >= text.count("\n") or any(dialect.delimiter in cell for cell in cells)
    return doubled if are_quoted or options.quote else replace(dialect, quote="")


def _has_row_names(dialect: Dialect, header: str, line: str, width: int, rows: list[list[str]]) -> bool:
    """Whether each row starts with a label that the header has no field for, as R and pandas print them."""
    if any(len(row) != width + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    is_quoted = header[0] == line[0] == dialect.quote
    is_indented = dialect.is_aligned and header[: len(rows[0][0]) + 1].isspace() and not line[0].isspace()
    return (is_quoted or is_indented) and len({row[0] for row in rows}) == len(rows)
