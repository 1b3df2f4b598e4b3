"""LambdaMART: pairwise logistic gradients, scaled by the change in NDCG."""

from collections.abc import Callable

import numpy as np

from aranya import _core
from aranya.data.leaves import Leaves
from aranya.losses.base import Loss
from aranya.model.links import exp, log

NDCG_AT = 10
_PAIRED_TOP = 30  # only pairs with a row among this many top scores pull
_MAX_RELEVANCE = 1000
_NO_ROWS = np.empty(0)


class LambdaRank(Loss):
    """1 - NDCG@10 for one set of queries, whose rows must be contiguous. The gain is 2^relevance - 1.

    Each row carries its query's loss over the query's size, so every query counts the same. A query with no
    relevant row has no loss.
    """

    def __init__(self, relevance: np.ndarray = _NO_ROWS, queries: np.ndarray = _NO_ROWS) -> None:
        self._starts = np.append(np.flatnonzero(np.diff(queries, prepend=-1)), len(queries))
        self._sizes = np.diff(self._starts)
        self._discounts = np.log(2) / log(np.arange(2.0, self._sizes.max(initial=0) + 2))
        whole = np.floor(relevance)
        gains = np.ldexp(exp((relevance - whole) * np.log(2)), whole.astype(np.int32)) - 1
        self._gains = gains / np.maximum(self._dcg(gains, gains, _PAIRED_TOP), 1e-300).repeat(self._sizes)
        self._best = self._dcg(self._gains, gains, NDCG_AT)

    def check(self, y: np.ndarray) -> None:
        if (wrong := (y < 0) | (y > _MAX_RELEVANCE)).any():
            row = wrong.argmax()
            raise ValueError(f"Relevance must be from 0 to {_MAX_RELEVANCE}, but y has {y[row]:g} in row {row}.")

    def for_queries(self, y: np.ndarray, queries: np.ndarray | None) -> "LambdaRank":
        assert queries is not None
        return LambdaRank(y, queries)

    def total_weight(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        shares = ((self._best > 0) / self._sizes).repeat(self._sizes)
        return float(shares.sum() if weight is None else (shares * weight).sum())

    def _dcg(self, gains: np.ndarray, scores: np.ndarray, top: int) -> np.ndarray:
        totals = np.empty(len(self._sizes))
        _core.discounted_gains(self._starts, gains, self._discounts, scores, top, totals)
        return totals

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        shortfall = (self._best - self._dcg(self._gains, raw, NDCG_AT)) / np.maximum(self._best, 1e-300)
        return (shortfall / self._sizes).repeat(self._sizes)

    def _lambdas(self, raw: np.ndarray) -> np.ndarray:
        both = np.empty((2, len(raw)))
        self.fused(None).differentiate(raw, both[0], both[1], 1)
        return both

    def fused(self, weight: np.ndarray | None) -> _core.FusedLoss:
        queries = (self._starts, self._gains, self._discounts)
        return _core.FusedLoss.ranking(*queries, self._best, weight, NDCG_AT, _PAIRED_TOP)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self._lambdas(raw)[0]

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self._lambdas(raw)[1]

    def baseline(self, y: np.ndarray, offset: np.ndarray, rows: Leaves) -> np.ndarray:
        return np.zeros(1)

    def derivatives(
        self,
        y: np.ndarray,
        raw: np.ndarray,
        weight: np.ndarray | None,
        gradient: np.ndarray,
        hessian: np.ndarray | None,
        threads: int,
    ) -> float:
        return self.fused(weight).differentiate(raw, gradient, hessian, threads)


def ndcg_scorer(
    relevance: np.ndarray, queries: np.ndarray, weights: np.ndarray | None = None
) -> Callable[[np.ndarray], float]:
    """Return a function from scores to the mean NDCG@10 over the queries that have a relevant row, in any order."""
    LambdaRank().check(relevance)
    # Shuffled within each query, so that a table sorted by relevance gains nothing from tied scores.
    order = np.lexsort((np.random.default_rng(0).random(len(queries)), queries))
    relevance = relevance[order]
    row_weights = np.ones(len(order)) if weights is None else weights[order]
    loss = LambdaRank(relevance, queries[order])
    total = loss.total_weight(relevance, row_weights) or np.nan
    return lambda scores: 1 - float((loss.value(relevance, scores[order]) * row_weights).sum()) / total
