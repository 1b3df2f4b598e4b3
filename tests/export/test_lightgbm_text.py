"""LightGBM loads each export, and agrees with `predict`."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
import zoo
from numpy.testing import assert_allclose

import aranya
from aranya.export import to_lightgbm


def frames():
    """Training rows, their signal, and new rows with unseen levels."""
    X, signal = zoo.mixed_frame(600)
    X = X.drop(columns="day").rename(columns={"size": "size in m", "count": 'a "count",\n[b]'})
    X["grade"] = pd.cut(X["size in m"], [-9, -1, 0, 1, 9], labels=["low", "fair", "good", "high"])
    new = X[400:].copy()
    new.loc[::7, "shop"] = "new shop"
    new.loc[::9, "shop"] = None
    return X[:400], signal[:400], new.astype({"colour": "category", "shop": "category"})


def assert_agrees(model, X, **options):
    booster = lightgbm.Booster(model_str=to_lightgbm(model))
    expected = zoo.scores(model, X) if not options else model.predict(X, **options)
    expected = expected[:, 1] if model.model_.is_binary else expected
    assert_allclose(booster.predict(X, num_threads=1), expected, rtol=1e-12, atol=1e-9)
    return booster


@zoo.each([kind for kind in zoo.ALL if kind is not aranya.AdaBoostRegressor])
def test_every_estimator(kind):
    X, signal, new = frames()
    assert_agrees(zoo.fit(kind, X, zoo.target(kind, signal)), new)


@zoo.each(zoo.CLASSIFIERS)
def test_several_classes(kind):
    X, signal, new = frames()
    assert_agrees(zoo.fit(kind, X, np.digitize(signal, [2, 3, 4])), new)


@pytest.mark.parametrize(
    "params",
    [
        {"target_statistics": True, "derived_features": False},
        {"n_estimators": "auto", "derived_features": False},
        {"loss": "poisson"},
        {"loss": "quantile", "quantile": 0.8},
        {"monotonic_cst": {"grade": 1}},
        {"min_split_gain": 1e9},
    ],
    ids=str,
)
def test_encodings_links_and_ordered_categories(params):
    X, signal, new = frames()
    model = zoo.fit(aranya.BoostedTreesRegressor, X, np.exp(signal / 3), **params)
    if params.get("target_statistics"):
        assert model.ensemble_.trees.feature.max() >= X.shape[1]
    assert_agrees(model, new)


def test_several_targets_and_an_offset():
    X, signal, new = frames()
    assert_agrees(zoo.fit(aranya.BoostedTreesRegressor, X, np.column_stack([signal, -signal])), new)
    assert_agrees(zoo.fit(aranya.BoostedTreesClassifier, X, np.column_stack([signal > 2, signal > 4]) * 1), new)
    assert_agrees(zoo.make(aranya.BoostedTreesRegressor).fit(X, signal, offset=signal / 2), new, offset=0)


def test_an_array_with_categories_infinities_and_values_on_thresholds():
    X, signal = zoo.numbers(400)
    X[:, 3] = np.random.default_rng(0).choice([0, 3, 40, 1000], 400)
    X[::4, 1] = np.nan
    model = zoo.fit(
        aranya.BoostedTreesRegressor, X, signal + X[:, 3] % 3 + 3 * np.isnan(X[:, 1]), categorical_features=[3]
    )
    trees = model.ensemble_.trees
    X[:, 0] = np.resize(trees.threshold[trees.feature == 0], 400)
    X[:5, 3] = [1, -1, np.nan, 5000, 2]
    X[5:7, 1] = [np.inf, -np.inf]
    assert_agrees(model, X)


def test_lightgbms_tools_and_our_import_read_it(tmp_path):
    X, signal, new = frames()
    model = zoo.fit(aranya.BoostedTreesRegressor, X, signal, target_statistics=False)
    booster = assert_agrees(model, new)
    assert_allclose(
        booster.predict(new, pred_contrib=True)[:, :-1], aranya.explain.shap_values(model, new).values, atol=1e-9
    )
    assert booster.feature_name()[0] == "size_in_m"
    assert len(booster.trees_to_dataframe()) == len(model.ensemble_.trees.left)
    booster.save_model(tmp_path / "again.txt")
    assert_allclose(
        aranya.import_model(tmp_path / "again.txt").predict(new.set_axis(booster.feature_name(), axis=1)),
        model.predict(new),
    )


def test_imported_models():
    X, signal = zoo.numbers(400)
    X[:, 3] = np.arange(400) % 7
    X[::5, 0] = 0
    signal += 3 * (X[:, 3] % 2)
    ours = lightgbm.LGBMRegressor(n_estimators=5, zero_as_missing=True, verbose=-1, n_jobs=1)
    theirs = xgboost.XGBClassifier(n_estimators=5, missing=0.0, n_jobs=1)
    peers = [ours.fit(X, signal, categorical_feature=[3]), theirs.fit(X, signal > 1)]
    X[:4, 3] = [-1, 9, 1.5, np.nan]
    for peer in peers:
        assert_agrees(aranya.import_model(peer), X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"derived_features": [("product", "x1", "x2")]}, "'x1 × x2'.*derived_features=False"),
        ({"loss": "poisson", "exposure": "x3"}, "exposure column 'x3'.*offset="),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, "link 'sorted'.*each quantile"),
        ({"categorical_features": ["x3"]}, None),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(params, message):
    X, signal = zoo.numbers()
    X[:, 3] = np.arange(200) % 4 + 0.5
    table = pd.DataFrame(X).add_prefix("x") if message else X
    with pytest.raises(ValueError, match=message or "whole numbers.*on a frame"):
        to_lightgbm(zoo.fit(aranya.BoostedTreesRegressor, table, np.exp(signal / 3), **params))
