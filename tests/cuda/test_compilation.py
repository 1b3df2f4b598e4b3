"""NVIDIA's compiler takes the kernels, and they fit the GPUs that they are meant for."""

import re

import pytest

from aranya import _core
from aranya.cuda.compiler import compile_kernels

pytest.importorskip("cuda.bindings")

REGISTERS_A_BLOCK = 65_536
SHARED_KB_A_BLOCK = {75: 64, 80: 163, 90: 227}


@pytest.mark.parametrize("architecture", SHARED_KB_A_BLOCK)
def test_registers_and_shared_memory(architecture):
    code, report = compile_kernels(architecture, "--ptxas-options=-v", "--no-cache")
    assert code.startswith(b"\x7fELF") and "warning" not in report
    by_kernel = dict(part.split("'", 1) for part in report.split("Compiling entry function '")[1:])
    assert by_kernel.keys() == _core.DEVICE_KERNELS.keys()
    for name, (threads, shared_bytes) in _core.DEVICE_KERNELS.items():
        registers = int(re.search(r"Used (\d+) registers", by_kernel[name])[1])
        static_bytes = sum(map(int, re.findall(r"(\d+) bytes smem", by_kernel[name])))
        assert registers * threads <= REGISTERS_A_BLOCK, name
        assert static_bytes + shared_bytes <= 1024 * SHARED_KB_A_BLOCK[architecture], name
        assert "0 bytes stack frame, 0 bytes spill stores" in by_kernel[name], name
