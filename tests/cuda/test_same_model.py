"""device='cuda' gives the CPU's model, bit for bit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cuda_models import assert_same, contents, table
from sklearn.base import clone

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor, losses
from aranya.boosting.booster import train_booster
from aranya.boosting.fold import Fold
from aranya.boosting.params import BoosterParams
from aranya.boosting.refit import Splits
from aranya.data.binning import bin_table
from aranya.data.rows import Rows
from aranya.validation.splits import Split

PLAIN = {
    "n_estimators": 3,
    "learning_rate": 0.3,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 5,
    "l2_regularization": 1.0,
    "subsample": 1.0,
    "max_features": 1.0,
    "splitter": "best",
    "early_stopping": False,
    "target_statistics": False,
    "random_state": 0,
}
COARSE_ROWS = 32_768  # from which gradients may be rounded coarsely

pytestmark = pytest.mark.usefixtures("use_gpu")


def check(kind, X, y, params=None, base=PLAIN, **arguments):
    on_cpu = kind(**base | (params or {}))
    on_gpu = clone(on_cpu).set_params(device="cuda").fit(X, y, **arguments)
    assert_same(on_cpu.fit(X, y, **arguments), on_gpu)
    return on_gpu


def weights(kind, rows):
    rng = np.random.default_rng(1)
    return {"none": None, "whole": rng.integers(0, 4, rows), "real": rng.uniform(0.2, 2, rows)}[kind]


class Cauchy(losses.Loss):
    def value(self, y, raw):
        return np.log1p((raw - y) ** 2)

    def gradient(self, y, raw):
        return 2 * (raw - y) / (1 + (raw - y) ** 2)


class HeavierLogLoss(losses.LogLoss):
    def gradient(self, y, raw):
        return 2 * super().gradient(y, raw)


LOSSES = {
    "squared": (BoostedTreesRegressor, {}, lambda signal: signal),
    "logistic": (BoostedTreesClassifier, {}, lambda signal: signal > 0.5),
    "softmax": (BoostedTreesClassifier, {"n_estimators": 2}, lambda signal: np.digitize(signal, [0, 1])),
    "poisson": (BoostedTreesRegressor, {"loss": "poisson"}, lambda signal: np.floor(np.exp(signal / 2))),
    "gamma": (BoostedTreesRegressor, {"loss": "gamma"}, lambda signal: np.exp(signal / 3)),
    "tweedie": (BoostedTreesRegressor, {"loss": "tweedie", "tweedie_power": 1.3}, lambda signal: signal.clip(0)),
    "absolute": (BoostedTreesRegressor, {"loss": "absolute_error"}, lambda signal: signal),
    "huber": (BoostedTreesRegressor, {"loss": "huber"}, lambda signal: signal),
    "quantiles": (BoostedTreesRegressor, {"loss": "quantile", "quantile": [0.2, 0.8]}, lambda signal: signal),
    "custom": (BoostedTreesRegressor, {"loss": Cauchy()}, lambda signal: signal),
    "subclass": (BoostedTreesClassifier, {"loss": HeavierLogLoss()}, lambda signal: signal > 0.5),
}


@pytest.mark.parametrize("weighting", ["none", "whole", "real"])
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_with_weights_samples_and_held_out_rows(loss, weighting):
    kind, params, target = LOSSES[loss]
    X, signal = table(1203)
    X_val, later = table(301, seed=1)
    X_val.loc[:30, ["a", "few"]] = np.nan  # missing values where the training rows have none
    held_out = {"X_val": X_val, "y_val": target(later), "sample_weight_val": weights(weighting, len(X_val))}
    params = params | {"subsample": 0.7, "early_stopping": True}
    check(kind, X, target(signal), params, sample_weight=weights(weighting, len(X)), **held_out)


@pytest.mark.parametrize(
    ("loss", "weighting", "subsample"),
    [
        ("squared", "none", 1.0),
        ("squared", "real", 0.5),
        ("logistic", "none", 0.8),
        ("logistic", "real", 1.0),
        ("softmax", "whole", 1.0),
        ("poisson", "none", 1.0),
        ("absolute", "none", 0.8),
    ],
)
def test_coarse_gradients(loss, weighting, subsample):
    kind, params, target = LOSSES[loss]
    X, signal = table(50_001)
    check(kind, X, target(signal), params | {"subsample": subsample}, sample_weight=weights(weighting, len(X)))


@pytest.mark.parametrize("share", [0.5, 0.12, 0.02, 0.002])
def test_each_coarse_format_and_the_fine_one_for_rare_classes(share):
    X, signal = table(COARSE_ROWS)
    check(BoostedTreesClassifier, X, signal > np.quantile(signal, 1 - share), {"learning_rate": 0.05})


@pytest.mark.parametrize("outlier", [200, 1e5])
def test_heavy_tails(outlier):
    X, y = table(COARSE_ROWS)
    y[:2] = outlier, -outlier
    check(BoostedTreesRegressor, X, y)


@pytest.mark.sanitized
@pytest.mark.parametrize("sign", [1, -1])
def test_a_bin_that_takes_every_row_at_the_largest_step(use_gpu, sign):
    """The sums in shared memory have no bit to spare for this."""
    use_gpu(resident_blocks=1)
    X = np.zeros((70_000, 2))
    y = np.full(70_000, sign * 1.0)
    X[-30:, 0] = 1
    X[::2, 1] = 1
    y[:100] = -sign * 60
    y[-30:] = -sign * 500
    check(BoostedTreesRegressor, X, y, {"n_estimators": 2})
    check(BoostedTreesClassifier, X, np.arange(len(X)) % 70 == (sign > 0), {"n_estimators": 2})


@pytest.mark.parametrize(
    "rows", [2, 7, 9, 255, 257, 513, 1023, 1024, 1025, 2047, 2048, 2049, 4095, 4096, 4097, COARSE_ROWS - 1, COARSE_ROWS]
)
def test_rows_on_either_side_of_each_block(rows):
    X, signal = table(rows)
    params = {"n_estimators": 2, "max_leaf_nodes": 5, "min_samples_leaf": 1}
    check(BoostedTreesClassifier, X[["a", "b", "few"]], signal > np.median(signal), params)
    check(BoostedTreesRegressor, X[["a", "b"]], signal, params | {"subsample": 0.6})


@pytest.mark.parametrize("rows", [400, COARSE_ROWS])
@pytest.mark.parametrize("columns", [1, 16, 17, 32, 33, 70])
def test_columns_on_either_side_of_each_group(rows, columns):
    X = np.random.default_rng(0).normal(size=(rows, columns)).astype(np.float32)
    y = X @ np.linspace(1, 2, columns)
    check(BoostedTreesRegressor, X, y, {"n_estimators": 1, "max_leaf_nodes": 20})


@pytest.mark.parametrize(
    "params",
    [
        {"splitter": "random"},
        {"splitter": "random", "l1_regularization": 1.0},
        {"max_features": 0.4},
        {"l1_regularization": 3.0},
        {"l2_regularization": 0.0, "min_samples_leaf": 1},
        {"min_split_gain": 8.0},
        {"min_samples_leaf": 300},
        {"min_samples_leaf": 800},
        {"max_depth": 1},
        {"max_depth": 3, "max_leaf_nodes": None},
        {"max_leaf_nodes": 2},
        {"max_bins": 2},
        {"features_per_path": 2},
        {"monotonic_cst": {"a": 1, "b": -1, "steps": -1}},
        {"interaction_cst": [["a", "few"], ["b", "many"]], "max_features": 0.5},
        {"interaction_cst": "pairwise", "target_statistics": True},
        {"ignored_features": ["a"]},
        {"offset_column": "c"},
        {"subsample": 0.0001},
        {"early_stopping": True, "n_estimators": 30, "n_iter_no_change": 2, "learning_rate": 1.0},
        {"early_stopping": True, "scoring": "neg_mean_absolute_error"},
    ],
    ids=str,
)
def test_settings(params):
    check(BoostedTreesRegressor, *table(1500), params)


@pytest.mark.sanitized
@pytest.mark.parametrize("leaves", [256, 257, None])
def test_trees_too_large_for_one_batch_or_for_shared_memory(leaves):
    X, y = table(1500)
    params = {"n_estimators": 1, "max_leaf_nodes": leaves, "min_samples_leaf": 2, "l2_regularization": 0.0}
    model = check(BoostedTreesRegressor, X[["a", "few"]], y, params, sample_weight=weights("real", 1500))
    assert len(np.unique(model.apply(X[["a", "few"]]))) >= (leaves or 300)


@pytest.mark.parametrize("histogram_bytes", [1, 100_000, 300_000])
def test_too_little_room_to_keep_every_histogram(use_gpu, histogram_bytes):
    use_gpu(resident_blocks=400, histogram_bytes=histogram_bytes)
    check(BoostedTreesRegressor, *table(5000), {"max_leaf_nodes": 40, "min_samples_leaf": 60, "n_estimators": 2})


@pytest.mark.sanitized
@pytest.mark.parametrize("levels", [1, 2, 16, 17, 255, 256])
def test_numbers_of_levels(levels):
    rng = np.random.default_rng(levels)
    codes = rng.permutation(np.arange(4000) % levels)
    X = pd.DataFrame({"level": pd.Categorical(codes), "empty": np.nan, "noise": rng.normal(size=4000)})
    check(BoostedTreesRegressor, X, rng.normal(size=levels)[codes] + 0.1 * X["noise"], {"n_estimators": 2})


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_callback_that_changes_the_learning_rate(loss):
    rates = []

    def halve(progress):
        rates.append(progress.learning_rate)
        progress.set_learning_rate(progress.learning_rate / 2)

    check(BoostedTreesRegressor, *table(500), {"loss": loss, "callbacks": [halve]})
    assert rates == 2 * [0.3, 0.15, 0.075]


def test_ties_between_features_and_cuts():
    X = np.tile(np.arange(64.0)[:, None] % 8, (1, 40))
    check(BoostedTreesRegressor, X, np.isin(X[:, 0], [0, 7]) * 1.0, {"min_samples_leaf": 1})


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_several_outputs(vector_leaves):
    X, signal = table(900)
    params = {"vector_leaves": vector_leaves, "subsample": 0.8, "early_stopping": True}
    check(BoostedTreesClassifier, X, np.digitize(signal, [0, 0.5, 1]), params)
    check(BoostedTreesRegressor, X, np.column_stack([signal, X["a"]]), params)


@pytest.mark.sanitized
@pytest.mark.parametrize("weighting", ["none", "whole", "real"])
@pytest.mark.parametrize("params", [{"subsample": 0.7, "l1_regularization": 0.1}, {"callbacks": [id]}], ids=len)
def test_vector_leaves_of_many_classes(weighting, params):
    X, signal = table(2500)
    y = np.digitize(signal, np.linspace(-1, 2, 11))
    params = params | {"vector_leaves": True, "early_stopping": True}
    check(BoostedTreesClassifier, X, y, params, sample_weight=weights(weighting, len(X)))


def test_vector_leaves_too_many_for_shared_memory():
    X, signal = table(1500)
    params = {"vector_leaves": True, "n_estimators": 1, "max_leaf_nodes": 400, "min_samples_leaf": 1}
    model = check(BoostedTreesClassifier, X[["a", "c"]], signal.argsort() % 3, params | {"l2_regularization": 0.0})
    assert model.ensemble_.trees[0].n_leaves > 385


@pytest.mark.parametrize("histogram_bytes", [1, 3_000_000])
def test_more_classes_than_grow_at_once(use_gpu, histogram_bytes):
    use_gpu(histogram_bytes=histogram_bytes)
    X, signal = table(900)
    check(BoostedTreesClassifier, X, np.digitize(signal, [-0.5, 0, 0.5, 1]), {"n_estimators": 2, "subsample": 0.9})


@pytest.mark.sanitized
@pytest.mark.parametrize("weighting", ["none", "real"])
@pytest.mark.parametrize(
    ("loss", "params"),
    [
        (losses.SquaredError(), {"monotone": (1, 0, 0, 0, 0, 0, 0)}),
        (losses.SoftmaxLoss(3), {}),
        (losses.SoftmaxLoss(3), {"vector_leaves": True}),
        (losses.AbsoluteError(), {}),
    ],
    ids=str,
)
def test_given_splits_get_the_cpus_leaves(loss, params, weighting):
    """They were grown on other rows and bins, and a last round is grown anew."""

    def fold_of(n_rows, seed):
        X, signal = table(n_rows, seed)
        values = X.astype(float).to_numpy()
        rows = Rows(values, np.digitize(signal, [0, 1]) * 1.0, weights(weighting, n_rows))
        is_held_out = np.arange(n_rows) % 5 == 0
        whole = Fold(loss, 1.0, rows, bin_table(values, np.arange(7) >= 5, 255, None, 1))
        return whole.divided(Split(~is_held_out, is_held_out), features=False)

    params = BoosterParams(n_estimators=2, max_leaf_nodes=12, min_samples_leaf=5, subsample=0.7, **params)
    splits = Splits(train_booster(fold_of(500, 0), params).ensemble, learning_rate=0.05)
    on_cpu, on_gpu = (
        train_booster(fold_of(2500, 1), replace(params, n_estimators=3, device=device), splits=splits)
        for device in ("cpu", "cuda")
    )
    assert dict(contents(replace(on_gpu, seconds=0))) == dict(contents(replace(on_cpu, seconds=0)))


def test_survival_and_derived_features():
    X, signal = table(900)
    params = {"derived_features": [["linear", "a", "b", "c"], ["ratio", "a", "c"]]}
    check(aranya.BoostedTreesSurvival, X, np.exp(-signal).round(1), params, event=X["steps"] > 1)


def test_ranking():
    X, signal = table(600)
    check(BoostedTreesRanker, X, np.digitize(signal, [0.5, 1.5]), groups=np.arange(600) // 20)


def test_offsets_and_a_warm_start():
    X, y = table(800)
    params = PLAIN | {"warm_start": True}
    models = [BoostedTreesRegressor(**params, device=device).fit(X, y, offset=y / 3) for device in ("cpu", "cuda")]
    assert_same(*(model.set_params(n_estimators=5).fit(X, y, offset=y / 3) for model in models))


@pytest.mark.parametrize("kind", [BoostedTreesClassifier, BoostedTreesRegressor])
def test_true_defaults(kind):
    X, signal = table(150)
    fresh, truth = table(500, seed=1)
    columns = ["a", "few"]
    y, truth = (values > 0.5 if kind is BoostedTreesClassifier else values for values in (signal, truth))
    model = check(kind, X[columns], y, base={"random_state": 0})
    assert model.score(fresh[columns], truth) > (0.55 if kind is BoostedTreesClassifier else 0.05)


QUICK_SEARCH = {"max_leaf_nodes": 3, "learning_rate": 0.8, "n_iter_no_change": 2, "random_state": 0}


def test_a_search_for_several_classes_and_its_frozen_twin():
    X, signal = table(400)
    y = np.digitize(signal, [0, 1])
    model = check(BoostedTreesClassifier, X[["a", "c", "many"]], y, base=QUICK_SEARCH)
    check(BoostedTreesClassifier, X[["a", "c", "many"]], y, base=model.frozen().get_params() | {"device": "cpu"})


def test_a_search_for_a_forecast():
    X, signal = table(400)
    X = X[["a", "few"]].assign(day=pd.date_range("2020-01-01", periods=len(X), freq="3D"))
    model = check(BoostedTreesRegressor, X, signal + np.linspace(10, 30, len(X)), base=QUICK_SEARCH)
    assert model.choices_["trend"]


@pytest.mark.sanitized
@pytest.mark.parametrize("seed", range(12))
def test_random_settings(seed):
    rng = np.random.default_rng(seed)
    kind, params, target = LOSSES[rng.choice(list(LOSSES))]
    X, signal = table(rng.choice([rng.integers(50, 3000), 40_000], p=[0.8, 0.2]), seed)
    choices = {
        "max_leaf_nodes": [3, 9, 30],
        "max_depth": [None, 4],
        "min_samples_leaf": [1, 20],
        "l1_regularization": [0.0, 0.5],
        "l2_regularization": [0.0, 10.0],
        "subsample": [1.0, 0.5],
        "max_features": [1.0, 0.5],
        "splitter": ["best", "random"],
        "max_bins": [7, 255],
        "early_stopping": [False, True],
        "monotonic_cst": [None, None if params.get("n_estimators") else {"c": 1}],
    }
    params = (
        params | {name: options[rng.integers(len(options))] for name, options in choices.items()} | {"n_estimators": 2}
    )
    check(kind, X, target(signal), params, sample_weight=weights(rng.choice(["none", "whole", "real"]), len(X)))


def test_a_saved_model_opens_and_predicts_with_no_gpu(tmp_path, monkeypatch):
    X, y = table(300)
    model = check(BoostedTreesRegressor, X, y)
    model.save(tmp_path / "model.aranya")
    monkeypatch.setattr("aranya.cuda.gpu.gpu_of_process", None)
    np.testing.assert_array_equal(aranya.load(tmp_path / "model.aranya").predict(X), model.predict(X))
