"""The core's passes over a table, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from aranya import _core
from aranya.data.draws import drawn_rows
from aranya.data.table import take_columns, take_rows
from aranya.data.targets import distinct_integers
from aranya.validation.duplicates import _hash_rows

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.choice([np.nan, np.inf, 0.0, -0.0, 1.0, -2.5, 7.0], (30_000, 6))
LAYOUTS = {
    "by row": VALUES,
    "by column": np.asfortranarray(VALUES, np.float32),
    "strided": np.repeat(VALUES[::-1], 2, axis=1)[::-1, ::2],
    "sparse": scipy.sparse.csr_array(VALUES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cells_are_taken_from_any_layout(layout):
    rows = RANDOM.integers(len(VALUES), size=25_000)
    assert_array_equal(take_columns(LAYOUTS[layout], [4, 0, 4], rows, threads=2), VALUES[rows][:, [4, 0, 4]].T)
    assert_array_equal(take_columns(take_rows(LAYOUTS[layout], rows), range(6)), VALUES[rows].T)


@pytest.mark.parametrize(("columns", "rows"), [([6], [0]), ([0], [30_000]), ([0], [-1])])
def test_a_place_outside_the_table_is_refused(columns, rows):
    with pytest.raises(ValueError, match="out of range"):
        take_columns(VALUES, columns, np.array(rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_share_a_hash_if_they_round_alike(layout):
    scales = np.array([1, 0.1, 0, 4, 1, 1])
    with np.errstate(invalid="ignore"):
        rounded = np.nan_to_num(np.rint(VALUES * scales)[:, scales > 0], nan=99)
    _, firsts, kinds = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
    hashes = _hash_rows(LAYOUTS[layout], scales, threads=2)
    assert_array_equal(hashes, _hash_rows(VALUES, scales)[firsts][kinds.ravel()])
    assert len(np.unique(hashes)) == len(firsts)


def test_a_draw_goes_by_the_ids():
    ids = RANDOM.permutation(5000).astype(np.uint32)
    expected = np.flatnonzero(_core.hash_rows(3, ids) <= 2**30)
    assert_array_equal(drawn_rows(3, 5000, ids, 0.25), expected)
    assert_array_equal(drawn_rows(3, 5000, None, 0.25), np.sort(ids[expected]))
    assert len(drawn_rows(3, 5000, None, 1.5)) == 5000


def test_sums_by_bin():
    codes = RANDOM.integers(16, size=(9, 500), dtype=np.uint8)
    amounts = RANDOM.normal(size=(2, 500))
    chosen = np.array([8, 1, 2, 7, 0])
    sums = np.empty((5, 2, 16))
    _core.sum_by_bin(codes, chosen, amounts, sums, 2)
    assert_allclose(sums, [[np.bincount(codes[feature], output) for output in amounts] for feature in chosen])


@pytest.mark.parametrize("shape", [(1, 1), (3, 0), (7, 513), (10, 1200)])
def test_a_gram_matrix(shape):
    matrix = RANDOM.normal(size=shape)
    products = np.empty((len(matrix), len(matrix)))
    _core.gram(matrix, products)
    assert_allclose(products, matrix @ matrix.T, atol=1e-10)


@pytest.mark.parametrize("highest", [1, 40, 10**9, 2**62])
def test_distinct_integers(highest):
    values = np.append(RANDOM.choice(RANDOM.integers(highest, size=30), 5000), highest)
    for found, expected in zip(distinct_integers(values), np.unique(values, return_inverse=True), strict=True):
        assert_array_equal(found, expected)
