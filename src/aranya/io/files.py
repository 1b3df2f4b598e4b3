"""Opens a table in any format, and yields its rows in batches."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.disk_table import DiskTable, collect_columns
from aranya.io.delimited import Delimited
from aranya.io.folders import parts_of, unchanged
from aranya.io.layout import ReadOptions, Source, check_width
from aranya.io.learning_formats import ARFF_START, LIBSVM_START, Arff, LibSvm
from aranya.io.names import ColumnNames
from aranya.io.parquet import Parquet, ParquetFolder
from aranya.io.subheader import count_subheader_rows
from aranya.io.text_folder import TEXT_PART, TextFolder
from aranya.progress import report

STANDARD_INPUT = "-"
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowException)
_TOTAL = r"(?i)^\s*((grand )?totals?|sum):?\s*$"
_LABEL_COLUMNS = 100  # so many are searched for the word "Total", wanted or not
_SAMPLE = 2**18
# Among all the code pages, a few accents in a table of numbers are too little to go by.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True)
class Batch:
    """Columns as the file has them, and the rows' numbers for messages."""

    columns: Mapping[str, pa.Array]
    rows: np.ndarray
    source: Source

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, index: int | np.integer) -> str:
        return self.source.place(int(self.rows[index]))

    def filter(self, keep: np.ndarray) -> "Batch":
        if isinstance(self.columns, DiskTable):
            return replace(self, columns=self.columns.filter(keep), rows=self.rows[keep])
        columns = {name: cells.filter(keep) for name, cells in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep])


class TableFile(ColumnNames):
    """An open table. `remark` is told of each guess and of anything that is left out."""

    def __init__(self, source: Source, options: ReadOptions, remark: Callable[[str], None]) -> None:
        check_width(len(source.header))
        super().__init__([name for name in source.header if name])
        self.source = source
        self.remark = remark
        self._may_have_subheader = options.header_row is None
        for text in source.remarks:
            remark(text)

    def batches(self, columns: Mapping[str, str]) -> Iterator[Batch]:
        """Yield the columns that are `columns`' values, under its keys. There is at least one row."""
        n_rows = 0
        for batch in self.any_batches(columns):
            n_rows += len(batch)
            report(f"Reading ({n_rows:,} rows)", self.source.share_read)
            yield batch
        if not n_rows:
            raise ValueError("It has no rows below the header.")

    def any_batches(self, columns: Mapping[str, str]) -> Iterator[Batch]:
        """As `batches`, but there may be none."""
        counts = Counter(self.names)
        place_of = {name: place for place, name in enumerate(self.source.header)}
        for name in columns.values():
            if counts[name] > 1:
                raise ValueError(f"It has more than one column named {name!r}. Rename or remove the extra ones.")
        places = [place_of[name] for name in columns.values()]
        faults = [self.source.unreadable[place] for place in places if place in self.source.unreadable]
        is_tidy = self.source.is_typed or self.source.is_tidied
        for cells, rows in self.source.batches(places) if is_tidy else self._tidy(places):
            for row, cause in faults:
                if row in rows:
                    raise ValueError(cause)
            if len(rows):
                yield Batch(dict(zip(columns, cells.columns, strict=True)), rows, self.source)

    def read(self, columns: Mapping[str, str]) -> Batch:
        parts = list(self.batches(columns))
        whole = {name: pa.chunked_array([part.columns[name] for part in parts]) for name in columns}
        return replace(parts[0], columns=whole, rows=np.concatenate([part.rows for part in parts]))

    def store(self, columns: Mapping[str, str], folder: str | None) -> Batch:
        """As `read`, but a large table goes to temporary files, as does any if their `folder` is given."""
        rows = array("I")  # one block of memory, where many small ones would not all go back to the system

        def cells() -> Iterator[Mapping[str, pa.Array]]:
            for batch in self.batches(columns):
                rows.frombytes(batch.rows.astype(np.uint32).tobytes())
                yield batch.columns

        stored = collect_columns(cells(), folder)
        return Batch(stored, np.frombuffer(rows, np.uint32), self.source)

    def _tidy(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Leave out further rows of the header and a last row of totals, and tell of blank rows and unnamed columns."""
        unnamed = {place for place, name in enumerate(self.source.header) if not name}
        read = sorted({*places, *unnamed, *range(len(self.source.header))[:_LABEL_COLUMNS]})
        index = {place: position for position, place in enumerate(read)}
        chosen = [index[place] for place in places]
        last = None
        count = 0
        for cells, rows in self.source.batches(read):
            for place in sorted(unnamed):
                if _is_filled(cells.column(index[place])).any():
                    self.remark(f"left out column {place + 1}, which has no name")
                    unnamed.remove(place)
            if len(rows):
                if last:
                    yield last[0].select(chosen), last[1]
                count += len(rows)
                last = (cells, rows) if last else self._without_subheader(cells, rows)
        if last:
            cells, rows = last
            if blanks := rows[-1] - self.source.first_row + 1 - count:
                self.remark(f"left out the blank rows ({blanks:,})")
            if count > 2 and _ends_in_totals(cells):
                self.remark(f"left out the totals in {self.source.row_label} {rows[-1]}")
                cells = cells.slice(0, len(rows) - 1)
                rows = rows[:-1]
            yield cells.select(chosen), rows

    def _without_subheader(self, cells: pa.RecordBatch, rows: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
        count = count_subheader_rows(cells) if self._may_have_subheader else 0
        for position in range(count):
            example = next(text for column in cells.columns if (text := str(column[position].as_py() or "").strip()))
            self.remark(
                f"left out {self.source.row_label} {rows[position]}, a further row of the header, with labels such as "
                f"{example[:40]!r} (giving --header-row keeps it)"
            )
        return cells.slice(count), rows[count:]


def _is_filled(cells: pa.Array) -> np.ndarray:
    filled = pc.not_equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_valid()
    return filled.fill_null(False).to_numpy(zero_copy_only=False)


def _ends_in_totals(batch: pa.RecordBatch) -> bool:
    """Whether the last row's only word is "Total", in a column that has it nowhere else."""
    texts = [cells for cells in batch.columns if cells.type == pa.string()]
    words = [cells for cells in texts if re.search(r"[^\W\d_]{2}", cells[-1].as_py() or "")]
    if len(words) != 1:
        return False
    return pc.indices_nonzero(pc.match_substring_regex(words[0], _TOTAL)).to_pylist() == [len(batch) - 1]


@contextmanager
def open_table(
    path: str, options: ReadOptions, wanted: Sequence[str], remark: Callable[[str], None] = lambda text: None
) -> Iterator[TableFile]:
    """Open a local file or folder, or standard input for "-". `wanted` names help to find the sheet and the header."""
    with ExitStack() as stack:
        is_folder = path != STANDARD_INPUT and Path(path).is_dir()
        path = path if is_folder else _seekable_path(path, stack)
        stack.enter_context(unchanged(lambda: parts_of(path) if is_folder else [path]))
        try:
            if is_folder:
                source = _open_folder(path, options, wanted, remark)
            else:
                source = _open_source(path, stack, options, wanted)
            yield TableFile(source, options, remark)
        except MemoryError:  # Arrow's would pass for damage
            raise
        except _DAMAGE as error:
            raise ValueError(f"It is damaged or cut short ({error}).") from error
        except UnicodeDecodeError as error:
            raise ValueError(
                f"It is not a table in {options.encoding or 'UTF-8, UTF-16 or cp1252'} throughout ({error.reason}). "
                "If it is text, give its --encoding."
            ) from None


def _open_folder(folder: str, options: ReadOptions, wanted: Sequence[str], remark: Callable[[str], None]) -> Source:
    paths = parts_of(folder)
    if not (paths and all(map(TEXT_PART.search, paths))):
        return ParquetFolder(folder, paths)
    said = set()

    def open_part(path: str) -> Any:
        def remark_once(text: str) -> None:
            if text not in said:
                said.add(text)
                remark(f"in {Path(path).relative_to(folder)}, {text}")

        return open_table(path, options, wanted, remark_once)

    return TextFolder(folder, paths, open_part)


def _seekable_path(path: str, stack: ExitStack) -> str:
    """Copy standard input or a pipe to a file."""
    file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    if path != STANDARD_INPUT and file.seekable():
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aranya-")), "input")
    with copy.open("wb") as target:
        shutil.copyfileobj(file, target)
    return str(copy)


def _open_source(path: str, stack: ExitStack, options: ReadOptions, wanted: Sequence[str]) -> Source:
    """Tell the format by the first bytes, which standard input has too."""

    def raw() -> IO[bytes]:
        files.append(stack.enter_context(open(path, "rb")))  # noqa: SIM115
        return files[-1]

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

    files: list[IO[bytes]] = []
    start = raw().read(10)
    size = Path(path).stat().st_size
    members = []
    if start.startswith(b"PAR1\x15"):
        return Parquet(stack.enter_context(pa.OSFile(path)))
    if start.startswith(b"PK\x03\x04"):
        members = [name for name in zipfile.ZipFile(raw()).namelist() if name[-1] != "/" and "__MACOSX" not in name]
    if len(members) > 1 or start.startswith(b"\xd0\xcf\x11\xe0"):
        from aranya.io.sheets import Sheet  # only workbooks need its compiled reader

        return Sheet(raw(), options, wanted)
    guess = chardet.detect(
        unpacked().read(_SAMPLE), max_bytes=_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = options.encoding or (guess["encoding"] or "ascii").replace("ascii", "utf-8")  # accents may come later
    text = io.TextIOWrapper(unpacked(), encoding)
    top = (text.read(_SAMPLE) + text.readline() + text.readline()).lstrip("\ufeff")
    source: Source
    if not top.strip():
        raise ValueError("It is empty.")
    if ARFF_START.match(top):
        source = Arff(top + text.read())
    elif LIBSVM_START.match(top) and options.delimiter is None:
        source = LibSvm(top + text.read(), wanted)
    else:
        source = Delimited(top, text, options, wanted, lambda: files[-1].tell() / size)
    if not options.encoding and not encoding.startswith("utf-8"):
        source.remarks = [f"decoded as {encoding} (see --encoding)", *source.remarks]
    return source
