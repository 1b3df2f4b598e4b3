"""Writes tables, atomically and never over an input."""

import io
import json
import math
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aranya.atomic import atomic_output, check_writable, descriptor_of
from aranya.cli import terminal
from aranya.io.files import STANDARD_INPUT

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods")
MODEL_SUFFIX = ".aranya"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FORMATS = {".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".json": "json"}
UNWRITTEN_TABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".xz", ".zip", MODEL_SUFFIX)
_FORMULA = r"(?s)^\s*[-=+@].|^[\t\r]"
_INNER_FORMULA = r"([;\t])( *[-=+@])"  # a spreadsheet that splits at these heeds no quotes before them
_NEEDS_QUOTES = '[",;\t\r\n]'
_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?%?\s*$"


def check_output(path: str, inputs: Iterable[str | None], refused_suffixes: Sequence[str] = TABLE_SUFFIXES) -> None:
    """Refuse, before any work, an output that can't be written or would take an input's place."""
    if os.path.isdir(path) or not path:
        raise ValueError(f"--out {path!r} is a folder. Give a file's name.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"--out is in the folder {folder!r}, which doesn't exist.")
    for source in filter(None, inputs):
        with suppress(OSError):  # either may not exist
            read = os.fstat(sys.stdin.fileno()) if source == STANDARD_INPUT else os.stat(source)
            if stat.S_ISREG(read.st_mode) and os.path.samestat(read, os.stat(path)):
                raise ValueError(f"--out {path!r} is one of the inputs, and would replace it. Give another name.")
    if (suffix := Path(path).suffix.lower()) in refused_suffixes:
        raise ValueError(f"--out {path!r} ends in {suffix}, which is not what this command writes. See --help.")
    try:
        check_writable(path)
    except OSError as error:
        raise ValueError(f"--out {path!r} can't be written ({error.strerror}). Give another folder or name.") from None


def announce(out: str, as_json: bool, facts: Mapping[str, Any] = {}, summary: str = "") -> None:
    """Say that `out` was saved, after a summary in words or with some facts in JSON."""
    if descriptor_of(out) == 1:  # the words would become part of the file
        return
    if as_json:
        terminal.show_json({**facts, "out": out})
    else:
        terminal.show(f"{summary}Saved {out}.")


def write_table(batches: Iterator[pa.Table], path: str | None, *, as_json: bool, verbatim: bool) -> None:
    """Write in the format of `path`'s ending, or CSV to standard output."""
    first = next(batches)  # so that most mistakes show before anything is written
    batches = chain([first], batches)
    name = Path((path or "table").lower())
    compression = _COMPRESSIONS.get(name.suffix)
    form = _FORMATS.get(Path(name.stem).suffix if compression else name.suffix, "json" if as_json else "csv")
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer
        if path is not None:
            draft = stack.enter_context(atomic_output(path))
            file = stack.enter_context(draft.open("wb"))
        is_terminal = file.isatty()
        if compression:
            file = stack.enter_context(pa.CompressedOutputStream(file, compression))
        if form == "parquet":
            from pyarrow.parquet import ParquetWriter

            writer = stack.enter_context(ParquetWriter(file, first.schema))
            for batch in batches:
                writer.write_table(batch)
        elif form in ("json", "jsonl"):
            _write_json(batches, file, is_array=form == "json")
        else:
            for index, batch in enumerate(batches):
                text = _delimited(batch, "\t" if form == "tsv" else ",", with_header=not index, verbatim=verbatim)
                file.write(terminal.plain(text.decode()).encode() if is_terminal else text)


def _write_json(batches: Iterable[pa.Table], file: IO[bytes], *, is_array: bool) -> None:
    separator = ",\n" if is_array else "\n"
    for index, batch in enumerate(batches):
        rows = ({name: _finite(value) for name, value in row.items()} for row in batch.to_pylist())
        opening = separator if index else "[\n" if is_array else ""
        file.write((opening + separator.join(json.dumps(row, default=str) for row in rows)).encode())
    file.write(b"\n]\n" if is_array else b"\n")


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _delimited(batch: pa.Table, delimiter: str, *, with_header: bool, verbatim: bool) -> bytes:
    def as_text(cells: Any) -> Any:
        """Put an apostrophe before what a spreadsheet would take for a formula."""
        if verbatim or cells.type != pa.string():
            return cells
        cells = pc.replace_substring_regex(cells, _INNER_FORMULA, r"\1'\2")
        is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)

    sink = io.BytesIO()
    if with_header:
        names = as_text(pa.array(batch.column_names)).to_pylist()
        names = ['"' + name.replace('"', '""') + '"' if re.search(_NEEDS_QUOTES, name) else name for name in names]
        sink.write(f"{delimiter.join(names)}\n".encode())
    # Arrow quotes all text or none.
    texts = [cells for cells in batch.columns if cells.type == pa.string()]
    needs_quotes = any(pc.any(pc.match_substring_regex(cells, _NEEDS_QUOTES)).as_py() for cells in texts)
    settings = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if needs_quotes else "none"
    )
    pyarrow.csv.write_csv(pa.table(list(map(as_text, batch.columns)), batch.column_names), sink, settings)
    return sink.getvalue()
