"""All that turns a user's table into numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.caching import cached_property
from aranya.data.cells import Kind
from aranya.data.column import Column, infer_column
from aranya.data.feature import Derived, Filler
from aranya.data.table import Matrix, Table


@dataclass(frozen=True, eq=False)
class NumberColumns(Sequence[Column]):
    """A sparse table's columns. There may be millions, so each is made only when it is asked for."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.size)[index]
        return tuple(map(self.__getitem__, chosen)) if isinstance(chosen, range) else Column(f"x{chosen}")

    def __eq__(self, other: object) -> bool:
        return self.size == other.size if isinstance(other, NumberColumns) else tuple(self) == other

    def __hash__(self) -> int:
        return hash(tuple(self))


@dataclass(frozen=True)
class Schema:
    """The input columns and the features derived from them. Trees index the inputs first, then the derived."""

    columns: Sequence[Column]  # a tuple, or NumberColumns
    named: bool = False  # whether the table had column names, by which later tables are matched
    derived: tuple[Derived, ...] = ()
    trimmed: tuple[int, ...] = ()  # the category columns that list only the levels that the model uses

    @classmethod
    def infer(cls, table: Table, categorical: Any = None) -> "Schema":
        """Read the kinds off the table. `categorical` picks more columns, by name, index or mask."""
        if scipy.sparse.issparse(table.matrix) and (categorical is None or not len(categorical)):
            return cls(NumberColumns(table.shape[1]))
        names = [table.name(index) for index in range(table.shape[1])]
        forced = set(column_indices(categorical, names, "categorical_features"))
        if forced and scipy.sparse.issparse(table.matrix):
            raise ValueError("categorical_features can't be used with a sparse matrix. Pass a dense table.")
        blank = _blank_columns(table.matrix)
        columns = [
            Column(name, blank=index in blank)
            if table.matrix is not None and index not in forced
            else infer_column(name, table.cells(index), index in forced)
            for index, name in enumerate(names)
        ]
        return cls(tuple(columns), named=table.names is not None)

    @property
    def names(self) -> list[str]:
        if isinstance(self.columns, NumberColumns):
            return [f"x{index}" for index in range(len(self.columns))]
        return [column.name for column in self.columns]

    def of_kind(self, kind: Kind) -> list[int]:
        """Return the indices of the input columns of one kind."""
        if isinstance(self.columns, NumberColumns):
            return list(range(len(self.columns))) if kind == "number" else []
        return [index for index, column in enumerate(self.columns) if column.kind == kind]

    @property
    def level_counts(self) -> np.ndarray:
        """For each feature, the number of its levels."""
        counts, categories = np.zeros(self.n_features, np.intp), self.of_kind("category")
        counts[categories] = [len(self.columns[index].levels) for index in categories]
        return counts

    @property
    def n_features(self) -> int:
        return len(self.columns) + len(self.derived)

    @property
    def feature_names(self) -> list[str]:
        names = self.names
        return names + [feature.describe(names) for feature in self.derived]

    @property
    def feature_sources(self) -> list[tuple[int, ...]]:
        """For each feature, the input columns that it comes from."""
        return [*zip(range(len(self.columns))), *(feature.sources for feature in self.derived)]

    @property
    def categorical(self) -> np.ndarray:
        """Which features are split by sets of levels."""
        marks = np.zeros(self.n_features, bool)
        marks[self.of_kind("category")] = True
        return marks

    @cached_property
    def _is_plain(self) -> bool:
        return not (self.of_kind("category") or self.of_kind("datetime"))

    @cached_property
    def _fillers(self) -> list[Filler]:
        by_kind: dict[type[Derived], dict[int, Derived]] = {}
        for place, feature in enumerate(self.derived):
            by_kind.setdefault(type(feature), {})[place] = feature
        return [kind.filler(own, len(self.columns), len(self.derived)) for kind, own in by_kind.items()]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def by_column(self, amounts: np.ndarray) -> np.ndarray:
        """Sum amounts per feature, along the last axis, to input columns. Several sources share equally."""
        totals = np.array(amounts[..., : len(self.columns)], np.float64)
        for index, feature in enumerate(self.derived, len(self.columns)):
            totals[..., feature.sources] += amounts[..., index, None] / len(feature.sources)
        return totals

    def with_derived(self, derived: Sequence[Derived]) -> "Schema":
        return replace(self, derived=(*self.derived, *derived))

    def encode(self, X: Any, owner: str = "the model") -> Matrix:
        """Return the features that the trees read. The result may be `X` itself: never write to it."""
        return self.derive(self.encode_inputs(X, owner))

    def encode_inputs(self, X: Any, owner: str = "the model") -> Matrix:
        """Return the input columns as numbers, in the schema's order."""
        if type(X) is np.ndarray and self._is_plain and X.ndim == 2 and X.shape[1] == len(self.columns):
            if X.dtype in (np.float64, np.float32) and X.size and X.flags.aligned:
                return X
        elif type(X) is dict and (row := self._encode_row(X)) is not None:
            return row
        table = X if isinstance(X, Table) else Table(X)
        places = self.find_columns(table, owner)
        if table.matrix is not None and self._is_plain and places == range(table.shape[1]):
            return table.matrix
        if scipy.sparse.issparse(table.matrix):
            raise TypeError("This model was fitted on categories or dates, which a sparse matrix can't hold.")
        encoded = [column.encode(table.cells(place)) for column, place in zip(self.columns, places, strict=True)]
        return np.array(encoded, np.result_type(np.float32, *{values.dtype for values in encoded})).T

    def derive(self, inputs: Matrix) -> Matrix:
        """Append the derived features to encoded inputs."""
        if not self.derived:
            return inputs
        features = np.empty((len(inputs), self.n_features), order="F")
        features[:, : len(self.columns)] = inputs
        for fill in self._fillers:
            fill(features[:, : len(self.columns)], features[:, len(self.columns) :])
        return features

    def _encode_row(self, row: Mapping[str, Any]) -> np.ndarray | None:
        """The short path for one row of plain values. None leaves the row to the general path."""
        values = [column.encode_cell(row.get(column.name, row)) for column in self.columns]
        return None if None in values else np.array([values], np.float64)

    def find_columns(self, table: Table, owner: str) -> Sequence[int]:
        if self.named and table.names is not None and table.names != self.names:
            places = {name: place for place, name in enumerate(table.names)}
            if missing := [name for name in self.names if name not in places]:
                listed = ", ".join(map(repr, missing[:8])) + (f" and {len(missing) - 8} more" if missing[8:] else "")
                raise ValueError(f"X lacks columns that {owner} was fitted on: {listed}.")
            return [places[name] for name in self.names]
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {len(self.columns)} features as input."
            )
        return range(len(self.columns))


def column_indices(selection: Any, names: Sequence[str], parameter: str) -> list[int]:
    """Resolve names, indices or a boolean mask."""
    items = [] if selection is None else [selection] if isinstance(selection, str) else list(selection)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise ValueError(f"{parameter} is a mask of {len(items)} entries, but X has {len(names)} columns.")
        return [index for index, chosen in enumerate(items) if chosen]
    places: dict[Any, int] = {key: index for index, name in enumerate(names) for key in (name, index)}
    for item in items:
        if not isinstance(item, str | int | np.integer) or item not in places:
            raise ValueError(f"{parameter} names {item!r}, which is not a column of X.")
    return [places[item] for item in items]


def _blank_columns(matrix: Matrix | None) -> set[int]:
    if not isinstance(matrix, np.ndarray):
        return set()
    return {index for index in np.flatnonzero(np.isnan(matrix[0])).tolist() if np.isnan(matrix[:, index]).all()}
