"""What the table readers share: the user's options, and finding the header."""

import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from aranya.io.names import name_key

DecimalMark: TypeAlias = Literal[".", ","]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]

HEADER_SEARCH_ROWS = 50
MOST_COLUMNS = 250_000
_BATCH_CELLS = 1_000_000
_MISSING_MARKERS = ("?", "NA", "NaN", "nan")
NUMERAL = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class ReadOptions:
    """Each one that is given overrides a guess."""

    delimiter: str | None = None
    quote: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1; 0 if there is no header
    may_lack_header: bool = False  # whether a file that has none of the wanted names has no header
    short_rows: bool = False  # whether a row may lack its last fields
    missing: tuple[str, ...] = ()  # more cells that mark a missing value
    na_is_text: bool = False  # whether NA and its like are categories
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None


class Source(ABC):
    """A file's cells below the header: text as it stands, or values where the format has types."""

    header: list[str]  # "" for a column with no name
    row_label = "row"
    first_row = 1  # the number that messages give to the first row
    usual_decimal: DecimalMark | None = "."  # what settles 1,234 or 1.234 when nothing else does
    is_typed = True  # whether the writer chose each column's type, so that there is nothing to tidy
    is_tidied = False  # whether its text comes without further rows of the header, or totals
    share_read = 0.0  # of the table, up to the latest batch
    remarks: Sequence[str] = ()
    not_features: Sequence[str] = ()  # the columns that the format itself sets apart
    unreadable: Mapping[int, tuple[int, str]] = {}  # by column, the first row that can't be used, and why

    def place(self, row: int) -> str:
        """Say where the row of this number is."""
        return f"{self.row_label} {row}"

    @abstractmethod
    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield the columns at `places`, and the rows' numbers.

        Blank rows are passed over, but for a table of one column, where they are missing values.
        """


def check_width(width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(
            f"It has {width:,} columns, past the limit of {MOST_COLUMNS:,}. If its rows are the features, transpose "
            "it. Otherwise keep fewer columns, or fit on an array or a sparse matrix in Python."
        )


def batch_rows(width: int) -> int:
    return max(256, min(2**16, _BATCH_CELLS // max(width, 1)))


def count_wanted(cells: Sequence[str], wanted: Iterable[str]) -> int:
    keys = set(map(name_key, wanted))
    # Spares the rows of a wide table, which are mostly numbers, a key for each cell.
    cells = cells if any(map(NUMERAL.fullmatch, keys)) else list(filterfalse(NUMERAL.fullmatch, cells))
    return len(keys.intersection(map(name_key, cells)))


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str], options: ReadOptions) -> int | None:
    """Return the header's index among a file's first rows, or None if the table starts with numbers.

    Of the rows that have most of the wanted names, it is the first that is too full to be a title.
    """
    if (given := options.header_row) is not None:
        if given > len(rows):
            raise ValueError(f"--header-row is {given}, past the rows at the top of the file.")
        return given - 1 if given else None
    filled = [[cell for cell in row if cell.strip()] for row in rows[:HEADER_SEARCH_ROWS]]
    # The corner above the rows' labels is often blank.
    sizes = [len(cells) + bool(cells and not row[0].strip()) for cells, row in zip(filled, rows, strict=False)]
    usual = statistics.median([size for size in sizes if size] or [0])
    counts = [count_wanted(cells, wanted) for cells in filled]
    best = max(range(len(filled)), key=lambda index: (counts[index], sizes[index] > usual / 2))
    is_numbered = len(filled[best]) > 2 and filled[best] == [str(place) for place in range(len(filled[best]))]
    are_numbers = all(NUMERAL.fullmatch(cell) or cell in _MISSING_MARKERS for cell in filled[best])
    is_data = options.may_lack_header or are_numbers
    return best if counts[best] or is_numbered or not is_data else None
