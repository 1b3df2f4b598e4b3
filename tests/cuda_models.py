"""Compares a model from the GPU with one from the CPU, and plays other libraries' arrays on the GPU."""

import ctypes
from dataclasses import fields, is_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from aranya.cuda.arrays import DeviceArray

ON_HOST, ON_GPU = 1, 2  # DLPack's types of device


def table(rows, seed=0):
    """Numbers with and without missing values and ties, a constant, and categories of few and many levels."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    few = rng.integers(0, 4, rows)
    many = (300 * rng.random(rows) ** 2).astype(int)
    steps = rng.integers(0, 6, rows)
    signal = np.sin(2 * a) + b * (few == 1) + np.cos(many) + 0.3 * steps * (c > 0) + 0.5 * rng.normal(size=rows)
    is_missing = rng.random((2, rows)) < 0.1
    X = pd.DataFrame({"a": a, "b": np.where(is_missing[0], np.nan, b), "zero": 0.0, "c": c, "steps": steps})
    return X.assign(few=pd.Categorical(few), many=pd.Series(pd.Categorical(many)).mask(is_missing[1])), signal


def contents(value, path="model"):
    """Yield every array and number in a model, as bytes or text."""
    if is_dataclass(value):
        for field in fields(value):
            yield from contents(getattr(value, field.name), f"{path}.{field.name}")
    elif isinstance(value, list | tuple):
        for place, part in enumerate(value):
            yield from contents(part, f"{path}[{place}]")
    else:
        yield path, value.tobytes() if isinstance(value, np.ndarray) and value.dtype != object else repr(value)


def assert_same(first, second):
    expected, found = (dict(contents(estimator.model_.noting(settings={}))) for estimator in (first, second))
    assert any(path.endswith("threshold") for path in expected)
    assert [path for path in expected.keys() | found.keys() if expected.get(path) != found.get(path)] == []


class ByInterface:
    """Has only the CUDA array interface, like Numba's arrays."""

    __module__ = "a_library_without_from_dlpack"

    def __init__(self, array, **changes):
        self.array = array
        strides = None if array.is_contiguous else array.strides
        described = {
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.address, True),
            "strides": strides,
        }
        self.__cuda_array_interface__ = {"version": 3, **described, **changes}


class ByDlpack:
    """Has only DLPack, and a library with `from_dlpack`. NumPy writes its capsules, without reading the memory."""

    def __init__(self, array, make_wait=lambda stream: None):
        self.array = array
        self.make_wait = make_wait

    def __dlpack_device__(self):
        return ON_GPU, 0

    def __dlpack__(self, stream=None):
        assert stream > 2, "a consumer with a stream of its own must name it"
        self.make_wait(stream)
        array = self.array
        described = {"shape": array.shape, "typestr": array.dtype.str, "strides": array.strides}
        interface = {"version": 3, "data": (array.address, False), **described}
        return relabelled(np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).__dlpack__(), ON_GPU)


class from_dlpack:
    """What that library makes of a result."""

    def __init__(self, result):
        self.result = result
        self.__cuda_array_interface__ = result.__cuda_array_interface__

    def on_stand_in(self):
        """Return NumPy's view of the memory, through the result's own capsule."""
        capsule = relabelled(self.result.__dlpack__(stream=1), ON_HOST)
        exporter = type("Exporter", (), {"__dlpack__": staticmethod(lambda *_, **__: capsule)})
        exporter.__dlpack_device__ = staticmethod(lambda: (ON_HOST, 0))
        return np.from_dlpack(exporter())


def relabelled(capsule, device_type):
    """A tensor begins with the address of its data, and then has its type of device."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    label = ctypes.c_int32.from_address(tensor + 8)
    assert {label.value, device_type} == {ON_HOST, ON_GPU}
    label.value = device_type
    return capsule


def on_gpu(device, values, protocol=ByDlpack):
    return protocol(DeviceArray.of(device, np.asarray(values)))
