"""The training targets in each leaf of a forest, from which any quantile can be predicted (Meinshausen, 2006)."""

from dataclasses import dataclass

import numpy as np

from aranya import _core
from aranya.caching import cached_property
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble

_CELLS_A_BLOCK = 2**22  # rows times trees


@dataclass(frozen=True, eq=False)
class LeafTargets:
    """Every training row counts in each tree, whether or not the tree's sample drew it."""

    targets: np.ndarray  # sorted, and the next two are in the same order
    row_numbers: np.ndarray  # in the training table
    weights: np.ndarray | None
    leaves: np.ndarray  # a row for each tree, with each training row's leaf among that tree's

    @classmethod
    def of(
        cls, forest: Ensemble, features: Matrix, y: np.ndarray, weights: np.ndarray | None, threads: int
    ) -> "LeafTargets":
        order = y.argsort(kind="stable")
        leaves = np.empty((len(forest.trees), len(y)), np.min_scalar_type(-int(forest.trees.sizes.max())))
        for block in _blocks(len(y), len(leaves)):
            leaves[:, block] = forest.leaves(features[order[block]], threads)
        return cls(y[order], order.astype(np.int32), None if weights is None else weights[order], leaves)

    def quantiles(self, forest: Ensemble, features: Matrix, levels: np.ndarray, threads: int) -> np.ndarray:
        """Return a column for each of the rising levels."""
        blocks = _blocks(features.shape[0], len(self.leaves))
        return np.concatenate(
            [self._search(forest.leaves(features[block], threads), None, levels, threads) for block in blocks]
        )

    def out_of_bag_quantiles(self, is_in_bag: np.ndarray, levels: np.ndarray, threads: int) -> np.ndarray:
        """Predict each training row without itself, by the trees that didn't draw it. Both have the table's order."""
        places = self.row_numbers.argsort()
        return self._search(np.where(is_in_bag, -1, self.leaves[:, places]), places, levels, threads)

    def _search(self, leaves: np.ndarray, left_out: np.ndarray | None, levels: np.ndarray, threads: int) -> np.ndarray:
        """A leaf of -1 skips its tree, and `left_out` has a target's place for each row. No weight gives NaN."""
        found = np.empty((leaves.shape[1], len(levels)), np.int64)
        self._index.find_quantiles(np.ascontiguousarray(leaves, np.int32), left_out, levels, found, threads)
        return np.where(found < 0, np.nan, self.targets[found])

    @cached_property
    def _index(self) -> _core.LeafRows:
        return _core.LeafRows(self.leaves.astype(np.int32), self.weights)


def _blocks(n_rows: int, n_trees: int) -> list[slice]:
    size = max(1, _CELLS_A_BLOCK // n_trees)
    return [slice(start, start + size) for start in range(0, n_rows, size)]
