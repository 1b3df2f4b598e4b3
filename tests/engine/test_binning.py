import numpy as np
import pytest
import scipy.sparse

from aranya.data.binning import apply_bins, bin_table
from aranya.data.ranks import rank_table

NUMERIC = np.zeros(1, bool)


def edges_and_codes(values, max_bins=255, repeats=None, categorical=False):
    data = bin_table(values[:, None], np.array([categorical]), max_bins, repeats, 1)
    return data.bins.edges, data.codes[0]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_code_counts_the_edges_below_the_value(dtype):
    values = np.random.default_rng(0).lognormal(size=5000).astype(dtype)
    bins = bin_table(values[:, None], NUMERIC, 255, None, 1).bins
    near = bins.edges[:-1].astype(dtype)
    test_values = np.concatenate(
        [near, np.nextafter(near, 0), np.nextafter(near, 99), [np.inf, -np.inf, np.nan]], dtype=dtype
    )
    expected = np.where(np.isnan(test_values), 255, bins.edges.searchsorted(test_values.astype(np.float64)))
    np.testing.assert_array_equal(apply_bins(test_values[:, None], bins, 1).codes[0], expected)


def test_few_values_are_cut_midway():
    edges, codes = edges_and_codes(np.array([3.0, 1, np.nan, 7, 1]))
    assert edges.tolist() == [2, 5, np.inf]
    assert codes.tolist() == [1, 0, 3, 2, 0]


def test_bins_hold_equal_shares():
    _, codes = edges_and_codes(np.random.default_rng(0).normal(size=10_000), 100)
    assert set(np.bincount(codes)) <= {99, 100, 101}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sentinel", [False, True])
def test_bins_follow_a_long_tail(sign, sentinel):
    values = sign * np.random.default_rng(0).lognormal(0, 1.5, 20_000)
    edges, codes = edges_and_codes(np.append(values, np.full(500 * sentinel, sign * 1e12)))
    codes = codes[: len(values)]
    means = np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)
    assert len(edges) <= 255
    assert np.var(values - means[codes]) < 0.005 * np.var(values)


HOURS = np.arange(5000)
ROUNDED_APART = {
    "one day": np.sin(2 * np.pi * (HOURS % 24) / 24),
    "many days": np.cos(2 * np.pi * HOURS / 24) + 2,
    "large": 1e9 * (np.sin(2 * np.pi * (HOURS % 24) / 24) + 2),
    "two precisions": np.where(HOURS % 2, HOURS % 13 / 10, (HOURS % 13 / 10).astype(np.float32)),
}


@pytest.mark.parametrize("name", ROUNDED_APART)
def test_no_cut_parts_values_that_differ_by_rounding(name):
    values = ROUNDED_APART[name]
    edges, codes = edges_and_codes(values)
    assert len(edges) in (13, 14)  # sin(π) may be apart from 0, which float32 can show
    np.testing.assert_array_equal(edges.searchsorted(values.astype(np.float32).astype(float)), codes)
    few = np.append(values[:100], np.zeros(200))
    sparse = bin_table(scipy.sparse.csr_array(few[:, None]), NUMERIC, 255, None, 1)
    np.testing.assert_array_equal(sparse.bins.edges, edges_and_codes(few)[0])


def test_a_float32_copy_of_dense_values_gets_the_same_codes():
    values = np.random.default_rng(0).normal(50, 1, 100_000)
    edges, codes = edges_and_codes(values)
    np.testing.assert_array_equal(edges.searchsorted(values.astype(np.float32).astype(float)), codes)


@pytest.mark.parametrize("values", [1.7e9 + np.arange(99), 1.7 + np.arange(99) / 1e9, 1e-60 * np.arange(99)])
def test_columns_that_need_float64_keep_it(values):
    assert edges_and_codes(values)[1].tolist() == list(range(99))


def test_epoch_seconds_part_beside_far_values():
    assert len(edges_and_codes(np.append(1.7e9 + np.arange(99), [0, 2e9, np.inf]))[0]) == 102


def test_a_heavy_value_gets_one_bin_to_itself():
    values = np.append(np.random.default_rng(0).normal(size=3000), np.zeros(27_000))
    edges, codes = edges_and_codes(values, 64)
    assert 60 <= len(edges) <= 64
    assert (values[codes == codes[-1]] == 0).all()
    assert np.sort(np.bincount(codes))[-2] < 150


@pytest.mark.parametrize("seed", range(20))
def test_lumpy_columns_keep_to_the_limit_and_treat_weights_as_repeats(seed):
    rng = np.random.default_rng(seed)
    max_bins = int(rng.integers(2, 40))
    values = rng.normal(size=60)
    repeats = rng.zipf(1.5, 60).clip(max=500)
    edges, _ = edges_and_codes(values, max_bins, repeats.astype(float))
    assert 2 <= len(edges) <= max_bins
    np.testing.assert_array_equal(edges, edges_and_codes(values.repeat(repeats), max_bins)[0])


def test_only_the_most_frequent_levels_get_codes():
    levels = np.arange(400.0).repeat(np.arange(400) // 10 + 2)
    edges, codes = edges_and_codes(levels, categorical=True)
    assert len(edges) == 255
    assert (codes[levels >= 150] < 255).all()
    assert (codes[levels < 140] == 255).all()


def test_ranks_number_the_distinct_values():
    data = rank_table(np.array([[5.0], [np.nan], [-np.inf], [5], [0.1]]), NUMERIC, None, 1)
    assert data.bins.edges.tolist() == [-np.inf, 0.1, 5]
    assert data.codes.tolist() == [[2, 3, 0, 2, 1]]


def test_sparse_rows_keep_their_codes_when_taken():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)) * (rng.random((300, 5)) < 0.3)
    rows = np.arange(0, 300, 3)
    dense, sparse = (
        bin_table(table, np.zeros(5, bool), 16, None, 1).take(rows) for table in (X, scipy.sparse.csr_array(X))
    )
    codes = np.tile(sparse.entries.zero_codes[:, None], len(rows))
    codes[np.arange(5).repeat(np.diff(sparse.entries.column_starts)), sparse.entries.rows] = sparse.codes
    np.testing.assert_array_equal(codes, dense.codes)


@pytest.mark.parametrize(
    "code", [lambda X, kinds: bin_table(X, kinds, 255, None, 1), lambda X, kinds: rank_table(X, kinds, None, 1)]
)
def test_short_and_long_sparse_columns_get_the_dense_codes(code):
    rng = np.random.default_rng(0)
    X = rng.choice([*rng.normal(size=900), np.nan, np.inf, -np.inf, 1, 1, 1], (1000, 40))
    X = np.where(rng.random(X.shape) < rng.choice([0, 0.001, 0.02, 0.25, 0.9], 40), X, 0)
    dense, sparse = (code(table, np.zeros(40, bool)) for table in (X, scipy.sparse.csr_array(X)))
    np.testing.assert_array_equal(sparse.bins.edges, dense.bins.edges)
    codes = np.tile(sparse.entries.zero_codes[:, None], len(X))
    codes[np.arange(40).repeat(np.diff(sparse.entries.column_starts)), sparse.entries.rows] = sparse.codes
    np.testing.assert_array_equal(codes, dense.codes)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_wide_table_has_even_bins_and_keeps_its_rare_values(weighted):
    rng = np.random.default_rng(0)
    X = np.zeros((60_000, 90), np.float32)
    X[:, 0] = rng.random(len(X))
    X[::2, 1] = rng.normal(size=len(X) // 2)
    X[:40, 2] = np.arange(1, 41)
    repeats = rng.integers(1, 3, len(X)).astype(float) if weighted else None
    dense, sparse = (bin_table(table, np.zeros(90, bool), 64, repeats, 2) for table in (X, scipy.sparse.csr_array(X)))
    np.testing.assert_allclose(np.bincount(dense.codes[0]), len(X) / 64, rtol=0.25)
    assert dense.codes[2, :41].tolist() == [*range(1, 41), 0]
    np.testing.assert_array_equal(sparse.bins.edges, dense.bins.edges)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_wide_table_cuts_a_tail_past_its_small_sample(sign):
    tails = sign * np.random.default_rng(0).lognormal(0, 1.5, (200_000, 6)).astype(np.float32)
    data = bin_table(np.pad(tails, [(0, 0), (0, 84)]), np.zeros(90, bool), 255, None, 2)
    assert data.bins.code_counts.max() <= 255
    unexplained = []
    for values, codes in zip(tails.T, data.codes, strict=False):
        means = np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)
        unexplained.append(np.var(values - means[codes]) / np.var(values))
    assert np.median(unexplained) < 0.005
