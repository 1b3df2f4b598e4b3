"""Takes other libraries' arrays where they lie on the GPU, and hands results back in their kind."""

import sys
from functools import cache
from typing import Any

import numpy as np

from aranya import _core
from aranya.cuda.arrays import DLPACK_CUDA, DLPACK_KINDS, DeviceArray, strides_by_row
from aranya.cuda.errors import DeviceError

_HOST_LIBRARIES = ("builtins", "numpy", "pandas", "polars", "pyarrow", "scipy")
_DLPACK_DEVICES = (DLPACK_CUDA, 13)  # the second is managed memory
_LEGACY_STREAM = 1


def is_on_device(value: Any) -> bool:
    """Whether it is an array in the memory of an NVIDIA GPU."""
    return not _is_host_module(type(value).__module__) and (
        _has_dlpack(value) or hasattr(value, "__cuda_array_interface__")
    )


def refuse_device_array(value: Any, name: str = "X") -> None:
    """For whatever reads the host's memory."""
    if is_on_device(value):
        raise TypeError(
            f"{name} is an array on the GPU. Only predict, predict_proba, decision_function and score take those, and "
            "BoostedTrees with device='cuda' for its training and validation rows. Copy it to the host, with .get() in "
            "CuPy or .cpu() in PyTorch."
        )


def borrow(gpu: _core.Device, value: Any, name: str = "X") -> DeviceArray:
    """Return a view of another library's array. Our work on it comes after all that its library has queued."""
    array = _by_dlpack(gpu, value, name) if _has_dlpack(value) else _by_interface(gpu, value, name)
    if array.ndim > 2:
        raise ValueError(f"{name} has shape {array.shape}, but must have at most two dimensions.")
    if any(offset % array.dtype.itemsize for offset in (array.address, *array.strides)):
        raise ValueError(f"{name} isn't aligned for {array.dtype} in the GPU's memory. Pass a copy of it.")
    if array.nbytes and (ordinal := gpu.ordinal_of(array.address)) != 0:
        place = f"on GPU {ordinal}" if ordinal > 0 else "not in a GPU's memory, though it says so"
        raise DeviceError(f"{name} is {place}. Aranya uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES.")
    return array


def in_kind_of(example: Any, array: DeviceArray) -> Any:
    """Return the array as one of the example's library, with no copy, or as it is if that has no `from_dlpack`."""
    libraries = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(example).__mro__)
    library = next((library for library in libraries if hasattr(library, "from_dlpack")), None)
    return array if library is None else library.from_dlpack(array)


@cache
def _is_host_module(name: str) -> bool:
    """Asking a data frame for an attribute that it lacks takes as long as predicting a row."""
    return name.partition(".")[0] in _HOST_LIBRARIES


def _has_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_DEVICES


def _by_dlpack(gpu: _core.Device, value: Any, name: str) -> DeviceArray:
    """The producer makes our stream wait for its own."""
    if getattr(value, "requires_grad", False):  # PyTorch won't export such a tensor
        value = value.detach()
    if (ordinal := value.__dlpack_device__()[1]) != 0:  # its library would take our stream for one of that GPU's
        raise DeviceError(
            f"{name} is on GPU {ordinal}. Aranya uses the first visible GPU: choose it with CUDA_VISIBLE_DEVICES."
        )
    tensor = _core.ExternalTensor(value.__dlpack__(stream=gpu.stream))
    type_code, bits, lanes = tensor.cell_type
    is_known = type_code in DLPACK_KINDS and bits % 8 == 0 and lanes == 1
    dtype = _checked_dtype(f"{DLPACK_KINDS[type_code]}{bits // 8}" if is_known else None, value, name)
    # CuPy divides a negative stride without its sign, which a product that wraps around undoes.
    strides = tuple((np.array(tensor.strides, np.int64) * dtype.itemsize).tolist())
    return DeviceArray(gpu, tensor.address, tuple(tensor.shape), strides, dtype, tensor)


def _by_interface(gpu: _core.Device, value: Any, name: str) -> DeviceArray:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array on the GPU. Put NaN in its missing cells.")
    dtype = _checked_dtype(interface["typestr"], value, name)
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or strides_by_row(shape, dtype)))
    # Before version 3 the interface named no stream, and producers worked on the default one.
    stream = interface.get("stream") if interface.get("version", 0) >= 3 else _LEGACY_STREAM
    if stream is not None:
        gpu.wait(stream or _LEGACY_STREAM)
    return DeviceArray(gpu, interface["data"][0] or 0, shape, strides, dtype, value)


def _checked_dtype(spelling: str | None, value: Any, name: str) -> np.dtype:
    dtype = None if spelling is None else np.dtype(spelling)
    if dtype is None or not dtype.isnative or not (dtype.kind == "b" or dtype.name in _core.CellType.__members__):
        found = getattr(value, "dtype", spelling)
        raise TypeError(f"{name} holds {found} on the GPU, where Aranya reads real numbers. Convert it to float32.")
    return dtype
