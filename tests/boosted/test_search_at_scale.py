"""The defaults on wide tables, long tables and many classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_runs import through_onnx
from sklearn.metrics import log_loss, roc_auc_score

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor, explain
from aranya.tuning import constants


def ledgers(seed):
    """Two of forty columns agree, except in the rows of one class. Neither tells anything alone."""
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(2000, 40))
    y = rng.random(2000) < 0.3
    X[:, 31] = X[:, 17] + 0.01 * y * rng.normal(size=2000)
    return X, y


def test_a_pair_of_columns_that_tell_nothing_alone_is_found():
    model = BoostedTreesClassifier(random_state=0).fit(*ledgers(0))
    fresh, y = ledgers(1)
    assert roc_auc_score(y, model.predict_proba(fresh)[:, 1]) > 0.99


def test_a_model_keeps_only_the_features_that_it_splits_on():
    X, y = ledgers(0)
    model = BoostedTreesClassifier(random_state=0, max_leaf_nodes=2).fit(X, y)
    offered = {tuple(spec) for member in model.choices_["members"] for spec in member["derived_features"]}
    kept = model.choices_["derived_features"]
    assert 0 < len(kept) < len(offered)
    assert set(range(40, 40 + len(kept))) <= set(model.ensemble_.trees.feature.tolist())
    before = model.predict_proba(X)
    assert_array_equal(model.frozen().fit(X, y).predict_proba(X), before)

    rounds = model.n_estimators_
    model.set_params(warm_start=True, n_estimators=rounds + 2).fit(X, y)
    assert_array_equal(list(model.staged_predict_proba(X))[rounds - 1], before)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(constants, "MAX_TRIAL_ROWS", 2000)
    monkeypatch.setattr(constants, "MIN_RARE_ROWS", 100)


def rows_of_the_trials(model, X, y, monkeypatch):
    sizes = []

    def train_booster(fold, params, *others):
        if params.early_stopping:
            sizes.append(len(fold.rows))
        return aranya.boosting.booster.train_booster(fold, params, *others)

    monkeypatch.setattr("aranya.tuning.scheduler.train_booster", train_booster)
    model.fit(X, y)
    return max(sizes)


def test_a_long_table_is_tuned_on_a_sample_and_fitted_on_all_rows(small_sample, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4))
    mean = np.sin(2 * X[:, 0]) + (X[:, 1] > 0) * X[:, 2]
    y = mean + rng.normal(size=12_000)
    model = BoostedTreesRegressor(random_state=0)
    assert rows_of_the_trials(model, X[:8000], y[:8000], monkeypatch) == pytest.approx(1600, rel=0.1)
    assert {tree.rows[0] for tree in model.ensemble_.trees if tree.rows[0] > 7000} == {8000}
    plain = BoostedTreesRegressor(n_estimators=100).fit(X[:8000], y[:8000])
    assert model.score(X[8000:], mean[8000:]) > plain.score(X[8000:], mean[8000:])
    assert_array_equal(model.frozen().fit(X[:8000], y[:8000]).predict(X), model.predict(X))


def test_a_rare_class_keeps_the_whole_table_in_the_trials(small_sample, monkeypatch):
    X = np.random.default_rng(0).normal(size=(8000, 4))
    assert rows_of_the_trials(BoostedTreesClassifier(random_state=0), X, X[:, 0] > 2.4, monkeypatch) == 6400


def test_the_leaves_of_many_classes_take_two_bytes_each_and_work_everywhere(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 12
    X = rng.normal(size=(12, 4))[y] + 0.5 * rng.normal(size=(1200, 4))
    model = BoostedTreesClassifier(random_state=0).fit(X[:600], y[:600])
    assert model.ensemble_.trees.value.itemsize == 2
    predicted = model.predict_proba(X[600:])
    plain = BoostedTreesClassifier(n_estimators=50).fit(X[:600], y[:600])
    assert log_loss(y[600:], predicted) < log_loss(y[600:], plain.predict_proba(X[600:]))

    aranya.save(model, tmp_path / "model.aranya")
    assert_array_equal(aranya.load(tmp_path / "model.aranya").predict_proba(X[600:]), predicted)
    assert_allclose(through_onnx(model, X[600:]), predicted, atol=1e-9)
    shap = explain.shap_values(model, X[:5])
    assert_allclose(shap.values.sum(axis=1) + shap.base_values, model.decision_function(X[:5]), atol=1e-9)


def test_thousands_of_useless_pairs_do_little_harm():
    ratios = []
    for rng in map(np.random.default_rng, range(3)):
        X = rng.normal(size=(4600, 60))
        y = (X[:, 0] > 0) + rng.normal(size=4600)
        errors = []
        for features in ("auto", False):
            model = BoostedTreesRegressor(derived_features=features, random_state=0).fit(X[:600], y[:600])
            errors.append(np.std(model.predict(X[600:]) - y[600:]))
        ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) < 1.01
