"""A table of numbers that stays in temporary files, where a fit would have a NumPy array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from aranya.data import scratch
from aranya.data.scratch import ScratchFile
from aranya.progress import tracked

_PIECE_ROWS = 2**21


class Extent(NamedTuple):
    """Consecutive values of a column."""

    file: ScratchFile
    offset: int  # in bytes
    size: int  # in values


@dataclass(frozen=True, eq=False)
class DiskColumn:
    """A column of numbers, in the pieces in which it was written."""

    dtype: np.dtype
    extents: tuple[Extent, ...]

    @classmethod
    def of(cls, values: np.ndarray, file: ScratchFile) -> "DiskColumn":
        pieces = (np.ascontiguousarray(values[at : at + _PIECE_ROWS]) for at in range(0, len(values), _PIECE_ROWS))
        return cls(values.dtype, tuple(Extent(file, file.append([piece]), len(piece)) for piece in pieces))

    @classmethod
    def joined(cls, parts: Sequence["DiskColumn"]) -> "DiskColumn":
        """Put columns of one type end to end. Nothing is copied."""
        return cls(parts[0].dtype, tuple(extent for part in parts for extent in part.extents))

    def __len__(self) -> int:
        return sum(extent.size for extent in self.extents)

    def pieces(self) -> Iterator[np.ndarray]:
        return map(self._view, self.extents)

    def between(self, start: int, stop: int) -> "DiskColumn":
        """Return consecutive rows. Nothing is copied."""
        extents = []
        first = 0
        for file, offset, size in self.extents:
            low = max(start - first, 0)
            high = min(stop - first, size)
            if low < high:
                extents.append(Extent(file, offset + low * self.dtype.itemsize, high - low))
            first += size
        return replace(self, extents=tuple(extents))

    def read_into(self, out: np.ndarray, rising_places: np.ndarray | None = None) -> np.ndarray:
        """Copy all values, or those at some places, to `out`, and return it."""
        first = 0
        for extent in self.extents:
            if rising_places is None:
                out[first : first + extent.size] = self._view(extent)
            else:
                low, high = rising_places.searchsorted([first, first + extent.size])
                if low < high:
                    out[low:high] = self._view(extent).take(rising_places[low:high] - first)
            first += extent.size
        return out

    def read(self) -> np.ndarray:
        return self.read_into(np.empty(len(self), self.dtype))

    def _view(self, extent: Extent) -> np.ndarray:
        return extent.file.view(extent.offset, extent.size * self.dtype.itemsize).view(self.dtype)


@dataclass(frozen=True, eq=False)
class DiskMatrix:
    """Indexing reads the chosen cells into an array of `dtype`, which is the type that the table would have in memory.

    `np.count_nonzero` goes piece by piece. Any other function of NumPy's is given the whole table.
    """

    columns: tuple[DiskColumn, ...]  # which may be of narrower types
    dtype: np.dtype
    folder: str | None  # for the files of tables that are made from it

    ndim = 2

    @classmethod
    def of_blocks(cls, blocks: Iterable[np.ndarray], folder: str | None) -> "DiskMatrix":
        """Store blocks of rows that have one type and width."""
        file = ScratchFile(folder)
        parts = [[DiskColumn.of(values, file) for values in block.T] for block in blocks]
        columns = tuple(map(DiskColumn.joined, zip(*parts, strict=True)))
        return cls(columns, columns[0].dtype, folder)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.columns[0])

    def blocks(self, label: str, width: int = 0) -> Iterator[slice]:
        """Yield ranges of rows that fit in memory, even as `width` float64s each. Progress is shown under `label`."""
        n_rows, n_columns = self.shape
        step = max(1, scratch.BYTES_IN_MEMORY // (8 * max(n_columns, width)))
        return tracked(label, [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)])

    def read(self, columns: Iterable[int], rows: slice | np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
        """Return a contiguous row for each of these columns. `rows` is a slice, or places in any order."""
        chosen = [self.columns[column] for column in columns]
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step != 1:
                return self.read(columns, np.arange(start, stop, step), dtype)
            taken = np.empty((len(chosen), max(0, stop - start)), dtype or self.dtype)
            for column, out in zip(chosen, taken, strict=True):
                column.between(start, stop).read_into(out)
            return taken
        taken = np.empty((len(chosen), len(rows)), dtype or self.dtype)
        order = None if (rows[1:] >= rows[:-1]).all() else rows.argsort(kind="stable")
        rising = rows if order is None else rows[order]
        for column, out in zip(chosen, taken, strict=True):
            column.read_into(out, rising)
            if order is not None:
                out[order] = out.copy()
        return taken

    def __getitem__(self, key: Any) -> np.ndarray:
        """Each of the two indices is a slice, a mask or places, and picks on its own. The second may be one number."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if not isinstance(rows, slice):
            rows = np.asarray(rows)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        chosen = np.arange(len(self.columns))[list(columns) if isinstance(columns, tuple) else columns]
        taken = self.read(np.atleast_1d(chosen).tolist(), rows)
        return taken.T if np.ndim(chosen) else taken[0]

    def take(self, rows: np.ndarray) -> "np.ndarray | DiskMatrix":
        """Return the rows at these places: in memory if they are few, and otherwise on disk."""
        if len(rows) * len(self.columns) * self.itemsize <= scratch.BYTES_IN_MEMORY:
            return self[rows]
        if (np.diff(rows) == 1).all():
            return replace(self, columns=tuple(column.between(rows[0], rows[-1] + 1) for column in self.columns))
        file = ScratchFile(self.folder)
        taken = (DiskColumn.of(column.read()[rows], file) for column in tracked("Copying rows", self.columns))
        return replace(self, columns=tuple(taken))

    def with_columns(self, indices: Iterable[int], values: np.ndarray) -> "DiskMatrix":
        """Return the table with the same values in each of these columns."""
        columns = list(self.columns)
        stored = DiskColumn.of(values.astype(self.dtype, copy=False), ScratchFile(self.folder))
        for index in indices:
            columns[index] = stored
        return replace(self, columns=tuple(columns))

    def with_more_columns(self, other: "np.ndarray | DiskMatrix") -> "DiskMatrix":
        other = self._on_disk(other)
        return DiskMatrix(self.columns + other.columns, np.result_type(self.dtype, other.dtype), self.folder)

    def stacked(self, parts: Sequence["np.ndarray | DiskMatrix"]) -> "DiskMatrix":
        """Put the parts' rows one after another, with any new file in this table's folder."""
        stored = [self._on_disk(part) for part in parts]
        file = ScratchFile(self.folder)
        columns = []
        for pieces in zip(*(part.columns for part in stored), strict=True):
            is_alike = len({piece.dtype for piece in pieces}) == 1
            if is_alike:
                columns.append(DiskColumn.joined(pieces))
            else:
                columns.append(DiskColumn.of(np.concatenate([piece.read() for piece in pieces]), file))
        return DiskMatrix(tuple(columns), np.result_type(*(part.dtype for part in stored)), self.folder)

    def _on_disk(self, table: "np.ndarray | DiskMatrix") -> "DiskMatrix":
        return table if isinstance(table, DiskMatrix) else DiskMatrix.of_blocks([table], self.folder)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self.read(range(len(self.columns)), slice(None), dtype).T

    def __array_function__(self, function: Callable[..., Any], types: Any, operands: Any, options: Any) -> Any:
        if function is np.count_nonzero and len(operands) == 1 and not options:
            return sum(np.count_nonzero(piece != 0) for column in self.columns for piece in column.pieces())
        return function(*map(_in_memory, operands), **{name: _in_memory(value) for name, value in options.items()})


def _in_memory(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_in_memory, value))
    return np.asarray(value) if isinstance(value, DiskMatrix) else value
