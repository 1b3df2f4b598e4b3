"""The isolation forest, against scikit-learn's and against its definition."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.ensemble
from sklearn.metrics import roc_auc_score

import aranya

X = np.random.default_rng(0).normal(size=(1000, 5))
X[:30] *= 2.5


def forest(**params):
    return aranya.IsolationForest(**{"random_state": 0} | params)


@pytest.mark.parametrize("params", [{}, {"max_samples": 0.1, "max_features": 2}], ids=str)
def test_the_scores_are_those_of_scikit_learn(params):
    ours = forest(n_estimators=400, **params).fit(X).score_samples(X)
    theirs = sklearn.ensemble.IsolationForest(n_estimators=400, random_state=0, **params).fit(X).score_samples(X)
    assert np.abs(ours - theirs).mean() < 0.01
    assert roc_auc_score(np.arange(1000) >= 30, ours) > roc_auc_score(np.arange(1000) >= 30, theirs) - 0.01


@pytest.mark.parametrize("bootstrap", [False, True])
def test_the_score_follows_from_the_trees_and_their_samples(bootstrap):
    table = np.where(np.arange(5000).reshape(1000, 5) % 13 == 0, np.nan, X)
    table[:, 0] = np.floor(np.abs(table[:, 0]) * 3)
    model = forest(n_estimators=6, max_samples=50, max_features=3, bootstrap=bootstrap, categorical_features=[0])
    features = model.fit(table).model_.encode(table)

    def expected_length(n):
        return n - 1 if n <= 2 else 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n

    lengths = []
    members = zip(model.ensemble_.trees, model.estimators_samples_, model.estimators_features_, strict=True)
    for tree, sample, columns in members:
        assert set(tree.feature[~tree.is_leaf]) <= set(columns)
        assert len(sample) == 50 and (bootstrap or len(set(sample)) == 50)
        counts = np.bincount(tree.apply(features[sample]), minlength=tree.n_nodes)
        assert counts[tree.is_leaf].all() and tree.depths.max() <= 6
        lengths.append([tree.depths[leaf] + expected_length(counts[leaf]) for leaf in tree.apply(features)])
    np.testing.assert_allclose(-model.score_samples(table), 2 ** -(np.mean(lengths, axis=0) / expected_length(50)))


def test_rare_and_unseen_levels_are_odd_and_are_given_as_the_reason():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"amount": random.normal(50, 5, 2000), "land": random.choice(list("abc"), 2000, p=[0.8, 0.19, 0.01])}
    )
    model = forest().fit(frame)
    new = {"amount": [50, 50, 50, 90], "land": ["a", "c", "never seen", "a"]}
    assert model.predict(new).tolist() == [1, -1, -1, -1]
    reasons = [row[0] for row in aranya.explain.reasons(model, new, direction="raises")[1:]]
    assert [reason.column for reason in reasons] == ["land", "land", "amount"]
    assert str(reasons[2]).startswith("amount is 90, which raises the anomaly score by")


def test_contamination_is_the_share_of_outliers():
    model = forest(contamination=0.05)
    assert np.mean(model.fit_predict(X) == -1) == 0.05
    np.testing.assert_array_equal(model.decision_function(X) < 0, model.predict(X) == -1)


def test_the_same_forest_on_any_threads_sparse_or_continued():
    table = np.where(np.abs(X) > 1, X, 0)
    expected = forest(n_jobs=1).fit(table).score_samples(table)
    warm = forest(n_estimators=30, warm_start=True).fit(table).set_params(n_estimators=100)
    for model, given in ((forest(n_jobs=2), table), (forest(), scipy.sparse.csc_array(table)), (warm, table)):
        np.testing.assert_array_equal(model.fit(given).score_samples(given), expected)


def test_rows_are_drawn_by_their_weights():
    weights = np.repeat([0, 1, 9], [200, 400, 400])
    drawn = np.concatenate(list(forest(max_samples=20).fit(X, sample_weight=weights).estimators_samples_))
    assert drawn.min() >= 200
    assert np.mean(drawn >= 600) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("table", [np.ones((1, 2)), np.ones((100, 2)), np.full((9, 2), np.nan)])
def test_rows_that_are_all_alike_are_no_outliers(table):
    assert forest().fit(table).score_samples(table).tolist() == [-0.5] * len(table)
