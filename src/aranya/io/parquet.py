"""Reads Parquet, through Arrow."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from aranya.io.layout import Source, batch_rows
from aranya.io.names import listed

SAVED_INDEX = ("__index_level_", "__null_dask_index__")  # the row labels of pandas and Dask
INT96_UNIT = "us"  # in nanoseconds, the INT96 times of Spark and Hive would wrap around outside the years 1677 to 2262
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = ("_delta_log", ".hoodie")


class Parquet(Source):
    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(
            file, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit=INT96_UNIT
        )
        self._describe(self._file.schema_arrow, self._file.schema)

    def _describe(self, schema: pa.Schema, parquet_schema: Any) -> None:
        self.header = ["" if name.startswith(SAVED_INDEX) else name for name in schema.names]
        self._uuids = {column.path for column in parquet_schema if column.logical_type.type == "UUID"}

    def _read(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(rows, columns=names)

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        names = [self.header[place] for place in places]
        start = self.first_row
        for batch in self._read(list(dict.fromkeys(names)), batch_rows(len(names))):
            columns = [_without_bytes(batch.column(name), is_uuid=name in self._uuids) for name in names]
            yield pa.RecordBatch.from_arrays(columns, names), np.arange(start, start + len(batch))
            start += len(batch)


class ParquetFolder(Parquet):
    """The parts of one table, as Spark, Dask and pandas write them. A folder named `year=2024` gives a column."""

    def __init__(self, folder: str) -> None:
        import pyarrow.dataset
        import pyarrow.fs

        if any(Path(folder, log).is_dir() for log in _TABLE_LOGS):
            raise ValueError("It is a Delta or Hudi table, whose parts include deleted rows. Export it as Parquet.")
        parts = pyarrow.dataset.dataset(
            Path(folder).absolute(),
            format=pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit=INT96_UNIT),
            filesystem=pyarrow.fs.LocalFileSystem(),
            schema=pa.schema([]),  # so that no part is opened yet
        )
        self._parts = sorted(parts.get_fragments(), key=lambda part: _natural_key(part.path))
        if not self._parts:
            raise ValueError("It is a folder with no Parquet files.")
        self._schema = _common_schema(self._parts)
        self._keys = _partition_keys([part.path for part in self._parts], folder, self._schema.names)
        fields = [*self._schema, *(pa.field(name, values.type) for name, values in self._keys.items())]
        self._describe(pa.schema(fields), self._parts[0].metadata.schema)
        self.remarks = [
            f"{Path(part.path).name} has no column {listed(sorted(lacking))}, so its rows have missing values there"
            for part in self._parts
            if (lacking := set(filter(None, self.header)).difference(part.physical_schema.names, self._keys))
        ][:1]

    def _read(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        stored = [name for name in names if name not in self._keys]
        for number, part in enumerate(self._parts):
            for batch in part.to_batches(self._schema, columns=stored, batch_size=rows, batch_readahead=1):
                keys = {name: pa.repeat(values[number], len(batch)) for name, values in self._keys.items()}
                yield pa.record_batch({name: batch.column(name) for name in stored} | keys)


def _natural_key(path: str) -> list[int | str]:
    """Puts part.2 before part.10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", path))]


def _common_schema(parts: Sequence[Any]) -> pa.Schema:
    schemas = []
    for part in parts:
        try:
            schemas.append(part.physical_schema)
        except pa.ArrowInvalid:
            raise ValueError(
                f"A folder must hold only Parquet files, and {Path(part.path).name} is damaged or of another format. "
                "Remove it, or give one file."
            ) from None
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"Its parts differ in a column's type ({error}). Write them with one schema.") from None


def _partition_keys(paths: Sequence[str], folder: str, stored: Sequence[str]) -> dict[str, pa.Array]:
    """Return each key's value for each part. Arrow's own guess of their types would take the code 007 for 7."""
    folders = [Path(path).relative_to(Path(folder).absolute()).parent.parts for path in paths]
    keys = [
        {unquote(key): unquote(value) for key, equals, value in (name.partition("=") for name in names) if equals}
        for names in folders
    ]
    columns = {}
    for name in dict.fromkeys(name for part_keys in keys for name in part_keys if name not in stored):
        texts = [None if (text := part_keys.get(name)) == _HIVE_NULL else text for part_keys in keys]
        values = pa.array(texts, pa.string())
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) for text in texts if text is not None)
        columns[name] = values.cast(pa.int64()) if are_whole else values
    return columns


def _without_bytes(cells: pa.Array, *, is_uuid: bool) -> pa.Array:
    """Spell bytes as text, each value by itself, so that it is the same in every batch and file."""
    if is_uuid or getattr(cells.type, "extension_name", "") == "arrow.uuid":
        return _spelled(getattr(cells, "storage", cells), lambda value: str(uuid.UUID(bytes=value)))
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_fixed_size_binary(kind):
        return _spelled(cells, _code)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        texts = _spelled(cells, _text)
        return texts if pa.types.is_dictionary(cells.type) else texts.dictionary_decode()
    return cells


def _spelled(cells: pa.Array, spell: Callable[[bytes], str]) -> pa.DictionaryArray:
    coded = cells.dictionary_encode()
    texts = pa.array(map(spell, coded.dictionary.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, texts)


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"


def _code(value: bytes) -> str:
    """Bytes of a fixed length are padded text, or else a key, in which a byte that spells a space is data."""
    text = _text(value).rstrip("\0")
    return text if text.isprintable() and text.strip() else f"0x{value.hex()}"
