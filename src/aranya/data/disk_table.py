"""A table that is written to temporary files a batch of rows at a time, and read back a column at a time.

So its source is read only once, and each column's type, levels and spelling are found just as they are in memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.data import scratch
from aranya.data.disk_matrix import DiskColumn, Extent
from aranya.data.scratch import ScratchFile
from aranya.data.table import StoredTable
from aranya.progress import tracked


@dataclass(frozen=True, eq=False)
class _Floats:
    """A column of floats, as bare numbers that a `DiskMatrix` can share. NaN stands for a null."""

    values: DiskColumn
    has_nulls: bool

    def read(self) -> pa.ChunkedArray:
        return pa.chunked_array([pa.array(self.values.read(), from_pandas=self.has_nulls)])


@dataclass(frozen=True, eq=False)
class _Cells:
    """A column of any other type, as Arrow's own streams, in their order in one file."""

    streams: tuple[Extent, ...]

    def read(self) -> pa.ChunkedArray:
        file, start, _ = self.streams[0]
        last = self.streams[-1]
        span = pa.py_buffer(file.view(start, last.offset + last.size - start))  # each mapping holds a file descriptor
        tables = [pa.ipc.open_stream(span.slice(offset - start, size)).read_all() for _, offset, size in self.streams]
        return pa.concat_tables(tables).column(0)


def _stored(cells: pa.Array | pa.ChunkedArray, file: ScratchFile) -> _Floats | _Cells:
    if cells.type in (pa.float32(), pa.float64()):
        return _Floats(DiskColumn.of(cells.to_numpy(zero_copy_only=False), file), cells.null_count > 0)
    if pa.types.is_dictionary(cells.type):  # all batches' levels together may be too many for narrow codes
        cells = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type, cells.type.ordered))
    table = pa.table({"cells": cells})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    stream = sink.getvalue()
    return _Cells((Extent(file, file.append([stream]), stream.size),))


def _joined(parts: Sequence[Any]) -> _Floats | _Cells:
    if isinstance(parts[0], _Floats):
        return _Floats(DiskColumn.joined([part.values for part in parts]), any(part.has_nulls for part in parts))
    return _Cells(tuple(stream for part in parts for stream in part.streams))


class DiskTable(StoredTable):
    """Maps each column's name to its Arrow cells. Only the column that was asked for last is held."""

    def __init__(
        self, columns: Mapping[str, _Floats | _Cells], n_rows: int, folder: str | None, metadata: Any = None
    ) -> None:
        self._columns = columns
        self._latest: dict[str, pa.ChunkedArray] = {}
        self.num_rows = n_rows
        self.folder = folder
        self.metadata = metadata

    @property
    def column_names(self) -> list[str]:
        return list(self._columns)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        if name not in self._latest:
            self._latest.clear()
            self._latest[name] = self._columns[name].read()
        return self._latest[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __len__(self) -> int:
        return len(self._columns)

    def floats(self, name: str) -> DiskColumn | None:
        column = self._columns[name]
        return column.values if isinstance(column, _Floats) else None

    def release(self) -> None:
        self._latest.clear()
        pa.default_memory_pool().release_unused()

    def select(self, names: Iterable[str]) -> "DiskTable":
        return DiskTable({name: self._columns[name] for name in names}, self.num_rows, self.folder, self.metadata)

    def filter(self, keep: np.ndarray) -> "DiskTable":
        """Copy the rows of a mask to a new file. Arrow's `take` would fail on over 2 GB of text."""
        file = ScratchFile(self.folder)
        columns = tracked("Copying rows", list(self._columns.items()))
        kept = {name: _stored(column.read().filter(keep), file) for name, column in columns}
        return DiskTable(kept, int(keep.sum()), self.folder, self.metadata)

    def converted(self, columns: Iterable[tuple[str, Any]], metadata: Any) -> "DiskTable":
        """Store named columns that are made from these, one at a time. One that is unchanged is not copied."""
        file = ScratchFile(self.folder)
        stored = {}
        for name, cells in columns:
            stored[name] = self._columns[name] if self._latest.get(name) is cells else _stored(cells, file)
        self.release()
        return DiskTable(stored, self.num_rows, self.folder, metadata)


def collect_columns(batches: Iterable[Mapping[str, pa.Array]], folder: str | None) -> Mapping[str, pa.ChunkedArray]:
    """Return the batches' columns: in a dict if they are small and no folder is given, or else in a `DiskTable`."""
    tables = (pa.table({name: _with_used_levels(cells) for name, cells in batch.items()}) for batch in batches)
    block = _next_block(tables, scratch.BYTES_IN_MEMORY)
    names = block[0].column_names
    if folder is None and sum(table.nbytes for table in block) <= scratch.BYTES_IN_MEMORY:
        return dict(zip(names, pa.concat_tables(block).columns, strict=True))

    file = ScratchFile(folder)
    parts: dict[str, list[_Floats | _Cells]] = {name: [] for name in names}
    n_rows = 0

    def store(block: list[pa.Table]) -> None:
        for name, cells in zip(names, pa.concat_tables(block).columns, strict=True):
            parts[name].append(_stored(cells, file))

    with ThreadPoolExecutor(1) as writer:  # so that a block is written while the next is read
        while block:
            n_rows += sum(map(len, block))
            writing = writer.submit(store, block)
            block = _next_block(tables, scratch.BYTES_IN_MEMORY // 2)
            writing.result()
    table = DiskTable({name: _joined(of_column) for name, of_column in parts.items()}, n_rows, folder)
    table.release()
    return table


def _with_used_levels(cells: pa.Array) -> pa.Array:
    """Each batch of a categorical column may come with the whole table's levels. Only ordered ones need them all."""
    if not pa.types.is_dictionary(cells.type) or cells.type.ordered or len(cells.dictionary) <= len(cells):
        return cells
    used = cells.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices.cast(cells.indices.type), cells.dictionary.take(used.dictionary))


def _next_block(tables: Iterator[pa.Table], n_bytes: int) -> list[pa.Table]:
    """Take the next tables until they pass a size, or run out."""
    taken = []
    for table in tables:
        taken.append(table)
        n_bytes -= table.nbytes
        if n_bytes < 0:
            break
    return taken


def as_table(columns: Mapping[str, Any], made: Iterable[tuple[str, Any]], metadata: Any = None) -> Any:
    """Return a table of named columns that are `made` from `columns`: on disk if those are, and otherwise Arrow's."""
    if isinstance(columns, DiskTable):
        return columns.converted(made, metadata)
    return pa.table(dict(made), metadata=metadata)


def in_memory(table: Any) -> Any:
    """Load a `DiskTable` into an Arrow table, and return any other as it is."""
    return pa.table(dict(table), metadata=table.metadata) if isinstance(table, DiskTable) else table
