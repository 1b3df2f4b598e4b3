"""Reads CSV and TSV as text. charset-normalizer names the encoding, and DuckDB finds the dialect and parses."""

import io
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from aranya.io.layout import DecimalMark, ReadOptions, batch_rows, find_header
from aranya.io.names import default_names

_SAMPLE = 2**18
# Among all the code pages, a few accents in a table of numbers are too little to go by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# A line, which goes on past a line break in a quoted cell.
_RECORD = re.compile(r'(?:(?<![^\n,;\t|])"(?:[^"]|"")*+"(?![^\n,;\t|])|[^\n])*+(?:\n|$)')
_SPARE_FIELDS = 2  # read past the header's end, so that a separator at the end of each row does no harm


def connect(columns: int = 1) -> Any:
    """Return a DuckDB session that fetches nothing, and doesn't depend on the local time zone."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{160 + columns // 2}MB",  # or it would keep all of a file that it has read
            "temp_directory": "",
        }
    )
    database.sql("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def detect_encoding(file: IO[bytes]) -> str:
    sample = file.read(_SAMPLE) + file.readline()
    if file.read(1):
        sample += b"\0" * (-len(sample) % 4)  # the cut may have fallen inside a wide line end
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise ValueError("It is not a table in UTF-8, UTF-16 or cp1252. If it is text, give its --encoding.")
    return match.encoding


class Delimited:
    """DuckDB only ever sees a UTF-8 copy in `scratch`, so no name of the user's is taken for a URL or a glob."""

    row_label, first_row, is_typed = "data row", 1, False

    def __init__(
        self, file: IO[bytes], encoding: str, scratch: Path, options: ReadOptions, wanted: Sequence[str]
    ) -> None:
        self._path, self._options = scratch / "table", options
        self.remarks = [] if encoding == "utf_8" or options.encoding else [f"decoded as {encoding} (see --encoding)"]
        try:
            sample, self._has_header = self._copy_from_header(io.TextIOWrapper(file, encoding), wanted)
        except UnicodeError as error:
            raise ValueError(f"It is not all in {encoding} ({error}). Give its --encoding, such as cp1252.") from None
        try:
            self._dialect = self._sniff("".join(sample), len(sample[0]), scratch / "sample")
            separators = sample[0].count(self._dialect["sep"])
            self._width = separators + 1 + _SPARE_FIELDS if separators else 1
            first = self._relation().limit(1).fetchall()
        except duckdb.Error as error:
            raise self._explain(error) from None
        fields = [field.strip() for row in first for field in row if field is not None]
        self.header = fields if self._has_header else default_names(len(fields))
        self.usual_decimal: DecimalMark | None = "." if self._dialect["sep"] != ";" else None

    def _copy_from_header(self, text: IO[str], wanted: Sequence[str]) -> tuple[list[str], bool]:
        """Leave out what is above the header, which would mislead the search for the dialect."""
        lines = _RECORD.findall((text.read(_SAMPLE) + text.readline() + text.readline()).lstrip("\ufeff"))
        if not any(line.strip() for line in lines):
            raise ValueError("It is empty.")
        separators = re.escape(self._options.delimiter) if self._options.delimiter else "[,;\t|]"
        rows = [[cell.strip(" \"'\n") for cell in re.split(separators, line)] for line in lines[:1000]]
        header = find_header(rows, wanted, self._options.header_row)
        self._lines_above = header or 0
        if header and self._options.header_row is None:
            self.remarks.append(f"the header is on line {header + 1} (see --header-row)")
        sample = lines[header:]
        with self._path.open("w", encoding="utf-8") as copy:
            copy.writelines(sample)
            shutil.copyfileobj(text, copy, 2**20)
        return sample, header is not None

    def _sniff(self, sample: str, most_columns: int, path: Path) -> dict[str, str]:
        path.write_text(sample, "utf-8")
        # Apostrophes count as quotes only if the header has them, or two far apart could swallow the rows between.
        usual_quote = "'" if sample.startswith("'") else '"'
        quote = usual_quote if self._options.quote is None and '"' not in sample else self._options.quote
        given = {"sep": self._options.delimiter, "quote": quote}
        given = {name: value for name, value in given.items() if value is not None}
        query = (
            "SELECT Delimiter, Quote, Escape FROM sniff_csv($path, header = false, all_varchar = true, skip = 0, "
            f"comment = '', ignore_errors = true{''.join(f', {name} = ${name}' for name in given)})"
        )
        found = connect(most_columns).execute(query, {"path": str(path), **given}).fetchall()[0]
        sep, quote, escape = (value.replace("(empty)", "") for value in found)
        if "quote" in given or (quote and quote != usual_quote):
            quote, escape = given.get("quote", '"'), escape if escape == "\\" else ""
        elif not quote:
            self.remarks.append("its quotes don't pair up around cells, so they were read as text (see --quote)")
        return {"sep": sep, "quotechar": quote, "escapechar": escape or quote}

    def _relation(self) -> Any:
        return connect(self._width).read_csv(
            str(self._path),
            **self._dialect,
            auto_detect=False,
            header=False,
            columns=dict.fromkeys(default_names(self._width), "VARCHAR"),
            null_padding=True,
            # The copy has no \r, so only a field that isn't there is null. A lone column's blank line must be too.
            na_values="\r" if self._width > 1 else "",
            parallel=False,
        )

    def batches(self, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        done = -int(self._has_header)
        try:
            for batch in self._relation().to_arrow_reader(batch_rows(self._width)):
                rows = batch.slice(1) if done < 0 else batch
                self._check_field_counts(rows, max(done, 0))
                done += len(batch)
                yield rows.select(range(len(self.header)))
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as OSError
            raise self._explain(error) from None

    def _check_field_counts(self, batch: pa.RecordBatch, done: int) -> None:
        """A field too many or too few puts the rest of the row under the wrong names."""
        named = max((place + 1 for place, name in enumerate(self.header) if name), default=1)
        suspects = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in batch.columns[named:]]
        if not self._options.short_rows:
            suspects.append(batch.column(named - 1).is_null())
        for row in sorted({row for suspect in suspects for row in pc.indices_nonzero(suspect).to_pylist()}):
            fields = [column[row].as_py() for column in batch.columns if column[row].is_valid]
            if any(field.strip() for field in fields):
                way_out = "pass --short-rows" if len(fields) < named else "quote the cells that hold the delimiter"
                raise ValueError(
                    f"Data row {done + row + 1}, which starts with {fields[0][:40]!r}, doesn't have the header's "
                    f"{named} fields, but {len(fields)}. Mend the row, or {way_out}."
                )

    def _explain(self, error: Exception) -> ValueError:
        way_out = "Check its quotes and separators, or give --delimiter and --quote."
        if line := re.search(r"Error on Line: (\d+)", str(error)):
            return ValueError(f"Line {int(line[1]) + self._lines_above} doesn't fit the header's columns. {way_out}")
        cause = str(error).splitlines()[0].replace(str(self._path.parent) + "/", "").rstrip(".")
        return ValueError(f"It can't be read as CSV ({cause}). {way_out}")
