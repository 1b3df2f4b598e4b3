"""Each of these estimators with each feature of the library: it works, or is refused by name."""

import pickle
import sqlite3
from contextlib import closing
from functools import cache

import dask.dataframe
import lightgbm
import numpy as np
import onnxruntime
import pytest
from command_runner import attempt, run
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator
from zoo import mixed_frame

import aranya

X, SIGNAL = mixed_frame(200)
X = X[["size", "count", "colour"]].astype({"colour": "category"})
ESTIMATORS = {
    "additive": [aranya.AdditiveTreesClassifier(n_bags=2, n_pairs=1), aranya.AdditiveTreesRegressor(n_bags=2)],
    "hist-gradient-boosting": [
        aranya.HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=5),
        aranya.HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=5),
    ],
    "quantile-forest": [aranya.RandomForestQuantileRegressor(5)],
    "isolation-forest": [aranya.IsolationForest(n_estimators=10, contamination=0.1)],
}
FAMILY = {estimator: family for family, estimators in ESTIMATORS.items() for estimator in estimators}
pytestmark = pytest.mark.parametrize("estimator", FAMILY, ids=lambda estimator: type(estimator).__name__)


def target_of(estimator):
    return None if isinstance(estimator, aranya.IsolationForest) else SIGNAL > 3 if is_classifier(estimator) else SIGNAL


@cache
def fitted(estimator):
    return clone(estimator).set_params(random_state=0).fit(X, target_of(estimator))


def exported_score(model):
    if isinstance(model, aranya.IsolationForest):
        return -model.score_samples(X)
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    samples = FAMILY[estimator] != "hist-gradient-boosting"
    expected = dict.fromkeys(names if samples else [], "a sample of repeated rows is another sample")
    model = estimator if samples else clone(estimator).set_params(min_samples_leaf=1)
    results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_files_and_pickles(estimator, tmp_path):
    model = fitted(estimator)
    model.save(tmp_path / "model.aranya")
    for copy in (aranya.load(tmp_path / "model.aranya"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(exported_score(copy), exported_score(model))
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        if FAMILY[estimator] == "quantile-forest":
            np.testing.assert_array_equal(copy.predict(X, [0.2, 0.8]), model.predict(X, [0.2, 0.8]))
        if FAMILY[estimator] == "additive":
            assert str(aranya.explain.rating_tables(copy)) == str(aranya.explain.rating_tables(model))


def test_explanations(estimator):
    model = fitted(estimator)
    shap = aranya.explain.shap_values(model, X)
    np.testing.assert_allclose(shap.values.sum(axis=1) + shap.base_values, model.model_.raw(X)[:, 0], atol=1e-9)
    assert all(aranya.explain.reasons(model, X[:5]))
    assert np.ptp(aranya.explain.partial_dependence(model, X, "size").average) > 0
    assert aranya.explain.summary(model).startswith(type(model).__name__)
    assert "size" in str(aranya.explain.drift(model, X))


def test_the_report(estimator):
    model = fitted(estimator)
    assert type(model).__name__ in aranya.report(model, X, target_of(model)).html
    if target_of(model) is None:
        with pytest.raises(ValueError, match="IsolationForest has no target"):
            aranya.report(model, X, SIGNAL)


def test_exports(estimator):
    model = fitted(estimator)
    session = onnxruntime.InferenceSession(aranya.export.to_onnx(model).SerializeToString())
    of_onnx = session.run(None, aranya.export.onnx_inputs(model, X))[-1].reshape(len(X), -1)[:, -1]
    of_lightgbm = lightgbm.Booster(model_str=aranya.export.to_lightgbm(model)).predict(X, num_threads=1)
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("data", database)
        of_sql = [row[-1] for row in database.execute(aranya.export.to_sql(model, dialect="sqlite"))]
    for scores in (of_onnx, of_lightgbm, of_sql):
        np.testing.assert_allclose(scores, exported_score(model), atol=1e-9)


def test_dask(estimator):
    model = fitted(estimator)
    rows = dask.dataframe.from_pandas(X.assign(y=SIGNAL), npartitions=2)
    lazy = aranya.dask.predict(model, rows[list(X)])
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), model.predict(X))
    if FAMILY[estimator] == "quantile-forest":
        on_cluster = aranya.dask.fit(clone(model), rows[list(X)], rows["y"])
        np.testing.assert_array_equal(on_cluster.predict(X, [0.2, 0.8]), model.predict(X, [0.2, 0.8]))
    else:
        with pytest.raises(TypeError, match=f"{type(model).__name__} can't be fitted on a cluster"):
            aranya.dask.fit(clone(model), rows[list(X)], rows["y"])


def test_the_gpu_is_refused(estimator):
    with pytest.raises(TypeError, match=f"{type(estimator).__name__} has no parameter 'device'"):
        type(estimator)(device="cuda")


def test_commands(estimator, tmp_path):
    data = tmp_path / "rows.csv"
    file = tmp_path / "model.aranya"
    X.assign(y=target_of(estimator)).dropna(axis=1, how="all").to_csv(data, index=False)
    train = ["train", data, "--target", "y", "--model", FAMILY[estimator], "--holdout", "0", "--out", file]
    if target_of(estimator) is None:
        assert "IsolationForest has none" in attempt(*train).err
        fitted(estimator).save(file)
        assert "has no target" in attempt("evaluate", file, data, "--target", "count").err
        assert run("predict", file, data).out.startswith("prediction,anomaly_score\n")
    else:
        assert type(estimator).__name__ in run(*train).out
        assert "baseline" in run("evaluate", file, data).out.lower()
    assert len(run("predict", file, data, "--reasons", "1").out.splitlines()) == len(X) + 1
    assert type(estimator).__name__ in run("inspect", file).out
    if FAMILY[estimator] == "quantile-forest":
        assert run("predict", file, data, "--quantile", "0.9").out.startswith("prediction,quantile_0.9\n")
