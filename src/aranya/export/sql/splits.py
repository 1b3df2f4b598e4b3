"""What an ensemble's splits read and test, in the terms that both forms of trees in SQL use."""

from dataclasses import dataclass

import numpy as np

from aranya.data import expression as ex
from aranya.data.schema import Schema
from aranya.model.stack import TreeStack

LEVELS_A_MASK = 63  # the bits of a positive BIGINT


@dataclass(frozen=True, eq=False)
class NumberFeature:
    """A split sends it left if it is at most one of the sorted `thresholds`."""

    expression: ex.Expression
    thresholds: np.ndarray
    is_bin: bool  # whether it is already the number of thresholds below it


@dataclass(frozen=True, eq=False)
class SetFeature:
    """A code below `n_codes`, which a split sends left if it is in one of the `sets`."""

    expression: ex.Expression
    sets: list[tuple[int, ...]]
    n_codes: int


@dataclass(frozen=True, eq=False)
class Splits:
    """The distinct features, and for each split of a `TreeStack` its feature and its threshold or set, by index."""

    features: list[NumberFeature | SetFeature]
    feature: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, trees: TreeStack, schema: Schema) -> "Splits":
        # An ordered category may be split both ways, and is then two features.
        keys = 2 * trees.feature.astype(np.int64) + (trees.category_counts > 0)
        distinct, feature = np.unique(keys, return_inverse=True)
        ends = trees.category_counts.cumsum(dtype=np.int64)
        features: list[NumberFeature | SetFeature] = []
        test = np.zeros(len(keys), np.int64)
        by_feature = np.split(feature.argsort(kind="stable"), np.bincount(feature).cumsum())[:-1]
        for key, splits in zip(distinct.tolist(), by_feature, strict=True):
            index, has_sets = divmod(key, 2)
            if has_sets:
                sets = [trees.categories[ends[at] - trees.category_counts[at] : ends[at]] for at in splits]
                set_feature, test[splits] = _set_feature(index, len(schema.columns[index].levels), sets)
                features.append(set_feature)
            else:
                thresholds, test[splits] = np.unique(trees.threshold[splits], return_inverse=True)
                features.append(_number_feature(index, schema, thresholds.astype(np.float64)))
        return cls(features, feature, test)


def _number_feature(index: int, schema: Schema, thresholds: np.ndarray) -> NumberFeature:
    n_columns = len(schema.columns)
    expression = ex.Columns((index,)) if index < n_columns else schema.derived[index - n_columns].expression()
    if not isinstance(expression, ex.LookUp) or np.isnan([*expression.values, expression.default]).any():
        return NumberFeature(expression, thresholds, is_bin=False)
    # The trees need only the bin of each value of a target encoding, which is far shorter to write.
    bins = thresholds.searchsorted(expression.values).astype(np.int64)
    binned = ex.LookUp(expression.key, expression.keys, bins, int(thresholds.searchsorted(expression.default)))
    return NumberFeature(binned, np.arange(float(len(thresholds))), is_bin=True)


def _set_feature(column: int, n_levels: int, sets: list[np.ndarray]) -> tuple[SetFeature, list[int]]:
    """Return it with each set's place among the distinct ones. Of many levels, those in no set share one code."""
    expression: ex.Expression = ex.LevelCode(column, n_levels)
    named = np.arange(n_levels)
    if n_levels >= LEVELS_A_MASK:
        named = np.unique(np.concatenate(sets)).astype(np.int64)
        expression = ex.LookUp(expression, named, np.arange(len(named), dtype=np.int64), len(named))
    distinct: dict[tuple[int, ...], int] = {}
    places = [distinct.setdefault(tuple(named.searchsorted(levels).tolist()), len(distinct)) for levels in sets]
    return SetFeature(expression, list(distinct), len(named) + 1), places
