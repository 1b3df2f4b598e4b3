"""What is added beside the trees: a trend, an exposure or an offset. And totals that balance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from onnx_runs import through_onnx
from sklearn.metrics import mean_poisson_deviance, r2_score
from sklearn.model_selection import cross_val_score

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor, explain
from aranya.model.terms import Trend


def sales(kind):
    rng = np.random.default_rng(0)
    day = np.arange(1000).repeat(3)
    shop = np.tile(np.arange(3), 1000)
    frame = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "shop": shop.astype(str)})
    weekend = frame.date.dt.day_of_week.to_numpy() >= 5
    noise = rng.normal(size=3000)
    if kind == "multiplicative":
        return frame, 10.0**shop * np.exp(day / 700 + 0.3 * weekend + 0.03 * noise)
    return frame, 20 * shop - day / 20 + 5 * weekend + noise


def policies(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(18, 80, rows), "years": rng.uniform(0.05, 1, rows)})
    rate = 30 / frame.age.to_numpy()
    return frame, rng.poisson(rate * frame.years), rate


@pytest.fixture(scope="module", params=["additive", "multiplicative"])
def trending(request):
    frame, y = sales(request.param)
    return request.param, BoostedTreesRegressor(random_state=0).fit(frame[:2400], y[:2400]), frame[2400:], y[2400:]


@pytest.fixture(scope="module")
def rates():
    frame, claims, _ = policies(8000, 0)
    return BoostedTreesRegressor(loss="poisson", exposure="years", random_state=0).fit(frame, claims)


def test_a_trend_is_damped_by_hand_worked_amounts():
    trend = Trend(0, first=10.0, last=20.0, centre=15.0, slope=2.0, reach=10.0)
    times = np.array([[15.0], [20], [30], [0], [np.inf], [np.nan]])
    assert trend.compute(times).tolist() == [0, 10, 20, -20, 30, 0]


def test_a_trend_is_followed_past_the_last_row(trending):
    kind, model, later, y = trending
    frame, all_y = sales(kind)
    flat = BoostedTreesRegressor(validation="random", random_state=0).fit(frame[:2400], all_y[:2400])
    assert model.choices_["trend"] == kind
    assert np.abs(model.predict(later) - y).mean() < 0.45 * np.abs(flat.predict(later) - y).mean()
    low, high = model.predict_interval(later).T
    assert np.mean((low <= y) & (y <= high)) > 0.85
    assert f"{kind}, {'falling' if kind == 'additive' else 'rising'} with date" in explain.summary(model)


def test_a_trend_is_part_of_the_model(trending, tmp_path):
    kind, model, later, y = trending
    later = later.assign(date=later.date.mask(np.arange(600) == 3))
    expected = model.predict(later)
    model.save(tmp_path / "model.aranya")
    for copy in (aranya.load(tmp_path / "model.aranya"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(later), expected)
        np.testing.assert_array_equal(copy.predict_interval(later), model.predict_interval(later))
    np.testing.assert_allclose(through_onnx(model, later), expected, rtol=1e-9)
    np.testing.assert_allclose(model.predict(later.iloc[-1].to_dict()), expected[-1:])
    np.testing.assert_allclose(list(model.staged_predict(later))[-1], expected)
    shap = explain.shap_values(model, later)
    raw = shap.base_values + shap.values.sum(axis=1)
    np.testing.assert_allclose(raw if kind == "additive" else np.exp(raw), expected)
    assert model.feature_importances_[0] > 0.02
    assert explain.permutation_importance(model, later, y).importances_mean[0] > 0


def test_a_model_with_a_trend_can_be_continued(trending):
    kind, model, later, _ = trending
    frame, y = sales(kind)
    more = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, n_estimators=model.n_estimators_ + 2)
    staged = list(more.fit(frame[:2400], y[:2400]).staged_predict(later))
    np.testing.assert_array_equal(staged[-3], model.predict(later))
    np.testing.assert_allclose(staged[-1], staged[-3], rtol=0.05, atol=0.5)


def test_a_trend_obeys_a_monotone_constraint():
    frame, y = sales("additive")
    model = BoostedTreesRegressor(monotonic_cst={"date": 1}, random_state=0).fit(frame[:2400], y[:2400])
    assert (np.diff(model.predict(frame[::3])) >= 0).all()


@pytest.mark.parametrize("params", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}])
def test_other_losses_follow_a_trend(params):
    frame, y = sales("additive")
    model = BoostedTreesRegressor(random_state=0, learning_rate=0.3, **params).fit(frame[:2400], y[:2400])
    assert np.abs(np.median(model.predict(frame[2400:]).reshape(600, -1), axis=1) - y[2400:]).mean() < 2


def test_exposure_scales_the_prediction_and_is_no_feature(rates):
    frame, claims, rate = policies(20_000, 1)
    expected = rates.predict(frame)
    np.testing.assert_allclose(expected, rates.predict(frame.assign(years=1.0)) * frame.years)
    assert mean_poisson_deviance(claims, expected) < 1.01 * mean_poisson_deviance(claims, rate * frame.years)
    assert rates.score(frame, claims) == r2_score(claims, expected)
    assert rates.feature_importances_.tolist() == [1, 0]
    falls = explain.permutation_importance(rates, frame, claims, scoring="neg_mean_poisson_deviance", n_repeats=1)
    assert falls.importances_mean[0] > 0 == falls.importances_mean[1]


def test_exposure_passes_through_files_onnx_shap_and_cross_validation(rates, tmp_path):
    frame, claims, rate = policies(3000, 1)
    expected = rates.predict(frame)
    rates.save(tmp_path / "model.aranya")
    np.testing.assert_array_equal(aranya.load(tmp_path / "model.aranya").predict(frame[["years", "age"]]), expected)
    np.testing.assert_allclose(through_onnx(rates, frame), expected, rtol=1e-9)
    shap = explain.shap_values(rates, frame)
    np.testing.assert_allclose(np.exp(shap.base_values + shap.values.sum(axis=1)), expected)
    assert np.ptp(shap.values[:, 1] - np.log(frame.years)) < 1e-9
    deviance = -cross_val_score(rates, frame, claims, cv=2, scoring="neg_mean_poisson_deviance").mean()
    assert deviance < 1.05 * mean_poisson_deviance(claims, rate * frame.years)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_an_offset_column_is_the_same_as_an_offset(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    offset = rng.normal(size=(600, 3 if classes == 3 else 1))
    y = X[:, 0] + offset[:, -1] + rng.normal(size=600)
    kind, y = (BoostedTreesClassifier, np.digitize(y, [0, 1][: classes - 1])) if classes else (BoostedTreesRegressor, y)
    wide = np.hstack([X, offset])
    method = "predict_proba" if classes else "predict"
    named = kind(n_estimators=10, offset_column=[2, 3, 4] if classes == 3 else 2).fit(wide, y)
    given = kind(n_estimators=10).fit(X, y, offset=offset)
    expected = getattr(given, method)(X, offset)
    np.testing.assert_allclose(getattr(named, method)(wide), expected)
    np.testing.assert_allclose(through_onnx(named, wide), expected, rtol=1e-9)
    np.testing.assert_allclose(through_onnx(given, X, offset=offset), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("params", "years", "message"),
    [
        ({"exposure": "years"}, 1, "exposure needs a log link"),
        ({"exposure": "time", "loss": "poisson"}, 1, "exposure names 'time', which is not a column"),
        ({"exposure": "years", "loss": "poisson"}, -1, "'years' needs a number of at least 0, but row 0 has -1"),
        ({"exposure": "years", "loss": "poisson"}, "long", "'years', which is a category column"),
        ({"offset_column": "years"}, np.nan, "'years' needs a finite number, but row 0 has a missing value"),
        ({"offset_column": ["age", "years"]}, 1, "has 1 raw scores"),
    ],
)
def test_bad_exposures_are_refused(params, years, message):
    frame, claims, _ = policies(100, 0)
    with pytest.raises(ValueError, match=message):
        BoostedTreesRegressor(**params).fit(frame.assign(years=years), claims)


def test_a_missing_exposure_is_refused_in_predict(rates):
    with pytest.raises(ValueError, match="exposure column 'years'"):
        rates.predict({"age": 30, "years": None})
    assert rates.predict({"age": 30, "years": 0}) == pytest.approx(0)


def test_a_model_fitted_with_an_offset_refuses_to_go_without(tmp_path):
    frame, claims, _ = policies(1000, 0)
    X = frame[["age"]]
    offset = np.log(frame.years)
    BoostedTreesRegressor(loss="poisson", random_state=0).fit(X, claims, offset=offset).save(tmp_path / "m.aranya")
    model = aranya.load(tmp_path / "m.aranya")
    for call in (
        lambda: model.predict(X),
        lambda: model.predict_interval(X),
        lambda: model.staged_predict(X),
        lambda: model.score(X, claims),
        lambda: explain.permutation_importance(model, X, claims),
        lambda: cross_val_score(model, X, claims, cv=2, params={"offset": offset}, error_score="raise"),
    ):
        with pytest.raises(ValueError, match="fitted with offset="):
            call()
    with pytest.raises(ValueError, match="offset"):
        through_onnx(model, X)
    np.testing.assert_allclose(model.predict(X, offset=0) * frame.years, model.predict(X, offset=offset))
    assert model.score(X, claims, offset=offset) == r2_score(claims, model.predict(X, offset))
    for scoring in (None, "neg_mean_poisson_deviance"):
        assert explain.permutation_importance(model, X, claims, offset=offset, scoring=scoring).importances_mean > 0
    rate = explain.partial_dependence(model, X, "age", custom_values={"age": [30]}).average
    assert rate.item() == pytest.approx(model.predict({"age": 30}, offset=0).item())


@pytest.mark.parametrize("loss", ["gamma", "tweedie", "poisson"])
def test_log_link_means_add_up_to_heavy_tailed_amounts(loss):
    fresh_ratios = []
    for rng in map(np.random.default_rng, range(4)):  # one huge amount can sway a single table
        X = rng.normal(size=(25_000, 8))
        y = np.exp(0.4 * X[:5000, 0] + 1.8 * rng.normal(size=5000))
        y *= rng.random(5000) < (0.3 if loss == "tweedie" else 1)
        predicted = BoostedTreesRegressor(loss=loss, random_state=0).fit(X[:5000], y).predict(X)
        assert predicted[:5000].mean() == pytest.approx(y.mean(), rel=0.03)
        fresh_ratios.append(predicted[5000:].mean() / y.mean())
    assert np.mean(fresh_ratios) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_add_up_to_the_rare_positives(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120_000, 8))
    y = (X[:20_000, 0] + rng.logistic(size=20_000) > 5.8) * 1
    y = np.where((y == 0) & (X[:20_000, 1] > rng.logistic(size=20_000)), classes % 2 * 2, y)
    predicted = BoostedTreesClassifier(random_state=0).fit(X[:20_000], y).predict_proba(X)[:, 1]
    assert predicted[:20_000].mean() == pytest.approx(np.mean(y == 1), rel=0.03)
    assert predicted[20_000:].mean() == pytest.approx(np.mean(y == 1), rel=0.05)
