"""Leaves out the features that are 0 in too many rows to split on, so that a wide sparse table costs what it holds.

The rule goes by the values alone, so the dense and sparse forms of a table give one model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya.data.binned import BinnedData
from aranya.data.binning import apply_bins
from aranya.data.communicator import Communicator
from aranya.data.table import Matrix, column_of
from aranya.growth.limits import Limits

_FIRST_ROWS = 1024  # settle most columns of a dense table


@dataclass(frozen=True, eq=False)
class Splittable:
    """The features that a grower is given, out of `total`. It numbers them from 0."""

    features: np.ndarray
    total: int

    @classmethod
    def of_values(cls, table: Matrix, weights: np.ndarray | None) -> "Splittable":
        """Those that aren't 0 in every row that has weight."""
        rows = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        if scipy.sparse.issparse(table):
            table = scipy.sparse.csr_array(table)[rows]
            return cls._of_marks(np.bincount(table.indices[table.data != 0], minlength=table.shape[1]) > 0)
        marks = table[slice(_FIRST_ROWS) if isinstance(rows, slice) else rows[:_FIRST_ROWS]].any(axis=0)
        if isinstance(table, np.ndarray):
            marks[~marks] = table[:, ~marks][rows].any(axis=0)
        else:
            marks[~marks] = [column_of(table, column)[rows].any() for column in np.flatnonzero(~marks).tolist()]
        return cls._of_marks(marks)

    @classmethod
    def of_codes(cls, data: BinnedData, min_rows: int, communicator: Communicator) -> "Splittable":
        """Those with enough rows for a leaf outside the bin of 0."""
        if (entries := data.entries) is not None:
            starts = entries.column_starts
            filled = np.flatnonzero(starts[1:] != starts[:-1])  # of millions, there may be few
            zeros = entries.zero_codes[filled].astype(data.codes.dtype)
            differs = data.codes != zeros.repeat(starts[filled + 1] - starts[filled])
            counts = np.zeros(data.n_features, np.int32)
            counts[filled] = np.add.reduceat(differs, starts[filled], dtype=np.int32)
        else:
            zeros = apply_bins(np.zeros((1, data.n_features)), data.bins, 1).codes
            counts = np.count_nonzero(data.codes[:, :_FIRST_ROWS] != zeros, axis=1)
            doubtful = np.flatnonzero(counts < min_rows).tolist()
            for feature, codes in zip(doubtful, data.columns(doubtful), strict=True):
                counts[feature] = np.count_nonzero(codes != zeros[feature])
        return cls._of_marks(communicator.sum(counts.astype(np.int32, copy=False)) >= min_rows)

    @classmethod
    def _of_marks(cls, marks: np.ndarray) -> "Splittable":
        """A grower needs a feature, even if it can't split."""
        return cls(np.flatnonzero(marks) if marks.any() else np.zeros(1, np.intp), len(marks))

    @property
    def is_all(self) -> bool:
        return len(self.features) == self.total

    def places(self, features: Sequence[int] | np.ndarray) -> list[int]:
        """Return the grower's numbers for those of the features that it has."""
        places = np.minimum(self.features.searchsorted(features), len(self.features) - 1)
        return places[self.features[places] == features].tolist()

    def limits(self, limits: Limits) -> Limits:
        """A split draws the same share of the features that are left."""
        drawn = limits.features_per_split and -(-limits.features_per_split * len(self.features) // self.total)
        monotone = limits.monotone and tuple(limits.monotone[feature] for feature in self.features.tolist())
        return replace(limits, features_per_split=drawn, monotone=monotone)

    def restore(self, feature: np.ndarray) -> None:
        """Give a grown tree's splits the table's numbers for their features."""
        if not self.is_all:
            feature[feature >= 0] = self.features[feature[feature >= 0]]
