"""device='cuda' through NVIDIA's own bindings and compiler. At most the driver's library is a stand-in.

Each test has a process of its own, since the bindings load the driver only once.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cuda_models import assert_same

import aranya
from aranya.cli import main

pytest.importorskip("cuda.bindings", reason="NVIDIA has no bindings for macOS")

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"

OLD_HARDWARE = """
import ctypes

from aranya import DeviceError
from aranya.cuda.gpu import open_gpu

driver = ctypes.CDLL("libcuda.so.1")
for driver_version, architecture in [(12_080, 90), (13_000, 70)]:
    ctypes.c_int.in_dll(driver, "driver_version").value = driver_version
    ctypes.c_int.in_dll(driver, "architecture").value = architecture
    try:
        open_gpu()
    except DeviceError as error:
        print(error)
"""

EVERY_PATH = """
import numpy as np
from cuda_models import ByDlpack, ByInterface, assert_same, on_gpu, table

from aranya import BoostedTreesClassifier
from aranya.boosting.devices import training_gpu

frame, signal = table(400)
X = frame.astype(float).to_numpy()
y = np.digitize(signal, [0, 1])
for protocol, vector_leaves in [(ByDlpack, False), (ByInterface, True)]:
    there = on_gpu(training_gpu(), X, protocol)
    params = {"n_estimators": 2, "vector_leaves": vector_leaves, "random_state": 0}
    model = BoostedTreesClassifier(**params, device="cuda").fit(there, y)
    assert_same(BoostedTreesClassifier(**params).fit(X, y), model)
    shares = model.predict_proba(there)
    np.testing.assert_array_equal(getattr(shares, "result", shares), model.predict_proba(X))
"""


def test_arrays_on_the_gpu_and_the_checks_of_every_kernel(gpu_environment):
    subprocess.run([sys.executable, "-c", EVERY_PATH], env=gpu_environment, cwd=Path(__file__).parents[1], check=True)


def test_the_command_line_saves_the_model_of_the_cpu(gpu_environment, tmp_path):
    train = ["train", str(PENGUINS), "--target", "species", "--set", "n_estimators=10"]
    assert main([*train, "--out", str(tmp_path / "cpu.aranya")]) == 0
    command = [sys.executable, "-m", "aranya", *train, "--set", "device=cuda", "--out", tmp_path / "cuda.aranya"]
    subprocess.run(command, env=gpu_environment, check=True)

    on_cpu = aranya.load(tmp_path / "cpu.aranya")
    on_gpu = aranya.load(tmp_path / "cuda.aranya")
    assert on_gpu.device == "cuda"
    assert_same(on_cpu, on_gpu)
    penguins = pd.read_csv(PENGUINS)
    species = penguins.pop("species")
    np.testing.assert_array_equal(on_gpu.predict_proba(penguins), on_cpu.predict_proba(penguins))
    assert on_gpu.score(penguins, species) > 0.95


def test_an_old_driver_and_an_old_gpu(host_driver_environment):
    output = subprocess.check_output([sys.executable, "-c", OLD_HARDWARE], env=host_driver_environment, text=True)
    old_driver, old_gpu = output.splitlines()
    assert "runs only CUDA 12" in old_driver
    assert "this GPU's is 7.0" in old_gpu
