"""Exact Shapley values of a sum of trees."""

from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

from aranya import _core
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.explain.models import (
    ensemble_of,
    output_names,
    raw_scale,
)
from aranya.explain.wording import format_cell
from aranya.extras import require
from aranya.features import Projection
from aranya.model.ensemble import Ensemble
from aranya.model.model import model_of

_VALUES_PER_BATCH = 2**14  # a batch of trees this small stays in cache
_COST_PER_CALL = 2**28  # for each thread: a fraction of a second, so that Ctrl-C is heard
_BLOCK_ROWS = 64


@dataclass(frozen=True, eq=False)
class ShapValues:
    """`base_values + values.sum(axis=1)` is each row's raw score."""

    values: np.ndarray  # (rows, columns), or (rows, columns, scores) for several raw scores
    base_values: np.ndarray  # (rows,) or (rows, scores): the mean raw score of the training rows
    output_names: list[str]
    scale: str  # what a raw score is, such as "log odds"
    schema: Schema = field(repr=False)
    data: Matrix = field(repr=False)  # the rows as numbers

    @property
    def feature_names(self) -> list[str]:
        return self.schema.names

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, which the shap package's plots take."""
        data = self.data.toarray() if scipy.sparse.issparse(self.data) else self.data
        shown = data.astype(object)
        for index, column in enumerate(self.schema.columns):
            if column.kind != "number":
                shown[:, index] = [format_cell(column, value) for value in data[:, index]]
        return require("shap", "shap").Explanation(
            self.values,
            self.base_values,
            data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=self.output_names if self.values.ndim == 3 else None,
        )


def shap_values(model: Any, X: Any, *, n_jobs: int | None = None) -> ShapValues:
    """Share out each row's raw score among the input columns.

    A split on a column that is left out sends the row both ways, in the proportions of the training rows. A column
    and the features derived from it are left out together. A feature of two columns is shared equally between them,
    and a linear one by the row's terms.
    """
    model = model_of(model).with_texts_of(X)
    ensemble = ensemble_of(model, "shap_values")
    schema, inputs, threads = model.schema, model.encode_inputs(X), model.threads(n_jobs=n_jobs)
    features, n_rows, n_columns = schema.derive(inputs), inputs.shape[0], len(schema.columns)
    numbers: dict[object, int] = {}
    keys = [*zip(range(n_columns)), *(own if isinstance(own, Projection) else own.sources for own in schema.derived)]
    players = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)

    values = np.zeros((n_rows, len(numbers), ensemble.n_outputs))
    batches = ensemble.trees.sizes.cumsum(dtype=np.int64) * ensemble.trees.width // _VALUES_PER_BATCH
    for first, last in pairwise([0, *np.flatnonzero(np.diff(batches)) + 1, len(batches)]):
        trees, weights = ensemble.trees.between(first, last), ensemble.weights[first:last] / ensemble.divisor
        plan = _core.TreeShap(trees, weights, ensemble.outputs[first:last], players, _quadrature)
        step = threads * _BLOCK_ROWS * max(1, _COST_PER_CALL // (_BLOCK_ROWS * (plan.cost + 1)))
        for start in range(0, n_rows, step):
            plan.add(features[start : start + step], values[start : start + step], threads)

    for player, feature in dict(zip(players[n_columns:].tolist(), schema.derived, strict=True)).items():
        if player >= n_columns:
            values[:, feature.sources] += feature.share_out(values[:, player], features)
    values, base = np.ascontiguousarray(values[:, :n_columns]), np.tile(_mean_raw_scores(ensemble), (n_rows, 1))
    for term in ensemble.terms:
        outputs = slice(None) if term.output is None else slice(term.output, term.output + 1)
        values[:, term.column, outputs] += term.compute(inputs)[:, None] - term.mean
        base[:, outputs] += term.mean
    if ensemble.n_outputs == 1:
        values, base = values[..., 0], base[:, 0]
    names = output_names(model, ensemble.n_outputs)
    return ShapValues(values, base, names, raw_scale(model), schema, inputs.copy())


@cache
def _quadrature(points: int) -> np.ndarray:
    """Return the positions and weights of the Gauss-Legendre rule on [0, 1]."""
    positions, weights = scipy.special.roots_legendre(points)
    return np.array([(positions + 1) / 2, weights / 2])


def _mean_raw_scores(ensemble: Ensemble) -> np.ndarray:
    trees = ensemble.trees
    leaves = trees.sizes.astype(np.intp) // 2 + 1
    starts, cover = leaves.cumsum() - leaves, trees.cover.astype(np.float64)
    shares = cover * (ensemble.weights / np.add.reduceat(cover, starts)).repeat(leaves)
    total = ensemble.baseline.astype(np.float64)
    for k in range(trees.width):
        total += np.bincount(ensemble.outputs + k, np.add.reduceat(shares * trees.value[:, k], starts), len(total))
    return total / ensemble.divisor
