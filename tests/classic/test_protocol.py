"""The drop-ins as scikit-learn estimators."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import aranya

MODELS = [aranya.DecisionTreeClassifier(), aranya.DecisionTreeRegressor()] + [
    getattr(aranya, method + task)(n_estimators=20 if method == "GradientBoosting" else 5)
    for method in ("Bagging", "RandomForest", "ExtraTrees", "AdaBoost", "GradientBoosting")
    for task in ("Classifier", "Regressor")
]
UNSAMPLED = [
    aranya.RandomForestClassifier(3, bootstrap=False),
    aranya.BaggingRegressor(n_estimators=2, bootstrap=False),
]
X, y = make_classification(200, 6, class_sep=2, random_state=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS + UNSAMPLED, ids=repr)
def test_check_estimator(model):
    samples = getattr(model, "bootstrap", False) or isinstance(model, aranya.AdaBoostRegressor)
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    expected = dict.fromkeys(names if samples else [], "a bootstrap of repeated rows is another sample")
    results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_in_a_pipeline_and_a_search(model):
    pipeline = make_pipeline(StandardScaler(), clone(model))
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__random_state": [0, 1]}, cv=2, error_score="raise")
    assert search.fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("model", [model for model in MODELS if hasattr(model, "predict_proba")], ids=repr)
def test_calibration(model):
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.9


def test_a_search_reaches_the_parameters_of_the_base_tree():
    model = aranya.AdaBoostClassifier(aranya.DecisionTreeClassifier(), n_estimators=3)
    search = GridSearchCV(model, {"estimator__max_depth": [2]}, cv=2).fit(X, y)
    assert search.best_estimator_[0].get_depth() == 2


class Shifted(Ridge):
    def fit(self, X, y, shift=0):
        return super().fit(X, y + shift)

    def predict(self, X, scale=1):
        return super().predict(X) * scale


def test_bagging_routes_metadata():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        aranya.BaggingRegressor(Shifted()).fit(X, y, shift=np.ones(len(y)))
    with sklearn.config_context(enable_metadata_routing=True):
        model = aranya.BaggingRegressor(
            Shifted().set_fit_request(shift=True).set_predict_request(scale=True), random_state=0
        )
        plain = clone(model).fit(X, y).predict(X)
        np.testing.assert_allclose(model.fit(X, y, shift=y).predict(X, scale=3), 6 * plain)
