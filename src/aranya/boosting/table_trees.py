"""From the boosters of an additive model's bags to its tables, and from those to a tree for each table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import column_of
from aranya.model.ensemble import Ensemble
from aranya.model.tables import Axis, Table, Terms
from aranya.model.tree import Tree

_EMPTY_CELL = 1e-9  # the weight of a cell with no rows, so that SHAP values can average over any of the cells


def tables_by_bag(bags: Sequence[Ensemble], schema: Schema, rows: Rows) -> list[Table]:
    """Return the intercept as a table of no axes, then the curves and then the pairs, which each average 0.

    The last dimension of a table has each bag's outputs in turn.
    """
    n_outputs = bags[0].n_outputs
    apart = Ensemble.concatenate([replace(bag, outputs=bag.outputs + n_outputs * at) for at, bag in enumerate(bags)])
    intercept = np.concatenate([bag.baseline for bag in bags])
    centred = []
    for table in _with_main_effects_out_of_pairs(Terms(replace(apart, baseline=intercept), schema).tables(), rows):
        cover = _sum_by_cell(table.axes, rows, rows.weight)
        means = np.average(table.values.reshape(cover.size, -1), axis=0, weights=cover.ravel())
        intercept = intercept + means
        if table.axes:
            centred.append(replace(table, values=table.values - means))
    return [Table((), intercept), *centred]


def mean_of_bags(tables: Sequence[Table], n_bags: int, rows: Rows, link: str) -> Ensemble:
    """Return a tree for each table and output. A leaf is a cell, with the jackknife's variance as its impurity."""
    intercept, *others = tables
    trees: list[Tree] = []
    for table in others or [replace(intercept, values=0 * intercept.values)]:  # a model needs a tree
        cover = _sum_by_cell(table.axes, rows, rows.weight)
        counts = _sum_by_cell(table.axes, rows, None)
        by_bag = table.values.reshape(*cover.shape, n_bags, -1)
        trees += _trees_of(table.axes, by_bag.mean(axis=-2), (n_bags - 1) * by_bag.var(axis=-2), cover, counts)
    return Ensemble.of_rounds(trees, intercept.values.reshape(n_bags, -1).mean(axis=0), rows.features.shape[1], link)


def cells_of(axes: Sequence[Axis], rows: Rows) -> np.ndarray:
    """Return each row's place in a flattened table."""
    cells = np.zeros(len(rows), np.intp)
    for axis in axes:
        cells = cells * axis.size + axis.cells_of(column_of(rows.features, axis.feature))
    return cells


def _with_main_effects_out_of_pairs(tables: Sequence[Table], rows: Rows) -> list[Table]:
    """Move each pair's mean along one column to the curve of the other, which is then its partial dependence."""
    curves = {table.features: table for table in tables if len(table.axes) < 2}
    pairs = []
    for table in (table for table in tables if len(table.axes) == 2):
        values = table.values
        for dimension, axis in enumerate(table.axes):
            other = 1 - dimension
            margin = np.average(values, axis=other, weights=_sum_by_cell([table.axes[other]], rows, rows.weight))
            values = values - np.expand_dims(margin, other)
            curves[axis.feature,] = _sum_of_curves(Table((axis,), margin), curves.get((axis.feature,)))
        pairs.append(replace(table, values=values))
    return [*(curves[features] for features in sorted(curves)), *pairs]


def _sum_of_curves(first: Table, second: Table | None) -> Table:
    if second is None:
        return first
    axis = replace(first.axes[0], points=np.union1d(first.axes[0].points, second.axes[0].points))
    first_values, second_values = (curve.values[curve.axes[0].cells_of(axis.examples)] for curve in (first, second))
    return Table((axis,), first_values + second_values)


def _sum_by_cell(axes: Sequence[Axis], rows: Rows, amounts: np.ndarray | None) -> np.ndarray:
    shape = [axis.size for axis in axes]
    return np.bincount(cells_of(axes, rows), amounts, int(np.prod(shape))).reshape(shape)


def _trees_of(
    axes: Sequence[Axis], values: np.ndarray, variances: np.ndarray, cover: np.ndarray, counts: np.ndarray
) -> list[Tree]:
    """Return a tree for each output, whose splits gain the variance that they explain."""
    shape, cells = _search_tree(axes)
    is_leaf = shape.is_leaf
    cover = shape.sum_upwards(is_leaf * (cover.ravel()[cells] + _EMPTY_CELL))
    shape = replace(shape, cover=cover, rows=counts.ravel()[cells])
    trees = []
    for value, variance in zip(values.reshape(counts.size, -1).T, variances.reshape(counts.size, -1).T, strict=True):
        means = shape.sum_upwards(is_leaf * cover * value[cells]) / cover
        gain = cover[shape.left] * cover[shape.right] / cover * (means[shape.left] - means[shape.right]) ** 2
        trees.append(replace(shape, value=value[cells, None], impurity=variance[cells], gain=gain * ~is_leaf))
    return trees


def _search_tree(axes: Sequence[Axis]) -> tuple[Tree, np.ndarray]:
    """Return the splits of a binary search for a row's cell, and each node's first cell.

    It halves the first axis down to one cell, and then the second. Missing values are last, so they always go right.
    """
    sizes = np.array([axis.size for axis in axes] or [1])
    starts = [np.zeros((1, len(sizes)), np.intp)]  # for each depth, the range of cells that each node has on each axis
    ends = [sizes[None]]
    while (is_split := (ends[-1] - starts[-1] > 1).any(axis=1)).any():
        start = starts[-1][is_split].repeat(2, axis=0)
        end = ends[-1][is_split].repeat(2, axis=0)
        lefts = np.arange(0, len(start), 2)
        halved = (end - start > 1)[lefts].argmax(axis=1)
        end[lefts, halved] = start[lefts + 1, halved] = (start + end)[lefts, halved] // 2
        starts.append(start)
        ends.append(end)
    start = np.concatenate(starts)
    end = np.concatenate(ends)

    is_split = (end - start > 1).any(axis=1)
    left = np.where(is_split, 2 * is_split.cumsum() - 1, -1).astype(np.int32)
    feature = np.full(len(left), -1, np.int32)
    threshold = np.zeros(len(left))
    sets: dict[int, np.ndarray] = {}
    for dimension, axis in enumerate(axes):
        nodes = np.flatnonzero(is_split & ((end - start > 1).argmax(axis=1) == dimension))
        middles = end[left[nodes], dimension]
        feature[nodes] = axis.feature
        if axis.is_category:
            ranges = zip(nodes.tolist(), start[nodes, dimension].tolist(), middles.tolist(), strict=True)
            sets |= {node: axis.points[first:middle] for node, first, middle in ranges}
        else:
            threshold[nodes] = np.append(axis.points, np.inf)[middles - 1]
    category_counts = np.zeros(len(left), np.int32)
    category_counts[list(sets)] = [len(levels) for levels in sets.values()]
    categories = np.concatenate([[], *(sets[node] for node in sorted(sets))]).astype(np.int32)
    right = np.where(is_split, left + 1, left)
    of_rows: dict[str, Any] = dict.fromkeys(("value", "cover", "rows", "gain", "impurity"), np.zeros(len(left)))
    tree = Tree(left, right, feature, threshold, np.zeros(len(left), bool), category_counts, categories, **of_rows)
    return tree, np.ravel_multi_index(start.T, sizes)
