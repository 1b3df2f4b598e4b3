"""Bins a table by the splits of given trees, so that every row's codes take the same paths as its values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aranya.data.binned import MAX_BINS, Bins
from aranya.model.stack import TreeStack

_MOST_EDGES = MAX_BINS - 1  # a number's last bin has no bound


class SplitBins(NamedTuple):
    """Columns of codes for some trees. A feature with too many thresholds or levels for a byte gets several."""

    trees: TreeStack  # whose splits name the columns
    features: np.ndarray  # that each column codes
    bins: Bins


def bins_of_splits(trees: TreeStack, ordered: Sequence[int]) -> SplitBins:
    """Return bins that have an edge at every threshold and level. `ordered` are the ordered categories."""
    trees = _sets_as_cuts(trees, ordered)
    # The core can't measure a distance from an infinite edge.
    thresholds = np.maximum(trees.threshold.astype(np.float64), np.finfo(np.float64).min)
    counts = trees.category_counts.astype(np.intp)
    kinds = 2 * trees.feature.astype(np.intp) + (counts > 0)  # a feature's cuts and its sets are coded apart
    kind_of_level = kinds.repeat(counts)

    column_of_split = np.zeros(len(kinds), np.int32)
    features = [0]  # a table needs a column, even if no tree has a split
    edges = [np.array([np.inf])]
    categorical = [False]
    for splits in _grouped(kinds):
        feature, has_sets = divmod(int(kinds[splits[0]]), 2)
        needed = trees.categories[kind_of_level == kinds[splits[0]]] if has_sets else thresholds[splits]
        for part, part_edges in _parts_that_fit(needed, np.maximum(counts[splits], 1)):
            column_of_split[splits[part]] = len(features)
            features.append(feature)
            edges.append(part_edges if has_sets else np.union1d(part_edges, [np.inf]))
            categorical.append(bool(has_sets))
    trees = replace(trees, feature=column_of_split, threshold=thresholds)
    return SplitBins(trees, np.array(features), Bins.from_edges(edges, np.array(categorical)))


def _grouped(keys: np.ndarray) -> list[np.ndarray]:
    """Return the places of each distinct key."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def _parts_that_fit(needed: np.ndarray, counts: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Divide a feature's splits into runs whose edges fit a byte. Each split needs its count of `needed`."""
    parts = []
    ends = counts.cumsum()
    first = 0
    while first < len(counts):
        start = ends[first] - counts[first]
        first_uses = np.sort(np.unique(needed[start:], return_index=True)[1])
        last = len(counts)
        if len(first_uses) > _MOST_EDGES:
            last = max(first + 1, int(ends.searchsorted(start + first_uses[_MOST_EDGES], "right")))
        edges = np.unique(needed[start : ends[last - 1]])
        if len(edges) > MAX_BINS:
            raise ValueError(f"Leaves can't be refitted under a split that lists more than {MAX_BINS} categories.")
        parts.append((slice(first, last), edges))
        first = last
    return parts


def _sets_as_cuts(trees: TreeStack, ordered: Sequence[int]) -> TreeStack:
    """Undo `with_orders_as_sets`, since a monotone constraint needs the lower levels on the left."""
    counts = trees.category_counts.astype(np.intp)
    is_cut = np.isin(trees.feature, ordered) & (counts > 0)
    lowest = np.zeros(len(counts))
    lowest[is_cut] = trees.categories[(counts.cumsum() - counts)[is_cut]]
    swaps = lowest > 0
    left = trees.left.astype(np.int32)
    right = trees.right.astype(np.int32)
    nodes = np.flatnonzero(left >= 0)[swaps]
    left[nodes], right[swaps] = right[swaps], left[nodes]
    return replace(
        trees,
        left=left,
        right=right,
        threshold=np.where(is_cut, np.where(swaps, lowest, counts) - 0.5, trees.threshold),
        missing_left=trees.missing_left | swaps,
        category_counts=np.where(is_cut, 0, counts),
        categories=trees.categories[~is_cut.repeat(counts)],
    )
