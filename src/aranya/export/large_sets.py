"""Category splits that are answered by a table in the graph, instead of by a set in the tree.

While loading, onnxruntime 1.21 and 1.22 copy a split's left branch once for each level of its set (onnxruntime 25400).
Sets within sets multiply, until memory runs out. Few splits are to blame, and each becomes a column of 0 and 1.
"""

from dataclasses import replace

import numpy as np

from aranya.data.schema import Schema
from aranya.export.inputs import Features
from aranya.graph import Graph
from aranya.model.stack import TreeStack

_MOST_COPIED_NODES = 10_000  # by one split


def with_large_sets_looked_up(
    graph: Graph, features: Features, schema: Schema, trees: TreeStack
) -> tuple[TreeStack, list[str]]:
    """Return the trees, and the blocks of new columns that they read, numbered on from the schema's features."""
    counts, is_large = trees.category_counts, _find_large(trees)
    split_of_level = np.arange(len(counts)).repeat(counts)
    feature, blocks, first = trees.feature.astype(np.int64), [], schema.n_features
    for column in np.unique(trees.feature[is_large]).tolist():
        is_own = is_large & (trees.feature == column)
        splits, members = np.flatnonzero(is_own), is_own[split_of_level]
        goes_right = np.ones((len(schema.columns[column].levels) + 1, len(splits)), np.uint8)
        goes_right[trees.categories[members], splits.searchsorted(split_of_level[members])] = 0
        rows = graph.op("Gather", goes_right, graph.op("Squeeze", features.code(column), [1]))
        blocks.append(graph.cast(rows, np.float64))
        feature[splits], first = first + np.arange(len(splits)), first + len(splits)
    changed = replace(
        trees,
        feature=feature,
        threshold=np.where(is_large, 0.5, trees.threshold),
        category_counts=np.where(is_large, 0, counts),
        categories=trees.categories[~is_large[split_of_level]],
    )
    return changed, blocks


def _find_large(trees: TreeStack) -> np.ndarray:
    """Go up from the leaves, counting each branch's nodes as they would be once loaded."""
    is_large = np.zeros(len(trees.feature), bool)
    if trees.category_counts.max(initial=0) < 2:
        return is_large
    sizes, nodes = trees.sizes.astype(np.int64), np.flatnonzero(trees.left >= 0)
    roots = (sizes.cumsum() - sizes).repeat(sizes // 2)
    splits = np.column_stack([nodes, roots + trees.left[nodes], roots + trees.right, trees.category_counts.clip(1)])
    loaded = [1] * len(trees.left)
    for split in reversed(range(len(nodes))):
        node, left, right, copies = splits[split].tolist()
        if (copies - 1) * (loaded[left] + 1) > _MOST_COPIED_NODES:
            is_large[split], copies = True, 1
        loaded[node] = copies * (loaded[left] + 1) + loaded[right]
    return is_large
