"""AdditiveTrees, against functions that are known."""

import numpy as np
import pandas as pd
import pytest
from zoo import mixed_frame

import aranya
from aranya.explain import rating_tables


def table(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (rows, 6)), columns=list("abcdef"))
    return X, (np.sin(2 * X.a) + X.b**2 / 2).to_numpy(), random.normal(0, 0.5, rows)


def fit(X, y, **params):
    return aranya.AdditiveTreesRegressor(**{"random_state": 0} | params).fit(X, y)


def test_curves_follow_the_truth_within_their_error_bands():
    X, signal, noise = table()
    tables = rating_tables(fit(X, signal + noise, n_pairs=False))
    assert [len(table.columns) for table in tables] == [1] * 6
    curve = tables["a"]
    cells = curve.bands[0].edges.searchsorted(X.a)
    misses = np.abs(curve.values[cells] - (np.sin(2 * X.a) - np.sin(2 * X.a).mean()))
    assert misses.mean() < 0.05
    assert np.mean(misses < 2 * curve.errors[cells]) > 0.85
    assert curve.errors[cells].mean() < 0.2
    np.testing.assert_allclose(curve.shares, np.bincount(cells, minlength=len(curve.shares)) / len(X), atol=1e-9)


def test_a_pair_with_no_main_effects_is_found():
    X, signal, noise = table()
    y = signal + X.c * X.d / 2 + noise
    assert fit(X, y, n_pairs=1).pairs_ == [("c", "d")]
    model = fit(X, y)
    tables = rating_tables(model)
    sizes = dict(zip((table.columns for table in tables), tables.contributions(X).std(axis=0), strict=True))
    assert sizes["c", "d"] > 0.55
    assert all(size < 0.1 for columns, size in sizes.items() if columns not in [("a",), ("b",), ("c", "d")])
    new, signal, _ = table(seed=1)
    assert np.std(model.predict(new) - signal - new.c * new.d / 2) < 0.2


def test_named_pairs_are_the_only_ones():
    X, signal, _ = table(500)
    assert fit(X, signal + X.c * X.d, pairs=[("f", "a")]).pairs_ == [("a", "f")]
    with pytest.raises(ValueError, match="twice"):
        fit(X, signal, pairs=[("a", 0)])
    with pytest.raises(ValueError, match="n_pairs has no effect"):
        fit(X, signal, pairs=[("a", "b")], n_pairs=2)


def test_monotone_constraints_hold_for_the_curve_and_for_every_row():
    X, signal, noise = table(1000)
    model = fit(X, signal + X.a * X.c + noise, monotonic_cst={"a": 1}, pairs=[("a", "c")], n_bags=3)
    assert np.diff(rating_tables(model)["a"].values[:-1]).min() > -1e-12
    predictions = [model.predict(X.assign(a=value)) for value in np.linspace(-3, 3, 40)]
    assert np.diff(predictions, axis=0).min() > -1e-12
    assert np.ptp(predictions, axis=0).mean() > 0.3


def test_an_ordered_category_keeps_its_order_and_its_shares():
    X, signal, _ = table(600)
    grade = pd.cut(X.a, 5, labels=list("vwxyz"))
    found = rating_tables(fit(X.assign(a=grade), signal, monotonic_cst={"a": -1}, n_pairs=0, n_bags=3))["a"]
    assert found.bands[0].levels == list("vwxyz")
    assert np.diff(found.values[:-1]).max() < 1e-12
    np.testing.assert_allclose(found.shares[:-1], grade.value_counts(normalize=True, sort=False))


def test_poisson_relativities_are_those_of_the_tariff():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"area": random.choice(["city", "town"], 20_000), "years": random.uniform(0.1, 2, 20_000)})
    X["young"] = random.random(len(X)) < 0.3
    claims = random.poisson(0.3 * X.years * np.where(X.area == "city", 1.5, 1) * np.where(X.young, 2, 1))
    model = fit(X, claims, loss="poisson", exposure="years", n_pairs=0)
    tables = rating_tables(model)
    assert [table.name for table in tables] == ["area", "young"]
    assert tables["young"].bands[0].labels == ["False", "True", "missing"]
    city, town = tables["area"].relativities[:2]
    old, young = tables["young"].relativities[:2]
    assert (city / town, young / old) == pytest.approx((1.5, 2), rel=0.06)
    by_hand = tables.base_rate * X.years * np.where(X.area == "city", city, town) * np.where(X.young, young, old)
    np.testing.assert_allclose(model.predict(X), by_hand, rtol=1e-12)
    assert by_hand.sum() == pytest.approx(claims.sum(), rel=0.01)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile", "gamma", "tweedie"])
def test_every_loss_learns(loss):
    X, signal, noise = table(600)
    model = fit(X, np.exp(signal / 2 + noise / 4), loss=loss, n_bags=2)
    assert np.corrcoef(model.predict(X), np.exp(signal / 2))[0, 1] > 0.9


@pytest.mark.parametrize("n_classes", [3, 7])
def test_several_classes_use_no_derived_features_and_any_number_of_threads(n_classes):
    X, signal = mixed_frame(400)
    y = pd.qcut(signal, n_classes, labels=False)
    one, two = (aranya.AdditiveTreesClassifier(n_bags=3, n_jobs=n, random_state=0).fit(X, y) for n in (1, 2))
    assert not one.schema_.derived
    assert one.score(X, y) > 1.5 / n_classes
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))
    np.testing.assert_allclose(rating_tables(one).raw_scores(X), one.decision_function(X), atol=1e-9, rtol=0)


def test_a_threshold_is_about_the_positive_class_and_changes_with_no_fit():
    X, signal, noise = table(400)
    model = aranya.AdditiveTreesClassifier(pos_label="low", n_pairs=0, n_bags=2).fit(
        X, np.where(signal + noise > 0, "top", "low")
    )
    model.set_params(threshold=0.2)
    np.testing.assert_array_equal(model.predict(X) == "low", model.predict_proba(X)[:, 0] >= 0.2)


def test_ignored_columns_and_offsets():
    X, signal, _ = table(400)
    model = aranya.AdditiveTreesRegressor(ignored_features=["b"], n_bags=2).fit(X, signal + 5 * X.c, offset=5 * X.c)
    assert all("b" not in table.columns for table in rating_tables(model))
    assert model.score(X.drop(columns="b"), signal + 5 * X.c, offset=5 * X.c) > 0.98
    np.testing.assert_allclose(rating_tables(model).raw_scores(X, 5 * X.c), model.predict(X, 5 * X.c), atol=1e-9)


@pytest.mark.parametrize("n_cases", [3, 6])
def test_a_handful_of_cases_keeps_its_rate_on_new_rows(n_cases):
    X = table(1500)[0]
    y = np.arange(len(X)) < n_cases
    model = aranya.AdditiveTreesClassifier(n_pairs=0, random_state=0).fit(X, y)
    expected_cases = model.predict_proba(table(1500, seed=1)[0])[:, 1].sum()
    assert 0.6 * n_cases < expected_cases < 1.5 * n_cases


def test_rows_that_cannot_be_parted_give_a_model_with_no_standard_errors():
    X, signal, _ = table(200)
    one_claim = fit(X, np.arange(len(X)) == 0, loss="poisson", n_pairs=0)
    one_group = aranya.AdditiveTreesRegressor(n_pairs=0).fit(X, signal, groups=np.zeros(len(X)))
    for model in (one_claim, one_group):
        assert rating_tables(model).tables[0].errors is None
