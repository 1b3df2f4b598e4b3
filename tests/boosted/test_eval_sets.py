"""Scoring several sets in one fit."""

import numpy as np
import pandas as pd
import pytest
import zoo
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

import aranya

X, SIGNAL = zoo.mixed_frame(900)
Y = np.where(SIGNAL > 3.5, "high", "low")


def test_each_set_has_each_metrics_curve_and_steers_nothing(tmp_path):
    weights = np.linspace(1, 3, 300)
    sets = {"near": (X[300:600], Y[300:600]), "far": (X[600:], Y[600:], weights)}
    params = {"scoring": ["loss", "roc_auc"], "random_state": 0, "learning_rate": 0.3}
    model = aranya.BoostedTreesClassifier(**params).fit(X[:300], Y[:300], eval_sets=sets)
    zoo.assert_same(model, aranya.BoostedTreesClassifier(**params).fit(X[:300], Y[:300]), X)
    model.save(tmp_path / "model.aranya")
    curves = aranya.load(tmp_path / "model.aranya").evals_result_
    stages = list(model.staged_predict_proba(X[600:]))
    assert len(curves["near"]["loss"]) == len(stages) == model.n_estimators_
    for at in (0, 3, -1):
        assert curves["far"]["loss"][at] == pytest.approx(log_loss(Y[600:], stages[at], sample_weight=weights))
        assert curves["far"]["roc_auc"][at] == pytest.approx(
            roc_auc_score(Y[600:], stages[at][:, 1], sample_weight=weights)
        )
    assert not hasattr(model.fit(X[:300], Y[:300]), "evals_result_")


@pytest.mark.parametrize(
    ("model", "parts"),
    [
        (aranya.BoostedTreesRegressor(loss="poisson"), {"y": np.exp(SIGNAL / 3), "offset": SIGNAL / 9}),
        (aranya.BoostedTreesRegressor(loss="quantile", quantile=[0.2, 0.8]), {"y": SIGNAL}),
        (aranya.BoostedTreesRegressor(), {"y": np.column_stack([SIGNAL, 9 * X["count"]])}),
        (aranya.BoostedTreesClassifier(), {"y": np.digitize(SIGNAL, [3, 4])}),
        (aranya.BoostedTreesClassifier(), {"y": np.column_stack([SIGNAL > 3, SIGNAL > 4]) * 1}),
        (aranya.BoostedTreesRanker(), {"y": np.digitize(SIGNAL, [3, 4]), "groups": np.arange(900) % 30}),
        (aranya.BoostedTreesSurvival(), {"y": np.exp(-SIGNAL), "event": np.arange(900) % 3 > 0}),
    ],
)
def test_a_set_is_scored_as_x_val_is(model, parts):
    training = {name: values[:600] for name, values in {"X": X, **parts}.items()}
    held_out = {name: values[600:] for name, values in {"X": X, **parts}.items()}
    model.set_params(n_estimators=6, early_stopping=False)
    model.fit(**training, **{f"{name}_val": values for name, values in held_out.items()}, eval_sets=[held_out])
    assert_allclose(model.evals_result_["valid_0"]["loss"], model.validation_scores_["loss"], rtol=1e-6)


def test_a_forecast_is_scored_on_the_targets_scale():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    y = np.exp(np.arange(400) / 100) * (1 + days.day.dt.weekday.to_numpy() / 9)
    model = aranya.BoostedTreesRegressor(n_estimators=8, time_column="day", trend="multiplicative")
    model.fit(days[:350], y[:350], eval_sets={"ahead": (days[350:], y[350:])})
    expected = aranya.losses.SquaredError().value(y[350:], model.predict(days[350:])).mean()
    assert model.evals_result_["ahead"]["loss"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ((X, Y), r"must be \(X, y\)"),
        ("test", "a list of"),
        ({"a": (X.drop(columns="size"), Y)}, "set 'a'.*lacks columns"),
        ({"a": (X, Y[:5])}, "set 'a'.*5"),
        ({"a": (X, np.where(SIGNAL > 5, "odd", Y))}, "set 'a'.*'odd'"),
        ({"a": {"X": X, "y": Y, "offset": SIGNAL}}, "offset both"),
    ],
)
def test_a_bad_set_is_refused_before_any_round(sets, message):
    model = aranya.BoostedTreesClassifier(callbacks=[lambda progress: pytest.fail("It boosted.")])
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, Y, eval_sets=sets)
