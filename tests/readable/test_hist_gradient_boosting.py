"""The drop-ins, against scikit-learn's classes."""

import numpy as np
import pytest
import sklearn.ensemble

import aranya

random = np.random.default_rng(0)
X = random.integers(0, 20, (800, 4)).astype(float)  # few values, so that both find the same bins
Y = np.exp(X[:, 0] / 20 + (X[:, 1] > X[:, 2]) + random.normal(0, 0.3, 800))
BOTH = (aranya, sklearn.ensemble)


@pytest.mark.parametrize("name", ["HistGradientBoostingClassifier", "HistGradientBoostingRegressor", "IsolationForest"])
def test_the_defaults_are_the_same(name):
    ours, theirs = (getattr(library, name)().get_params() for library in BOTH)
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_the_same_predictions(loss):
    ours, theirs = (library.HistGradientBoostingRegressor(loss, max_iter=10, max_depth=3).fit(X, Y) for library in BOTH)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-3)
    assert (ours.n_iter_, ours.do_early_stopping_, len(ours.train_score_)) == (10, False, 0)


@pytest.mark.parametrize("scoring", ["loss", "neg_brier_score", None])
@pytest.mark.parametrize("has_validation", [True, False])
def test_the_same_scores_and_the_same_stop(scoring, has_validation):
    if has_validation:
        pytest.importorskip("sklearn", minversion="1.7")  # the first to take X_val
    params = {"early_stopping": True, "validation_fraction": None, "n_iter_no_change": 3, "tol": 0.02, "max_depth": 2}
    held_out = {"X_val": X[600:], "y_val": Y[600:] > 3} if has_validation else {}
    models = [library.HistGradientBoostingClassifier(scoring=scoring, **params) for library in BOTH]
    ours, theirs = (model.fit(X[:600], Y[:600] > 3, **held_out) for model in models)
    assert ours.n_iter_ == theirs.n_iter_ < 100
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, atol=1e-3)
    np.testing.assert_allclose(ours.validation_score_, theirs.validation_score_, atol=1e-3)


@pytest.mark.parametrize("seed", [0, 1, 42])
@pytest.mark.parametrize(("name", "y"), [("Regressor", Y), ("Classifier", Y > 3)], ids=["numbers", "classes"])
def test_a_seed_holds_out_the_same_rows(name, y, seed):
    params = {"early_stopping": True, "n_iter_no_change": 3, "max_depth": 2, "random_state": seed}
    ours, theirs = (getattr(library, "HistGradientBoosting" + name)(**params).fit(X, y) for library in BOTH)
    np.testing.assert_allclose(ours.validation_score_, theirs.validation_score_, atol=1e-3)


def test_validation_rows_turn_early_stopping_on():
    model = aranya.HistGradientBoostingRegressor().fit(X[:600], Y[:600], X_val=X[600:], y_val=Y[600:])
    assert model.n_iter_ == len(model.validation_score_) - 1 < 100


def test_a_warm_start_goes_on_with_the_same_validation_rows():
    params = {"early_stopping": True, "random_state": 0, "max_depth": 2}
    cold = aranya.HistGradientBoostingRegressor(max_iter=20, **params).fit(X, Y)
    warm = aranya.HistGradientBoostingRegressor(max_iter=8, warm_start=True, **params).fit(X, Y)
    warm.set_params(max_iter=20).fit(X, Y)
    assert len(warm.validation_score_) == len(warm.train_score_) == 21
    np.testing.assert_allclose(warm.validation_score_, cold.validation_score_)
    np.testing.assert_allclose(warm.predict(X), cold.predict(X))
