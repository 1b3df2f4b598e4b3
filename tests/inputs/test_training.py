"""What training promises, for every estimator."""

import copy
import pickle
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from zoo import (
    ALL,
    SUPERVISED,
    agreement,
    assert_same,
    each,
    fit,
    is_additive,
    is_ranker,
    make,
    numbers,
    outcomes,
    refit,
    scores,
    takes,
    target,
    with_rounds,
)

import aranya
from aranya import explain

X, SIGNAL = numbers(300)
NEW = numbers(seed=1)[0]
BOOSTED = [kind for kind in ALL if kind.__name__.startswith("BoostedTrees")]


class Untouchable:
    def __getattr__(self, name):
        pytest.fail("the table was read before the parameters were checked")


@each(ALL)
def test_a_misspelt_parameter_is_refused(kind):
    with pytest.raises(TypeError, match="max_dept"):
        kind(max_dept=3)
    with pytest.raises(ValueError, match="max_dept"):
        kind().set_params(max_dept=3)


@each(ALL)
@pytest.mark.parametrize("value", [np.nan, np.inf, -1.5, "nonsense"])
def test_a_bad_value_of_any_parameter_is_refused_before_any_work(kind, value):
    valid = {"estimator": aranya.DecisionTreeRegressor()} if kind not in SUPERVISED else {}
    takes_any_name = {"time_column", "offset_column", "exposure", "pos_label"} if value == "nonsense" else set()
    for name in set(kind._get_param_names()) - takes_any_name:
        with pytest.raises(ValueError, match=f"'{name}' parameter of {kind.__name__} must be"):
            kind(**valid | {name: value}).fit(Untouchable(), SIGNAL)


OTHER_VALUES = {
    "alpha": 0.3,
    "bootstrap_features": True,
    "categorical_features": [1],
    "ccp_alpha": 0.02,
    "class_weight": {0: 9, 1: 1},
    "early_stopping": True,
    "interaction_cst": "no_interactions",
    "l1_regularization": 2.0,
    "l2_regularization": 50.0,
    "learning_rate": 0.03,
    "max_bins": 4,
    "max_depth": 2,
    "max_features": 1,
    "max_leaf_nodes": 3,
    "max_samples": 0.3,
    "min_impurity_decrease": 0.02,
    "min_samples_leaf": 40,
    "min_samples_split": 120,
    "min_split_gain": 2.0,
    "min_weight_fraction_leaf": 0.2,
    "monotonic_cst": [-1, 0, 0, 0],
    "n_estimators": 3,
    "n_iter_no_change": 1,
    "quantile": 0.2,
    "splitter": "random",
    "subsample": 0.4,
    "tol": 0.5,
    "tweedie_power": 1.2,
    "validation_fraction": 0.5,
}


@each([kind for kind in SUPERVISED if not kind.__name__.startswith("Hist")])
def test_no_parameter_is_silently_without_effect(kind):
    """Like scikit-learn's, HistGradientBoosting takes the settings of early stopping even while that is off."""
    y = target(kind, SIGNAL + np.random.default_rng(1).normal(size=len(X)))
    rounds = {"n_estimators": 40} if kind in BOOSTED else {}  # enough for early stopping to come first
    usual = scores(fit(kind, X, y, **rounds), NEW)
    for name in (name for name in OTHER_VALUES if takes(kind, name)):
        with warnings.catch_warnings(action="error"):
            try:
                outcome = scores(fit(kind, X, y, **rounds | {name: OTHER_VALUES[name]}), NEW)
            except (ValueError, UserWarning) as complaint:
                assert str(complaint).startswith((f"{name} has no effect", f"{name} cannot be set"))
            else:
                assert not np.array_equal(outcome, usual), name


@each(BOOSTED)
def test_every_method_uses_the_best_round(kind):
    noisy = SIGNAL + 2 * np.random.default_rng(1).normal(size=len(X))
    y = outcomes(kind, target(kind, noisy))
    queries = np.arange(150) // 15
    groups = {"groups": queries, "groups_val": queries} if is_ranker(kind) else {}
    shape = {
        "min_samples_leaf": 3,
        "max_leaf_nodes": 8,
        "l2_regularization": 1.0,
        "subsample": 1.0,
        "max_features": 1.0,
    }
    model = make(kind, n_estimators=200, n_iter_no_change=8, **shape)
    model.fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:], **groups)
    best = model.validation_loss_.argmin() + 1
    assert model.n_estimators_ == best < len(model.validation_loss_) < 200
    short = fit(kind, X[:150], y[:150], None, queries, n_estimators=best, early_stopping=False, **shape)
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(model, method)(NEW), getattr(short, method)(NEW))
    assert len(list(model.staged_predict(NEW))) == best
    np.testing.assert_array_equal(model.feature_importances_, short.feature_importances_)
    np.testing.assert_array_equal(explain.shap_values(model, NEW).values, explain.shap_values(short, NEW).values)


@each([kind for kind in SUPERVISED if not is_ranker(kind)], taking=["n_iter_no_change"])
def test_early_stopping_inside_cross_validation_and_a_pipeline(kind):
    pipeline = make_pipeline(StandardScaler(), make(kind, n_estimators=50, n_iter_no_change=5))
    assert cross_val_score(pipeline, X, outcomes(kind, target(kind, SIGNAL)), cv=3, error_score="raise").mean() > 0.7


@each(SUPERVISED, taking=["warm_start"])
def test_ten_rounds_and_ten_more_are_twenty(kind):
    y = target(kind, SIGNAL)
    sampling = {"max_features": 0.5, "subsample": 0.6, "max_samples": 0.6, "bootstrap": True}
    sampling = {name: value for name, value in sampling.items() if name == "max_features" or takes(kind, name)}
    model = fit(kind, X, y, warm_start=True, **sampling)
    assert_same(fit(kind, X, y, n_estimators=20, **sampling), refit(with_rounds(model, 20), X, y), NEW)


@each(SUPERVISED, taking=["oob_score"])
def test_the_out_of_bag_score_skips_rows_that_no_tree_left_out(kind):
    y = target(kind, SIGNAL + 100)
    with pytest.warns(UserWarning, match="skips them"):
        model = fit(kind, X, y, n_estimators=3, bootstrap=True, oob_score=True)
    left_out = np.array([~np.isin(np.arange(len(X)), rows) for rows in model.estimators_samples_])
    scored = left_out.any(axis=0)
    outputs = np.array([scores(tree, X).reshape(len(X), -1)[:, -1] for tree in model.estimators_])
    means = (outputs * left_out).sum(axis=0)[scored] / left_out.sum(axis=0)[scored]
    expected = accuracy_score(y[scored], means > 0.5) if is_classifier(model) else r2_score(y[scored], means)
    assert not scored.all()
    assert model.oob_score_ == pytest.approx(expected)


def monotone_cases():
    losses = ["absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
    kinds = [kind for kind in SUPERVISED if kind is not aranya.RandomForestQuantileRegressor]  # which refuses them
    yield from ((kind, {}) for kind in kinds if takes(kind, "monotonic_cst") or "Bagging" in kind.__name__)
    yield from ((aranya.BoostedTreesRegressor, {"loss": loss}) for loss in losses)
    yield aranya.BoostedTreesRegressor, {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}
    yield aranya.BoostedTreesRegressor, {"n_estimators": "auto", "learning_rate": "auto"}
    yield aranya.BoostedTreesClassifier, {"l1_regularization": 0.5, "subsample": 0.5}
    yield from ((aranya.DecisionTreeRegressor, {"criterion": name}) for name in ("absolute_error", "poisson"))
    yield aranya.DecisionTreeClassifier, {"criterion": "entropy", "ccp_alpha": 0.005}
    yield aranya.RandomForestRegressor, {"max_bins": 16}
    for loss in losses[:3]:
        tree = aranya.DecisionTreeRegressor(max_depth=4, monotonic_cst=[1, -1, 0, 0])
        yield aranya.GradientBoostingRegressor, {"loss": loss, "estimator": tree}


@pytest.mark.parametrize(("kind", "params"), list(monotone_cases()), ids=lambda case: getattr(case, "__name__", None))
def test_a_monotone_constraint_holds(kind, params):
    table = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    y = target(kind, np.exp(0.5 * (X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] + X[:, 1] * X[:, 2] / 2)))
    model = fit(kind, table, y, **params, **({} if "estimator" in params else {"monotonic_cst": [1, -1, 0, 0]}))
    for column, direction in ((0, 1), (1, -1)):
        grid = table[:40].repeat(60, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 60), 40)
        values = scores(model, grid).reshape(40, 60, -1)
        steps = direction * np.diff(values[..., -1:] if is_classifier(model) else values, axis=1)
        assert steps.min() >= -1e-12
        assert steps.max() > 0


def test_quantiles_never_cross():
    model = fit(aranya.BoostedTreesRegressor, X, SIGNAL, loss="quantile", quantile=[0.4, 0.45, 0.5], min_samples_leaf=2)
    for values in (model.predict(3 * NEW), *model.staged_predict(3 * NEW)):
        assert (np.diff(values, axis=1) >= 0).all()


@each([aranya.AdaBoostClassifier, aranya.AdaBoostRegressor])
@pytest.mark.parametrize(("rate", "rounds"), [(50.0, 100), (1e6, 20), (1.9, 2000)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_adaboost_never_overflows(kind, rate, rounds):
    model = fit(kind, X[:60], target(kind, SIGNAL[:60]), learning_rate=rate, n_estimators=rounds)
    assert np.isfinite(model.estimator_weights_).all()
    assert np.isfinite(scores(model, NEW)).all()


@each([kind for kind in SUPERVISED if not is_additive(kind)])
def test_nothing_recurses_to_a_tree_s_depth(kind, tmp_path):
    size = 1500  # each row has a column to itself, so a split can only peel off one row
    table = scipy.sparse.eye_array(size, format="csr")
    signal = np.arange(size) % 2
    params = {"max_depth": None, "max_leaf_nodes": None, "min_samples_leaf": 1, "max_features": 1.0}
    extras = {"n_estimators": 1, "bootstrap": False, "l2_regularization": 0.0}
    model = fit(kind, table, target(kind, signal), **params, **{k: v for k, v in extras.items() if takes(kind, k)})
    trees = (model.model_.ensemble).trees
    depth = trees[0].depths.max()
    assert depth > 400
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        model.save(tmp_path / "deep.aranya")
        for same in (aranya.load(tmp_path / "deep.aranya"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
            assert_same(model, same, table)
        assert agreement(model, table, signal) > 0.5
        if hasattr(model, "ensemble_"):
            assert np.isfinite(explain.shap_values(model, table[:2]).values).all()
        if hasattr(model, "cost_complexity_pruning_path"):
            assert model.decision_path(table).sum(axis=1).max() == depth + 1
            assert len(model.cost_complexity_pruning_path(table, signal).ccp_alphas) > 1
    finally:
        sys.setrecursionlimit(limit)
