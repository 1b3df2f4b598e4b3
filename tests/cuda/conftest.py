"""These tests run the kernels on the host. With ARANYA_TEST_GPU=1, as in `make test-gpu`, they use a real GPU."""

import ctypes
import os
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from aranya import _core
from aranya.cuda import compiler, gpu
from aranya.model import on_device

ON_GPU = os.environ.get("ARANYA_TEST_GPU") == "1"


@cache
def real_gpu(histogram_bytes):
    with patch.object(gpu, "_HISTOGRAM_BYTES", histogram_bytes):
        return gpu.open_gpu()


@pytest.fixture(scope="session")
def host_driver(tmp_path_factory):
    """The path of the stand-in for the driver. ARANYA_HOST_GPU_FLAGS is where `make sanitize` adds its flags."""
    if sys.platform != "linux":
        pytest.skip("the stand-in for the driver needs Linux's ucontext")
    library = tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    source = Path(__file__).with_name("host_driver.cpp")
    flags = "-std=c++20 -O2 -shared -fPIC -Wall -Wextra -Werror -ffp-contract=off -fno-strict-aliasing"
    flags += " -Wl,-Bsymbolic " + os.environ.get("ARANYA_HOST_GPU_FLAGS", "")
    command = [*shlex.split(f"{os.environ.get('CXX', 'c++')} {flags}"), f"-I{compiler.SOURCE.parents[2]}"]
    subprocess.run([*command, source, "-o", library, "-ldl"], check=True)
    return library


@pytest.fixture(scope="session")
def host_gpu(host_driver):
    """The stand-in, loaded into this process by its path, where the bindings won't find it."""
    library = ctypes.CDLL(str(host_driver))
    library.set_capacity.argtypes = [ctypes.c_size_t]
    library.bytes_allocated.restype = ctypes.c_size_t
    return library


@pytest.fixture
def host_driver_environment(host_driver):
    """In a process with this environment, the bindings find the stand-in as they would NVIDIA's driver."""
    folders = [str(host_driver.parent), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture
def gpu_environment(request):
    return os.environ if ON_GPU else request.getfixturevalue("host_driver_environment")


@cache
def stand_in(library, resident_blocks, histogram_bytes):
    """Its copies go in small pieces, so that small tables reach the threads."""
    calls, kernels = (
        {name: ctypes.cast(library[name], ctypes.c_void_p).value for name in names}
        for names in (gpu.DRIVER_CALLS, _core.DEVICE_KERNELS)
    )
    return _core.Device(calls, 0, kernels, resident_blocks, histogram_bytes, 50_000)


@pytest.fixture
def use_gpu(request, monkeypatch):
    """Makes device='cuda' work. Call it for a GPU of another size, or for the host's even if there is a real one."""
    passes = gpu._passes

    def use(resident_blocks=2, histogram_bytes=2**26, on_host=False, checked=False):
        if ON_GPU and not on_host:
            device = real_gpu(histogram_bytes)
        else:
            device = stand_in(request.getfixturevalue("host_gpu"), resident_blocks, histogram_bytes)
        monkeypatch.setattr(gpu, "gpu_of_process", lambda process: device)
        monkeypatch.setattr(gpu, "_passes", passes if checked else lambda device, check: True)
        for cached in (passes, on_device._has_gpu):
            cached.cache_clear()
            request.addfinalizer(cached.cache_clear)
        return device

    use()
    return use


@pytest.fixture
def device(use_gpu):
    return use_gpu()
