"""A table as integer codes, which is what the compiled growers read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.data import scratch
from aranya.data.device_matrix import DeviceMatrix
from aranya.data.scratch import MappedCodes
from aranya.data.table import Matrix

MAX_BINS = 255  # one more code, for missing values, fills a byte


@dataclass(frozen=True, eq=False)
class Bins:
    """What each feature's codes stand for. A feature's code count is also its code for a missing value.

    An edge is a category's level, a distinct value if `exact`, and otherwise a bin's upper bound.
    """

    edges: np.ndarray
    edge_starts: np.ndarray
    code_counts: np.ndarray
    categorical: np.ndarray
    exact: bool = False

    @classmethod
    def from_edges(cls, edges: Sequence[np.ndarray], categorical: np.ndarray, exact: bool = False) -> "Bins":
        counts = np.array([len(feature_edges) for feature_edges in edges])
        return cls.of(np.concatenate(edges, dtype=np.float64), counts, categorical, exact)

    @classmethod
    def of(cls, edges: np.ndarray, counts: np.ndarray, categorical: np.ndarray, exact: bool = False) -> "Bins":
        """From the features' edges one after another, and how many each has."""
        starts = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=starts[1:])
        return cls(edges, starts, counts.astype(np.uint32), categorical, exact)

    def of_features(self, features: np.ndarray) -> "Bins":
        edges = self.edges[places_in_runs(self.edge_starts, features)]
        return Bins.of(edges, self.code_counts[features], self.categorical[features], self.exact)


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
    codes: np.ndarray  # or with device="cuda" a `DeviceMatrix`
    entries: Entries | None = None
    repeats: np.ndarray | None = None  # how many equal rows each stands for; exact trees count them as evidence
    mapped: MappedCodes | None = None  # the file that `codes` are in, if any

    @classmethod
    def of_pieces(cls, bins: Bins, n_rows: int, pieces: Iterable[np.ndarray], folder: str | None) -> Self:
        """From each feature's codes in turn, in any pieces. Unless they are few, they go to a file in `folder`."""
        shape = (len(bins.code_counts), n_rows)
        if shape[0] * n_rows <= scratch.BYTES_IN_MEMORY:
            return cls(bins, n_rows, np.concatenate(list(pieces)).reshape(shape))
        mapped = MappedCodes(pieces, shape, folder)
        return cls(bins, n_rows, mapped.array, mapped=mapped)

    def in_file(self, folder: str | None) -> Self:
        mapped = MappedCodes(self.codes, (self.n_features, self.n_rows), folder)
        return replace(self, codes=mapped.array, mapped=mapped)

    def columns(self, features: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """Yield the codes of a dense table's features. Of those in a file, only the latest take up memory."""
        for feature in range(self.n_features) if features is None else features:
            yield self.codes[feature]
            self.release_pages()

    def release_pages(self) -> None:
        if self.mapped:
            self.mapped.release_pages()

    @property
    def n_features(self) -> int:
        return len(self.bins.code_counts)

    def decoded(self, rows: slice) -> Matrix:
        """Return values that take the same paths as the rows' own: their levels, or their bins' upper bounds."""
        bins = self.bins
        values = np.insert(
            bins.edges, bins.edge_starts[1:], np.nan
        )  # the code after a feature's last is its missing value
        starts = bins.edge_starts[:-1] + np.arange(len(bins.code_counts))
        if self.entries is None:
            self.release_pages()
            return values[starts[:, None] + self.codes[:, rows]].T
        stored = values[starts.repeat(np.diff(self.entries.column_starts)) + self.codes]
        shape = (self.n_rows, len(starts))
        return scipy.sparse.csc_array((stored, self.entries.rows, self.entries.column_starts), shape).tocsr()

    def take(self, rows: np.ndarray, threads: int = 1) -> Self:
        part = replace(self, n_rows=len(rows), repeats=None if self.repeats is None else self.repeats[rows])
        if isinstance(self.codes, DeviceMatrix):
            return replace(part, codes=self.codes.take(rows, axis=1))
        if self.mapped:
            pieces = (column.take(rows) for column in self.columns())
            return self.of_pieces(self.bins, len(rows), pieces, self.mapped.folder)
        if self.entries is None:
            codes = np.empty((self.n_features, len(rows)), self.codes.dtype)
            _core.take_codes(self.codes, rows, codes, threads)
            return replace(part, codes=codes)
        shape = (self.n_rows, self.n_features)
        taken = scipy.sparse.csc_array((self.codes, self.entries.rows, self.entries.column_starts), shape)[rows]
        taken.sort_indices()
        return replace(part, codes=taken.data, entries=Entries.of(taken, self.entries.zero_codes))

    def of_features(self, features: np.ndarray) -> Self:
        if len(features) == self.n_features:
            return self
        bins = self.bins.of_features(features)
        entries = self.entries
        if self.mapped:
            return self.of_pieces(bins, self.n_rows, self.columns(features), self.mapped.folder)
        if entries is None:
            return replace(self, bins=bins, codes=self.codes[features])
        stored = places_in_runs(entries.column_starts, features)
        starts = np.append(0, np.diff(entries.column_starts)[features].cumsum())
        kept = Entries(starts, entries.rows[stored], entries.zero_codes[features])
        return replace(self, bins=bins, codes=self.codes[stored], entries=kept)


def side_by_side(parts: Sequence[BinnedData], threads: int) -> BinnedData:
    """Join the features of dense tables that have the same rows."""
    if len(parts) == 1:
        return parts[0]
    bins = Bins.of(
        np.concatenate([part.bins.edges for part in parts]),
        np.concatenate([part.bins.code_counts for part in parts]),
        np.concatenate([part.bins.categorical for part in parts]),
    )
    if isinstance(parts[0].codes, DeviceMatrix):
        return BinnedData(bins, parts[0].n_rows, np.concatenate([part.codes for part in parts]))
    if mapped := parts[0].mapped:
        pieces = (column for part in parts for column in part.columns())
        return BinnedData.of_pieces(bins, parts[0].n_rows, pieces, mapped.folder)
    codes = np.empty((len(bins.code_counts), parts[0].n_rows), np.uint8)
    first = 0
    for part in parts:
        _core.copy_bytes(part.codes, codes[first : first + part.n_features], threads)
        first += part.n_features
    return BinnedData(bins, parts[0].n_rows, codes)


def places_in_runs(starts: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the places in the chosen runs of an array."""
    sizes = starts[runs + 1] - starts[runs]
    return np.arange(sizes.sum()) + (starts[runs + 1] - sizes.cumsum()).repeat(sizes)
