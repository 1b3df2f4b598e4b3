"""Columns that can't split change nothing, and many classes predict as few do."""

import numpy as np
import pytest
import scipy.sparse
from zoo import ALL, SUPERVISED, assert_same, each, fit, is_additive, mixed_frame, numbers, takes, target

import aranya

X, SIGNAL = numbers(300)


def spread_out(width):
    """The same columns, far apart among empty ones."""
    table = scipy.sparse.coo_array(X)
    return scipy.sparse.csr_array((table.data, (table.row, (table.col + 1) * (width // 5))), (len(X), width))


def test_an_additive_model_has_no_tables_for_empty_columns():
    model = fit(aranya.AdditiveTreesRegressor, spread_out(10**6), SIGNAL, n_pairs=1)
    assert model.pairs_ == [("x400000", "x600000")]
    assert len(model.ensemble_.trees) <= 5


@each([kind for kind in SUPERVISED if not is_additive(kind)])  # which draws a share of the columns
def test_a_million_empty_columns_change_nothing_and_are_not_stored(kind, tmp_path):
    wide = spread_out(10**6)
    y = target(kind, SIGNAL)
    params = {"max_features": 1.0} if takes(kind, "max_features") else {}
    fit(kind, wide, y, **params).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 300_000
    assert_same(fit(kind, X, y, **params), aranya.load(tmp_path / "model"), X, wide)


@each(ALL)
def test_rare_and_empty_columns_give_the_dense_model(kind):
    rare = scipy.sparse.random(len(X), 30, 0.01, random_state=0)
    sparse = scipy.sparse.hstack([spread_out(20), rare], "csr")
    y = target(kind, SIGNAL)
    params = {"max_features": 0.3} if takes(kind, "max_features") else {}
    assert_same(fit(kind, sparse, y, **params), fit(kind, sparse.toarray(), y, **params), sparse)


@each([aranya.BoostedTreesRegressor, aranya.RandomForestRegressor])
def test_constraints_follow_their_columns(kind):
    def params(places):
        groups = {"interaction_cst": [places[1:3]]} if takes(kind, "interaction_cst") else {}
        return {"monotonic_cst": {places[0]: -1}} | groups

    wide = spread_out(50)
    models = fit(kind, X, SIGNAL, **params([0, 1, 2])), fit(kind, wide, SIGNAL, **params([10, 20, 30]))
    assert_same(*models, X, wide)


@pytest.mark.parametrize(("name", "size"), [("pairwise", 2), ("no_interactions", 1)])
def test_named_constraints_count_the_columns_behind_derived_features(name, size):
    frame, y = mixed_frame(600)
    model = fit(aranya.BoostedTreesRegressor, frame, y, interaction_cst=name, target_statistics=True)
    sources = model.schema_.feature_sources
    most = 0
    for tree in model.ensemble_.trees:
        above = {0: set()}
        for node in np.flatnonzero(~tree.is_leaf):
            above[tree.left[node]] = above[tree.right[node]] = above[node] | set(sources[tree.feature[node]])
        most = max(most, *map(len, above.values()))
    assert most == size


@pytest.mark.parametrize("min_samples_leaf", [1, 3])
def test_a_forest_of_many_classes_is_the_mean_of_its_leaves(min_samples_leaf):
    model = fit(aranya.RandomForestClassifier, X, SIGNAL.argsort().argsort() // 5, min_samples_leaf=min_samples_leaf)
    expected = sum(tree.value[tree.apply(X)] for tree in model.ensemble_.trees) / len(model)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
