"""Ranks pairs of columns by the evidence that they interact, beyond what a model's raw scores already hold.

As in FAST (Lou, Caruana, Gehrke and Hooker, 2013), a cut on each column parts the rows into quadrants. Here they are
scored by a test of the contrast between the two diagonals, which no sum of two curves can fit.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from aranya.boosting.fold import Fold
from aranya.data.table import column_of

Pair: TypeAlias = tuple[int, int]

_BANDS = 8  # of a column, which has one more cell for missing values
_PRIOR_ROWS = 5  # in each quadrant, so that a few odd rows are no evidence
_MOST_ROWS = 50_000


def rank_pairs(fold: Fold, raw: np.ndarray, columns: Sequence[int]) -> list[Pair]:
    """Return all pairs of the columns, likeliest first. `raw` has the rows' raw scores, with a row per output."""
    sample = fold.rows.drawn(_MOST_ROWS)
    rows = fold.rows.take(sample)
    raw = raw[:, sample]
    for_loss = raw[0] if len(raw) == 1 else raw
    gradients = np.atleast_2d(fold.loss.adapted(rows.y, for_loss, rows.as_one_leaf()).gradient(rows.y, for_loss))
    gradients = gradients * (1.0 if rows.weight is None else rows.weight)
    gradients /= np.abs(gradients).max() or 1.0
    squares = gradients**2
    priors = _PRIOR_ROWS * squares.mean(axis=1) + 1e-100

    is_category = fold.binned.bins.categorical
    cells = {column: _cells(column_of(rows.features, column), is_category[column], raw[0]) for column in columns}

    def chi_squared(pair: Pair) -> float:
        """Return the score of the pair's best two cuts, summed over the outputs."""
        places = cells[pair[0]] * (_BANDS + 1) + cells[pair[1]]
        scores = 0.0
        for gradient, square, prior in zip(gradients, squares, priors, strict=True):
            precisions = np.maximum(_quadrant_sums(places, square), 0) + prior
            steps = _quadrant_sums(places, gradient) / precisions
            scores = scores + (steps[0] - steps[1] - steps[2] + steps[3]) ** 2 / (1 / precisions).sum(axis=0)
        return float(np.max(scores))

    return sorted(combinations(sorted(columns), 2), key=chi_squared, reverse=True)


def _quadrant_sums(places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return an array of (quadrant, cut on the first column, cut on the second)."""
    through = np.bincount(places, amounts, (_BANDS + 1) ** 2).reshape(_BANDS + 1, -1).cumsum(axis=0).cumsum(axis=1)
    both_low = through[:-1, :-1]
    only_first_low = through[:-1, -1:] - both_low
    only_second_low = through[-1:, :-1] - both_low
    neither_low = through[-1, -1] - both_low - only_first_low - only_second_low
    return np.array([both_low, only_first_low, only_second_low, neither_low])


def _cells(values: np.ndarray, is_category: bool, raw: np.ndarray) -> np.ndarray:
    """Number bands of about equal size. A category's levels are put in the order of their mean raw scores."""
    is_known = ~np.isnan(values)
    _, codes, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    order = np.argsort(np.bincount(codes, raw[is_known]) / counts, kind="stable") if is_category else slice(None)
    middles = (counts[order].cumsum() - counts[order] / 2) / max(1, len(codes))
    bands = np.empty(len(counts), np.intp)
    bands[order] = np.arange(len(counts)) if len(counts) <= _BANDS else middles * _BANDS
    cells = np.full(len(values), _BANDS)
    cells[is_known] = bands[codes]
    return cells
