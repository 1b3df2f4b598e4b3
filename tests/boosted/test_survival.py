"""Cox's loss, the baseline hazard and concordance, against naive references and lifelines."""

import json

import lifelines
import numpy as np
import pandas as pd
import pytest
from command_runner import refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

import aranya
from aranya import BoostedTreesSurvival, explain
from aranya.losses.survival import Cox, concordance

QUICK = {"n_estimators": 30, "max_leaf_nodes": 4, "random_state": 0}


def patients(rows, seed=0):
    """Whole days, so that many tie, and the true hazard ratios."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=rows), "ward": rng.choice(list("abc"), rows), "noise": rng.random(rows)})
    ratios = np.exp(X["age"].abs() + (X["ward"] == "b") - 1).to_numpy()
    ends = np.ceil(rng.exponential(10 / ratios))
    follow_up = np.ceil(rng.uniform(0, 30, rows))
    return X, np.minimum(ends, follow_up), ends <= follow_up, ratios


def efron(days, ended, raw, weight):
    total = -(weight * raw)[ended].sum()
    for day in np.unique(days[ended]):
        tied = ended & (days == day)
        risks = weight * np.exp(raw)
        for gone in np.arange(tied.sum()) / tied.sum():
            total += weight[tied].mean() * np.log(risks[days >= day].sum() - gone * risks[tied].sum())
    return total


@pytest.mark.parametrize("weighted", [False, True])
def test_the_loss_and_its_gradient(weighted):
    (_, days, ended, _) = patients(60)
    rng = np.random.default_rng(1)
    raw = rng.normal(size=60)
    weight = rng.uniform(0.5, 2, 60) if weighted else np.ones(60)
    both = np.column_stack([days, ended])
    (gradient, hessian) = np.empty((2, 60))
    total = Cox(both).derivatives(both, raw, weight if weighted else None, gradient, hessian, 1)
    assert total == pytest.approx(efron(days, ended, raw, weight))
    up, down = (
        np.array([efron(days, ended, raw + nudge, weight) for nudge in step * np.eye(60)]) for step in (1e-3, -1e-3)
    )
    assert_allclose(gradient * weight, (up - down) / 2e-3, atol=1e-5)
    assert (hessian * weight >= (up + down - 2 * total) / 1e-6 - 1e-5).all()


def test_against_lifelines():
    X, days, ended, _ = patients(400)
    table = X[["age", "noise"]].assign(days=days, ended=ended)
    both = np.column_stack([days, ended])
    theirs = lifelines.CoxPHFitter().fit(table, "days", "ended")
    raw = theirs.predict_log_partial_hazard(table).to_numpy()
    assert Cox(both).value(both, raw).sum() == pytest.approx(-theirs.log_likelihood_)
    untied = table.assign(days=days + np.arange(400) / 1000)  # lifelines' baseline is Breslow's, as ours is then
    fitted = lifelines.CoxPHFitter().fit(untied, "days", "ended")
    scores = fitted.predict_log_partial_hazard(untied).to_numpy()
    times, hazards = Cox(untied[["days", "ended"]].to_numpy(float)).cumulative_hazard(scores, None)
    assert_allclose(hazards, fitted.baseline_cumulative_hazard_.loc[times].to_numpy()[:, 0])
    assert concordance(both, raw.round(1)) == pytest.approx(
        lifelines.utils.concordance_index(days, -raw.round(1), ended)
    )


def test_weighted_concordance_counts_every_pair():
    (_, days, ended, ratios) = patients(150)
    weight = np.random.default_rng(0).random(150)
    risks = ratios.round(1)
    pairs = np.outer(weight * ended, weight)
    pairs *= (days[:, None] < days) | ((days[:, None] == days) & ~ended)
    right = (risks[:, None] > risks) + (risks[:, None] == risks) / 2
    assert concordance(np.column_stack([days, ended]), risks, weight) == pytest.approx(
        (pairs * right).sum() / pairs.sum()
    )


def test_the_defaults_rank_and_give_true_curves_on_fresh_rows():
    (X, days, ended, _) = patients(3000)
    (fresh, later, seen, ratios) = patients(3000, seed=1)
    model = BoostedTreesSurvival(random_state=0).fit(X, days, event=ended)
    assert model.score(fresh, later, seen) > concordance(np.column_stack([later, seen]), ratios) - 0.01
    curves = model.predict_survival(fresh, [0, 3, 10, 20])
    times = np.array([0, 3, 10, 20])
    assert np.abs(curves - np.exp(-np.outer(ratios, times) / 10)).mean() < 0.035
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all()
    assert model.feature_importances_.argmax() == 0
    assert np.abs(aranya.explain.shap_values(model, fresh[:300]).values).mean(axis=0).argmin() == 2


def test_each_way_to_give_the_events():
    X, days, ended, _ = patients(300)
    expected = BoostedTreesSurvival(**QUICK).fit(X, days, event=ended).predict(X)
    for both in (np.column_stack([days, ended]), np.rec.fromarrays([ended, days], names="died,days")):
        assert_array_equal(BoostedTreesSurvival(**QUICK).fit(X, both).predict(X), expected)
        assert cross_val_score(BoostedTreesSurvival(**QUICK), X, both, cv=3).min() > 0.55


@pytest.mark.parametrize(
    ("days", "event", "message"),
    [
        ([1, 2, 3], None, "Survival needs event="),
        ([1, -2, 3], [1, 1, 0], "can't be negative, but y has -2 in row 1"),
        ([1, 2, 3], [1, 2, 1], "event must be 0 or 1, but has 2 in row 1"),
        ([1, 2, 3], [1, np.nan, 1], "event contains NaN in row 1"),
        ([1, 2, 3], [0, 0, 0], "Every row is censored"),
    ],
)
def test_bad_outcomes(days, event, message):
    with pytest.raises(ValueError, match=message):
        BoostedTreesSurvival().fit(np.eye(3), days, event=event)


def test_files_explanations_and_refusals(tmp_path):
    X, days, ended, _ = patients(300)
    model = BoostedTreesSurvival(**QUICK).fit(X, days, event=ended, X_val=X, y_val=days, event_val=ended)
    model.save(tmp_path / "model.aranya")
    assert_array_equal(aranya.load(tmp_path / "model.aranya").predict_survival(X, 5), model.predict_survival(X, [5]))
    shap = explain.shap_values(model, X)
    assert_allclose(np.exp(shap.values.sum(axis=1) + shap.base_values), model.predict(X))
    aranya.report(model, X, np.column_stack([days, ended])).save(tmp_path / "report.html")
    assert "Concordance" in (tmp_path / "report.html").read_text("utf-8")
    hazard = json.loads(
        {entry.key: entry.value for entry in aranya.export.to_onnx(model).metadata_props}["baseline_hazard"]
    )
    assert hazard["cumulative"] == model.baseline_hazard_.cumulative.tolist()
    with pytest.raises(ValueError, match="times must be"):
        model.predict_survival(X, [-1])


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, days, ended, _ = patients(400)
    X.assign(days=days, died=np.where(ended, "Yes", "no")).to_csv("ward.csv", index=False)
    trained = run("train", "ward.csv", "-t", "days", "--event", "died", "-o", "m.aranya", "--set", "n_estimators=20")
    assert "Concordance" in trained.out
    model = aranya.load("m.aranya")
    scores = json.loads(run("evaluate", "m.aranya", "ward.csv", "--json").out)["scores"]
    assert scores["concordance"] == {"model": pytest.approx(model.score(X, days, ended)), "baseline": 0.5}
    curves = run("predict", "m.aranya", "ward.csv", "--survival-at", "7").column("survival_7", float)
    assert_allclose(curves, model.predict_survival(X, 7)[:, 0])
    run("explain", "m.aranya", "ward.csv", "--out", "report.html")
    assert "needs 1, true or yes" in refusal("train", "ward.csv", "-t", "days", "--event", "ward")
    assert "needs --event" in refusal("train", "ward.csv", "-t", "days", "--task", "survival")
