"""A sum of trees as look-up tables, where no path reads more than two features."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from aranya.data.binned import MAX_BINS
from aranya.data.schema import Schema
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.transforms import TargetEncoding

# The `History.criterion` of a model whose leaves are the cells of its tables, with their variance as the impurity.
CELL_VARIANCE = "variance of the estimate"
_MOST_CELLS = 10_000_000  # of one table
_NONE = -1


@dataclass(frozen=True, eq=False)
class Axis:
    """The cells of one feature: a band up to each threshold and one above them all, or a cell for each level.

    A last cell takes missing values, and the levels that aren't listed.
    """

    feature: int
    points: np.ndarray  # rising thresholds, or codes of levels
    is_category: bool

    @property
    def size(self) -> int:
        return len(self.points) + (1 if self.is_category else 2)

    @property
    def examples(self) -> np.ndarray:
        """An encoded value from each cell."""
        above = [] if self.is_category else [np.nextafter(self.points[-1], np.inf) if len(self.points) else 0.0]
        return np.concatenate([self.points, above, [np.nan]])

    def cells_of(self, values: np.ndarray) -> np.ndarray:
        """Return the cell of each encoded value."""
        cells = self.points.searchsorted(values)
        is_listed = self.examples[cells] == values if self.is_category else ~np.isnan(values)
        return np.where(is_listed, cells, self.size - 1)


@dataclass(frozen=True, eq=False)
class Table:
    """What one feature or a pair adds to the raw scores."""

    axes: tuple[Axis, ...]
    values: np.ndarray  # a dimension for each axis, and last one for the outputs

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(axis.feature for axis in self.axes)


class NotAdditiveError(ValueError):
    """Says why some trees can't be written as tables."""


class Terms:
    """Sorts an ensemble's leaves into terms, by the features on their paths. It leaves out offsets and trends.

    A split on the target encoding of one column counts as one on that column.
    """

    def __init__(self, ensemble: Ensemble, schema: Schema) -> None:
        self.ensemble = replace(ensemble, terms=(), baseline=np.zeros(ensemble.n_outputs))
        self._schema = schema
        self._axis_of_feature = np.arange(schema.n_features)
        for index, feature in enumerate(schema.derived, len(schema.columns)):
            if isinstance(feature, TargetEncoding) and len(feature.sources) == 1:
                self._axis_of_feature[index] = feature.sources[0]
        trees = ensemble.trees
        self._tree_of_leaf = np.arange(len(trees)).repeat(trees.sizes // 2 + 1)
        paths = np.sort(_features_on_paths(trees, self._axis_of_feature), axis=1) - _NONE
        keys = np.ravel_multi_index(paths.T, (schema.n_features + 1,) * 2)
        distinct, counts = np.unique(keys, return_counts=True)
        self.leaves: dict[tuple[int, ...], np.ndarray] = {}  # by the term's features
        for key, leaves in zip(distinct.tolist(), np.split(keys.argsort(kind="stable"), counts.cumsum()), strict=False):
            self.leaves[tuple(place - 1 for place in divmod(key, schema.n_features + 1) if place)] = leaves

    def tables(self) -> list[Table]:
        """Return a table for each term. With the baseline they add up to the ensemble. One may have no axes."""
        return [self.table(features) for features in self.leaves]

    def with_values(self, values: np.ndarray) -> "Terms":
        """Return the same terms with another number in each leaf."""
        twin = copy.copy(self)
        trees = replace(self.ensemble.trees, value=values[:, None].astype(np.float64))
        twin.ensemble = replace(self.ensemble, trees=trees)
        return twin

    def axes(self, features: tuple[int, ...]) -> tuple[Axis, ...]:
        trees = self._part(features).trees
        return tuple(self._axis(feature, trees) for feature in features)

    def table(self, features: tuple[int, ...]) -> Table:
        """Predict an example of each cell with the term's leaves, and with 0 in all others."""
        part = self._part(features)
        axes = tuple(self._axis(feature, part.trees) for feature in features)
        shape = [axis.size for axis in axes]
        if math.prod(shape) > _MOST_CELLS:
            names = " and ".join(repr(self._schema.feature_names[feature]) for feature in features)
            raise NotAdditiveError(f"the table of {names} would have {math.prod(shape):,} cells")
        used, part = part.on_used_features
        grid = np.zeros((*shape, len(used)))
        for dimension, axis in enumerate(axes):
            for place in np.flatnonzero(self._axis_of_feature[used] == axis.feature):
                np.moveaxis(grid[..., place], dimension, -1)[...] = self._examples(axis, used[place])
        return Table(axes, part.raw(grid.reshape(-1, len(used))).reshape(*shape, -1))

    def mean(self, features: tuple[int, ...]) -> np.ndarray:
        """Return a term's mean over the training rows, for each output."""
        part = self._part(features)
        trees = part.trees
        tree_of_leaf = np.arange(len(trees)).repeat(trees.sizes // 2 + 1)
        totals = np.bincount(tree_of_leaf, trees.cover)
        factors = trees.cover * (part.weights / np.where(totals > 0, totals, np.inf))[tree_of_leaf] / part.divisor
        outputs = part.outputs[tree_of_leaf, None] + np.arange(trees.width)
        return np.bincount(outputs.ravel(), (trees.value * factors[:, None]).ravel(), part.n_outputs)

    def _part(self, features: tuple[int, ...]) -> Ensemble:
        """Return the trees that have leaves of a term, with 0 in their other leaves."""
        is_of_term = np.zeros(len(self._tree_of_leaf), bool)
        is_of_term[self.leaves[features]] = True
        is_needed = np.zeros(len(self.ensemble.trees), bool)
        is_needed[self._tree_of_leaf[self.leaves[features]]] = True
        part = self.ensemble.take(np.flatnonzero(is_needed))
        values = part.trees.value * is_of_term[is_needed[self._tree_of_leaf], None]
        return replace(part, trees=replace(part.trees, value=values))

    def _axis(self, feature: int, trees: TreeStack) -> Axis:
        schema = self._schema
        levels = schema.columns[feature].levels if feature < len(schema.columns) else ()
        is_on_feature = trees.feature == feature
        if not schema.categorical[feature]:
            # An ordered category is a number during a fit, and each of its levels keeps a cell.
            thresholds = np.arange(1, len(levels)) - 0.5 if levels else np.unique(trees.threshold[is_on_feature])
            return Axis(feature, thresholds[thresholds < np.inf].astype(np.float64), False)
        has_only_sets = np.all(trees.category_counts[self._axis_of_feature[trees.feature] == feature] > 0)
        if has_only_sets and (len(levels) > MAX_BINS or feature in schema.trimmed):
            named = np.unique(trees.categories[is_on_feature.repeat(trees.category_counts)])
            return Axis(feature, named.astype(np.float64), True)
        return Axis(feature, np.arange(float(len(levels))), True)

    def _examples(self, axis: Axis, feature: int) -> np.ndarray:
        """Return the values in an axis' cells of its own feature, or of an encoding of it."""
        if feature == axis.feature:
            return axis.examples
        n_columns = len(self._schema.columns)
        inputs = np.broadcast_to(axis.examples[:, None], (axis.size, n_columns))
        only_encoding = replace(self._schema, derived=(self._schema.derived[feature - n_columns],))
        return only_encoding.derived_values(np.ascontiguousarray(inputs))[:, 0]


def _features_on_paths(trees: TreeStack, axis_of_feature: np.ndarray) -> np.ndarray:
    """Return two features for each leaf, with _NONE for those that its path lacks. All trees are descended at once."""
    sizes = trees.sizes.astype(np.int64)
    nodes = sizes.cumsum() - sizes
    root_of_node = nodes.repeat(sizes)
    is_split = trees.left >= 0
    split_of_node = is_split.cumsum() - 1
    paths = np.full((len(is_split), 2), _NONE)
    while len(nodes := nodes[is_split[nodes]]):
        splits = split_of_node[nodes]
        features = axis_of_feature[trees.feature[splits]]
        path = paths[nodes]
        is_new = (path[:, 0] != features) & (path[:, 1] != features)
        if (is_new & (path[:, 1] != _NONE)).any():
            raise NotAdditiveError("some of its leaves depend on more than two features")
        path[is_new] = np.column_stack([features, path[:, 0]])[is_new]
        nodes = np.concatenate([trees.left[nodes] + root_of_node[nodes], trees.right[splits] + root_of_node[nodes]])
        paths[nodes] = np.concatenate([path, path])
    return paths[~is_split]
