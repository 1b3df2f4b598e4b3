"""A table as integer codes, which is what the compiled growers read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya.data.table import Matrix

MAX_BINS = 255  # one more code, for gaps, fills a byte


@dataclass(frozen=True, eq=False)
class Bins:
    """What each feature's codes stand for. A feature's code count is also its code for a gap.

    An edge is a category's level, a distinct value if `exact`, and otherwise a bin's upper bound.
    """

    edges: np.ndarray
    edge_starts: np.ndarray
    code_counts: np.ndarray
    categorical: np.ndarray
    exact: bool = False

    @classmethod
    def from_edges(cls, edges: Sequence[np.ndarray], categorical: np.ndarray, exact: bool = False) -> "Bins":
        counts = np.array([len(own) for own in edges], np.uint32)
        starts = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
        return cls(np.concatenate(edges, dtype=np.float64), starts, counts, categorical, exact)


@dataclass(frozen=True, eq=False)
class Entries:
    """Where a sparse table's codes belong, column by column."""

    column_starts: np.ndarray
    rows: np.ndarray
    zero_codes: np.ndarray

    @classmethod
    def of(cls, table: Matrix, zero_codes: np.ndarray) -> "Entries":
        """From a CSC matrix."""
        return cls(table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False), zero_codes.astype("u4"))


@dataclass(frozen=True, eq=False)
class BinnedData:
    """A table as codes: an array with a row per feature, or a sparse table's entries."""

    bins: Bins
    n_rows: int
    codes: np.ndarray
    entries: Entries | None = None

    @property
    def n_features(self) -> int:
        return len(self.bins.code_counts)

    def take(self, rows: np.ndarray) -> "BinnedData":
        if self.entries is None:
            return replace(self, n_rows=len(rows), codes=self.codes.take(rows, axis=1))
        shape = (self.n_rows, self.n_features)
        taken = scipy.sparse.csc_array((self.codes, self.entries.rows, self.entries.column_starts), shape)[rows]
        taken.sort_indices()
        return BinnedData(self.bins, len(rows), taken.data, Entries.of(taken, self.entries.zero_codes))
