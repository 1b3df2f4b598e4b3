"""The training targets in each leaf of a forest, from which any quantile can be predicted (Meinshausen, 2006)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aranya import _core
from aranya.caching import cached_property
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble
from aranya.threads import map_in_threads

_CELLS_A_BLOCK = 2**18  # rows times trees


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
        router = forest.leaf_router
        leaves = np.empty((len(forest.trees), len(y)), np.min_scalar_type(-int(forest.trees.sizes.max())))
        for block in _blocks(len(y), len(leaves), 1):
            leaves[:, block] = router.raw(features[order[block]], threads).T
        return cls(y[order], order.astype(np.int32), None if weights is None else weights[order], leaves)

    def quantiles(self, forest: Ensemble, features: Matrix, levels: np.ndarray, threads: int) -> np.ndarray:
        """Return a column for each of the rising levels."""
        router = forest.leaf_router
        router.raw(features[:1])  # alone, so that only one thread builds the predictor
        return self._search(features.shape[0], lambda block: (router.raw(features[block]), None), levels, threads)

    def out_of_bag_quantiles(self, is_in_bag: np.ndarray, levels: np.ndarray, threads: int) -> np.ndarray:
        """Predict each training row without itself, by the trees that didn't draw it. Both have the table's order."""

        def queries(block: slice) -> tuple[np.ndarray, np.ndarray]:
            leaves = np.where(is_in_bag[:, self.row_numbers[block]], -1.0, self.leaves[:, block])
            return np.ascontiguousarray(leaves.T), np.arange(block.start, block.stop)

        return self._search(len(self.targets), queries, levels, threads)[self.row_numbers.argsort()]

    def _search(
        self,
        n_rows: int,
        queries: Callable[[slice], tuple[np.ndarray, np.ndarray | None]],
        levels: np.ndarray,
        threads: int,
    ) -> np.ndarray:
        """`queries` gives some rows' leaves, and the training row that each leaves out. No weight at all gives NaN."""
        index = self._index
        found = np.empty((n_rows, len(levels)), np.int64)
        blocks = _blocks(n_rows, len(self.leaves), threads)
        map_in_threads(lambda block: index.find_quantiles(*queries(block), levels, found[block]), blocks, threads)
        return np.where(found < 0, np.nan, self.targets[found])

    @cached_property
    def _index(self) -> _core.LeafRows:
        return _core.LeafRows(self.leaves.astype(np.int32), self.leaves.max(axis=1).astype(np.int32) + 1, self.weights)


def _blocks(n_rows: int, n_trees: int, threads: int) -> list[slice]:
    size = max(1, min(_CELLS_A_BLOCK // n_trees, -(-n_rows // threads)))
    return [slice(start, min(n_rows, start + size)) for start in range(0, n_rows, size)]
