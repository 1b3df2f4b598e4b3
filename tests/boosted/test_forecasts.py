"""At true defaults, a forecast starts from the latest level, follows the recent slope, and loses nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_runs import through_onnx
from sklearn.metrics import root_mean_squared_error

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor, explain
from aranya.boosting.slope import lasting_slope
from aranya.model.terms import DampedTrend, GroupIntercept

DAY = np.arange(1200)
DAYS = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=1200)})
NOISE = np.random.default_rng(0).normal(size=1200)


def forecast(X, y, n_train=1000, **params):
    model = BoostedTreesRegressor(random_state=0, **params).fit(X[:n_train], y[:n_train])
    return model, model.predict(X[n_train:])


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def test_the_terms_by_hand():
    rows = np.array([[5.0, 1], [10, 1], [20, 1], [20, 3], [20, 2], [np.inf, np.nan], [np.nan, 1]])
    assert DampedTrend(0, last=10.0, slope=2.0, reach=10.0).compute(rows).tolist() == [0, 0, 10, 10, 10, 20, 0]
    levels = GroupIntercept(0, (1,), np.array([[3.0], [1.0]]), np.array([7.0, 4.0, 0.0]), last=10.0)
    assert levels.compute(rows).tolist() == [0, 0, 4, 7, 0, 0, 0]


@pytest.mark.parametrize(
    ("levels", "slope"),
    [
        (np.arange(16.0), 1),
        (np.minimum(np.arange(16.0), 13), 0),  # it has ended
        (np.maximum(np.arange(16.0), 8), 1),  # it began late
        (-np.abs(np.arange(16.0) - 10), -1),  # it has turned
        (5.0 * (np.arange(16) > 13), 0),  # one jump
        (np.sin(np.arange(16.0)), 0),
    ],
)
def test_only_a_steady_recent_slope_lasts(levels, slope):
    assert lasting_slope(np.arange(16.0), levels + 0.01 * NOISE[:16]).per_span == pytest.approx(slope, abs=0.08)


def test_a_change_of_level_is_kept():
    _, predicted = forecast(DAYS, np.where(DAY < 800, 100, 130) + 2 * NOISE)
    assert root_mean_squared_error(np.full(200, 130), predicted) < 2


def test_a_change_in_the_share_of_positives_is_kept():
    X = DAYS.iloc[DAY.repeat(4)]
    y = np.random.default_rng(0).random(4800) < np.where(DAY < 800, 0.1, 0.6).repeat(4)
    shares = BoostedTreesClassifier(random_state=0).fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert shares.mean() == pytest.approx(0.6, abs=0.1)


def test_a_peak_that_the_validation_rows_lack_is_forecast():
    is_peak = ((DAYS.day.dt.month == 12) & DAYS.day.dt.day.between(18, 24)).to_numpy()
    _, predicted = forecast(DAYS, 100 + 40 * is_peak + 2 * NOISE)
    assert predicted[is_peak[1000:]].mean() == pytest.approx(140, abs=4)


@pytest.mark.parametrize("kind", ["product", "sensor"])
def test_what_starts_in_the_validation_rows_is_learnt_in_full(kind):
    effects = []
    for seed in (1, 2, 3):
        has_effect = np.random.default_rng(seed).random(1200) < 0.4
        if kind == "product":
            has_effect &= DAY > 820
            X = DAYS.assign(product=np.where(has_effect, "new", "old"))
        else:
            X = DAYS.assign(sensor=np.where(DAY > 820, has_effect, np.nan))
        _, predicted = forecast(X, 50 + 10 * has_effect + NOISE)
        effects.append(predicted[has_effect[1000:]].mean() - predicted[~has_effect[1000:]].mean())
    assert np.mean(effects) == pytest.approx(10, abs=0.5)


def test_a_rise_that_has_ended_is_not_continued():
    _, predicted = forecast(DAYS, 100 + np.minimum(DAY, 800) / 5 + 2 * NOISE)
    assert root_mean_squared_error(np.full(200, 260), predicted) < 2.5


@pytest.mark.parametrize("typo", ["2099-05-01", "1900-01-01", "2024-06-01"])
def test_one_mistyped_date_moves_little(typo):
    y = 100 + DAY / 5 + 2 * NOISE
    mistyped = DAYS.assign(day=DAYS.day.mask(DAY == 400, pd.Timestamp(typo)))
    clean_error, error = (root_mean_squared_error(y[1000:], forecast(X, y)[1]) for X in (DAYS, mistyped))
    assert error < clean_error + 1 < 7


@pytest.mark.parametrize(
    "params", [{}, {"trend": "additive"}, {"loss": "huber"}, {"loss": "quantile", "quantile": [0.1, 0.9]}], ids=str
)
def test_sales_that_were_never_negative_are_never_forecast_so(params):
    model, predicted = forecast(DAYS, np.maximum(0, 205 - DAY / 5 + 3 * NOISE), **params)
    assert predicted.min() >= 0
    assert predicted[-50:].mean() < 8
    assert_allclose(through_onnx(model, DAYS[1000:]), predicted, atol=1e-9)
    if "quantile" not in params:
        assert model.predict_interval(DAYS[1000:]).min() >= 0


def test_quantiles_follow_the_trend_as_the_mean_does():
    y = (100 + 3 * NOISE) * np.exp(DAY / 800) * np.where(DAYS.day.dt.day_of_week < 5, 1, 1.3)
    mean = forecast(DAYS[:1000], y[:1000], 800)[1]
    model, quantiles = forecast(DAYS[:1000], y[:1000], 800, loss="quantile", quantile=[0.1, 0.5, 0.9])
    later = y[800:1000]
    assert np.mean(later < quantiles[:, 2]) > 0.65
    assert np.abs(quantiles[:, 1] - later).mean() < 1.6 * np.abs(mean - later).mean()
    assert_allclose(through_onnx(model, DAYS[800:1000]), quantiles, rtol=1e-9)


@pytest.fixture(scope="module")
def many_series():
    """Each wanders at a scale of its own. A number and a category name it together."""
    random = np.random.default_rng(0)
    month, series = np.divmod(np.arange(120 * 60), 60)
    sizes = np.exp(random.normal(5, 1.5, 60) + random.normal(0, 0.02, (120, 60)).cumsum(axis=0)).ravel()
    X = pd.DataFrame({"month": np.datetime64("2010-01") + month, "shop": series // 3, "item": series % 3})
    X["item"] = np.array(["tea", "rice", "salt"])[X.item]
    return X, sizes, forecast(X, sizes, 6600)[0]


def test_each_series_starts_from_its_latest_level(many_series):
    X, sizes, model = many_series
    last_values = np.tile(sizes[6540:6600], 10)
    error = root_mean_squared_error(sizes[6600:], model.predict(X[6600:]))
    assert error < 1.3 * root_mean_squared_error(sizes[6600:], last_values)


def test_the_levels_of_series_are_part_of_the_model(tmp_path):
    month, series = np.divmod(np.arange(60 * 12), 12)
    X = pd.DataFrame({"month": np.datetime64("2010-01") + month, "shop": series // 3, "item": list("abc") * 240})
    y = np.random.default_rng(0).normal(size=(60, 12)).cumsum(axis=0).ravel()
    model = BoostedTreesRegressor(n_estimators=2, trend="additive").fit(X[:600], y[:600])
    assert "start from the latest level of each shop and item" in explain.summary(model)

    later = X[588:].reset_index(drop=True)
    later.loc[20, "item"] = "unseen"
    later.loc[21, "month"] = pd.NaT
    expected = model.predict(later)
    model.save(tmp_path / "model.aranya")
    assert_array_equal(aranya.load(tmp_path / "model.aranya").predict(later), expected)
    assert_allclose(through_onnx(model, later), expected, rtol=1e-9)
    assert_allclose(model.predict(later.iloc[-1].to_dict()), expected[-1:])
    shap = explain.shap_values(model, later)
    assert_allclose(shap.base_values + shap.values.sum(axis=1), expected)

    with_new_item = X[:600].assign(item=X.item[:600].replace("b", "0 new"))
    model.set_params(warm_start=True, n_estimators=3).fit(with_new_item, y[:600])
    assert_allclose(list(model.staged_predict(later))[1], expected)


@pytest.mark.parametrize("n_outputs", ["three classes", "two targets"])
def test_several_outputs_keep_a_change_of_level(n_outputs, tmp_path):
    y = NOISE + 5 * (DAY > 850)
    if n_outputs == "three classes":
        model = BoostedTreesClassifier(random_state=0).fit(DAYS[:1000], np.digitize(y[:1000], [0, 2.5]))
        assert model.predict_proba(DAYS[1000:])[:, 2].mean() > 0.9
    else:
        model = BoostedTreesRegressor(random_state=0).fit(DAYS[:1000], np.column_stack([y, NOISE - DAY / 50])[:1000])
        assert model.predict(DAYS[1000:]).mean(axis=0) == pytest.approx([5, -22], abs=0.8)
    model.save(tmp_path / "model.aranya")
    assert_array_equal(aranya.load(tmp_path / "model.aranya").predict(DAYS), model.predict(DAYS))


def test_lags_do_no_harm():
    y = (100 + 3 * NOISE) * np.exp(DAY / 800)
    with_lag = DAYS.assign(long_ago=pd.Series(y).shift(200))
    without_error, error = (root_mean_squared_error(y[1000:], forecast(X, y)[1]) for X in (DAYS, with_lag))
    assert error < 1.25 * without_error


def test_a_time_column_serves_the_trend_beside_groups():
    shuffled = np.random.default_rng(0).permutation(1000)
    y = DAY / 10 + NOISE - 30
    model = BoostedTreesRegressor(time_column="day", random_state=0)
    model.fit(DAYS.iloc[shuffled], y[shuffled], groups=shuffled % 20)
    assert (model.choices_["validation"], model.choices_["time_column"]) == ("groups", "day")
    assert model.predict(DAYS[1000:]).mean() == pytest.approx(y[1000:].mean(), abs=2)
    with pytest.raises(ValueError, match="with groups=, whole groups are held out"):
        model.set_params(trend=False).fit(DAYS, y, groups=DAY % 20)


class TestDateIndex:
    X = pd.DataFrame({"price": np.random.default_rng(1).normal(size=1200)}, index=pd.DatetimeIndex(DAYS.day))
    y = 100 + DAY / 10 + 5 * (X.index.day_of_week > 4) + X.price.to_numpy() + NOISE

    def test_it_is_the_time(self, tmp_path):
        model, predicted = forecast(self.X, self.y)
        as_column = self.X.reset_index()[["price", "day"]]
        assert_array_equal(predicted, forecast(as_column, self.y)[1])
        assert coverage(model, self.X[1000:], self.y[1000:]) > 0.8
        assert (model.n_features_in_, len(model.feature_importances_)) == (1, 1)
        model.save(tmp_path / "model.aranya")
        loaded = aranya.load(tmp_path / "model.aranya")
        assert_array_equal(loaded.predict(self.X[1000:1001]), predicted[:1])
        assert_array_equal(loaded.predict(as_column[1000:]), predicted)
        assert_allclose(through_onnx(model, self.X[1000:]), predicted, rtol=1e-9)
        assert_array_equal(model.frozen().fit(self.X[:1000], self.y[:1000]).predict(self.X[1000:]), predicted)
        assert "day" in str(aranya.report(model, self.X[1000:], self.y[1000:]).html)
        for without in (self.X.to_numpy(), self.X.reset_index(drop=True)):
            with pytest.raises(ValueError, match="time_column=False"):
                model.predict(without)

    @pytest.mark.parametrize("params", [{"time_column": False}, {"n_estimators": 5}], ids=str)
    def test_it_can_be_left_out(self, params):
        model, predicted = forecast(self.X, self.y, **params)
        assert_array_equal(model.predict(self.X[1000:].to_numpy()), predicted)
