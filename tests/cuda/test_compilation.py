"""NVIDIA's compiler takes the kernels, and they fit the GPUs that they are meant for."""

import re

import pytest

from aranya import DeviceError, _core
from aranya.cuda import compiler
from aranya.cuda.compiler import compile_kernels

pytest.importorskip("cuda.bindings")

REGISTERS_A_BLOCK = 65_536
SHARED_KB_A_BLOCK = {75: 64, 90: 227, 120: 99}


@pytest.mark.parametrize("architecture", SHARED_KB_A_BLOCK)
def test_registers_and_shared_memory(architecture):
    code, report = compile_kernels(architecture, "--ptxas-options=-v", "--no-cache")
    assert code.startswith(b"\x7fELF") and "warning" not in report
    by_kernel = dict(part.split("'", 1) for part in report.split("Compiling entry function '")[1:])
    assert by_kernel.keys() == _core.DEVICE_KERNELS.keys()
    for name, (threads, shared_bytes, _) in _core.DEVICE_KERNELS.items():
        registers = int(re.search(r"Used (\d+) registers", by_kernel[name])[1])
        static_bytes = sum(map(int, re.findall(r"(\d+) bytes smem", by_kernel[name])))
        assert registers * threads <= REGISTERS_A_BLOCK, name
        assert static_bytes + shared_bytes <= 1024 * SHARED_KB_A_BLOCK[architecture], name
        assert "0 bytes stack frame, 0 bytes spill stores" in by_kernel[name], name


def test_the_host_and_the_gpu_lay_out_the_arguments_alike(tmp_path, monkeypatch):
    lines = [f'#include "{compiler.SOURCE.with_name("all_tasks.hpp")}"', "using namespace aranya::cuda;"]
    for name, (_, shared_bytes, argument_bytes) in _core.DEVICE_KERNELS.items():
        struct = name.title().replace("_", "")
        lines.append(f"static_assert(sizeof(Launch<{struct}>) == {argument_bytes});")
        lines.append(f"static_assert(sizeof({struct}::Shared) == {shared_bytes});")
    (tmp_path / "sizes.cu").write_text("\n".join(lines))
    monkeypatch.setattr(compiler, "SOURCE", tmp_path / "sizes.cu")
    assert compile_kernels(90)[0]
    (tmp_path / "sizes.cu").write_text("\n".join([*lines, "static_assert(sizeof(PartRows) == 1);"]))
    with pytest.raises(DeviceError, match="static assertion failed"):
        compile_kernels(90)
