"""Finds the pairs of columns whose sum, ratio and so on line up with what a screening run got wrong."""

import math
from collections.abc import Sequence
from itertools import combinations, groupby, islice, product

import numpy as np
from scipy.special import chdtri

from aranya import _core
from aranya.boosting.fold import Fold
from aranya.boosting.problem import Problem
from aranya.data.binned import MAX_BINS, Bins
from aranya.data.binning import apply_bins
from aranya.data.rows import Rows
from aranya.data.table import take_rows
from aranya.model.ensemble import Ensemble
from aranya.transforms.arithmetic import Arithmetic, combined
from aranya.transforms.specs import FeatureSpec
from aranya.transforms.target_encoder import TargetEncoder
from aranya.tuning import constants
from aranya.tuning.trials import Search

_CELLS_AT_ONCE = 2**17  # whose values stay in cache until they are binned


def find_feature_pairs(
    search: Search, fold: Fold, screening: Ensemble, numbers: Sequence[int], categories: Sequence[int]
) -> tuple[tuple[FeatureSpec, ...], bool]:
    """Return the pairs from the best down, and whether the first beats noise. No validation row is read.

    Columns that the screening run never split on are paired too: two that tell nothing alone may tell much together.
    """
    schema = search.problem.schema
    screening = screening.first_rounds(constants.PAIR_ROUNDS)
    feature_gains = np.bincount(screening.trees.feature, screening.trees.gain, fold.binned.n_features)
    gains = schema.with_derived(fold.derived).by_column(feature_gains)
    inputs, gradient, hessian = _sample(search.problem, fold, screening)

    def by_importance(columns: Sequence[int]) -> list[int]:
        return sorted(columns, key=lambda column: -gains[column])

    varied = (column for column in by_importance(numbers) if len(np.unique(inputs[:, column])) > 4)
    numbers = list(islice(varied, constants.PAIR_COLUMNS))
    categories = [column for column in by_importance(categories) if len(schema.columns[column].levels) <= MAX_BINS]
    categories = [column for column in categories if gains[column] > 0][: constants.PAIR_CATEGORIES]
    against = [FeatureSpec("against", pair) for pair in product(numbers[: constants.FEWEST_PAIRS], categories)]
    arithmetic = _arithmetic(inputs, numbers)
    specs = [*arithmetic, *against]
    if not specs:
        return (), False

    step = math.ceil(len(specs) * len(inputs) / constants.PAIR_CELLS)
    inputs = np.asfortranarray(inputs[::step])
    gradient = np.ascontiguousarray(gradient[:, ::step])
    hessian = np.ascontiguousarray(hessian[:, ::step])
    encoder = search.builder.target_encoding
    chosen, beats_noise = _ranked(_codes(specs, inputs, encoder), gradient, hessian, encoder.threads)
    return tuple(specs[index] for index in chosen), beats_noise


def _codes(specs: Sequence[FeatureSpec], inputs: np.ndarray, encoder: TargetEncoder) -> np.ndarray:
    """Return the features' bins, with a row for each. Arithmetic is done for a batch of pairs at once."""
    rows = Rows(inputs, np.zeros(len(inputs)))
    codes = np.empty((len(specs), len(inputs)), np.uint8)
    size = _CELLS_AT_ONCE // len(inputs) + 1
    batches = []
    for _, group in groupby(range(len(specs)), lambda index: specs[index].kind):
        indices = list(group)
        batches += [indices[start : start + size] for start in range(0, len(indices), size)]

    def code_batch(batch: list[int]) -> None:
        kind = specs[batch[0]].kind
        if kind in Arithmetic.spec_kinds:
            firsts, seconds = np.array([specs[index].columns for index in batch]).T
            values = combined(kind, inputs.T[firsts], inputs.T[seconds])
        else:
            values = np.array([values for index in batch for _, values in specs[index].fit(encoder, rows)])
        codes[batch] = _binned(values)

    rows.in_threads(code_batch, batches, encoder.threads)
    return codes


def _ranked(codes: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, threads: int) -> tuple[list[int], bool]:
    """Rank features by the gain of a step in each of their bins. `codes` has a row per feature.

    The first few are each scored on what the earlier ones left, so that they differ. The rest go by their own gain.
    """
    noise = (gradient * gradient).sum(axis=1) / (hessian.sum(axis=1) + 1e-300) + 1e-300
    degrees = len(gradient) * (constants.PAIR_BINS - 1)
    sizes = _sums_by_bin(codes, np.arange(len(codes)), hessian, threads) + hessian.mean(axis=1)[:, None] + 1e-300

    def scored(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the χ² of each on the current gradient, and its steps."""
        sums = _sums_by_bin(codes, features, gradient, threads)
        steps = sums / sizes[features]
        return (sums * steps / noise[:, None]).sum(axis=(1, 2)), steps

    chi_squares_alone, _ = scored(np.arange(len(codes)))
    order = np.argsort(-chi_squares_alone, kind="stable")[: constants.MAX_PAIRS]
    chosen: list[int] = []
    for _ in range(constants.FEWEST_PAIRS):
        chi_squares, steps = scored(order)
        best = int(chi_squares.argmax())
        if chi_squares[best] < degrees + math.sqrt(2 * degrees):  # within a standard deviation of noise
            break
        chosen.append(int(order[best]))
        gradient = gradient - hessian * steps[best][:, codes[order[best]]]
    by_luck = chdtri(degrees, constants.FALSE_PAIRS / max(len(codes), constants.FEWEST_TESTS))
    return list(dict.fromkeys([*chosen, *order.tolist()])), bool(chi_squares_alone.max() > by_luck)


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
    strategy = problem.strategy
    if strategy and rows.units is not None and (strategy.subject is not None or strategy.method == "random"):
        # A subject's rows, or duplicates, share their noise. Counted apart, they would make any pair look telling.
        firsts = np.sort(np.unique(rows.gathered(rows.units)[0], return_index=True)[1])
        inputs, gradient, hessian = (array[firsts] for array in (inputs, gradient, hessian))
    gradient, hessian = map(np.ascontiguousarray, (gradient.T, hessian.T))
    outputs = np.argsort(-hessian.sum(axis=1), kind="stable")[: constants.PAIR_OUTPUTS]
    return np.asfortranarray(inputs), gradient[outputs], hessian[outputs]


def _arithmetic(inputs: np.ndarray, numbers: Sequence[int]) -> list[FeatureSpec]:
    spreads = {column: _spread(inputs[:, column].astype(np.float64)) for column in numbers}
    pairs = list(combinations(numbers, 2))
    # A sum of columns on very different scales would be the larger one again.
    alike = [(a, b) for a, b in pairs if spreads[a] < 5 * spreads[b] and spreads[b] < 5 * spreads[a]]
    by_kind = {"product": pairs, "ratio": pairs, "sum": alike, "difference": alike}
    return [FeatureSpec(kind, pair) for kind, of_kind in by_kind.items() for pair in of_kind]


def _spread(values: np.ndarray) -> float:
    usual = values[np.abs(values) < 1e150]
    return float(usual.std()) if len(usual) else np.inf


def _binned(values: np.ndarray) -> np.ndarray:
    """Cut each row of values into bins of equal size. Missing values go in the last."""
    sample = np.sort(np.fmin(values[:, :: values.shape[1] // 500 + 1], np.inf), axis=1)
    edges = sample[:, np.arange(1, constants.PAIR_BINS) * sample.shape[1] // constants.PAIR_BINS]
    bins = Bins.of(edges.ravel(), np.full(len(edges), edges.shape[1]), np.zeros(len(edges), bool))
    return apply_bins(values.T, bins, 1).codes
