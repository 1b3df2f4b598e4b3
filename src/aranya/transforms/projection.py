"""A weighted sum of the numbers, learnt by ridge regression, which lets trees cut along a slope."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aranya import _core
from aranya.data.cells import as_floats
from aranya.data.column import Column
from aranya.data.expression import Columns, Expression, Values, WeightedSum
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix, by_blocks, take_columns
from aranya.transforms.fitting import Specified
from aranya.transforms.target_encoder import TargetEncoder

_MAX_COLUMNS = 1000
_MAX_ROWS = 50_000  # that are learnt from
_MAX_CELLS = 2_000_000
_MAX_SCORES = 16
_FOLDS = 5
_PENALTY = 5.0  # in rows
_NAMED_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class Projection(Specified):
    """Σ weight · (value − centre), with each value held within its bounds, and missing values at the centre."""

    sources: tuple[int, ...]
    label: str
    weights: np.ndarray
    ranges: np.ndarray  # four rows: the lower bounds, the centres, the upper bounds, and the spreads

    tag = "projection"
    stored = "sources label weights ranges"
    sees_target = True
    spec_kinds = ("linear",)
    columns_needed = f"from 2 to {_MAX_COLUMNS} columns of numbers"

    @classmethod
    def accepts(cls, columns: Sequence[Column]) -> bool:
        return 2 <= len(columns) <= _MAX_COLUMNS and all(column.kind != "category" for column in columns)

    @classmethod
    def fit(
        cls, kind: str, sources: tuple[int, ...], rows: Rows, encoder: TargetEncoder
    ) -> Iterator[tuple[Self, np.ndarray]]:
        """Yield one for each target or class, and its values for `rows`, none of which sees its own fold."""
        # Every worker learns from the same sample of all workers' rows.
        chosen = rows.drawn(min(_MAX_ROWS, _MAX_CELLS // len(sources)))
        sample = rows.take(chosen, features=False)
        classes = sorted(encoder.classes[:_MAX_SCORES])
        labels, amounts, exposures = zip(*encoder.targets(sample, classes, _MAX_SCORES), strict=True)
        sample_folds, exposure, *amounts = sample.gathered(encoder.coarse_folds(sample, _FOLDS), exposures[0], *amounts)
        table = rows.gathered_columns(sources, chosen, encoder.threads)

        ranges = np.array([_range(values) for values in table]).T
        varying = np.flatnonzero(ranges[3] > 0)
        if not len(varying):
            return
        columns = np.array(sources)[varying]
        ranges = np.ascontiguousarray(ranges[:, varying])
        targets = np.array(amounts) / exposure
        targets -= np.average(targets, axis=1, weights=exposure, keepdims=True)
        root_weights = np.sqrt(exposure / exposure.mean())

        def products_of(fold: int) -> np.ndarray:
            places = np.flatnonzero(sample_folds == fold)
            scaled = _centred(take_columns(table.T, varying, places), ranges)
            scaled /= ranges[3, :, None]
            return _gram(np.vstack([scaled, np.ones(len(places)), targets[:, places]]), root_weights[places])

        products = np.array(rows.in_threads(products_of, range(_FOLDS), encoder.threads))
        n_terms = len(columns) + 1
        folds = encoder.coarse_folds(rows, _FOLDS)
        all_weights = _solve(products[:, :n_terms, :n_terms], products[:, :n_terms, n_terms:]) / ranges[3]
        for label, weights in zip(labels, all_weights, strict=True):
            kept = np.flatnonzero(weights[-1])
            if len(kept) >= 2:
                values = _scores(rows.features, columns, ranges, weights[:-1], folds, encoder.threads)
                yield cls(tuple(columns[kept].tolist()), label, weights[-1, kept], ranges[:, kept]), values

    @classmethod
    def entry_for(cls, feature_name: str, schema: Schema) -> list[str | int] | None:
        """The name shows only the largest weights, so this asks for every number."""
        numbers = sorted({*schema.of_kind("number"), *schema.of_kind("boolean")})
        return ["linear", *numbers] if feature_name.startswith("linear ") else None

    def describe(self, names: Sequence[str]) -> str:
        order = np.argsort(-self.shares, kind="stable").tolist()
        shown = order if len(order) <= _NAMED_COLUMNS + 1 else order[:_NAMED_COLUMNS]
        text = " ".join(
            f"{'−' if self.weights[place] < 0 else '+'} {abs(self.weights[place]):.3g} × {names[self.sources[place]]}"
            for place in shown
        )
        more = f" + {len(order) - len(shown)} more" * (len(shown) < len(order))
        return f"linear {self.label} ({text.removeprefix('+ ')}{more})"

    def suits(self, columns: Sequence[Column]) -> bool:
        return bool(
            (isinstance(self.label, str) and all(column.kind != "category" for column in columns))
            and (self.weights.shape == (len(columns),) and self.ranges.shape == (4, len(columns)))
            and all(array.dtype == np.float64 and np.isfinite(array).all() for array in (self.weights, self.ranges))
            and (self.weights * self.ranges[3] != 0).all()
            and (self.ranges[3] > 0).all()
        )

    def expression(self) -> Expression:
        low, centres, high, _ = self.ranges
        values: Values = Columns(self.sources)
        values = np.where(np.isnan(values), centres, values)
        return WeightedSum(np.minimum(np.maximum(values, low), high) - centres, self.weights)

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        """The core gives the expression's values without a copy of each column."""
        return _scores(as_floats(inputs), np.array(self.sources), self.ranges, self.weights)

    @property
    def role(self) -> Hashable:
        return self.tag, self.label

    def mention(self, names: Sequence[str]) -> str:
        return "a linear score"

    @property
    def shares(self) -> np.ndarray:
        sizes = np.abs(self.weights) * self.ranges[3]
        return sizes / sizes.sum()

    def shares_by_row(self, inputs: np.ndarray, background: np.ndarray | None) -> np.ndarray:
        """A column's share is its term over the sum. Near a sum of 0, where that means little, it goes by size."""
        low, centres, high, spreads = self.ranges
        if background is None:
            centred = _centred(inputs.T[list(self.sources)], self.ranges)
        else:
            # The terms are measured from the background rows, so a column that is the same in both gets nothing.
            values = np.nan_to_num(inputs[:, self.sources].clip(low, high) - centres)
            means = np.nan_to_num(background[:, self.sources].clip(low, high) - centres).mean(axis=0)
            centred = np.ascontiguousarray((values - means).T)
        terms = (centred * self.weights[:, None]).T
        sizes = np.abs(terms) + 1e-9 * np.abs(self.weights * spreads)
        total_size = sizes.sum(axis=1, keepdims=True)
        agreement = terms.sum(axis=1, keepdims=True) / total_size  # ±1 if all terms have one sign
        shares = terms / total_size * agreement / (agreement**2 + 0.01)
        return shares + (1 - shares.sum(axis=1, keepdims=True)) * sizes / total_size

    @property
    def sharing_key(self) -> Hashable:
        return self

    @property
    def is_additive(self) -> bool:
        return True


def _scores(
    inputs: Matrix,
    columns: np.ndarray,
    ranges: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """Return each row's weighted sum. With `folds`, `weights` has a row for each fold."""

    def of_block(values: np.ndarray, block: slice) -> np.ndarray:
        scores = np.empty(len(values))
        _core.linear_scores(values, columns, ranges, weights, None if folds is None else folds[block], scores, threads)
        return scores

    return by_blocks(of_block, inputs, "Deriving features")


def _gram(matrix: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of products for each pair of the matrix's rows, which it overwrites."""
    matrix *= root_weights
    products = np.empty((len(matrix), len(matrix)))
    _core.gram(matrix, products)
    return products


def _solve(grams: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return for each target the weights that each fold may use, and last those of all rows.

    `grams` is (folds, terms, terms) and `sums` is (folds, terms, targets). The last term is the intercept.
    """

    def out_of_fold(by_fold: np.ndarray) -> np.ndarray:
        total = by_fold.sum(axis=0, keepdims=True)
        return np.concatenate([total - by_fold, total])

    penalty = _PENALTY * np.eye(sums.shape[1])
    weights = np.linalg.solve(out_of_fold(grams) + penalty, out_of_fold(sums)).transpose(2, 0, 1)
    # Rounded, since the last digits depend on the processor's linear algebra.
    step = np.ldexp(1.0, np.frexp(np.abs(weights).max(axis=(1, 2), keepdims=True))[1] - 14)
    return np.rint(weights[..., :-1] / step) * step


def _range(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return a column of `Projection.ranges`. The bounds leave out a few wild values, unless those are all it has."""
    values = np.sort(values).astype(np.float64, copy=False)
    values = values[values.searchsorted(-1e150, "right") : values.searchsorted(1e150)]
    if not len(values):
        return 0.0, 0.0, 0.0, 0.0
    margin = len(values) // 200
    if values[margin] < values[-1 - margin]:
        values[:margin] = values[margin]
        values[len(values) - margin :] = values[-1 - margin]
    return values[0], values.mean(), values[-1], values.std() * (values[0] < values[-1])


def _centred(columns: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    low, centres, high, _ = ranges[..., None]
    values = np.maximum(columns, low)
    np.minimum(values, high, out=values)
    values -= centres
    values[np.isnan(values)] = 0
    return values
