"""The benchmarks' estimate for many cores, on work whose answer is known."""

import hashlib
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

import aranya
from aranya import _core, threads


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("simulation")


def test_lanes_overlap_only_without_the_gil(simulation):
    free = simulation.Host(0, 0)
    waking = simulation.Host(0, 0.5)
    assert simulation.replay([simulation.Lane(free, [(0, 3)]) for _ in range(4)], free) == 3
    assert simulation.replay([simulation.Lane(free, [(3, 0)]) for _ in range(4)], free) == 12
    # The second lane starts at 1, finds the GIL taken until 2.5, and wakes at 3.
    assert simulation.replay([simulation.Lane(waking, [(2, 1)]) for _ in range(2)], waking) == 6


def test_hyperthreads_share_their_cores(simulation):
    host = simulation.Host(0, 0, cores=8, shared_core_speed=1.25)
    assert host.slowdown(np.array([1, 8, 16, 32])).tolist() == [1, 1, 1.6, 3.2]


needs_recorder = pytest.mark.skipif(
    not hasattr(_core, "record_steps") or sys.platform == "win32",
    reason="needs a profiling timer, and ARANYA_STEP_RECORDER, which `make test` turns on",
)


@needs_recorder
def test_only_work_that_releases_the_gil_is_shared(simulation):
    def serial_share(work):
        return simulation.estimate(lambda: threads.map_in_threads(work, range(4), 4), simulation.Host()).serial_share

    data = bytes(30_000_000)
    assert serial_share(lambda _: sum(range(1_000_000))) > 0.9
    assert serial_share(lambda _: hashlib.md5(data).digest()) < 0.5


@needs_recorder
def test_a_simulated_fit_is_the_real_one(simulation):
    X = np.random.default_rng(0).normal(size=(9000, 12))
    model = aranya.BoostedTreesRegressor(learning_rate=0.6, n_iter_no_change=1, random_state=0, n_jobs=8)
    simulation.estimate(lambda: model.fit(X, X[:, 0] > 0), simulation.Host(0, 0))
    np.testing.assert_array_equal(model.predict(X), model.set_params(n_jobs=1).fit(X, X[:, 0] > 0).predict(X))
