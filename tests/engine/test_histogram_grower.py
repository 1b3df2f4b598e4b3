"""The compiled histogram grower against a naive one that looks at every row for every cut."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scipy.sparse

from aranya import _core
from aranya.boosting.growth import Growth
from aranya.data.binning import bin_table
from aranya.growth.limits import Limits
from aranya.model.tree import Tree


def table(seed, rows=400, levels=6):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    X[:, 1] = rng.integers(0, 5, rows)
    X[:, 3] = rng.integers(0, levels, rows)
    gradient = np.sin(2 * X[:, 0]) + X[:, 2] * (X[:, 1] > 2) + np.cos(3 * X[:, 3]) + rng.normal(size=rows)
    X[:, 2:][rng.random((rows, 2)) < 0.1] = np.nan
    return X, gradient, rng.uniform(0.1, 1, rows)


CATEGORICAL = np.array([False, False, False, True])


def grow(data, gradient, hessian, settings, weight=None, threads=1):
    leaves = np.empty(data.n_rows, np.int32)
    grower = _core.HistogramGrower(data, None, weight, None, settings, None, 1, threads)
    return Tree(**grower.grow([gradient], [] if hessian is None else [hessian], [1], 2, leaves)[0]), leaves


def partings(codes, missing, categorical):
    if categorical:
        present = np.unique(codes)
        for sides in product([False, True], repeat=len(present) - 1):
            yield np.isin(codes, present[1:][list(sides)])
        return
    for cut in range(missing):
        yield codes <= cut
        yield (codes <= cut) | (codes == missing)


def naive_grow(data, gradient, hessian, settings):
    """Return the leaves' rows, and the gains of the splits made."""
    limits = settings.limits

    def score(rows):
        return max(0, abs(gradient[rows].sum()) - settings.l1) ** 2 / (hessian[rows].sum() + settings.l2)

    def best_split(rows, depth):
        best = (-np.inf, None)
        for feature, codes in enumerate(data.codes if depth < (limits.max_depth or 99) else []):
            for left in partings(codes[rows], data.bins.code_counts[feature], data.bins.categorical[feature]):
                if min(left.sum(), (~left).sum()) >= limits.min_rows:
                    gain = (score(rows[left]) + score(rows[~left]) - score(rows)) / 2
                    best = max(best, (gain, left), key=lambda pair: pair[0])
        return rows, depth, *best

    leaves = [best_split(np.arange(data.n_rows), 0)]
    gains = []
    while len(leaves) < limits.max_leaves:
        leaves.sort(key=lambda leaf: leaf[2])
        if leaves[-1][2] <= settings.min_gain:
            break
        rows, depth, gain, left = leaves.pop()
        gains.append(gain)
        leaves += [best_split(rows[left], depth + 1), best_split(rows[~left], depth + 1)]
    return {tuple(leaf[0]) for leaf in leaves}, sorted(gains)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("settings", "categories"),
    [
        # Ordering levels by mean finds the best subset only with no penalty or size limit.
        (Growth(Limits(max_leaves=10), l2=0, category_smoothing=0, category_cost=0), True),
        (Growth(Limits(max_leaves=12, min_rows=15), l2=3), False),
        (Growth(Limits(max_leaves=12, max_depth=3), l1=2, l2=0.5), False),
        (Growth(Limits(max_leaves=40, min_rows=5), min_gain=5), False),
    ],
)
def test_matches_a_naive_grower(seed, settings, categories):
    X, gradient, hessian = table(seed)
    data = bin_table(X, CATEGORICAL & categories, 16, None, 1)
    tree, leaves = grow(data, gradient, hessian, settings)
    expected_leaves, expected_gains = naive_grow(data, gradient, hessian, settings)
    assert {tuple(np.flatnonzero(leaves == leaf)) for leaf in np.unique(leaves)} == expected_leaves
    np.testing.assert_allclose(np.sort(tree.gain[~tree.is_leaf]), expected_gains, rtol=1e-7)


@pytest.mark.parametrize("rows", [500, 70_000])
@pytest.mark.parametrize("subsample", [1.0, 0.6])
@pytest.mark.parametrize("weighted", [False, True])
def test_training_and_prediction_send_each_row_to_the_same_leaf(rows, subsample, weighted):
    X, gradient, hessian = table(0, rows, levels=300)
    X[::50, 0] = np.inf
    X[1::50, 0] = -np.inf
    weight = np.random.default_rng(1).uniform(0.5, 2, rows) if weighted else None
    settings = Growth(Limits(max_leaves=60, min_rows=3), subsample=subsample, category_cost=0)
    tree, leaves = grow(bin_table(X, CATEGORICAL, 255, None, 2), gradient, hessian, settings, weight, threads=2)

    np.testing.assert_array_equal(tree.apply(X), leaves)
    sampled = _core.hash_rows(2, np.arange(rows, dtype=np.uint32)) < subsample * 2**32
    weights = sampled * (weight if weighted else 1.0)
    found = [tree.value[:, 0], tree.value[:, 1], tree.cover, tree.rows]
    for leaf_sums, amounts in zip(found, [gradient * weights, hessian * weights, weights, sampled], strict=True):
        expected = np.bincount(leaves, amounts, tree.n_nodes)
        np.testing.assert_allclose(leaf_sums[tree.is_leaf], expected[tree.is_leaf], rtol=1e-6, atol=1e-6)
    assert tree.rows[tree.is_leaf].min() >= 3


@pytest.mark.parametrize("tail", [1, 2, 3])
@pytest.mark.parametrize("with_hessian", [False, True])
def test_long_words_lose_nothing_with_most_rows_in_one_bin(tail, with_hessian):
    X, gradient, hessian = table(3, 60_000)
    X[:, 1] = X[:, 1] > 0
    gradient = np.sign(gradient) * np.abs(gradient) ** tail
    hessian = hessian if with_hessian else None
    settings = Growth(Limits(max_leaves=12))
    data, entries = (bin_table(table, np.zeros(4, bool), 32, None, 1) for table in (X, scipy.sparse.csr_array(X)))
    tree, _ = grow(data, gradient, hessian, settings, threads=2)
    np.testing.assert_array_equal(tree.gain, grow(entries, gradient, hessian, settings)[0].gain)  # summed in wide bins

    stump = Growth(Limits(max_leaves=2, max_depth=1))
    _, (exact,) = naive_grow(data, gradient, hessian if with_hessian else np.ones(len(X)), stump)
    assert tree.gain[0] == pytest.approx(exact, rel=0.02)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("with_hessian", [False, True])
@pytest.mark.parametrize("lumps", ["none", "sorted", "heavy value", "all", "one bin"])
def test_words_lose_nothing_when_they_overflow(lumps, with_hessian, threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 20))
    if lumps == "sorted":
        X[:, 0].sort()
    elif lumps == "one bin":
        X[100:, 1:3] = 0
    elif lumps != "none":
        X[rng.random(len(X)) < 0.3, : 1 if lumps == "heavy value" else None] = 0
    gradient = np.tanh(X[:, 0] * X[:, 1] + (X[:, 2] > 2) + rng.normal(size=len(X)))
    gradient = np.where(np.arange(len(X)) < 140_000, 1.0, gradient) if lumps == "one bin" else gradient  # the most
    hessian = rng.uniform(0.5, 1, len(X)) if with_hessian else None
    settings = Growth(Limits(max_leaves=20))
    data, entries = (bin_table(table, np.zeros(20, bool), 255, None, 2) for table in (X, scipy.sparse.csr_array(X)))
    tree, in_wide_bins = (grow(binned, gradient, hessian, settings, threads=threads)[0] for binned in (data, entries))
    np.testing.assert_array_equal(tree.gain, in_wide_bins.gain)
    np.testing.assert_array_equal(tree.rows, in_wide_bins.rows)


@pytest.mark.skipif(_core.instruction_set() == "baseline", reason="the baseline scores every cut")
@pytest.mark.parametrize("seed", range(24))
def test_ruling_features_out_in_single_precision_changes_no_tree(seed):
    rng = np.random.default_rng(seed)
    X = np.tile(rng.normal(size=(40_000 if seed < 3 else 1500, 4)), 3)
    X[:, 4:8] += 1e-3 * rng.normal(size=(len(X), 4))  # near ties, beside the exact ones
    X[rng.random(X.shape) < [0, 0.3] * 6] = np.nan
    gradient = (np.sin(3 * X[:, 0]) + rng.standard_t([30, 1.5][seed % 2], len(X))) * 10.0 ** rng.integers(-9, 9)
    gradient += [0, 0, 1e4 * gradient.std()][seed % 3]
    hessian = rng.random(len(X)) ** rng.choice([1, 20])
    settings = Growth(Limits(max_leaves=60, min_rows=int(rng.choice([1, 20]))), l2=rng.choice([0, 1, 1e6]))
    data = bin_table(X, np.zeros(12, bool), 255, None, 1)
    widest = _core.instruction_set()
    screened, _ = grow(data, gradient, hessian, settings)
    _core.use_instruction_set("baseline")
    try:
        scored, _ = grow(data, gradient, hessian, settings)
    finally:
        _core.use_instruction_set(widest)
    for name in ("feature", "threshold", "gain"):
        np.testing.assert_array_equal(getattr(screened, name), getattr(scored, name))


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_small_nodes_without_histograms_and_guessed_ones_match_a_naive_grower(form, threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)) * (rng.random((500, 3)) < 0.5)
    gradient = X[:, 0] * X[:, 1] + rng.normal(size=500)
    hessian = rng.uniform(0.5, 1, 500)
    settings = Growth(Limits(max_leaves=14, min_rows=5))
    no_categories = np.zeros(3, bool)
    _, gains = naive_grow(bin_table(X, no_categories, 255, None, 1), gradient, hessian, settings)
    data = bin_table(form(X), no_categories, 255, None, 1)
    grower = _core.HistogramGrower(data, None, None, None, settings, None, 1, threads)
    for scale in (0.1, 1):  # after a tree of small gains, every guess looks safe
        (fields,) = grower.grow([scale * gradient], [hessian], [1], 2, np.empty(500, np.int32))
    np.testing.assert_allclose(np.sort(fields["gain"][fields["left"] >= 0]), np.sort(gains), rtol=1e-8)


@pytest.mark.parametrize(("rows", "threads"), [(3000, 1), (3000, 3), (140_000, 1), (140_000, 5)])
def test_bundled_features_split_as_those_of_a_sparse_table_do(rows, threads):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [1, 2, 2, 2, 3, 3, 5, 8, 17, 40, 100, 200] * 4, (rows, 48)).astype(float)
    X[:, ::5][rng.random((rows, 10)) < 0.05] = np.nan
    known = np.nan_to_num(X)
    gradient = (known / (1 + known.max(axis=0))) @ rng.normal(size=48) + rng.normal(size=rows)
    hessian = rng.uniform(0.5, 1, rows)
    settings = Growth(Limits(max_leaves=24))
    (bundled, _), (sparse, _) = (
        grow(bin_table(form(X), np.zeros(48, bool), 255, None, 1), gradient, hessian, settings, threads=threads)
        for form in (np.asarray, scipy.sparse.csr_array)
    )
    assert len(set(bundled.feature)) > 6
    for name in ("feature", "threshold", "missing_left", "gain", "value"):
        np.testing.assert_array_equal(getattr(bundled, name), getattr(sparse, name))


def test_trees_that_outgrow_the_histogram_budget_are_unchanged():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    gradient = X[:, 0] * X[:, 1] + rng.normal(size=600)
    settings = Growth(Limits(max_leaves=150), l2=0)
    narrow, _ = grow(bin_table(X, np.zeros(3, bool), 255, None, 1), gradient, None, settings)
    # Ties go to the first copy of a column. 1,200 columns need 5 MB a node, which passes the budget.
    wide, _ = grow(bin_table(np.tile(X, 400), np.zeros(1200, bool), 255, None, 1), gradient, None, settings, threads=2)
    np.testing.assert_array_equal(wide.feature, narrow.feature)
    np.testing.assert_array_equal(wide.value, narrow.value)


def features_on_paths(tree):
    paths = [set()]
    for parent in tree.parents[1:]:
        paths.append(paths[parent] | {tree.feature[parent]})
    return paths


def test_interaction_groups_bound_each_path():
    X, gradient, hessian = table(0, 2000)
    groups = ((0, 1), (1, 2), (2, 3))
    settings = replace(Growth(Limits(max_leaves=40)), interaction_groups=groups)
    tree, _ = grow(bin_table(X, CATEGORICAL, 64, None, 1), gradient, hessian, settings)
    paths = features_on_paths(tree)
    assert max(map(len, paths)) == 2
    assert all(any(path <= set(group) for group in groups) for path in paths)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_full_path_needs_only_the_histograms_of_its_features(threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 5)).repeat(2, axis=1)  # so that gains tie
    gradient = np.tanh(X[:, 0] * X[:, 2] + X[:, 4] * X[:, 6] + rng.normal(size=len(X)))
    settings = Growth(Limits(max_leaves=30), features_per_path=2)
    data, entries = (bin_table(table, np.zeros(10, bool), 255, None, 1) for table in (X, scipy.sparse.csr_array(X)))
    tree, from_all_histograms = (
        grow(binned, gradient, None, settings, threads=threads)[0] for binned in (data, entries)
    )
    np.testing.assert_array_equal(tree.feature, from_all_histograms.feature)
    np.testing.assert_array_equal(tree.gain, from_all_histograms.gain)


def test_features_per_path_bounds_the_order_of_interactions():
    X, gradient, hessian = table(0, 2000)
    data = bin_table(X, CATEGORICAL, 64, None, 1)
    settings = Growth(Limits(max_leaves=40))
    assert max(map(len, features_on_paths(grow(data, gradient, hessian, settings)[0]))) > 2
    tree, _ = grow(data, gradient, hessian, replace(settings, features_per_path=2))
    assert max(map(len, features_on_paths(tree))) == 2
    assert tree.n_leaves == 40
