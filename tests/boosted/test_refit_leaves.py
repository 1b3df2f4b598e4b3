"""`refit_leaves`: the same splits, with leaves from other rows."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor, BoostedTreesSurvival

SPLIT_FIELDS = ("sizes", "left", "right", "feature", "threshold", "missing_left", "category_counts", "categories")


def table(n_rows=600, seed=0, n_shops=6):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    shops = rng.integers(n_shops, size=n_rows)
    y = X.a + X.b * (X.c > 0) + np.sin(shops) + 0.3 * rng.normal(size=n_rows)
    X["shop"] = [f"s{shop}" for shop in shops]
    X.loc[rng.random(n_rows) < 0.1, "b"] = np.nan
    return X, y.to_numpy()


def sales(days=300, level=50.0):
    rng = np.random.default_rng(0)
    day = np.arange(days).repeat(3)
    store = np.tile(np.arange(3), days)
    X = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "store": store.astype(str)})
    return X, level + 10 * store + 5 * (day % 7 == 0) + 0.05 * day + rng.normal(size=len(day))


def raw(model, X, offset=None):
    return model.model_.raw(X, offset)


def assert_same_splits(copy, model, X):
    for name in SPLIT_FIELDS:
        np.testing.assert_array_equal(getattr(copy.ensemble_.trees, name), getattr(model.ensemble_.trees, name))
    np.testing.assert_array_equal(copy.apply(X), model.apply(X))


def assert_reproduces(model, X, y, **more):
    offset = more.get("offset")
    copy = model.fit(X, y, **more).refit_leaves(X, y, **more)
    assert_same_splits(copy, model, X)
    np.testing.assert_allclose(raw(copy, X, offset), raw(model, X, offset), atol=1e-4)
    return copy


@pytest.fixture(scope="module")
def default_model():
    return BoostedTreesRegressor(random_state=0).fit(*table())


def test_leaves_are_those_of_a_naive_booster():
    model = BoostedTreesRegressor(n_estimators=8, learning_rate=0.3, l2_regularization=2.0).fit(*table())
    X, y = table(60, seed=1, n_shops=9)  # few enough to leave leaves empty, and with new shops
    expected = np.full(len(y), y.mean())
    for leaves in model.apply(X).T:
        expected += 0.3 * (np.bincount(leaves, y - expected) / (np.bincount(leaves) + 2))[leaves]
    copy = model.refit_leaves(X, y)
    assert_same_splits(copy, model, X)
    np.testing.assert_allclose(copy.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (BoostedTreesRegressor(l1_regularization=0.5, monotonic_cst={"a": 1}), lambda y: y),
        (BoostedTreesRegressor(loss="poisson"), lambda y: np.exp(y / 2).round()),
        (BoostedTreesRegressor(loss="quantile", quantile=[0.1, 0.9]), lambda y: y),
        (BoostedTreesRegressor(loss="huber", offset_column="c"), lambda y: y),
        (BoostedTreesRegressor(derived_features=[["linear", "a", "b", "c"], ["ratio", "a", "c"]]), lambda y: y),
        (BoostedTreesRegressor(), lambda y: np.column_stack([y, 100 * y**2])),
        (BoostedTreesClassifier(class_weight="balanced"), lambda y: np.where(y > 1, "yes", "no")),
        (BoostedTreesClassifier(vector_leaves=False), lambda y: np.digitize(y, [-1, 1])),
        (BoostedTreesClassifier(vector_leaves=True), lambda y: np.digitize(y, [-1, 1])),
        (BoostedTreesClassifier(), lambda y: np.column_stack([y > 0, y > 1]) * 1),
    ],
)
def test_a_plain_model_is_reproduced_on_its_own_rows(model, target):
    X, y = table()
    assert_reproduces(model.set_params(n_estimators=10), X, target(y))


def test_weights_offsets_queries_and_events_are_read():
    X, y = table()
    rows = np.arange(len(y))
    assert_reproduces(BoostedTreesRegressor(n_estimators=10), X, y, sample_weight=rows % 3, offset=rows / 300)
    assert_reproduces(BoostedTreesRanker(n_estimators=10), X, np.digitize(y, [0, 1]), groups=rows % 40)
    survival = BoostedTreesSurvival(n_estimators=10)
    assert_reproduces(survival, X, np.exp(-y), event=rows % 4 > 0)
    slower = survival.refit_leaves(X, 2 * np.exp(-y), event=rows % 4 > 0)
    np.testing.assert_allclose(slower.predict_survival(X, [2, 4]), survival.predict_survival(X, [1, 2]), atol=1e-4)


def test_sparse_tables_infinities_and_trees_with_no_split():
    X, y = table()
    numbers = X[["a", "c"]].to_numpy()
    assert_reproduces(BoostedTreesRegressor(n_estimators=5), scipy.sparse.csr_array(numbers.clip(0)), y)
    assert_reproduces(BoostedTreesRegressor(n_estimators=5), np.where(numbers < 0, -np.inf, numbers), y)
    assert_reproduces(BoostedTreesRegressor(n_estimators=5), np.zeros_like(numbers), y)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.3, 0.8)])
def test_each_member_of_a_blend_has_its_own_rates_and_penalties(shares):
    members = [
        {"n_estimators": 7, "learning_rate": 0.4, "l2_regularization": 9.0, "refitted_rounds": 3, "share": shares[0]},
        {"n_estimators": 12, "learning_rate": 0.1, "max_leaf_nodes": 4, "share": shares[1]},
    ]
    X, y = table()
    assert_reproduces(BoostedTreesClassifier(members=members, random_state=0), X, np.digitize(y, [-1, 1]))


def test_target_encodings_and_text_scores_are_reproduced():
    X, y = table(1500, n_shops=300)
    X["note"] = [
        f"a {'good' if value > 0 else 'poor'} day number {row % 97} of {row % 13}" for row, value in enumerate(y)
    ]
    model = BoostedTreesRegressor(n_estimators=15, target_statistics=True, text_features=["note"], random_state=0)
    assert_reproduces(model, X, y)
    assert {"level statistic", "text score"} <= {feature.tag for feature in model.schema_.derived}


def test_old_rows_among_new_ones_do_not_leak_their_targets():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=9000), "noise": rng.integers(1000, size=9000).astype(str)})
    y = X.x.to_numpy() + rng.normal(size=9000)
    model = BoostedTreesRegressor(n_estimators=40, target_statistics=True, random_state=0).fit(X[:3000], y[:3000])
    for rows in (slice(3500), slice(1000, 3000), slice(3000, 6000)):
        assert model.refit_leaves(X[rows], y[rows]).score(X[6000:], y[6000:]) > model.score(X[6000:], y[6000:]) - 0.03


def test_an_encoded_category_follows_a_change_in_its_effect():
    X, y = table(9000, n_shops=400)
    model = BoostedTreesRegressor(n_estimators=40, target_statistics=True, random_state=0).fit(X[:3000], y[:3000])
    copy = model.refit_leaves(X[3000:6000], 20 - y[3000:6000])
    assert copy.score(X[6000:], 20 - y[6000:]) > model.score(X[6000:], y[6000:]) - 0.03


def test_an_encoding_that_no_longer_holds_loses_its_effect():
    X, y = table(9000, n_shops=400)
    model = BoostedTreesRegressor(n_estimators=40, target_statistics=True, random_state=0).fit(X[:3000], y[:3000])
    shops = X.shop.str[1:].astype(int).to_numpy()
    y = y - np.sin(shops) + np.random.default_rng(1).normal(size=400)[shops]
    predictions = model.refit_leaves(X[3000:6000], y[3000:6000]).predict(X[6000:])
    assert abs(np.polyfit(np.sin(shops[6000:]), predictions, 1)[0]) < 0.2


def test_warm_starts_may_have_more_thresholds_and_levels_than_a_byte_holds():
    model = BoostedTreesRegressor(
        warm_start=True, target_statistics=False, learning_rate=0.1, max_leaf_nodes=100, min_samples_leaf=2
    )
    for step in range(3):
        X, y = table(3000, seed=step, n_shops=200)
        X["shop"] += f"/{step}"
        model.set_params(n_estimators=10 * step + 10).fit(X[["a", "shop"]], y)
    trees = model.ensemble_.trees
    assert min(len(np.unique(trees.threshold[trees.feature == 0])), len(np.unique(trees.categories))) > 255

    X = X[["a", "shop"]].assign(shop=X.shop.str[:-1] + (np.arange(3000) % 3).astype(str))
    expected = np.full(len(y), y.mean())
    for leaves in model.apply(X).T:
        expected += 0.1 * (np.bincount(leaves, y - expected) / (np.bincount(leaves) + 1))[leaves]
    np.testing.assert_allclose(model.refit_leaves(X, y).predict(X), expected, atol=1e-5)


def test_constraints_hold_against_the_new_rows():
    X, y = table()
    grades = pd.cut(X.b, [-9, -1, 0, 1, 9], labels=list("dcba"))
    X = X.assign(b=grades)
    model = BoostedTreesRegressor(n_estimators=20, monotonic_cst={"a": 1, "b": 1})
    assert_reproduces(model, X, y)
    copy = model.refit_leaves(X[:150], np.sin(3 * y[:150]))
    for name, values in (("a", np.linspace(-3, 3, 25)), ("b", list("dcba"))):
        predictions = [copy.predict(X.assign(**{name: value})) for value in values]
        assert np.diff(predictions, axis=0).min() > -1e-12


@pytest.mark.parametrize("trend", ["additive", "multiplicative"])
def test_a_forecast_gets_new_levels_and_a_new_trend(trend):
    X, y = sales(420)
    model = BoostedTreesRegressor(n_estimators=30, trend=trend, time_column="date", early_stopping=False)
    copy = assert_reproduces(model, X[:900], y[:900])
    np.testing.assert_allclose(copy.predict(X[900:]), model.predict(X[900:]), rtol=1e-4)

    y[900:] += 20
    copy = model.refit_leaves(X[:1200], y[:1200])
    assert np.abs(copy.predict(X[1200:]) - y[1200:]).mean() < 0.25 * np.abs(model.predict(X[1200:]) - y[1200:]).mean()


def test_known_subjects_get_new_intercepts_and_new_ones_change_no_code():
    rng = np.random.default_rng(0)
    subject = rng.integers(320, size=3200)
    traits = rng.normal(size=(320, 6))
    X = pd.DataFrame(traits[subject]).add_prefix("x").assign(dose=rng.normal(size=3200))
    X["patient_id"] = [f"p{number}" for number in subject]
    before, after = (traits[subject, 0] + rng.normal(size=320)[subject] for _ in range(2))
    is_known = subject % 16 > 0
    model = BoostedTreesRegressor(random_state=0).fit(X[is_known], before[is_known])
    assert model.model_.terms
    copy = model.refit_leaves(X, after)
    assert_same_splits(copy, model, X)
    assert copy.score(X[is_known], after[is_known]) > 0.95


def test_a_default_model_follows_shifted_rows_and_is_itself_untouched(default_model):
    X, y = table(seed=1)
    X_test, y_test = table(2000, seed=2)
    before = pickle.dumps(default_model)
    score = default_model.score(X_test, y_test)
    assert default_model.refit_leaves(*table()).score(X_test, y_test) > score - 0.01
    copy = default_model.refit_leaves(X, 2 * y + 5)
    assert copy.score(X_test, 2 * y_test + 5) > score - 0.03
    assert_same_splits(copy, default_model, X_test)
    assert pickle.dumps(default_model) == before
    np.testing.assert_array_equal(copy.refit_leaves(X, y).predict(X), default_model.refit_leaves(X, y).predict(X))


def test_a_blend_that_was_cut_short_on_given_rows():
    X, y = table()
    X_test, y_test = table(2000, seed=2)
    model = BoostedTreesRegressor(random_state=0).fit(X, y, X_val=X_test[:200], y_val=y_test[:200])
    assert model.refit_leaves(X, y).score(X_test, y_test) > model.score(X_test, y_test) - 0.01


def test_nothing_stale_is_kept(default_model):
    X, y = table(200, seed=1)
    copy = default_model.refit_leaves(X, y)
    assert not any(hasattr(copy, name) for name in ("train_loss_", "validation_loss_", "validation_scores_"))
    assert copy.model_.history.profile.n_rows == 200
    assert copy.model_.history.score_profile.n_rows == 200
    assert copy.frozen().get_params() == default_model.frozen().get_params()
    with pytest.raises(ValueError, match=r"[Ii]ntervals"):
        copy.predict_interval(X)


def test_a_copy_with_empty_leaves_is_saved_explained_and_exported(default_model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = table(seed=1)
    copy = default_model.refit_leaves(X[:25], y[:25])
    X = X[:100]
    predictions = copy.predict(X)
    assert (copy.ensemble_.trees.rows == 0).any()
    copy.save(tmp_path / "model.aranya")
    for again in (aranya.load(tmp_path / "model.aranya"), pickle.loads(pickle.dumps(copy))):
        np.testing.assert_array_equal(again.predict(X), predictions)
    shap = aranya.explain.shap_values(copy, X)
    np.testing.assert_allclose(shap.values.sum(axis=1) + shap.base_values, predictions, atol=1e-5)
    assert "learning rate" in str(aranya.explain.summary(copy))
    session = runtime.InferenceSession(aranya.export.to_onnx(copy).SerializeToString())
    inputs = {given.name: X[[given.name]].to_numpy() for given in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0].ravel(), predictions, atol=1e-4)


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_a_class_with_no_rows_is_kept_and_never_predicted(edges):
    X, y = table()
    labels = np.digitize(y, edges)
    members = [{"n_estimators": 10, "share": 1.0}]
    model = BoostedTreesClassifier(members=members).fit(X, labels)
    copy = model.refit_leaves(X[labels > 0], labels[labels > 0])
    np.testing.assert_array_equal(copy.classes_, model.classes_)
    assert 0 <= copy.predict_proba(X)[:, 0].max() < 1e-3
    with pytest.raises(ValueError, match="class 7"):
        model.refit_leaves(X, np.where(labels, labels, 7))


@pytest.mark.parametrize("file", ["format_2/boosted_regressor", "format_2/boosted_derived", "format_3/boosted_derived"])
def test_a_model_from_a_file(file):
    path = Path(__file__).parents[1] / "files" / f"{file}.aranya"
    model = aranya.load(path)
    rows = pd.DataFrame(json.loads(path.with_name("expected.json").read_text())["rows"])
    X = rows.apply(lambda column: column.sample(300, replace=True, random_state=len(column.name)).to_numpy())
    y = model.predict(X) + 3
    copy = model.refit_leaves(X, y)
    assert_same_splits(copy, model, X)
    assert copy.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)


def test_what_cannot_be_refitted_is_refused(default_model, tmp_path):
    X, y = table()
    with pytest.raises(NotFittedError):
        BoostedTreesRegressor().refit_leaves(X, y)
    with pytest.raises(ValueError, match=r"lacks columns .* 'a'"):
        default_model.refit_leaves(X.drop(columns="a"), y)
    with pytest.raises(ValueError, match="offset="):
        BoostedTreesRegressor(n_estimators=2).fit(X, y, offset=y / 2).refit_leaves(X, y)
    with pytest.raises(ValueError, match="kind of loss"):
        BoostedTreesRegressor(n_estimators=2).fit(X, y).set_params(loss="poisson").refit_leaves(X, y**2)

    custom = BoostedTreesRegressor(n_estimators=2, loss=lambda y, raw: (raw - y, np.ones(len(y))))
    assert_reproduces(custom, X, y).save(tmp_path / "custom.aranya")
    with pytest.raises(ValueError, match="saved without its loss"):
        aranya.load(tmp_path / "custom.aranya").refit_leaves(X, y)
    with pytest.raises(TypeError, match="Dask"):
        default_model.refit_leaves(X, pytest.importorskip("dask.array").from_array(y))
