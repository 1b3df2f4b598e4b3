"""Finds the pairs of columns whose sum, ratio and so on line up with what a screening run got wrong."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from aranya import _core
from aranya.boosting.fold import Fold
from aranya.boosting.problem import Problem
from aranya.data.binned import MAX_BINS, Bins
from aranya.data.binning import apply_bins
from aranya.data.rows import Rows
from aranya.data.table import take_rows
from aranya.model.ensemble import Ensemble
from aranya.transforms.specs import FeatureSpec
from aranya.tuning import constants
from aranya.tuning.trials import Search

_PAIRS_AT_ONCE = 16  # whose values stay in cache until they are binned


def find_feature_pairs(
    search: Search, fold: Fold, screening: Ensemble, numbers: Sequence[int], categories: Sequence[int]
) -> tuple[tuple[FeatureSpec, ...], float]:
    """Return the best pairs, and by how many sigmas the first beats noise. No validation row is read."""
    schema = search.problem.schema
    screening = screening.first_rounds(constants.PAIR_ROUNDS)
    feature_gains = np.bincount(screening.trees.feature, screening.trees.gain, fold.binned.n_features)
    gains = schema.with_derived(fold.derived).by_column(feature_gains)
    inputs, gradient, hessian = _sample(search.problem, fold, screening)

    def by_importance(columns: Sequence[int]) -> list[int]:
        return sorted((column for column in columns if gains[column] > 0), key=lambda column: -gains[column])

    numbers = by_importance(numbers)[: 2 * constants.PAIR_COLUMNS]
    numbers = [column for column in numbers if len(np.unique(inputs[:, column])) > 4][: constants.PAIR_COLUMNS]
    categories = [column for column in by_importance(categories) if len(schema.columns[column].levels) <= MAX_BINS]
    against = product(numbers[: constants.MAX_PAIRS], categories[: constants.PAIR_CATEGORIES])
    specs = [*_arithmetic(inputs, numbers), *(FeatureSpec("against", columns) for columns in against)]
    if not specs:
        return (), 0.0
    rows = Rows(inputs, np.zeros(len(inputs)))
    encoder = search.builder.target_encoding
    codes = np.empty((len(specs), len(inputs)), np.uint8)

    def code_batch(start: int) -> None:
        batch = slice(start, start + _PAIRS_AT_ONCE)
        codes[batch] = _binned(np.array([values for spec in specs[batch] for _, values in spec.fit(encoder, rows)]))

    rows.in_threads(code_batch, range(0, len(specs), _PAIRS_AT_ONCE), encoder.threads)
    chosen, sigmas = _select(codes, gradient, hessian, encoder.threads)
    return tuple(specs[index] for index in chosen), sigmas


def _select(codes: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, threads: int) -> tuple[list[int], float]:
    """Pick features one by one, by the gain of a step in each of their bins. `codes` has a row per feature."""
    noise = (gradient * gradient).sum(axis=1) / (hessian.sum(axis=1) + 1e-300) + 1e-300
    degrees = len(gradient) * (constants.PAIR_BINS - 1)
    contenders = np.arange(len(codes))
    sizes = _sums_by_bin(codes, contenders, hessian, threads) + hessian.mean(axis=1)[:, None] + 1e-300
    chosen: list[int] = []
    sigmas: list[float] = []
    while len(chosen) < constants.MAX_PAIRS and len(contenders):
        sums = _sums_by_bin(codes, contenders, gradient, threads)
        steps = sums / sizes[contenders]
        chi_squares = (sums * steps / noise[:, None]).sum(axis=(1, 2))
        best, *others = np.argsort(-chi_squares, kind="stable").tolist()
        sigmas.append((chi_squares[best] - degrees) / np.sqrt(2 * degrees))
        if sigmas[-1] < 1:  # no better than noise
            break
        chosen.append(int(contenders[best]))
        gradient = gradient - hessian * steps[best][:, codes[chosen[-1]]]  # so that the next tells something new
        contenders = contenders[others[: constants.MAX_PAIRS**2 // len(chosen)]]  # the rest won't catch up
    return chosen, float(sigmas[0])


def _sums_by_bin(codes: np.ndarray, features: np.ndarray, derivatives: np.ndarray, threads: int) -> np.ndarray:
    """Return an array of (features, outputs, bins)."""
    sums = np.empty((len(features), len(derivatives), constants.PAIR_BINS))
    _core.sum_by_bin(codes, features, derivatives, sums, threads)
    return sums


def _sample(problem: Problem, fold: Fold, screening: Ensemble) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs of some training rows, and their weighted derivatives for the outputs that have most left."""
    chosen = fold.rows.drawn(constants.PAIR_ROWS)
    rows = fold.rows.take(chosen, features=False)
    raw = np.ascontiguousarray(screening.raw(fold.binned.take(chosen).decoded(slice(None)), 1, rows.offset).T)
    gradient = np.empty_like(raw)
    hessian = np.ones_like(raw)
    raw = raw[0] if len(raw) == 1 else raw
    loss = fold.loss.for_queries(rows.truth, rows.groups).adapted(rows.truth, raw, rows.as_one_leaf())
    written_hessian = hessian.reshape(raw.shape) if loss.has_hessian else None
    loss.derivatives(rows.truth, raw, rows.weight, gradient.reshape(raw.shape), written_hessian, 1)

    weight = 1.0 if rows.weight is None else rows.weight
    places = chosen if fold.split is None else np.flatnonzero(fold.split.is_training)[chosen]
    inputs, gradient, hessian = rows.gathered(
        take_rows(problem.rows.features, places), (gradient * weight).T, (hessian * weight).T
    )
    gradient, hessian = map(np.ascontiguousarray, (gradient.T, hessian.T))
    outputs = np.argsort(-hessian.sum(axis=1), kind="stable")[: constants.PAIR_OUTPUTS]
    return np.asfortranarray(inputs), gradient[outputs], hessian[outputs]


def _arithmetic(inputs: np.ndarray, numbers: Sequence[int]) -> Iterator[FeatureSpec]:
    spreads = {column: _spread(inputs[:, column].astype(np.float64)) for column in numbers}
    for pair in combinations(numbers, 2):
        yield FeatureSpec("product", pair)
        yield FeatureSpec("ratio", pair)
        low, high = sorted(spreads[column] for column in pair)
        if high < 5 * low:  # a sum of columns on very different scales would be the larger one again
            yield FeatureSpec("sum", pair)
            yield FeatureSpec("difference", pair)


def _spread(values: np.ndarray) -> float:
    usual = values[np.abs(values) < 1e150]
    return float(usual.std()) if len(usual) else np.inf


def _binned(values: np.ndarray) -> np.ndarray:
    """Cut each row of values into bins of equal size. Missing values go in the last."""
    sample = np.sort(np.fmin(values[:, :: values.shape[1] // 500 + 1], np.inf), axis=1)
    edges = sample[:, np.arange(1, constants.PAIR_BINS) * sample.shape[1] // constants.PAIR_BINS]
    bins = Bins.of(edges.ravel(), np.full(len(edges), edges.shape[1]), np.zeros(len(edges), bool))
    return apply_bins(values.T, bins, 1).codes
