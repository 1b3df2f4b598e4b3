"""Many trees in little memory. This is also how the model file holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from aranya.caching import cached_property
from aranya.data.binned import places_in_runs
from aranya.model.tree import Tree
from aranya.threads import map_in_threads

_OF_SPLITS = {
    "right": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "category_counts": np.int32,
    "gain": np.float64,
}
_EMPTY_COVER = 1e-6  # in rows
_OF_LEAVES = {"value": np.float64, "cover": np.float64, "rows": np.int64, "impurity": np.float64}


@dataclass(frozen=True, eq=False)
class TreeStack:
    """A sequence of trees, with each field kept only for the nodes that need it and in the narrowest exact type."""

    sizes: np.ndarray  # per tree
    left: np.ndarray  # per node
    right: np.ndarray  # per split, like the next five
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    category_counts: np.ndarray
    gain: np.ndarray
    categories: np.ndarray
    value: np.ndarray  # per leaf, like the next three
    cover: np.ndarray
    rows: np.ndarray
    impurity: np.ndarray
    inner_value: np.ndarray  # per split, or empty if those are the means of the leaves

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "TreeStack":
        def joined(name: str) -> np.ndarray:
            arrays = [getattr(tree, name) for tree in trees]
            return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]

        left = joined("left")
        leaves = np.flatnonzero(left < 0)
        splits = np.flatnonzero(left >= 0)
        arrays = {
            "sizes": np.array([tree.n_nodes for tree in trees]),
            "left": left,
            "categories": joined("categories"),
            "inner_value": joined("value")[splits[:0] if trees[0].averaged else splits],
            **{name: joined(name)[splits] for name in _OF_SPLITS},
            **{name: joined(name).take(leaves, axis=0) for name in _OF_LEAVES},
        }
        return cls(**{name: _narrowed(array) for name, array in arrays.items()})

    @classmethod
    def concatenate(cls, stacks: Sequence["TreeStack"], threads: int = 1) -> "TreeStack":
        if len(stacks) == 1:
            return stacks[0]
        if any(len(stack.inner_value) for stack in stacks):
            stacks = [stack if len(stack.inner_value) else stack.with_inner_values() for stack in stacks]
        by_field = [[getattr(stack, field.name) for stack in stacks] for field in fields(cls)]
        return cls(*map_in_threads(np.concatenate, by_field, threads))

    @property
    def width(self) -> int:
        """The number of values in a leaf."""
        return self.value.shape[1]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Tree]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Tree:
        index = range(len(self))[index]
        stack = self.between(index, index + 1)
        left = stack.left.astype(np.int32)

        def spread(name: str, dtype: Any, where: np.ndarray) -> np.ndarray:
            stored = getattr(stack, name)
            array = np.full((len(left), *stored.shape[1:]), -1 if name in ("right", "feature") else 0, dtype)
            array[where] = stored
            return array

        arrays = {name: spread(name, dtype, left >= 0) for name, dtype in _OF_SPLITS.items()}
        arrays |= {name: spread(name, dtype, left < 0) for name, dtype in _OF_LEAVES.items()}
        averaged = len(self.inner_value) == 0
        if not averaged:
            arrays["value"][left >= 0] = stack.inner_value
        tree = Tree(left=left, categories=stack.categories.astype(np.int32), averaged=averaged, **arrays)
        tree.cover[:] = tree.sum_upwards(tree.cover)
        tree.rows[:] = tree.sum_upwards(tree.rows)
        return tree.completed()

    def with_categories(self, categories: np.ndarray) -> "TreeStack":
        return replace(self, categories=_narrowed(categories))

    def with_features(self, numbers: np.ndarray) -> "TreeStack":
        """`numbers` has the new number of each feature."""
        return replace(self, feature=_narrowed(numbers[self.feature]))

    def with_short_gains(self) -> "TreeStack":
        """Gains only weigh importances, for which seven digits are plenty."""
        is_in_range = self.gain.dtype == np.float64 and 1e-30 < self.gain.max(initial=0) < 1e30
        return replace(self, gain=self.gain.astype(np.float32)) if is_in_range else self

    def with_short_values(self) -> "TreeStack":
        """Keep three digits of each leaf's log odds. With many classes, those are most of a model."""
        return replace(self, value=self.value.astype(np.float16))

    def with_positive_covers(self) -> "TreeStack":
        """A refit can leave a leaf with no rows, and explanations divide by a node's cover."""
        return self if self.cover.all() else replace(self, cover=np.where(self.cover > 0, self.cover, _EMPTY_COVER))

    def between(self, first: int, last: int) -> "TreeStack":
        """Return trees [first, last), sharing this stack's memory."""
        return self._select(slice(first, last), *(slice(starts[first], starts[last]) for starts in self._starts))

    def take(self, trees: np.ndarray) -> "TreeStack":
        """Return the trees with these indices."""
        return self._select(trees, *(places_in_runs(starts, trees) for starts in self._starts))

    def _select(self, trees: Any, nodes: Any, splits: Any, leaves: Any, levels: Any) -> "TreeStack":
        return TreeStack(
            sizes=self.sizes[trees],
            left=self.left[nodes],
            categories=self.categories[levels],
            inner_value=self.inner_value[splits] if len(self.inner_value) else self.inner_value,
            **{name: getattr(self, name)[splits] for name in _OF_SPLITS},
            **{name: getattr(self, name)[leaves] for name in _OF_LEAVES},
        )

    @cached_property
    def _starts(self) -> tuple[np.ndarray, ...]:
        """Where each tree starts among the nodes, splits, leaves and category levels."""
        nodes = np.concatenate([[0], self.sizes.cumsum(dtype=np.int64)])
        splits = (nodes - np.arange(len(nodes))) // 2
        levels = np.concatenate([[0], self.category_counts.cumsum(dtype=np.int64)])[splits]
        return nodes, splits, nodes - splits, levels

    def with_inner_values(self) -> "TreeStack":
        values = np.concatenate([tree.value[~tree.is_leaf] for tree in self])
        return replace(self, inner_value=values)

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _narrowed(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool:
        return array
    largest = np.abs(array).max(initial=0)
    for dtype, limit in ((np.int8, 2**7), (np.int16, 2**15), (np.int32, 2**31)):
        if largest < limit:
            narrow = array.astype(dtype)
            return narrow if array.dtype.kind == "i" or (narrow == array).all() else array
    return array
