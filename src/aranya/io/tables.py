"""Opens a table in any format, and yields its rows in batches."""

import bz2
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.io.delimited import Delimited, detect_encoding
from aranya.io.layout import DecimalMark, ReadOptions, Source, batch_rows
from aranya.io.names import ColumnNames
from aranya.io.sheets import Sheet

STANDARD_INPUT = "-"
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowException)
_TOTAL = r"(?i)^\s*((grand )?totals?|sum):?\s*$"


@dataclass(frozen=True)
class Batch:
    """Columns as the file has them, and the rows' numbers for messages."""

    columns: Mapping[str, pa.Array]
    rows: np.ndarray
    row_label: str

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, index: int | np.integer) -> str:
        return f"{self.row_label} {self.rows[index]}"

    def filter(self, keep: np.ndarray) -> "Batch":
        columns = {name: cells.filter(keep) for name, cells in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep])


class TableFile(ColumnNames):
    """An open table. `remark` is told of each guess and of anything that is left out."""

    def __init__(self, source: Source, remark: Callable[[str], None]) -> None:
        super().__init__([name for name in source.header if name])
        self.source, self.remark = source, remark
        for text in source.remarks:
            remark(text)

    def batches(self, columns: Mapping[str, str]) -> Iterator[Batch]:
        """Yield the columns that are `columns`' values, under its keys. There is at least one row."""
        for name in columns.values():
            if self.names.count(name) > 1:
                raise ValueError(f"It has more than one column named {name!r}. Rename or remove the extra ones.")
        places = [self.source.header.index(name) for name in columns.values()]
        is_empty = True
        for cells, rows in self._numbered(places) if self.source.is_typed else self._tidy(places):
            if len(rows):
                is_empty = False
                yield Batch(dict(zip(columns, cells.columns, strict=True)), rows, self.source.row_label)
        if is_empty:
            raise ValueError("It has no rows below the header.")

    def read(self, columns: Mapping[str, str]) -> Batch:
        parts = list(self.batches(columns))
        whole = {name: pa.chunked_array([part.columns[name] for part in parts]) for name in columns}
        return replace(parts[0], columns=whole, rows=np.concatenate([part.rows for part in parts]))

    def _numbered(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        start = self.source.first_row
        for cells in self.source.batches(places):
            yield cells, np.arange(start, start + len(cells))
            start += len(cells)

    def _tidy(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Leave out blank rows, and a last row of totals."""
        unnamed = {place for place, name in enumerate(self.source.header) if not name}
        last, blanks, inner_blanks = None, 0, 0
        for cells, rows in self._numbered(places):
            for place in sorted(unnamed):
                if _is_filled(cells.column(place)).any():
                    self.remark(f"left out column {place + 1}, which has no name")
                    unnamed.remove(place)
            # In a table of one column, a blank is a row with a gap.
            kept = _filled_rows(cells) if self.names[1:] else np.ones(len(rows), bool)
            if kept.any():
                inner_blanks = blanks + int(np.count_nonzero(~kept[: np.flatnonzero(kept)[-1]]))
                if last:
                    yield last[0].select(places), last[1]
                last = (cells, rows) if kept.all() else (cells.filter(kept), rows[kept])
            blanks += int(np.count_nonzero(~kept))
        if inner_blanks:
            self.remark(f"left out the blank rows ({inner_blanks:,})")
        if last:
            cells, rows = last
            if _ends_in_totals(cells):
                self.remark(f"left out the totals in {self.source.row_label} {rows[-1]}")
                cells, rows = cells.slice(0, len(rows) - 1), rows[:-1]
            yield cells.select(places), rows


def _is_filled(cells: pa.Array) -> np.ndarray:
    filled = pc.not_equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_valid()
    return filled.fill_null(False).to_numpy(zero_copy_only=False)


def _filled_rows(batch: pa.RecordBatch) -> np.ndarray:
    return reduce(
        lambda rows, cells: rows if rows.all() else rows | _is_filled(cells), batch.columns, np.zeros(1, bool)
    )


def _ends_in_totals(batch: pa.RecordBatch) -> bool:
    """Whether the last row's only word is "Total", in a column that has it nowhere else."""
    texts = [cells for cells in batch.columns if cells.type == pa.string()]
    words = [cells for cells in texts if pc.match_substring_regex(cells[-1], r"\pL{2}").as_py()]
    if len(words) != 1 or len(batch) < 3:
        return False
    return pc.indices_nonzero(pc.match_substring_regex(words[0], _TOTAL)).to_pylist() == [len(batch) - 1]


class _Parquet:
    row_label, first_row, is_typed = "row", 1, True
    usual_decimal: DecimalMark | None = "."

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
        # pandas saves its row labels as a column.
        self.header = ["" if name.startswith("__index_level_") else name for name in self._file.schema_arrow.names]
        self.remarks: list[str] = []

    def batches(self, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        names = [self.header[place] for place in places]
        for batch in self._file.iter_batches(batch_rows(len(names)), columns=list(dict.fromkeys(names))):
            yield batch.select(names)


@contextmanager
def open_table(
    path: str, options: ReadOptions, wanted: Sequence[str], remark: Callable[[str], None] = lambda text: None
) -> Iterator[TableFile]:
    """Open a local file, or standard input for "-". `wanted` names help to find the sheet and the header."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aranya-")))
        file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
        if path == STANDARD_INPUT or not file.seekable():
            with (scratch / "input").open("wb") as copy:
                shutil.copyfileobj(file, copy)
            path = str(scratch / "input")
        try:
            yield TableFile(_open_source(path, stack, scratch, options, wanted), remark)
        except _DAMAGE as error:
            raise ValueError(f"It is damaged or cut short ({error}).") from error


def _open_source(path: str, stack: ExitStack, scratch: Path, options: ReadOptions, wanted: Sequence[str]) -> Source:
    """Tell the format by the first bytes, which standard input has too."""

    def raw() -> IO[bytes]:
        return stack.enter_context(open(path, "rb"))

    def unpacked() -> Any:
        if start.startswith(b"\x1f\x8b"):
            return gzip.open(raw())
        if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
            return bz2.open(raw())
        if start.startswith(b"\xfd7zXZ"):
            return lzma.open(raw())
        if start.startswith(b"\x28\xb5\x2f\xfd"):
            return io.BufferedReader(pa.CompressedInputStream(raw(), "zstd"))
        return zipfile.ZipFile(raw()).open(members[0]) if members else raw()

    start, members = raw().read(10), []
    if start.startswith(b"PAR1\x15"):
        return _Parquet(raw())
    if start.startswith(b"PK\x03\x04"):
        members = [name for name in zipfile.ZipFile(raw()).namelist() if name[-1] != "/" and "__MACOSX" not in name]
    if len(members) > 1 or start.startswith(b"\xd0\xcf\x11\xe0"):
        return Sheet(raw(), options, wanted)
    return Delimited(unpacked(), options.encoding or detect_encoding(unpacked()), scratch, options, wanted)
