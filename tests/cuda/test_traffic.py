"""Trees that grow at the same time share their round trips and their table, and little else travels."""

import ctypes
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from cuda_models import assert_same, table

from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.boosting.booster import train_booster
from aranya.boosting.devices import make_backend
from aranya.boosting.fold import Fold
from aranya.boosting.params import BoosterParams
from aranya.boosting.settings import MemberSpec
from aranya.data.binning import bin_table
from aranya.data.communicator import SINGLE_WORKER
from aranya.data.rows import Rows
from aranya.losses import SquaredError
from aranya.tuning.scheduler import Job, Scheduler

FRAME, SIGNAL = table(2000)
X = FRAME[["a", "b", "c"]].to_numpy()
PARAMS = BoosterParams(n_estimators=6, max_leaf_nodes=8, device="cuda")


def traffic_of(device, work):
    before = device.traffic()
    work()
    return Counter({name: count - before[name] for name, count in device.traffic().items()})


def fold_of(y):
    return Fold(SquaredError(), 1.0, Rows(X, y), bin_table(X, np.zeros(3, bool), 255, None, 1))


def test_the_counts_are_the_drivers(use_gpu, host_gpu):
    device = use_gpu(on_host=True)
    counters = [ctypes.c_size_t.in_dll(host_gpu, name) for name in ("launches", "reads", "bytes_copied")]
    before = np.array([counter.value for counter in counters])
    ours = traffic_of(device, lambda: BoostedTreesRegressor(n_estimators=2, device="cuda").fit(X, SIGNAL))
    theirs = [counter.value for counter in counters] - before
    assert theirs.tolist() == [ours["launches"], ours["reads"], ours["bytes_to_device"] + ours["bytes_to_host"]]


def test_seven_classes_take_little_more_than_two(device):
    model = BoostedTreesClassifier(n_estimators=3, max_leaf_nodes=12, random_state=0, device="cuda")
    ranks = SIGNAL.argsort().argsort()
    two, seven = (traffic_of(device, lambda count=count: model.fit(X, ranks * count // len(X))) for count in (2, 7))
    assert seven["reads"] <= 1.5 * two["reads"]
    assert seven["launches"] <= 1.5 * two["launches"]


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.8},
        {"vector_leaves": True, "subsample": 0.8},
        {"vector_leaves": True, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_nothing_by_the_row_travels_between_rounds(device, params):
    values = np.tile(X[:, :2], (20, 1))
    y = np.digitize(values[:, 0], [0, 1])
    copied = []
    for rounds in (1, 3):
        model = BoostedTreesClassifier(n_estimators=rounds, max_leaf_nodes=4, device="cuda", **params)
        traffic = traffic_of(device, lambda model=model: model.fit(values, y, X_val=values, y_val=y))
        copied.append(traffic["bytes_to_device"] + traffic["bytes_to_host"])
    assert 0 < copied[1] - copied[0] < len(values)


def test_boosters_share_their_table_and_targets(device):
    fold = fold_of(SIGNAL)
    backends = []
    first, second = (traffic_of(device, lambda: backends.append(make_backend(fold, PARAMS))) for _ in range(2))
    assert first["bytes_to_device"] - second["bytes_to_device"] == X.size + SIGNAL.nbytes
    assert first["launches"] == second["launches"] + 1  # which lays the codes out


def test_the_tuners_boosters_run_at_once_even_on_one_thread(device):
    """Whichever trips they happen to share, each gets the trees that it has alone."""
    folds = [fold_of(SIGNAL), fold_of(X[:, 0] * SIGNAL)]
    candidates = [PARAMS, replace(PARAMS, subsample=0.7, max_features=0.7), replace(PARAMS, splitter="random")]
    jobs = [Job(MemberSpec(replace(params, n_estimators=12)), fold) for params in candidates for fold in folds]
    alone = []
    together = []
    apart = traffic_of(device, lambda: alone.extend(train_booster(job.fold, job.spec.params) for job in jobs))
    shared = traffic_of(device, lambda: together.extend(Scheduler(1, (), SINGLE_WORKER).train_all("Trials", jobs)))
    assert shared["reads"] < apart["reads"]
    for first, second in zip(alone, together, strict=True):
        np.testing.assert_array_equal(first.ensemble.raw(X), second.ensemble.raw(X))


def test_a_booster_that_fails_takes_no_other_with_it(device):
    params = {"n_estimators": 10, "max_leaf_nodes": 8, "random_state": 0}
    models = [BoostedTreesRegressor(**params, learning_rate=rate, device="cuda") for rate in (0.1, 1e200, 0.2)]
    errors = {}
    start = threading.Barrier(len(models))

    def fit(model):
        start.wait()
        try:
            model.fit(X, SIGNAL)
        except ValueError as error:
            errors[model.learning_rate] = str(error)

    threads = [threading.Thread(target=fit, args=[model]) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(errors) == [1e200] and "overflowed" in errors[1e200]
    for model in models[::2]:
        assert_same(BoostedTreesRegressor(**params, learning_rate=model.learning_rate).fit(X, SIGNAL), model)
