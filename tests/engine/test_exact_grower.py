"""Whichever shortcut a node takes, its split is the best that trying every cut finds."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import xlogy

from aranya.data.ranks import rank
from aranya.forests.cart import CartGrower, TreePlan, code_table
from aranya.growth.limits import Limits

FEATURES = 10  # enough for small nodes to be screened
CRITERIA = [  # with the numbers of classes and of outputs
    ("squared_error", 0, 1),
    ("squared_error", 0, 5),
    ("poisson", 0, 1),
    ("poisson", 0, 2),
    ("gini", 2, 1),
    ("gini", 5, 1),
    ("gini", 3, 2),
    ("entropy", 2, 1),
    ("entropy", 5, 1),
    ("entropy", 12, 1),
    ("entropy", 2, 3),
]


def table(seed, rows=250):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, FEATURES))
    X[:, :3] = np.round(X[:, :3] * [1, 2, 6])
    X[rng.random(rows) < 0.2, 3] = np.nan
    if seed % 4 > 1:  # features with few values are screened in large nodes too
        X[:, 7:] = np.clip(np.round(X[:, 7:] + X[:, :3] / 4), 0, [1, 2, 4])
        X[rng.random(rows) < 0.1, 8] = np.nan
    weights = [np.ones(rows), rng.integers(1, 4, rows).astype(float), rng.lognormal(0, 2, rows)][seed % 3]
    return X, X[:, 0] + X[:, 4] * X[:, 5] + rng.normal(size=rows), weights


def risks(impurity, sums):
    """Weight times impurity, from rows of class totals or of (Σw, Σwy, Σwy²)."""
    if impurity == "squared_error":
        return sums[:, 2] - sums[:, 1] ** 2 / sums[:, 0]
    if impurity == "poisson":  # from (Σw, Σwy, Σw y log y)
        means = sums[:, 1] / sums[:, 0]
        return np.where(means > 0, sums[:, 2] - xlogy(sums[:, 1], means), np.inf)
    shares = sums / sums.sum(axis=1, keepdims=True)
    return (sums * (1 - shares if impurity == "gini" else -np.log2(np.where(shares > 0, shares, 1)))).sum(axis=1)


def best_gain(impurity, X, amounts, min_rows):
    below = [column <= np.unique(column)[:, None] for column in X.T]
    lefts = np.vstack([*below, *(is_below | np.isnan(column) for is_below, column in zip(below, X.T, strict=True))])
    lefts = lefts[np.minimum(lefts.sum(axis=1), (~lefts).sum(axis=1)) >= min_rows]
    children = risks_by_output(impurity, lefts, amounts) + risks_by_output(impurity, ~lefts, amounts)
    return risks_by_output(impurity, np.ones((1, len(X))), amounts)[0] - children.min()


def risks_by_output(impurity, sets, amounts):
    """The mean over the outputs, for each set of rows. `amounts` is rows × outputs × sums."""
    return np.mean([risks(impurity, sets @ of_output) for of_output in amounts.swapaxes(0, 1)], axis=0)


def targets(impurity, classes, outputs, X, signal):
    """Each output's targets, and the amounts of them that `risks` takes."""
    y = np.column_stack([signal + output * X[:, output % 3] for output in range(outputs)])
    if classes:
        y = (y.argsort(axis=0).argsort(axis=0) * classes // len(y)).astype(float)
        return y, y[..., None] == np.arange(classes)
    if impurity == "poisson":
        y = np.floor(np.exp(1 + y / 2))
        return y, np.stack([np.ones_like(y), y, xlogy(y, y)], axis=-1)
    return y, y[..., None] ** np.arange(3)


def rows_by_node(tree, X):
    passes = tree.apply(X) == np.arange(tree.n_nodes)[:, None]
    return tree.sum_upwards(passes) > 0


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("impurity", "classes", "outputs"), CRITERIA)
def test_every_split_is_the_best(seed, impurity, classes, outputs):
    X, signal, weights = table(seed, rows=160 if outputs > 1 else 250)
    y, amounts = targets(impurity, classes, outputs, X, signal)
    amounts = weights[:, None, None] * amounts
    limits = Limits(min_rows=1 + 2 * (seed % 2))
    plan = TreePlan(limits, impurity, outputs, (classes,) * outputs if classes else ())
    tree = CartGrower(code_table(X, np.zeros(FEATURES, bool), None, 1), plan).grow(y, weights, seed)
    assert tree.n_leaves > 15
    for rows, gain in zip(rows_by_node(tree, X)[~tree.is_leaf], tree.gain[~tree.is_leaf], strict=True):
        assert gain == pytest.approx(best_gain(impurity, X[rows], amounts[rows], limits.min_rows), rel=1e-6, abs=1e-9)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_random_cut_parts_the_rows_as_its_threshold_does(seed, outputs):
    X, y, weights = table(seed, 2000)
    X[:, 9] = np.abs(X[:, 3] * 9).round()
    categorical = np.arange(FEATURES) == 9
    plan = TreePlan(Limits(min_rows=2, random_cuts=True), n_outputs=outputs)
    tree = CartGrower(code_table(X, categorical, None, 1), plan).grow(y.repeat(outputs), weights, seed)
    passes = rows_by_node(tree, X)
    splits = ~tree.is_leaf
    np.testing.assert_array_equal(passes.sum(axis=1), tree.rows)
    assert tree.rows.min() >= 2
    risk = risks("squared_error", passes @ (weights[:, None] * y[:, None] ** np.arange(3)))
    np.testing.assert_allclose(tree.gain[splits], (risk - risk[tree.left] - risk[tree.right])[splits], 1e-6, 1e-8)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("impurity", "classes"), [("squared_error", 0), ("poisson", 0), ("gini", 2), ("gini", 5), ("entropy", 3)]
)
def test_random_cuts_from_a_dense_tables_values_are_those_from_a_sparse_ones_codes(impurity, classes, seed):
    X, y, weights = table(seed, rows=3000)
    rng = np.random.default_rng(seed)
    X[:, 6] = np.where(rng.random(len(X)) < 0.1, np.inf * np.sign(X[:, 6]), X[:, 6])
    X[0, 6] = 0  # a sparse column always has a code for zero
    X[:, 7] = 1 + rng.integers(3, size=len(X)) * 2.0**-52  # no room for a threshold between
    X[:, 8] = np.where(X[:, 8] > 0, np.nan, 1)
    X = X.astype(np.float32) if seed >= 6 else X
    y, _ = targets(impurity, classes, 1, X, y)
    limits = Limits(min_rows=1 + seed % 2 * 2, features_per_split=[None, 5, 2, 5][seed // 2], random_cuts=True)
    plan = TreePlan(limits, impurity, class_counts=(classes,) if classes else ())
    dense, sparse = (
        CartGrower(code_table(form, np.zeros(FEATURES, bool), None, 1), plan).grow(y, weights, seed=seed)
        for form in (X, scipy.sparse.csr_array(X))
    )
    assert dense.n_nodes > 500
    for name in ("feature", "threshold", "missing_left", "value"):
        np.testing.assert_array_equal(getattr(dense, name), getattr(sparse, name))


def test_a_random_split_of_levels_is_a_random_order_cut_at_a_random_place():
    X = np.array([[0.0], [1], [2], [np.nan]])
    grower = CartGrower(code_table(X, np.ones(1, bool), None, 1), TreePlan(Limits(max_depth=1, random_cuts=True)))
    leaves = np.array([grower.grow(np.arange(4.0), None, seed).apply(X) for seed in range(3000)])
    partings, counts = np.unique(leaves == leaves[:, :1], axis=0, return_counts=True)
    assert len(partings) == 7
    # Two of the three places leave one of four levels alone, and the third makes one of three pairings.
    np.testing.assert_allclose(counts / 3000, np.where(partings.sum(axis=1) == 2, 1 / 9, 1 / 6), atol=0.025)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranks_part_values_that_float32_cannot(dtype):
    rng = np.random.default_rng(0)
    odd = [0.0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).min, np.finfo(dtype).tiny]
    values = rng.permutation(
        np.concatenate([odd * 2, 1e9 + rng.random(99), -1e9 - rng.random(99), rng.normal(size=99)])
    )
    values = values.astype(dtype)
    ranks = np.empty(len(values), np.uint32)
    distinct, expected = np.unique(values, return_inverse=True)
    np.testing.assert_array_equal(rank(values, ranks), distinct[:-1])
    np.testing.assert_array_equal(ranks, expected)
