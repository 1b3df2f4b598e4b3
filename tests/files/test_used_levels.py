"""A model holds only the levels that it uses."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from zoo import ALL, SUPERVISED, assert_same, each, fit, make, refit, scores, target, with_rounds

import aranya

RANDOM = np.random.default_rng(0)
ROWS = 600
SHOP = RANDOM.integers(60, size=ROWS)
X = pd.DataFrame(
    {
        "email": [f"person{row}@example.org" for row in range(ROWS)],
        "size": RANDOM.normal(size=ROWS),
        "shop": [f"shop {number}" for number in SHOP],
        "colour": RANDOM.choice(["red", "green", "blue"], ROWS),
    }
)
SIGNAL = X["size"].to_numpy() + 3 * (SHOP % 4 == 0)


def contents(model, folder):
    model.save(folder / "model")
    with zipfile.ZipFile(folder / "model") as archive:
        return b"".join([pickle.dumps(model), *map(archive.read, archive.namelist())])


@each(ALL)
def test_addresses_are_not_kept_and_no_prediction_changes(kind, tmp_path, monkeypatch):
    model = fit(kind, X, target(kind, SIGNAL))
    assert b"example.org" not in contents(model, tmp_path)
    assert model.schema_.columns[3].levels == ("blue", "green", "red")
    assert_same(model, aranya.load(tmp_path / "model"), X)
    monkeypatch.setattr("aranya.model.used_levels._is_ordinary", lambda _: True)
    assert_same(model, fit(kind, X, target(kind, SIGNAL)), X)


def test_intervals_statistics_and_explanations(tmp_path, monkeypatch):
    y = SIGNAL + RANDOM.normal(size=ROWS) * (SHOP % 3 == 0)
    for params in ({}, {"target_statistics": False}):
        model = aranya.BoostedTreesRegressor(random_state=0, **params).fit(X, y)
        assert b"example.org" not in contents(model, tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr("aranya.model.used_levels._is_ordinary", lambda _: True)
            whole = clone(model).fit(X, y)
        np.testing.assert_array_equal(model.predict_interval(X), whole.predict_interval(X))
        np.testing.assert_array_equal(*(aranya.explain.shap_values(each, X).values for each in (model, whole)))


def test_a_statistic_that_no_tree_reads_keeps_no_levels(tmp_path):
    table = X.assign(email=X["email"].to_numpy()[np.arange(ROWS) % 400])
    y = X["size"] > 0
    model = aranya.BoostedTreesClassifier(n_estimators=5, max_leaf_nodes=2, target_statistics=True).fit(table, y)
    assert b"example.org" not in contents(model, tmp_path)
    assert aranya.load(tmp_path / "model").score(table, y) > 0.98


def test_members_of_ours_keep_no_addresses(tmp_path):
    model = aranya.BaggingRegressor(aranya.BoostedTreesRegressor(n_estimators=5), 2).fit(X, SIGNAL)
    assert b"example.org" not in contents(model, tmp_path)


@each(SUPERVISED, taking=["warm_start"])
def test_a_warm_start_can_use_the_levels_that_were_dropped(kind):
    y = target(kind, SIGNAL)
    table = X.assign(shop=X["shop"].where(np.arange(ROWS) % 5 > 0, X["email"]))
    model = refit(make(kind, n_estimators=1), table, y)
    assert 2 in model.schema_.trimmed
    assert_same(refit(with_rounds(model.set_params(warm_start=True), 10), table, y), fit(kind, table, y), table)


@pytest.mark.parametrize("levels", [["007", "7", "a", "A", " a"], [1, "b", 2.5, "c", 3]])
def test_a_dropped_level_never_passes_for_a_kept_one(levels):
    cells = np.array([*levels * 20, *(f"rare {number}" for number in range(50))], object)
    for chosen in levels:
        table = pd.DataFrame({"level": pd.Categorical(cells)})
        y = np.array([cell == chosen for cell in cells])
        model = aranya.DecisionTreeClassifier().fit(table, y)
        np.testing.assert_array_equal(scores(model, table)[:, 1], y)
