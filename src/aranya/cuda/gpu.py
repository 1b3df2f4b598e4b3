"""Opens the first visible GPU for the core, and has it checked against the CPU before it is trusted."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from aranya import _core
from aranya.cuda.compiler import compile_kernels
from aranya.cuda.errors import DeviceError
from aranya.extras import require

DRIVER_CALLS = (
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuGetErrorString",
    "cuMemAlloc",
    "cuMemFree",
    "cuMemHostAlloc",
    "cuMemFreeHost",
    "cuMemGetInfo",
    "cuPointerGetAttribute",
    "cuMemcpyAsync",
    "cuMemsetD8Async",
    "cuLaunchKernel",
    "cuStreamCreate",
    "cuStreamSynchronize",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventElapsedTime",
)
_CUDA_VERSION = 13_000
_OLDEST_ARCHITECTURE = 75
_BUSIEST_KERNEL = "add_coarse_rows"
_HISTOGRAM_BYTES = 2**30
_PIECE_BYTES = 2**22  # of a large copy, for each thread
_NEEDS = "device='cuda' needs an NVIDIA GPU of compute capability 7.5 or more, and a driver of version 580 or later"
_HINTS = {
    "CUDA_ERROR_NO_DEVICE": "no GPU is visible (see CUDA_VISIBLE_DEVICES)",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA can't be used in a process that was forked after its use (spawn it instead)",
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU has no memory free",
}
_OPENING = threading.Lock()

Check = Callable[[_core.Device], bool]  # whether some kernels give the CPU's results


def trusted_gpu(check: Check) -> _core.Device:
    """Return this process's GPU, once it has passed the check."""
    with _OPENING:
        gpu = gpu_of_process(os.getpid())
        if not _passes(gpu, check):
            raise DeviceError(
                "The GPU is refused: on a small table, its results differ from the CPU's. Its memory, driver or NVRTC "
                "may be at fault. Use device='cpu', and arrays in the host's memory."
            )
    return gpu


@cache
def gpu_of_process(process: int) -> _core.Device:
    return open_gpu()


@cache
def _passes(gpu: _core.Device, check: Check) -> bool:
    return check(gpu)


def open_gpu() -> _core.Device:
    """Return the first GPU, with the kernels compiled for it and loaded."""
    cuda = require("cuda.bindings.driver", "cuda")
    try:
        started = cuda.cuInit(0)
    except RuntimeError as error:
        raise _refusal("no NVIDIA driver was found") from error
    _checked(started)
    if (version := _checked(cuda.cuDriverGetVersion())) < _CUDA_VERSION:
        raise _refusal(f"this driver is older, and runs only CUDA {version // 1000}")
    gpu = _checked(cuda.cuDeviceGet(0))

    def attribute(name: str) -> int:
        member = getattr(cuda.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
        return _checked(cuda.cuDeviceGetAttribute(member, gpu))

    architecture = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    if architecture < _OLDEST_ARCHITECTURE:
        raise _refusal(f"this GPU's is {architecture / 10}")
    code, _ = compile_kernels(architecture)
    context = _checked(cuda.cuDevicePrimaryCtxRetain(gpu))
    _checked(cuda.cuCtxPushCurrent(context))
    try:
        module = _checked(cuda.cuModuleLoadData(code))
        kernels = {name: _checked(cuda.cuModuleGetFunction(module, name.encode())) for name in _core.DEVICE_KERNELS}
        shared_size = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for name, (_, shared_bytes, _) in _core.DEVICE_KERNELS.items():
            _checked(cuda.cuFuncSetAttribute(kernels[name], shared_size, shared_bytes))
        threads, shared_bytes, _ = _core.DEVICE_KERNELS[_BUSIEST_KERNEL]
        blocks_per_multiprocessor = _checked(
            cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernels[_BUSIEST_KERNEL], threads, shared_bytes)
        )
    finally:
        cuda.cuCtxPopCurrent()
    per_thread = cuda.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM.value
    calls = {name: _checked(cuda.cuGetProcAddress(name.encode(), _CUDA_VERSION, per_thread)) for name in DRIVER_CALLS}
    handles = {name: int(kernel) for name, kernel in kernels.items()}
    resident_blocks = blocks_per_multiprocessor * attribute("MULTIPROCESSOR_COUNT")
    return _core.Device(calls, int(context), handles, resident_blocks, _HISTOGRAM_BYTES, _PIECE_BYTES)


def _checked(reply: tuple[Any, ...]) -> Any:
    """Take a driver call's status and results, and return the first result."""
    status, *results = reply
    if status.value:
        raise _refusal(_HINTS.get(status.name, f"the driver answered {status.name}"))
    return results[0] if results else None


def _refusal(cause: str) -> DeviceError:
    return DeviceError(f"{_NEEDS}, but {cause}. device='cpu' fits the same model.")
