"""A fit on a cluster gives the model that one machine would."""

import copy

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from clusters import EDGES, PLAIN, LogCosh, assert_same, fit_both, mixed, numbers, spread
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_plain_boosting(client, workers):
    X, y = numbers()
    fitted, local = fit_both(client, BoostedTreesRegressor(**PLAIN), X, y, workers)
    assert_same(fitted, local, X)
    assert_allclose(fitted.train_loss_, local.train_loss_)
    assert fitted.get_params() == local.get_params()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_table_large_enough_for_sampled_bins_and_narrow_histograms(client, class_weight):
    X, y = numbers(230_000)
    model = BoostedTreesClassifier(**PLAIN, max_leaf_nodes=63, class_weight=class_weight).set_params(n_estimators=3)
    assert_same(*fit_both(client, model, X.astype("f4"), y > 0.4, edges=[90_000, 90_007]), X[:5000])


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "absolute_error"},
        {"loss": "quantile", "quantile": [0.1, 0.9], "subsample": 0.7},
        {"loss": "huber"},
        {"loss": "poisson", "max_features": 0.5},
        {"monotonic_cst": [1, 0, 0, 0, -1], "interaction_cst": [[0, 1]], "l1_regularization": 0.5},
        {"max_leaf_nodes": None, "min_samples_leaf": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_losses_and_constraints(client, settings, weighted):
    X, y = numbers()
    weights = {"sample_weight": np.random.default_rng(0).random(len(y))} if weighted else {}
    model = BoostedTreesRegressor(**PLAIN | {"n_estimators": 3} | settings)
    assert_same(*fit_both(client, model, X, np.exp(y / 2).round(1), **weights), X)


def test_a_custom_loss(client):
    X, y = numbers()
    fitted, local = fit_both(client, BoostedTreesRegressor(**PLAIN | {"n_estimators": 2}, loss=LogCosh()), X, y, 2)
    assert_allclose(fitted.predict(X), local.predict(X), atol=1e-7)  # as near as its line search goes


@pytest.mark.parametrize("kind", ["tiny", "equal", "whole on one worker", "zero on one worker"])
def test_weights_are_scaled_and_dropped_as_a_whole(client, kind):
    X, y = numbers()
    row = np.arange(len(y))
    draws = np.random.default_rng(0).random(len(y))
    weights = {
        "tiny": np.where(row < 100, 1e-3, 1e-5),
        "equal": np.where(draws < 0.2, 0, 0.25),
        "whole on one worker": np.where(row < 100, 2.5, row % 3 + 1),
        "zero on one worker": np.where((row < 100) | (row == 700), 0, row % 3),
    }[kind]
    assert_same(*fit_both(client, BoostedTreesRegressor(**PLAIN | {"subsample": 0.6}), X, y, sample_weight=weights), X)


def test_partitions_that_lack_classes_and_levels(client):
    X, y = mixed()
    labels = pd.Series(np.where(y.index > 1400, "late", np.where(y > 0, "up", "down")))
    fitted, local = fit_both(client, BoostedTreesClassifier(**PLAIN, categorical_features=["open"]), X, labels)
    assert_same(fitted, local, X)
    assert_array_equal(fitted.predict(X), local.predict(X))


def test_default_settings_with_target_statistics_and_intervals(client, rows_stay):
    X, y = mixed()
    model = BoostedTreesRegressor(learning_rate=0.9, n_iter_no_change=1, max_leaf_nodes=4, random_state=0)
    fitted, local = fit_both(client, model, X, y, 2)
    assert "mean target by shop" in fitted.choices_["derived_features"]
    assert_same(fitted, local, X)
    assert_array_equal(fitted.schema_.encode(X), local.schema_.encode(X))
    assert_allclose(fitted.validation_loss_, local.validation_loss_)
    assert_allclose(fitted.predict_interval(X), local.predict_interval(X))


@pytest.mark.parametrize("kind", ["frame", "sparse classes", "ranking", "validation set"])
def test_the_defaults_share_out_their_boosters_on_a_small_table(client, kind, caplog):
    (X, y) = mixed(900)
    rng = np.random.default_rng(0)
    estimator = BoostedTreesRegressor
    more = {}
    if kind == "sparse classes":
        X = scipy.sparse.csr_array(np.nan_to_num(numbers(900)[0]).clip(0))
        y = np.digitize(y, [0, 1])
        estimator = BoostedTreesClassifier
        more = {"sample_weight": rng.integers(3, size=900)}
    elif kind == "ranking":
        estimator = BoostedTreesRanker
        y = np.digitize(y, [0, 1])
        more = {"groups": rng.integers(60, size=900)}
    elif kind == "validation set":
        more = dict(zip(("X_val", "y_val"), mixed(900, 1), strict=True))
    with caplog.at_level("INFO", "aranya.dask"):
        fitted, local = fit_both(client, estimator(n_iter_no_change=5, random_state=0), X, y, **more)
    assert_array_equal(fitted.model_.raw(X), local.model_.raw(X))
    assert fitted.choices_ == local.choices_
    assert caplog.records[-1].args[1] < 100  # exchanges, where each tree would take several


@pytest.mark.parametrize("grouped", [False, True])
def test_early_stopping_by_a_scorer(client, grouped):
    X, y = numbers()
    groups = {"groups": np.random.default_rng(0).integers(90, size=len(y)) * 7} if grouped else {}
    model = BoostedTreesClassifier(n_estimators=12, scoring="roc_auc", n_iter_no_change=2, random_state=0)
    fitted, local = fit_both(client, model, X, y > 0, **groups)
    assert_same(fitted, local, X)
    assert_allclose(fitted.validation_loss_, local.validation_loss_)


def test_validation_rows_and_offsets_partitioned_otherwise_than_the_table(client):
    (X, y) = numbers()
    (X_val, y_val) = numbers(300, 1)
    more = {"offset": y / 3, "X_val": X_val, "offset_val": y_val / 3, "sample_weight_val": np.arange(300) % 3}
    model = BoostedTreesRegressor(n_estimators=10, max_leaf_nodes=6, random_state=0)
    table = da.from_array(X, (400, 2))
    targets = dd.from_pandas(pd.Series(y), 7)
    fitted = aranya.dask.fit(clone(model), table, targets, y_val=da.from_array(y_val, 70), client=client, **more)
    local = model.fit(X, y, y_val=y_val, **more)
    assert_allclose(fitted.predict(X, offset=0), local.predict(X, offset=0), rtol=0, atol=1e-9)
    assert_allclose(fitted.validation_loss_, local.validation_loss_)


@pytest.mark.parametrize("shuffled", [False, True])
def test_queries_that_span_partitions(client, shuffled):
    X, y = numbers()
    random = np.random.default_rng(0)
    queries = np.char.add("q", (random.integers(40, size=len(y)) if shuffled else np.arange(len(y)) // 37).astype(str))
    more = {"groups": queries, "sample_weight": (random.random(len(y)) < 0.9) * 1.0}
    model = BoostedTreesRanker(n_estimators=6, early_stopping=True, subsample=0.8, random_state=0)
    fitted, local = fit_both(client, model, X, np.digitize(y, [0, 1]), **more)
    assert_same(fitted, local, X)
    assert_allclose(fitted.validation_loss_, local.validation_loss_)


def test_sparse_partitions(client):
    X, y = numbers()
    X = scipy.sparse.csr_array(np.where(np.abs(X) < 0.7, 0, X))
    assert_same(*fit_both(client, BoostedTreesRegressor(**PLAIN), X, y), X)


def test_warm_start(client):
    X, y = mixed()
    model = BoostedTreesClassifier(**PLAIN | {"subsample": 0.7}, warm_start=True).fit(X, y > 0)
    aranya.dask.fit(model.set_params(n_estimators=12), spread(client, X, EDGES), y > 0, client=client)
    assert_same(model, clone(model).fit(X, y > 0), X)


def test_a_warm_start_on_more_rows_with_target_encodings(client):
    X, y = mixed()
    first = BoostedTreesRegressor(**PLAIN, target_statistics=True).fit(X[::2], y[::2])
    assert any(feature.sees_target for feature in first.schema_.derived)
    first.set_params(warm_start=True, n_estimators=12)
    local = copy.deepcopy(first).fit(X, y)
    aranya.dask.fit(first, spread(client, X, EDGES), y, client=client)
    assert_same(first, local, X)


def test_a_frame_of_unknown_length(client, tmp_path):
    X, y = mixed()
    dd.from_pandas(X.assign(y=y), 12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame = frame[frame.shop != "s7"]
    kept = X.shop != "s7"
    model = BoostedTreesRegressor(**PLAIN | {"subsample": 0.7})
    fitted = aranya.dask.fit(clone(model), frame.drop(columns="y"), frame.y, client=client)
    assert_same(fitted, model.fit(X[kept], y[kept]), X)


def test_an_unseeded_fit_draws_one_seed_for_all(client):
    X, y = numbers()
    model = BoostedTreesRegressor(**PLAIN | {"subsample": 0.5, "random_state": None})
    np.random.seed(3)
    first, second = (aranya.dask.fit(clone(model), spread(client, X, EDGES), y, client=client) for _ in range(2))
    np.random.seed(3)
    assert_same(first, model.fit(X, y), X)
    assert first.model_.history.seed != second.model_.history.seed


@pytest.mark.parametrize(
    "model",
    [
        aranya.RandomForestClassifier(45, max_depth=6, oob_score=True, class_weight="balanced"),
        aranya.ExtraTreesRegressor(2),
        aranya.BaggingRegressor(n_estimators=7, max_features=0.6),
    ],
    ids=lambda model: type(model).__name__,
)
def test_forests_and_bagging(client, model):
    X, y = mixed()
    y = y > 0 if hasattr(model, "predict_proba") else y
    fitted, local = fit_both(client, model.set_params(random_state=0), X, y, sample_weight=np.arange(len(y)) % 3 + 1)
    assert_array_equal(fitted.ensemble_.trees.threshold, local.ensemble_.trees.threshold)
    assert_same(fitted, local, X)
    assert getattr(fitted, "oob_score_", None) == getattr(local, "oob_score_", None)


def test_a_forests_warm_start_and_its_warning(client):
    X, y = numbers()
    model = aranya.RandomForestRegressor(2, warm_start=True, random_state=0).fit(X, y)
    table = spread(client, X, EDGES)
    aranya.dask.fit(model.set_params(n_estimators=5), table, y, client=client)
    with pytest.warns(UserWarning, match="does not fit new trees") as caught:
        aranya.dask.fit(model, table, y, client=client)
    assert caught.pop(UserWarning).filename == __file__
    assert_same(model, clone(model).fit(X, y), X)


def test_bagging_of_another_kind_of_estimator(client):
    X, y = numbers()
    X = np.nan_to_num(X)
    assert_same(*fit_both(client, aranya.BaggingRegressor(Ridge(), 4, random_state=0), X, y), X)


@pytest.mark.parametrize("labels", [False, True])
def test_several_targets_with_vector_leaves(client, labels):
    X, y = numbers()
    Y = np.column_stack([y, np.nan_to_num(X[:, 1]) * 1000])
    kind = BoostedTreesClassifier if labels else BoostedTreesRegressor
    fitted, local = fit_both(
        client, kind(**PLAIN | {"subsample": 0.8}, vector_leaves=True), X, Y > 0.4 if labels else Y
    )
    assert_same(fitted, local, X)
    lazy = (aranya.dask.predict_proba if labels else aranya.dask.predict)(fitted, da.from_array(X, (300, -1)))
    assert_allclose(lazy.compute(), local.predict_proba(X) if labels else local.predict(X), atol=1e-9)


def test_text_and_derived_features_that_the_defaults_choose(client, rows_stay):
    rng = np.random.default_rng(0)
    words = rng.choice([f"{first}{second}word" for first in "abcdefgh" for second in "abcdefgh"], (900, 6))
    X = pd.DataFrame(np.exp(rng.normal(size=(900, 2))), columns=["a", "b"]).assign(note=[*map(" ".join, words)])
    y = np.sign(np.sin(3 * np.log(X.a / X.b))) + (words == "abword").any(axis=1) * 2
    model = BoostedTreesRegressor(
        max_leaf_nodes=4, learning_rate=0.8, splitter="best", n_iter_no_change=1, random_state=0
    )
    fitted, local = fit_both(client, model, X, y, workers=2)
    assert {'"abword" in note'} < set(local.choices_["derived_features"]) and local.choices_["members"][0][
        "derived_features"
    ]
    assert_same(fitted, local, X)
    requests = [["linear", "a", "b"], ["product", "a", "b"]]
    assert_same(*fit_both(client, BoostedTreesRegressor(**PLAIN, derived_features=requests), X, y + X.a - X.b), X)


@pytest.mark.parametrize(("name", "value"), [("time_limit", 5), ("callbacks", [print])])
def test_what_needs_one_machine_is_refused(client, name, value):
    with pytest.raises(ValueError, match=f"{name} can't be used on a cluster"):
        fit_both(client, BoostedTreesRegressor(**{name: value}), *numbers())


def test_a_refit_with_a_plain_objective_and_several_metrics(client):
    (X, y) = numbers()
    (X_val, y_val) = numbers(300, 1)
    X, X_val = (pd.DataFrame(part).rename(columns=str) for part in (X, X_val))
    X["shop"] = "old"
    X_val["shop"] = ["old", "new"] * 150
    y_val = y_val + (X_val.shop == "new").to_numpy()
    model = BoostedTreesRegressor(
        loss=lambda y, raw: (raw - y, 1.0), scoring=["loss", "r2"], refit=True, n_estimators=8, random_state=0
    )
    table = dd.from_pandas(X, 3)
    more = {"X_val": X_val, "y_val": y_val}
    fitted = aranya.dask.fit(clone(model), table, da.from_array(y, 400), client=client, **more)
    assert_same(fitted, model.fit(X, y, **more), X_val)
    assert_allclose(fitted.validation_scores_["r2"], model.validation_scores_["r2"])
