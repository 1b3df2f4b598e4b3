"""A table of values or codes that stays on the GPU, where a fit would have a NumPy array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aranya.cuda.arrays import DeviceArray


@dataclass(frozen=True, eq=False)
class DeviceMatrix:
    """Indexing copies the chosen cells to the host, as `dtype`. `take`, `T` and `np.concatenate` stay on the GPU.

    Any other function of NumPy's is given a copy of the whole.
    """

    array: DeviceArray
    dtype: np.dtype
    threads: int = 1  # for copies

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> "DeviceMatrix":
        return replace(self, array=self.array.T)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, indices: np.ndarray, axis: int) -> "DeviceMatrix":
        array = self.array.gathered(rows=indices) if axis == 0 else self.array.gathered(columns=indices)
        return replace(self, array=array)

    def part_on_host(self, rows: np.ndarray | None, columns: np.ndarray | None) -> np.ndarray:
        """Return the rows and columns with these indices. None takes all."""
        part = self.array if rows is None and columns is None else self.array.gathered(rows, columns)
        return part.to_host(self.threads).astype(self.dtype, copy=False)

    def __getitem__(self, key: Any) -> np.ndarray:
        """Slices narrow the view, and the rows and columns that are named are gathered. NumPy does the rest."""
        keys = key if isinstance(key, tuple) else (key, slice(None))
        view = self.array[tuple(index if isinstance(index, slice) else slice(None) for index in keys)]
        named: list[np.ndarray | None] = []
        on_host: list[Any] = []
        for index, size in zip(keys, self.shape, strict=True):
            if isinstance(index, slice):
                named.append(None)
                on_host.append(slice(None))
                continue
            indices = _as_indices(index, size)
            distinct = np.unique(indices)
            named.append(distinct)
            on_host.append(distinct.searchsorted(indices))
        return replace(self, array=view).part_on_host(*named)[tuple(on_host)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, operands: Any, options: Any) -> Any:
        if function is np.concatenate and len(operands) == 1 and not options and set(types) == {DeviceMatrix}:
            return self._with_rows_of(operands[0])
        return function(*map(_on_host, operands), **{name: _on_host(value) for name, value in options.items()})

    def _with_rows_of(self, parts: Sequence["DeviceMatrix"]) -> "DeviceMatrix":
        joined = DeviceArray.empty(self.array.gpu, (sum(map(len, parts)), self.shape[1]), self.array.dtype)
        start = 0
        for part in parts:
            joined[start : start + len(part)].assign(part.array)
            start += len(part)
        return replace(self, array=joined)


def _as_indices(index: Any, size: int) -> np.ndarray:
    """From an integer, integers or a mask."""
    indices = np.asarray(index)
    if indices.dtype == bool:
        return np.flatnonzero(indices)
    indices = indices.astype(np.intp, copy=False)
    return np.where(indices < 0, indices + size, indices)


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return value[:] if isinstance(value, DeviceMatrix) else value
