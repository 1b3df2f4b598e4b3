"""What device='cuda' can't do is refused by name, and never done on the CPU instead."""

import ctypes
import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from cuda_models import on_gpu

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor, DeviceError, _core
from aranya.boosting import cuda, devices
from aranya.cuda import gpu
from aranya.model import on_device
from aranya.model.device_trees import DeviceTrees

X = np.random.default_rng(0).normal(size=(5000, 40))
y = X[:, 0] + X[:, 1] ** 2


def model(rounds=2, **params):
    return BoostedTreesRegressor(device="cuda", n_estimators=rounds, max_leaf_nodes=4, random_state=0, **params)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    gpu.gpu_of_process.cache_clear()
    with pytest.raises(ImportError, match=r"pip install 'aranya\[cuda\]'"):
        model().fit(X, y)


def test_with_no_driver_or_no_gpu(tmp_path):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "table.csv").write_text("x,y\n" + "".join(f"{row},{row / 7}\n" for row in range(50)))
    command = [sys.executable, "-m", "aranya", "train", tmp_path / "table.csv", "-t", "y", "--set", "device=cuda"]
    ended = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    message = " ".join(ended.stderr.split())
    assert ended.returncode == 1
    assert "needs an NVIDIA GPU" in message and "bug" not in message
    assert "no NVIDIA driver was found" in message or "no GPU is visible" in message


def test_another_device():
    with pytest.raises(ValueError, match="'cpu' or 'cuda'"):
        BoostedTreesClassifier(device="gpu").fit(X, y > 1)


def test_sparse_tables(use_gpu):
    with pytest.raises(ValueError, match="device='cuda' doesn't take sparse tables"):
        model().fit(scipy.sparse.csr_array(X), y)
    with pytest.raises(ValueError, match="device='cuda' doesn't take sparse tables"):
        model().fit(X, y, X_val=scipy.sparse.csr_array(X), y_val=y)


def test_a_cluster():
    pytest.importorskip("distributed")
    with pytest.raises(ValueError, match="device='cuda' can't be used on a cluster"):
        aranya.dask.fit(model(), X, y)


def test_too_little_memory_says_how_much_is_enough(use_gpu, host_gpu, monkeypatch, request):
    use_gpu(on_host=True, histogram_bytes=2**20)
    needs = []
    model().fit(X[:99], y[:99])  # the round trips' own memory is kept
    gc.collect()
    before = host_gpu.bytes_allocated()
    monkeypatch.setattr(devices, "bytes_needed", lambda *given: needs.append(cuda.bytes_needed(*given)) or needs[0])
    request.addfinalizer(lambda: host_gpu.set_capacity(2**62))
    arguments = {"sample_weight": np.abs(y), "X_val": X, "y_val": y}
    host_gpu.set_capacity(before + 2_100_000)
    with pytest.raises(DeviceError, match=r"needs up to \d MB of GPU memory for 5,000 rows of 40 features"):
        model().fit(X, y, **arguments)
    assert host_gpu.bytes_allocated() == before
    host_gpu.set_capacity(before + needs[0])
    assert model().fit(X, y, **arguments).score(X, y, np.abs(y)) > 0
    assert host_gpu.bytes_allocated() == before


@pytest.fixture
def allocations_left(host_gpu):
    count = ctypes.c_size_t.in_dll(host_gpu, "allocations_left")
    yield count
    count.value = 2**62


def test_whichever_allocation_fails(use_gpu, host_gpu, allocations_left):
    use_gpu(on_host=True)
    table = X[:200, :2]
    arguments = {"X": table, "y": y[:200], "X_val": table, "y_val": y[:200]}
    model(rounds=1).fit(**arguments)
    gc.collect()
    before = host_gpu.bytes_allocated()
    allocations_left.value = 10_000
    model(rounds=1).fit(**arguments)
    n_allocations = 10_000 - allocations_left.value
    assert n_allocations > 10
    for allowed in range(n_allocations):
        allocations_left.value = allowed
        with pytest.raises(DeviceError, match=r"GPU memory.*device='cpu'"):
            model(rounds=1).fit(**arguments)
    gc.collect()
    assert host_gpu.bytes_allocated() == before


def test_a_gpu_that_is_full_during_the_first_check(use_gpu, allocations_left):
    use_gpu(on_host=True, checked=True)
    allocations_left.value = 3
    with pytest.raises(DeviceError, match=r"ran out of GPU memory.*device='cpu'"):
        model().fit(X, y)


def test_the_checks_on_first_use_pass_and_run_every_kernel(use_gpu):
    device = use_gpu(checked=True)
    before = device.kernel_seconds()
    device.time_kernels(True)
    devices.training_gpu()
    on_device.on_host(on_gpu(device, y))
    device.time_kernels(False)
    assert {name for name, seconds in device.kernel_seconds().items() if seconds > before.get(name, 0)} == set(
        _core.DEVICE_KERNELS
    )


def test_a_gpu_whose_results_differ_is_refused(use_gpu, monkeypatch):
    device = use_gpu(checked=True)
    differentiate = cuda.ResidentCudaBackend.differentiate
    monkeypatch.setattr(cuda.ResidentCudaBackend, "differentiate", lambda self: np.nextafter(differentiate(self), 1))
    with pytest.raises(DeviceError, match="differ from the CPU's"):
        model().fit(X, y)
    monkeypatch.setattr(DeviceTrees, "add", lambda *given: None)
    with pytest.raises(DeviceError, match="differ from the CPU's"):
        model().set_params(device="cpu").fit(X, y).predict(on_gpu(device, X))


def test_a_table_on_the_host_is_predicted_there_if_the_gpu_is_missing_or_full(use_gpu, allocations_left, monkeypatch):
    use_gpu(on_host=True)
    fitted = model().fit(X, y).model_.on("cuda")
    expected = fitted.predict(X)
    monkeypatch.setattr(on_device, "_FEWEST_HOST_ROWS", 1)
    monkeypatch.setattr(on_device, "_FEWEST_ROWS_TIMES_TREES", 1)
    allocations_left.value = 2
    np.testing.assert_array_equal(fitted.predict(X), expected)
    assert allocations_left.value == 0
    on_device._has_gpu.cache_clear()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    monkeypatch.setattr(gpu, "gpu_of_process", lambda process: gpu.open_gpu())
    np.testing.assert_array_equal(fitted.predict(X), expected)


def test_overflow_is_reported_as_on_the_cpu(use_gpu):
    with pytest.raises(ValueError, match="gradients overflowed"):
        model(rounds=4, learning_rate=1e200).fit(X, y)
