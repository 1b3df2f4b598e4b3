"""A `Model` stands on its own: whatever takes an estimator takes its `model_` too."""

import pickle
import pickletools

import numpy as np
import pytest
from command_runner import run
from zoo import ALL, each, fit, is_ranker, mixed_frame, outcomes, target

import aranya
from aranya import explain


@each(ALL)
def test_a_model_predicts_explains_exports_and_saves_as_its_estimator(kind, tmp_path):
    X, signal = mixed_frame()
    y = target(kind, signal)
    estimator = fit(kind, X, y)
    aranya.save(estimator.model_, tmp_path / "model.aranya")
    groups = np.arange(len(y)) // 20 if is_ranker(kind) else None

    def readings(source):
        falls = explain.permutation_importance(source, X, outcomes(kind, y), groups=groups, n_repeats=1, random_state=0)
        found = [explain.summary(source), source.predict(X).tolist(), falls.to_dict()]
        found.append(explain.partial_dependence(source, X, "size").average.tolist())
        if kind is not aranya.AdaBoostRegressor:
            found += [explain.shap_values(source, X).values.tolist(), aranya.export.to_onnx(source)]
        return [*found, str(explain.rules(source, tree=0))]

    expected = readings(estimator)
    for model in (
        estimator.model_,
        aranya.load(tmp_path / "model.aranya"),
        pickle.loads(pickle.dumps(estimator.model_)),
    ):
        assert type(model) is aranya.Model
        assert readings(model) == expected
    X.to_parquet(tmp_path / "rows.parquet")
    predicted = run("predict", tmp_path / "model.aranya", tmp_path / "rows.parquet").column("prediction", float)
    np.testing.assert_allclose(predicted, estimator.predict(X))
    assert kind.__name__ in run("inspect", tmp_path / "model.aranya", "--json").out


def test_a_report_and_a_born_again_tree_of_a_model():
    X, signal = mixed_frame()
    model = fit(aranya.BoostedTreesClassifier, X, signal > 2).model_
    assert "BoostedTreesClassifier, examined on 240 rows" in aranya.report(model, X, signal > 2).html
    assert aranya.BornAgainTreeClassifier(model, n_samples=3000, random_state=0).fit(X).fidelity(X) > 0.85


@each(ALL)
def test_a_pickle_names_nothing_of_ours_that_could_move(kind):
    X, signal = mixed_frame()
    data = pickle.dumps(fit(kind, X, target(kind, signal)))
    names = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str) and "aranya" in text}
    assert names == {"aranya"}


class Annotated(aranya.RandomForestRegressor):
    def fit(self, X, y):
        self.note_ = "mine"
        return super().fit(X, y)


def test_a_subclass_and_its_attributes_ride_beside_the_record():
    X, signal = mixed_frame()
    copy = pickle.loads(pickle.dumps(Annotated(3).fit(X, signal)))
    assert (type(copy), copy.note_, len(copy.estimators_)) == (Annotated, "mine", 3)


def test_a_pickle_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("aranya.estimators.saving.FORMAT", 99)
        data = pickle.dumps(aranya.DecisionTreeRegressor())
    with pytest.raises(ValueError, match="newer format 99"):
        pickle.loads(data)
