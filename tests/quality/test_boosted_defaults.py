"""Whether BoostedTrees at its true defaults is any good on fresh rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor

ROWS = 3000
FITTED = 1500
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


def planted(kind, rng):
    """Return a column, and the signal of 0 or 1 that it decides."""
    number = rng.normal(size=ROWS)
    level = rng.integers(300, size=ROWS)
    day = np.datetime64("2020-01-06") + rng.integers(700, size=ROWS).astype("m8[D]")
    return {
        "number": (number, number > 0),
        "tied": (np.maximum(number, 0).round(), number > 0.5),
        "skewed": (np.exp(8 * number), number > 0.5),
        "boolean": (number > 0, number > 0),
        "missing": (np.where(number > 0, np.nan, rng.random(ROWS)), number > 0),
        "few levels": (np.char.add("a", (level % 7).astype(str)), level % 7 % 2 == 0),
        "many levels": (np.char.add("a", level.astype(str)), rng.random(300)[level] > 0.5),
        "weekday": (day, ~np.is_busday(day)),
        "date as text": (day.astype(str), day > np.datetime64("2021-01-01")),
        "price as text": ([f"${value:,.2f}" for value in 1000 * np.exp(number)], number > 0),
    }[kind]


def beside_noise(column, rng):
    return pd.DataFrame({"noise": rng.normal(size=ROWS), "column": column, "colour": rng.choice(list("rgb"), ROWS)})


KINDS = ["number", "tied", "skewed", "boolean", "missing", "few levels", "many levels", "weekday"]
KINDS += ["date as text", "price as text"]


@pytest.mark.parametrize(("number", "kind"), list(enumerate(KINDS)))
def test_a_signal_is_found_in_each_kind_of_column(number, kind):
    rng = np.random.default_rng(number)
    column, signal = planted(kind, rng)
    X = beside_noise(column, rng)
    y = (1 + 3 * signal) * rng.uniform(0.8, 1.2, ROWS)
    for loss in (LOSSES[number % 7], LOSSES[(number + 3) % 7]):
        model = BoostedTreesRegressor(loss=loss, random_state=0).fit(X[:FITTED], y[:FITTED])
        assert r2_score(y[FITTED:], model.predict(X[FITTED:])) > 0.85, loss
    labels = signal ^ (rng.random(ROWS) < 0.03)
    assert (
        BoostedTreesClassifier(random_state=0).fit(X[:FITTED], labels[:FITTED]).score(X[FITTED:], signal[FITTED:])
        > 0.93
    )
    ranker = BoostedTreesRanker(random_state=0).fit(X[:FITTED], labels[:FITTED], groups=np.arange(FITTED) // 15)
    assert ranker.score(X[FITTED:], signal[FITTED:], np.arange(FITTED) // 15) > 0.93


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile", "poisson", "tweedie"])
def test_a_signal_is_found_among_tied_targets(loss):
    rng = np.random.default_rng(0)
    X = rng.random((ROWS, 3))
    y = np.where(X[:, 0] > 0.92, 100 + rng.normal(size=ROWS), 0)
    model = BoostedTreesRegressor(loss=loss, quantile=0.9 if loss == "quantile" else None, random_state=0)
    predicted = model.fit(X[:FITTED], y[:FITTED]).predict(X[FITTED:])
    assert np.median(predicted[y[FITTED:] > 0]) == pytest.approx(100, abs=10)
    assert np.median(predicted[y[FITTED:] == 0]) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("extra", ["noise", "constant", "copy", "many levels", "ids", "row number", "dates"])
def test_one_more_useless_column_leaves_the_score_about_the_same(extra):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=list("abc"))
    y = X.a * X.b + X.c + 0.5 * rng.normal(size=ROWS)
    column = {
        "noise": rng.normal(size=ROWS),
        "constant": "same",
        "copy": X.a,
        "many levels": np.char.add("a", rng.integers(500, size=ROWS).astype(str)),
        "ids": [f"user{row}@example.com" for row in range(ROWS)],
        "row number": np.arange(ROWS),
        "dates": pd.date_range("2010-01-01", periods=ROWS),
    }[extra]
    without, with_it = (
        BoostedTreesRegressor(random_state=0).fit(table[:FITTED], y[:FITTED]).score(table[FITTED:], y[FITTED:])
        for table in (X, X.assign(extra=column))
    )
    assert with_it > without - 0.03


@pytest.mark.parametrize("rows", [20, 80, 400, 1500])
def test_a_model_of_noise_is_little_worse_than_a_constant(rows):
    rng = np.random.default_rng(rows)
    X = beside_noise(planted("many levels", rng)[0], rng)
    y = rng.lognormal(size=ROWS)
    known = slice(rows)
    fresh = slice(FITTED, None)
    slack = 1.25 if rows < 100 else 1.03
    predicted = BoostedTreesRegressor(random_state=0).fit(X[known], y[known]).predict(X[fresh])
    assert np.mean((predicted - y[fresh]) ** 2) < slack * np.mean((y[known].mean() - y[fresh]) ** 2)
    predicted = (
        BoostedTreesRegressor(loss="quantile", quantile=0.9, random_state=0).fit(X[known], y[known]).predict(X[fresh])
    )
    constant = np.full(FITTED, np.quantile(y[known], 0.9))
    quantile_slack = slack + 0.02  # a tenth of the rows decide it
    assert mean_pinball_loss(y[fresh], predicted, alpha=0.9) < quantile_slack * mean_pinball_loss(
        y[fresh], constant, alpha=0.9
    )
    shares = BoostedTreesClassifier(random_state=0).fit(X[known], y[known] > 1).predict_proba(X[fresh])
    assert log_loss(y[fresh] > 1, shares) < slack * np.log(2)


def test_plain_boosting_keeps_the_levels_past_its_bins():
    rng = np.random.default_rng(0)
    level = rng.integers(2000, size=50_000)
    X = pd.DataFrame({"shop": pd.Categorical(level)})
    y = rng.normal(size=2000)[level] + 0.3 * rng.normal(size=50_000)
    assert BoostedTreesRegressor(n_estimators=100).fit(X[:40_000], y[:40_000]).score(X[40_000:], y[40_000:]) > 0.9


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 30}], ids=str)
def test_many_levels_decide_many_classes(settings):
    rng = np.random.default_rng(0)
    level = rng.integers(1000, size=12_000)
    y = np.where(rng.random(12_000) < 0.1, rng.integers(20, size=12_000), rng.integers(20, size=1000)[level])
    X = pd.DataFrame({"shop": pd.Categorical(level), "noise": rng.normal(size=12_000)})
    model = BoostedTreesClassifier(random_state=0, **settings).fit(X[:10_000], y[:10_000])
    assert model.score(X[10_000:], y[10_000:]) > 0.88


def test_a_constant_or_a_noisy_column_gets_no_credit_through_a_pair():
    rng = np.random.default_rng(0)
    level = rng.integers(400, size=6000)
    X = pd.DataFrame({"shop": pd.Categorical(level), "constant": "same", "noise": rng.choice(list("rgb"), 6000)})
    model = BoostedTreesRegressor(random_state=0).fit(X, rng.normal(size=400)[level] + 0.5 * rng.normal(size=6000))
    assert model.feature_importances_[1] == 0
    assert model.feature_importances_[2] < 0.01


@pytest.mark.parametrize(("centre", "scale"), [(50, 10), (0, 1000), (0, 0.001)])
def test_validation_rows_that_missed_a_pipeline_s_scaling_get_a_warning(centre, scale, recwarn):
    X = centre + scale * np.random.default_rng(0).normal(size=(400, 3))
    model = BoostedTreesRegressor(n_estimators=2).fit(X[:300], X[:300, 0], X_val=X[300:], y_val=X[300:, 0])
    assert not recwarn
    given = {"boostedtreesregressor__X_val": X[300:], "boostedtreesregressor__y_val": X[300:, 0]}
    with pytest.warns(UserWarning, match="X_val lies far from the training rows in 3 of 3 columns"):
        make_pipeline(StandardScaler(), model, transform_input=None).fit(X[:300], X[:300, 0], **given)
