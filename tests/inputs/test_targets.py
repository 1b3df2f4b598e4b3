"""Awkward targets and weights, for every estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from zoo import (
    CLASSIFIERS,
    REGRESSORS,
    SUPERVISED,
    agreement,
    assert_same,
    each,
    fit,
    is_additive,
    is_ranker,
    is_survival,
    numbers,
    refit,
    scores,
    takes,
    target,
)

import aranya

X, SIGNAL = numbers()
NEW = numbers(seed=1)[0]


def spoilt(values, cell):
    return [*values[:7], cell, *values[8:]]


def without_sampling(kind):
    """Parameters under which no draw of rows and no limit on rows has a say."""
    params = {"bootstrap": False, "min_samples_leaf": 1, "subsample": 1.0}
    return {name: value for name, value in params.items() if takes(kind, name)} | {"max_depth": 3}


@each(SUPERVISED)
@pytest.mark.parametrize("cell", [np.nan, np.inf, -np.inf, None, pd.NA])
def test_a_missing_value_or_infinity_in_y_is_refused_with_its_row(kind, cell):
    with pytest.raises(ValueError, match=r"y contains (NaN|infinity).* row 7"):
        fit(kind, X, spoilt(target(kind, SIGNAL), cell))


@each(CLASSIFIERS)
def test_labels_that_are_continuous_mixed_or_missing_are_refused(kind):
    words = ["no", "yes"] * 100
    for y, cause in [
        (SIGNAL, "continuous"),
        (SIGNAL.astype(object), "continuous"),
        (spoilt(words, 1), "'no' and 1"),
        (spoilt(words, np.nan), "row 7"),
        (pd.Categorical(spoilt(words, None)), "row 7"),
        (pl.Series(spoilt(words, None)), "row 7"),
        (np.ma.array(words, mask=np.arange(200) == 7), "row 7"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(kind, X, y)


@each(REGRESSORS)
def test_durations_as_targets_are_refused_since_their_unit_is_hidden(kind):
    with pytest.raises(ValueError, match=r"timedelta.*Convert it to numbers"):
        fit(kind, X, pd.Series(pd.to_timedelta(SIGNAL, "D")))


@each([kind for kind in REGRESSORS if kind is not aranya.GradientBoostingRegressor])
def test_a_negative_y_is_refused_for_poisson(kind):
    with pytest.raises(ValueError, match=r"negative.*row 7"):
        fit(
            kind,
            X,
            spoilt(np.abs(SIGNAL), -1),
            **{"criterion" if takes(kind, "criterion") or takes(kind, "estimator") else "loss": "poisson"},
        )


@each(CLASSIFIERS)
def test_labels_are_returned_as_given(kind):
    halves = (SIGNAL > 0).astype(int)
    thirds = np.digitize(SIGNAL, [-1, 1])
    words = np.array(["", "nan", "é"])
    cases = {
        2: [np.array([False, True]), np.array([False, True], object), np.array([-1.0, 1.0])],
        3: [
            np.array([3, 7, 20], np.uint8),
            2**62 + np.arange(3),
            words,
            words.astype(object),
            np.arange(3).astype("M8[D]"),
        ],
    }
    for count, codes in ((2, halves), (3, thirds)):
        expected = fit(kind, X, codes).predict(NEW)
        for labels in cases[count]:
            np.testing.assert_array_equal(fit(kind, X, labels[codes]).predict(NEW), labels[expected], strict=True)
    for y in (
        words[thirds].tolist(),
        pd.Series(words[thirds], dtype="category"),
        pl.Series(words[thirds]),
        pa.array(words[thirds]),
    ):
        assert fit(kind, X, y).predict(NEW).tolist() == words[expected].tolist()
    bands = pd.cut(SIGNAL, [-99, -1, 1, 99])
    assert fit(kind, X, bands).predict(NEW).tolist() == bands.categories[expected].tolist()


@each(CLASSIFIERS)
def test_one_class(kind):
    model = fit(kind, X, ["only"] * len(X))
    assert set(model.predict(NEW)) == {"only"}
    np.testing.assert_array_equal(model.predict_proba(NEW), np.ones((len(NEW), 1)))


@each(CLASSIFIERS, taking=["n_iter_no_change"])
@pytest.mark.parametrize("others", [1, 2])
def test_a_class_with_one_row_under_early_stopping(kind, others):
    model = fit(kind, X, spoilt((SIGNAL > 0) % others, 5), n_iter_no_change=3)
    assert model.classes_.tolist() == [*range(others), 5]
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)


@each(SUPERVISED)
@pytest.mark.filterwarnings("ignore:Nothing was boosted")
def test_a_constant_table_or_target_or_a_single_row(kind):
    for table in (np.ones_like(X), np.full_like(X, np.nan)):
        values = scores(fit(kind, table, target(kind, SIGNAL)), NEW)
        assert np.isfinite(values).all()
        assert (values == values[0]).all()
    for rows in (1, 2, 200):
        predicted = fit(kind, X[:rows], np.full(rows, 3)).predict(NEW)
        np.testing.assert_allclose(
            predicted,
            0 if is_ranker(kind) else 1 if is_survival(kind) else 3,
            rtol=1e-12 if is_survival(kind) else 1e-14,
        )


@each(REGRESSORS)
@pytest.mark.parametrize("scale", [1e-10, 1e20])
def test_predictions_scale_with_y(kind, scale):
    shape = {"min_samples_leaf": 5}  # on fewer rows several splits tie, and rounding picks one
    expected = fit(kind, X, SIGNAL, **shape).predict(X)
    np.testing.assert_allclose(fit(kind, X, SIGNAL * scale, **shape).predict(X) / scale, expected, atol=0.02)


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
@pytest.mark.parametrize("scale", [1e-10, 1e20])
def test_default_boosting_scales_with_y_under_every_loss(loss, scale):
    y = np.exp(SIGNAL / 3)
    models = [
        aranya.BoostedTreesRegressor(loss=loss, n_estimators=30, random_state=0).fit(X, y * s) for s in (1, scale)
    ]
    assert np.abs(models[1].predict(X) / scale - models[0].predict(X)).mean() < 0.02


@each([kind for kind in REGRESSORS if not is_additive(kind)])
def test_one_huge_target_leaves_the_other_rows_their_say(kind):
    """Smooth curves spread a row over its neighbours, so AdditiveTrees needs a robust loss for this."""
    table, signal = numbers(1000)
    table[0, 3] = 50  # lets a split set that row apart
    model = fit(kind, table, np.r_[2e6, signal[1:]], min_samples_leaf=1, max_features=1.0)
    errors = model.predict(table)[1:]
    assert pd.Series(errors).corr(pd.Series(signal[1:]), method="spearman") > 0.7


@each([kind for kind in SUPERVISED if not is_additive(kind)])
def test_weights_that_span_a_million_leave_the_light_rows_their_say(kind):
    table, signal = numbers(1000)
    is_light = np.arange(1000) >= 200
    # The last column tells all about the heavy rows, which leaves the light ones to learn from.
    table[:, 3] = np.where(is_light, 0, np.sign(table[:, 3]))
    signal = np.where(is_light, signal, 4 * table[:, 3])
    params = without_sampling(kind) | {"max_depth": 6, "max_features": 1.0}
    model = fit(kind, table, target(kind, signal), np.where(is_light, 1, 1e6), **params)
    assert agreement(model, table[is_light], signal[is_light]) > 0.6


@each([kind for kind in SUPERVISED if not kind.__name__.startswith("Hist")])
def test_thirty_rows_at_default_settings(kind):
    """HistGradientBoosting keeps scikit-learn's 20 rows to a leaf."""
    model = refit(kind(random_state=0), X[:30], target(kind, X[:30, 0]))
    assert agreement(model, NEW, NEW[:, 0]) > 0.6


@each([kind for kind in SUPERVISED if not (is_ranker(kind) or is_additive(kind) or kind is aranya.AdaBoostRegressor)])
def test_whole_weights_are_repeated_rows(kind):
    """A repeated row changes a ranking's pairs, and AdaBoost.R2 and AdditiveTrees always sample."""
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    y = target(kind, SIGNAL)
    weighted = fit(kind, X, y, counts, **without_sampling(kind))
    repeated = fit(kind, X.repeat(counts, axis=0), y.repeat(counts), **without_sampling(kind))
    np.testing.assert_allclose(scores(weighted, X[counts > 0]), scores(repeated, X[counts > 0]), atol=1e-9)


@each(SUPERVISED)
def test_a_zero_weight_drops_the_row(kind):
    kept = np.arange(len(X)) % 3 > 0
    y = target(kind, SIGNAL)
    groups = np.arange(len(X)) // 20
    weighted = fit(kind, X, y, kept.astype(float), groups)
    dropped = fit(kind, X[kept], y[kept], None, groups[kept])
    np.testing.assert_allclose(scores(weighted, NEW), scores(dropped, NEW), atol=1e-9)


@each(SUPERVISED)
def test_small_weights_are_scaled_up_to_average_one(kind):
    y = target(kind, SIGNAL)
    for weight in (1 / len(X), 1e-8, 1e-300):
        assert_same(fit(kind, X, y), fit(kind, X, y, np.full(len(X), weight)), NEW)
    uneven = np.tile([0.5, 1.5], len(X) // 2)
    assert_same(fit(kind, X, y, uneven), fit(kind, X, y, uneven * 2.0**-40), NEW)


@each(SUPERVISED)
def test_bad_weights_are_refused(kind):
    ones = np.ones(len(X))
    for weights, cause in [
        (spoilt(ones, -1), "Negative values in sample_weight .row 7"),
        (spoilt(ones, np.nan), "sample_weight contains NaN in row 7"),
        (spoilt(ones, np.inf), "sample_weight contains infinity in row 7"),
        (0 * ones, "sample_weight is zero for every row"),
        (ones[1:], "sample_weight has shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(kind, X, target(kind, SIGNAL), weights)
