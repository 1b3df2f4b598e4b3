"""Whole distributions: from a booster's errors, and from a forest's leaves."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

import aranya

LEVELS = np.array([0.1, 0.5, 0.9])


def skewed(rows, seed):
    """Return a table, its targets and their true quantiles."""
    random = np.random.default_rng(seed)
    X = random.random((rows, 3))
    spread = 0.2 + X[:, 1]
    truth = 3 * X[:, :1] + spread[:, None] * scipy.stats.expon.ppf(LEVELS)
    return X, 3 * X[:, 0] + spread * random.exponential(size=rows), truth


@pytest.fixture(scope="module")
def booster():
    return aranya.BoostedTreesRegressor(random_state=0).fit(*skewed(3000, 0)[:2]).model_


def test_skewed_errors_give_skewed_quantiles_that_hold_their_shares(booster):
    X, y, truth = skewed(10_000, 1)
    found = booster.predict_quantiles(X, LEVELS)
    np.testing.assert_allclose((y[:, None] < found).mean(axis=0), LEVELS, atol=0.03)
    assert np.abs(found - truth).mean() < 0.2
    low, middle, high = found.T
    assert np.median((high - middle) / (middle - low)) > 1.8
    assert np.corrcoef(high - low, X[:, 1])[0, 1] > 0.7


def test_quantiles_never_cross_and_come_in_the_order_asked_for(booster):
    X = skewed(200, 2)[0]
    assert np.diff(booster.predict_quantiles(X, np.linspace(0.01, 0.99, 99))).min() >= 0
    found = booster.predict_quantiles(X, LEVELS)
    np.testing.assert_array_equal(booster.predict_quantiles(X, [0.9, 0.1, 0.9]), found[:, [2, 0, 2]])
    np.testing.assert_array_equal(booster.predict_quantiles(X, 0.5), found[:, 1])


def test_refusals(booster):
    X = skewed(5, 0)[0]
    for wrong in ([], [10, 90], "median", np.nan, [[0.5]]):
        with pytest.raises(ValueError, match="quantiles must be"):
            booster.predict_quantiles(X, wrong)
    with pytest.raises(ValueError, match="no further out"):
        booster.predict_quantiles(X, 1)
    with pytest.raises(ValueError, match="Fit it again"):
        booster.with_intervals(replace(booster.intervals, is_under=None)).predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="early_stopping=True"):
        aranya.BoostedTreesRegressor(n_estimators=2).fit(X, X[:, 0]).model_.predict_quantiles(X, 0.5)


def naive_quantiles(shares_a_leaf, y, weights, levels):
    """Equations 4 to 6 of the paper, for one row. `shares_a_leaf` is (training rows, trees)."""
    counted = shares_a_leaf * weights[:, None]
    counted = counted[:, counted.any(axis=0)]
    mass = (counted / counted.sum(axis=0)).mean(axis=1)
    values = y[mass > 0]
    at_or_under = (y <= values[:, None]) @ mass
    return [values[at_or_under >= level - 1e-11].min() for level in levels]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("min_samples_leaf", [1, 8])
def test_the_forest_agrees_with_a_naive_reference(weighted, min_samples_leaf):
    X, y, _ = skewed(150, 0)
    y = y.round(1)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) if weighted else np.ones(len(y))
    model = aranya.RandomForestQuantileRegressor(30, min_samples_leaf=min_samples_leaf, random_state=0)
    leaves = model.fit(X, y, weights).apply(X)
    levels = [0, 0.05, 0.5, 0.75, 1]
    new = skewed(70, 1)[0]
    expected = [naive_quantiles(leaves == row, y, weights, levels) for row in model.apply(new)]
    np.testing.assert_array_equal(model.predict(new, quantiles=levels), expected)

    is_out = np.array([np.bincount(sample, minlength=len(y)) == 0 for sample in model.estimators_samples_]).T
    others = ~np.eye(len(y), dtype=bool)
    expected = [naive_quantiles((leaves == leaves[i]) & is_out[i], y, weights * others[i], levels) for i in range(150)]
    np.testing.assert_array_equal(model.oob_quantiles(levels), expected)


@pytest.mark.parametrize("seed", range(6))
def test_large_leaves_agree_with_a_naive_reference(seed):
    random = np.random.default_rng(seed)
    X, y, _ = skewed(1500, seed)
    weights = [np.ones(len(y)), random.integers(0, 4, len(y)), random.lognormal(0, 3, len(y))][seed % 3]
    model = aranya.RandomForestQuantileRegressor(12, max_depth=1 + seed // 2, random_state=seed).fit(X, y, weights)
    leaves = model.apply(X)
    is_out = np.array([np.bincount(sample, minlength=len(y)) == 0 for sample in model.estimators_samples_]).T
    for levels in ([0], [1], [0.5], [0.1, 0.9]):
        expected = [naive_quantiles(leaves == row, y, weights, levels) for row in leaves[:5]]
        np.testing.assert_array_equal(model.predict(X[:5], quantiles=levels), expected)
        rows = np.flatnonzero(is_out.any(axis=1))[:5]
        others = [weights * (np.arange(len(y)) != row) for row in rows]
        shared = [(leaves == leaves[row]) & is_out[row] for row in rows]
        expected = [naive_quantiles(*pair, levels) for pair in zip(shared, [y] * 5, others, strict=True)]
        np.testing.assert_array_equal(model.oob_quantiles(levels)[rows], expected)


def test_the_forest_predicts_the_mean_by_default_and_can_be_continued():
    X, y, _ = skewed(200, 0)
    model = aranya.RandomForestQuantileRegressor(10, random_state=0).fit(X, y)
    np.testing.assert_array_equal(
        model.predict(X), aranya.RandomForestRegressor(10, random_state=0).fit(X, y).predict(X)
    )
    warm = aranya.RandomForestQuantileRegressor(4, random_state=0, warm_start=True).fit(X, y)
    warm.set_params(n_estimators=10).fit(X, y)
    np.testing.assert_array_equal(warm.predict(X, LEVELS), model.predict(X, LEVELS))
    with pytest.raises(ValueError, match="one target"):
        model.fit(X, X)
    with pytest.raises(ValueError, match="bootstrap=True"):
        model.set_params(bootstrap=False).fit(X, y).oob_quantiles(0.5)


def test_the_forest_refuses_a_constraint_that_its_quantiles_would_break():
    X, y, _ = skewed(200, 0)
    with pytest.raises(ValueError, match="monotonic_cst has no effect"):
        aranya.RandomForestQuantileRegressor(monotonic_cst=[1] * X.shape[1]).fit(X, y)
