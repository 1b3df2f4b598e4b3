"""Reads Parquet, through Arrow."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from aranya.tables.layout import Source, batch_rows

_SAVED_INDEX = ("__index_level_", "__null_dask_index__")  # the row labels of pandas and Dask


class Parquet(Source):
    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet

        # In nanoseconds, the INT96 times of Spark and Hive would wrap around outside the years 1677 to 2262.
        self._file = pyarrow.parquet.ParquetFile(
            file, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us"
        )
        self.header = ["" if name.startswith(_SAVED_INDEX) else name for name in self._file.schema_arrow.names]
        self._uuids = {column.path for column in self._file.schema if column.logical_type.type == "UUID"}

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        names, start = [self.header[place] for place in places], self.first_row
        for batch in self._file.iter_batches(batch_rows(len(names)), columns=list(dict.fromkeys(names))):
            columns = [_without_bytes(batch.column(name), is_uuid=name in self._uuids) for name in names]
            yield pa.RecordBatch.from_arrays(columns, names), np.arange(start, start + len(batch))
            start += len(batch)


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
    """Bytes of a fixed length are padded text, or else a key in which a byte that spells a space is no gap."""
    text = _text(value).rstrip("\0")
    return text if text.isprintable() and text.strip() else f"0x{value.hex()}"
