"""From another library's trees to ours: their order of nodes, their precision and their category splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.schema import Schema
from aranya.interop.errors import MAX_SET_ENTRIES, refuse_if
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree
from aranya.storage.checks import require

_INDICES = ("left", "right", "feature")
_NUMBERS = ("threshold", "value", "cover", "rows", "gain", "impurity")


@dataclass(eq=False)
class ImportedTree:
    """As `Tree`, unchecked. The root is node 0; the others may be in any order, and some may be unreachable.

    At a node in `sets`, the listed codes go left and all others right. Missing values follow `missing_left`.
    """

    left: Any
    right: Any
    feature: Any
    threshold: Any
    missing_left: Any
    value: Any
    cover: Any
    gain: Any
    rows: Any = None
    impurity: Any = None
    sets: dict[int, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = np.rint(self.cover) if self.rows is None else self.rows
        self.impurity = np.zeros(len(self.left)) if self.impurity is None else self.impurity
        for name in (*_INDICES, "missing_left", *_NUMBERS):
            array = np.asarray(getattr(self, name))
            is_whole = array.ndim == 1 + (name == "value") and 0 < len(array) == len(self.left)
            require(is_whole, "a tree's lists differ in length")
            require(array.dtype.kind in ("i" if name in _INDICES else "biuf"), "a tree has values of the wrong type")
            setattr(self, name, array)


def largest_rounding_to_at_most(limits: Any) -> np.ndarray:
    """Return the float64 thresholds that send each value where `float32(value) <= limit` does."""
    limits = np.asarray(limits, np.float64)
    low = limits.astype(np.float32)
    low = np.where(low > limits, np.nextafter(low, np.float32(-np.inf)), low)
    ends = np.array([low, np.nextafter(low, np.float32(np.inf))], np.float64).clip(-(2.0**128), 2.0**128)
    middle = ends.mean(axis=0)
    thresholds = np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
    return np.where(limits == np.inf, limits, thresholds)


def codes_by_feature(trees: Sequence[ImportedTree]) -> dict[int, np.ndarray]:
    """Return the codes that the category splits name."""
    sets: dict[int, list[np.ndarray]] = {}
    for tree in trees:
        for node, codes in tree.sets.items():
            sets.setdefault(int(tree.feature[node]), []).append(codes)
    return {feature: np.unique(np.concatenate(named)) for feature, named in sets.items()}


def column_of_codes(codes: Any) -> Column:
    """Return a category column whose levels are known only by the library's integer codes."""
    return Column("", "category", (-1, *sorted({int(code) for code in codes if code >= 0})), matching="codes")


def stacked(trees: Sequence[ImportedTree], schema: Schema) -> TreeStack:
    """Check the trees and pack them."""
    require(trees, "it has no trees")
    require(len({tree.value.shape[1] for tree in trees}) == 1, "its leaves differ in their number of values")
    joined = {name: np.concatenate([getattr(tree, name) for tree in trees]) for name in (*_INDICES, *_NUMBERS)}
    sizes = np.array([len(tree.left) for tree in trees])
    starts = sizes.cumsum() - sizes
    tree_of = np.arange(len(trees)).repeat(sizes)
    order = _from_the_roots(joined["left"], joined["right"], starts, sizes, tree_of)
    nodes = {name: array[order].astype(np.int64 if name in _INDICES else np.float64) for name, array in joined.items()}
    missing_left = np.concatenate([tree.missing_left for tree in trees])[order] != 0

    tree_of = tree_of[order]
    is_split = nodes["left"] >= 0
    sizes = np.bincount(tree_of)
    places = np.zeros(len(joined["left"]), np.int64)
    places[order] = np.arange(len(order)) - (sizes.cumsum() - sizes)[tree_of]
    for side in ("left", "right"):
        nodes[side] = np.where(is_split, places[(nodes[side] + starts[tree_of]) * is_split], -1)
    features = nodes["feature"][is_split]
    require(((features >= 0) & (features < schema.n_features)).all(), "a split's feature is out of range")
    require(np.isfinite(nodes["rows"]).all(), "a node's weight is not a number")
    is_unweighed = np.bincount(tree_of, nodes["cover"] * ~is_split) == 0  # as is a lone leaf in some versions
    nodes["cover"][is_unweighed[tree_of]] = 1
    nodes["rows"] = nodes["rows"].clip(0, 2**53).astype(np.int64)
    nodes["gain"] = np.nan_to_num(nodes["gain"], posinf=0).clip(0)

    counts = np.zeros(len(order), np.int64)
    sets = [np.zeros(0, np.int64)]
    given = {
        start + node: left_codes
        for start, tree in zip(starts.tolist(), trees, strict=True)
        for node, left_codes in tree.sets.items()
    }
    is_category = np.isin(nodes["feature"], schema.of_kind("category")) & is_split
    is_given = np.isin(order, list(given))
    require(not (is_given & is_split & ~is_category).any(), "it splits numbers as categories")
    total = schema.level_counts[nodes["feature"][is_category & (missing_left | ~is_given)]].sum()
    refuse_if(total > MAX_SET_ENTRIES, f"its category splits pass the limit of {MAX_SET_ENTRIES:,} levels in all")
    codes = {index: _codes(schema, index) for index in np.unique(nodes["feature"][is_category]).tolist()}
    for node in np.flatnonzero(is_category).tolist():
        known, is_missing = codes[nodes["feature"][node]]
        members = given.get(order[node])
        if members is None:  # LightGBM cuts ordered categories as numbers
            refuse_if(known[0] < 0, "it splits one column both as numbers and as categories")
            members = known[known <= nodes["threshold"][node]]
        left_levels = _places(known, members)
        if missing_left[node]:  # our missing values go right at every category split
            left_levels = np.delete(np.arange(len(known)), left_levels)
            nodes["left"][node], nodes["right"][node] = nodes["right"][node], nodes["left"][node]
        sets.append(left_levels[~is_missing[left_levels]])
        counts[node] = len(sets[-1])
    nodes["threshold"][is_category] = -1  # with an empty set it is read, and must send every level right
    whole = Tree(
        **nodes, missing_left=missing_left & ~is_category, category_counts=counts, categories=np.concatenate(sets)
    )
    return replace(TreeStack.of([whole]), sizes=sizes.astype(np.int32))


def _codes(schema: Schema, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the library's code for each level, and whether it takes that number as missing."""
    column = schema.columns[index]
    conventions = schema.conventions
    codes = np.array(column.levels) if column.matching == "codes" else np.arange(len(column.levels))
    if not (
        conventions
        and conventions.missing_range
        and (conventions.missing_range_columns is None or index in conventions.missing_range_columns)
    ):
        return codes, np.zeros(len(codes), bool)
    return codes, (codes >= max(conventions.missing_range[0], 0)) & (codes <= conventions.missing_range[1])


def _places(known: np.ndarray, members: np.ndarray) -> np.ndarray:
    places = known.searchsorted(members).clip(max=len(known) - 1)
    require((known[places] == members).all() and (members >= 0).all(), "a split names a category that its column lacks")
    return np.unique(places)


def _from_the_roots(
    left: np.ndarray, right: np.ndarray, starts: np.ndarray, sizes: np.ndarray, tree_of: np.ndarray
) -> np.ndarray:
    """Return the nodes that can be reached, tree by tree, with parents before their children."""
    depths = [starts]
    count = len(starts)
    while len(splits := depths[-1][left[depths[-1]] >= 0]):
        children = np.column_stack([left[splits], right[splits]])
        trees = tree_of[splits, None]
        require(((children > 0) & (children < sizes[trees])).all(), "a child index is out of range")
        depths.append((children + starts[trees]).ravel())
        require((count := count + children.size) <= len(left), "a tree's nodes form a cycle")
    order = np.concatenate(depths)
    require(np.bincount(order).max() == 1, "a node has two parents")
    return order[tree_of[order].argsort(kind="stable")]
