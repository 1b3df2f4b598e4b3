"""Isolation forests (Liu, Ting and Zhou, 2008): a row that few random cuts set apart is an anomaly."""

import math
from dataclasses import replace

import numpy as np

from aranya import _core
from aranya.data.table import Matrix
from aranya.growth.small_samples import SmallSampling
from aranya.model.ensemble import Ensemble
from aranya.model.links import log
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree

_DRAWS_AT_ONCE = 2**22
_LOG_OF_2 = 0.6931471805599453


def depth_limit(n_rows: int) -> int:
    """Return the depth of a balanced tree. Rows that are deeper still are ordinary, so their depth is estimated."""
    return math.ceil(math.log2(max(n_rows, 2)))


def grow_forest(
    features: Matrix, categorical: np.ndarray, sampling: SmallSampling, members: range, threads: int
) -> Ensemble:
    """Grow the trees with these indices. Their leaves hold path lengths, and the prediction is the anomaly score.

    That is 2 to the power of minus the mean path length, in units of the expected length for the sample's size.
    """
    step = max(1, _DRAWS_AT_ONCE // sampling.rows_drawn)
    batches = [members[start : start + step] for start in range(0, len(members), step)]
    trees = TreeStack.concatenate([_grow(features, categorical, sampling, batch, threads) for batch in batches])
    unit = expected_path_length(np.array([sampling.rows_drawn]))[0]
    if unit == 0:  # one row tells nothing, so every score is 0.5
        trees = replace(trees, value=np.ones(trees.value.shape))
    weights = np.full(len(trees), -_LOG_OF_2 / (unit or 1.0))
    return replace(Ensemble.average(trees, features.shape[1]), weights=weights, link="exp")


def expected_path_length(n_rows: np.ndarray) -> np.ndarray:
    """Return the mean depth of a failed search in a binary search tree of so many rows."""
    harmonic = log(np.maximum(n_rows - 1.0, 1.0)) + np.euler_gamma
    return np.where(n_rows > 2, 2 * harmonic - 2 * (n_rows - 1) / n_rows, n_rows - 1.0)


def _grow(
    features: Matrix, categorical: np.ndarray, sampling: SmallSampling, members: range, threads: int
) -> TreeStack:
    pools = np.array([sampling.features(member) for member in members[: 1 if sampling.takes_all_features else None]])
    samples = sampling.rows_of(members)
    max_depth = depth_limit(sampling.rows_drawn)
    seed = sampling.seed + 2**32  # so that the cuts don't repeat the draws of the rows
    nodes = _core.grow_isolation_trees(features, categorical, samples, pools, max_depth, seed, members.start, threads)
    depth = nodes.pop("depth")
    rows = nodes["rows"]
    roots = np.flatnonzero(depth == 0)
    sizes = np.diff(roots, append=len(depth))
    left_shares = rows[nodes["left"] + roots.repeat(sizes)] / rows
    # A stack holds its trees' nodes end to end, so they are packed as if they were one tree's.
    joined = Tree(
        **nodes,
        right=nodes["left"] + 1,
        value=(depth + expected_path_length(rows))[:, None],
        cover=rows,
        gain=np.abs(2 * left_shares - 1),  # the more lopsided a cut, the more it isolates
        impurity=np.zeros(len(rows), np.int8),
    )
    return replace(TreeStack.of([joined]), sizes=sizes)
