"""Arrays in a GPU's memory."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aranya import _core

DLPACK_CUDA = 2
DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}  # NumPy's for each of DLPack's type codes

Cells = tuple[int, int, _core.CellType]  # a vector as the core takes it: its address, its stride and its type


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A vector or a matrix of numbers on the GPU.

    Other libraries take it without a copy, by DLPack or the CUDA array interface. `np.asarray` copies it to the host.
    """

    gpu: _core.Device = field(repr=False)
    address: int = field(repr=False)
    shape: tuple[int, ...]
    strides: tuple[int, ...] = field(repr=False)  # in bytes
    dtype: np.dtype
    owner: Any = field(repr=False)  # keeps the memory alive

    @classmethod
    def empty(cls, gpu: _core.Device, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> "DeviceArray":
        dtype = np.dtype(dtype)
        buffer = _core.DeviceBuffer(gpu, math.prod(shape) * dtype.itemsize)
        return cls(gpu, buffer.address, shape, strides_by_row(shape, dtype), dtype, buffer)

    @classmethod
    def of(cls, gpu: _core.Device, values: np.ndarray, threads: int = 1) -> "DeviceArray":
        """Copy an array from the host. One that lies column by column stays so, and repeated cells travel once."""
        if values.size and 0 in values.strides:
            once = values[tuple(slice(None if stride else 1) for stride in values.strides)]
            stored = cls._of_distinct_cells(gpu, once, threads)
            strides = tuple(ours if theirs else 0 for ours, theirs in zip(stored.strides, values.strides, strict=True))
            return replace(stored, shape=values.shape, strides=strides)
        return cls._of_distinct_cells(gpu, values, threads)

    @classmethod
    def _of_distinct_cells(cls, gpu: _core.Device, values: np.ndarray, threads: int) -> "DeviceArray":
        if values.ndim == 2 and values.strides[0] == values.itemsize != values.strides[1]:
            return cls._of_distinct_cells(gpu, values.T, threads).T
        array = cls.empty(gpu, values.shape, values.dtype)
        array.write(values, threads)
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether it lies row by row, with no gaps."""
        usual = strides_by_row(self.shape, self.dtype)
        return all(
            size <= 1 or ours == wanted for size, ours, wanted in zip(self.shape, self.strides, usual, strict=True)
        )

    @property
    def T(self) -> "DeviceArray":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def cells(self) -> Cells:
        (stride,) = self.strides
        return self.address, stride, _core.CellType["uint8" if self.dtype.kind == "b" else self.dtype.name]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "DeviceArray":
        """Return a view, as NumPy does for integers and slices."""
        keys = key if isinstance(key, tuple) else (key,)
        keys += (slice(None),) * (self.ndim - len(keys))
        address = self.address
        shape = []
        strides = []
        for index, size, stride in zip(keys, self.shape, self.strides, strict=True):
            chosen = range(size)[index]
            if isinstance(chosen, range):
                address += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(chosen.step * stride)
            else:
                address += chosen * stride
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def as_matrix(self) -> "DeviceArray":
        """Return a vector as a column, and a lone cell as a row of one."""
        missing = 2 - self.ndim
        return replace(self, shape=(*self.shape, *[1] * missing), strides=(*self.strides, *[0] * missing))

    def gathered(self, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> "DeviceArray":
        """Return a contiguous copy of the rows and columns with these indices. None takes all."""
        source = self.as_matrix()
        chosen = [
            None if indices is None else DeviceArray.of(self.gpu, _checked_indices(indices, size))
            for indices, size in zip((rows, columns), source.shape, strict=True)
        ]
        shape = tuple(
            size if indices is None else len(indices) for indices, size in zip(chosen, source.shape, strict=True)
        )
        copy = DeviceArray.empty(self.gpu, shape[: self.ndim], self.dtype)
        self.gpu.gather(source, chosen[0], chosen[1], copy.as_matrix())
        return copy

    def contiguous(self) -> "DeviceArray":
        return self if self.is_contiguous else self.gathered()

    def write(self, values: np.ndarray, threads: int = 1) -> None:
        """Fill a contiguous array from the host."""
        assert self.is_contiguous and values.shape == self.shape and values.dtype == self.dtype
        if not values.size:
            return
        if values.flags.c_contiguous or values.ndim == 1 or values.strides[1] != values.itemsize:
            values = np.ascontiguousarray(values).reshape(1, -1)
        self.gpu.write(self.address, values.view(np.uint8), threads)

    def assign(self, other: "DeviceArray") -> None:
        """Fill a contiguous array from another."""
        assert self.is_contiguous and other.shape == self.shape and other.dtype == self.dtype
        source = other.contiguous()
        self.gpu.copy(self.address, source.address, self.nbytes)

    def to_host(self, threads: int = 1) -> np.ndarray:
        if not self.is_contiguous and self.T.is_contiguous:
            return self.T.to_host(threads).T
        source = self.contiguous()
        values = np.empty(self.shape, self.dtype)
        self.gpu.read(values.reshape(-1).view(np.uint8), source.address, threads)
        return values

    def distinct(self) -> np.ndarray:
        """Return a vector's distinct values other than NaN, in no order: integers as int64, and the rest as float64."""
        n_slots = 2**12
        while (bits := self.gpu.find_distinct(self.cells, len(self), n_slots)) is None:
            n_slots = min(16 * n_slots, 2**32 - 1)
        return bits.view(np.float64 if self.dtype.kind == "f" else np.int64)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("An array on the GPU can't be read on the host without a copy.")
        return np.asarray(self.to_host(), dtype)

    # Whatever is handed out has been waited for, so it needs no stream.

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"version": 3, "shape": self.shape, "strides": self.strides, "typestr": self.dtype.str, "data": data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("This array is on the first GPU. To have it on the host, use np.asarray.")
        array = self.gathered() if copy else self
        strides = [stride // array.dtype.itemsize for stride in array.strides]
        (type_code,) = (code for code, kind in DLPACK_KINDS.items() if kind == array.dtype.kind)
        return _core.export_tensor(array, array.address, array.shape, strides, type_code, 8 * array.dtype.itemsize)


def strides_by_row(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _checked_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """No kernel checks them."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < min(size, 2**32):
        raise IndexError(f"An index is out of bounds for an axis of size {size}.")
    return indices.astype(np.uint32, copy=False)
