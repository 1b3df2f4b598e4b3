"""Reads Parquet, through Arrow."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.io.folders import Folder, check_parts_have
from aranya.io.layout import Source, batch_rows
from aranya.io.names import listed

SAVED_INDEX = ("__index_level_", "__null_dask_index__")  # the row labels of pandas and Dask
INT96_UNIT = "us"  # in nanoseconds, the INT96 times of Spark and Hive would wrap around outside the years 1677 to 2262


class Parquet(Source):
    def __init__(self, file: pa.NativeFile) -> None:
        self._file = _opened(file)
        self._describe(self._file.schema_arrow, self._file.schema, self._file.metadata.num_rows)

    def _describe(self, schema: pa.Schema, parquet_schema: Any, n_rows: int) -> None:
        self.header = ["" if name.startswith(SAVED_INDEX) else name for name in schema.names]
        self._uuids = {column.path for column in parquet_schema if column.logical_type.type == "UUID"}
        self._n_rows = n_rows

    def _read(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        with naming_damage("It"):
            yield from self._file.iter_batches(rows, columns=names)

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        names = [self.header[place] for place in places]
        start = self.first_row
        for batch in self._read(list(dict.fromkeys(names)), batch_rows(len(names))):
            columns = [_without_bytes(batch.column(name), is_uuid=name in self._uuids) for name in names]
            self.share_read = (start + len(batch)) / (self._n_rows + self.first_row)
            yield pa.RecordBatch.from_arrays(columns, names), np.arange(start, start + len(batch))
            start += len(batch)


class ParquetFolder(Folder, Parquet):
    """Each column gets the narrowest type that holds all the parts' values."""

    def __init__(self, folder: str, paths: Sequence[str]) -> None:
        if not paths:
            raise ValueError("It is a folder with no Parquet files, and no CSV files.")
        super().__init__(folder, paths)
        schemas = []
        n_rows = 0
        for path, name in zip(paths, self.part_names, strict=True):
            with naming_damage(name, "Mend or remove it: a folder must hold only Parquet files, or only CSV files."):
                file = _opened(path)
            with file:
                schemas.append(file.schema_arrow)
                parquet_schema = file.schema
                n_rows += file.metadata.num_rows
        self._schemas = schemas
        self._schema = _common_schema(schemas, self.part_names)
        self._keys = self.partition_keys(self._schema.names)
        fields = [*self._schema, *(pa.field(name, values.type) for name, values in self._keys.items())]
        self._describe(pa.schema(fields), parquet_schema, n_rows)

    def _read(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        check_parts_have(names, self.part_names, [schema.names for schema in self._schemas])
        types = {name: self._schema.field(name).type for name in names if name not in self._keys}
        self.part_starts = []
        n_rows = 0
        for number, path in enumerate(self.paths):
            self.part_starts.append(n_rows)
            with naming_part(self.part_names[number], self._schemas[number], types), _opened(path) as file:
                for batch in file.iter_batches(rows, columns=list(types)):
                    columns = {name: _widened(batch.column(name), kind) for name, kind in types.items()}
                    columns |= {name: pa.repeat(values[number], len(batch)) for name, values in self._keys.items()}
                    n_rows += len(batch)
                    yield pa.record_batch(columns)


def _opened(file: str | pa.NativeFile) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        file,
        pre_buffer=False,
        buffer_size=2**16,
        coerce_int96_timestamp_unit=INT96_UNIT,
        page_checksum_verification=True,
    )


@contextmanager
def naming_damage(
    name: str, way_out: str = "Write it again, or leave it out.", fault: str = "is damaged or of another format"
) -> Iterator[None]:
    """Arrow reports a damaged page as an OSError with no number, and seldom says whose it is."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"{name} {fault} ({str(error).strip()}). {way_out}") from error


def naming_part(name: str, schema: pa.Schema, types: Mapping[str, pa.DataType]) -> AbstractContextManager[None]:
    """As `naming_damage`, for a part that is cast to the table's `types`. To Arrow, a failed cast is like damage."""
    differing = [field.name for field in schema if types.get(field.name, field.type) != field.type]
    if not differing:
        return naming_damage(name)
    fault = f"is damaged, or its {listed(differing)} can't take the table's type"
    return naming_damage(name, "Write the parts with one schema.", fault)


def _widened(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return cells if cells.type == kind else cells.cast(kind, safe=not pa.types.is_floating(kind))


def _common_schema(schemas: Sequence[pa.Schema], part_names: Sequence[str]) -> pa.Schema:
    common = schemas[0]
    for schema, name in zip(schemas[1:], part_names[1:], strict=True):
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(
                f"Its parts differ in a column's type, from {name} on ({error}). Write them with one schema."
            ) from None
    return common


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
