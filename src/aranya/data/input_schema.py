"""A table's columns, and how a later table is matched to them and encoded as numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from aranya.caching import cached_property
from aranya.data.cells import Kind, Numbers, as_labels
from aranya.data.column import Column, infer_column
from aranya.data.conventions import Conventions
from aranya.data.disk_matrix import DiskColumn, DiskMatrix
from aranya.data.scratch import ScratchFile
from aranya.data.selection import forced_categories, is_from_dtype
from aranya.data.table import Matrix, StoredTable, Table, only_row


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
class InputSchema:
    """The part of a `Schema` that concerns the user's own columns."""

    columns: Sequence[Column]  # a tuple, or NumberColumns
    named: bool = False  # whether the table had column names, by which later tables are matched
    _: KW_ONLY
    conventions: Conventions | None = None  # of an imported model
    ignored: tuple[int, ...] = ()  # the columns that are never read, and that a named table may lack
    has_date_index: bool = False  # whether the last column came from a pandas index, where it is looked for again

    @classmethod
    def infer(cls, table: Table, categorical: Any = None, ignored: Collection[int] = ()) -> Self:
        """Read the kinds off the table. `categorical` picks more columns, by name, index or mask."""
        if scipy.sparse.issparse(table.matrix) and (
            categorical is None or is_from_dtype(categorical) or not len(categorical)
        ):
            return cls(NumberColumns(table.shape[1]))
        names = [table.name(index) for index in range(table.shape[1])]
        forced = set(forced_categories(categorical, names))
        if forced and scipy.sparse.issparse(table.matrix):
            raise ValueError("categorical_features can't be used with a sparse matrix. Pass a dense table.")
        forced -= set(ignored)
        blank = _blank_columns(table.matrix) | set(ignored)
        columns = [Column(name, blank=index in blank) for index, name in enumerate(names)]
        to_read = sorted(forced if table.matrix is not None else set(range(len(names))).difference(ignored))

        def read(index: int) -> Column:
            return infer_column(names[index], table.cells(index), index in forced)

        for index, column in zip(to_read, table.for_columns(read, to_read, "Finding the columns' types"), strict=True):
            columns[index] = column
        return cls(tuple(columns), named=table.names is not None, ignored=tuple(sorted(ignored)))

    @property
    def names(self) -> list[str]:
        if isinstance(self.columns, NumberColumns):
            return [f"x{index}" for index in range(len(self.columns))]
        return [column.name for column in self.columns]

    @property
    def has_ordered_categories(self) -> bool:
        listed = self.columns if isinstance(self.columns, tuple) else ()  # a sparse table's are all numbers
        return any(column.ordered for column in listed)

    def of_kind(self, kind: Kind) -> list[int]:
        """Return the indices of the input columns of one kind."""
        if isinstance(self.columns, NumberColumns):
            return list(range(len(self.columns))) if kind == "number" else []
        return [index for index, column in enumerate(self.columns) if column.kind == kind]

    @property
    def given_names(self) -> list[str]:
        """The names of the table's own columns, without a date index."""
        return self.names[: len(self.columns) - self.has_date_index]

    @property
    def needed_names(self) -> list[str]:
        return [name for index, name in enumerate(self.names) if index not in self.ignored]

    def ignoring(self, indices: Collection[int]) -> Self:
        """Stop reading some columns that nothing uses. A sparse table needs them all, and any model needs one."""
        if not 0 < len({*self.ignored, *indices}) < len(self.columns) or isinstance(self.columns, NumberColumns):
            return self
        columns = [
            Column(column.name, blank=True) if at in indices else column for at, column in enumerate(self.columns)
        ]
        return replace(self, columns=tuple(columns), ignored=tuple(sorted({*self.ignored, *indices})))

    @cached_property
    def _has_only_numbers(self) -> bool:
        columns = () if isinstance(self.columns, NumberColumns) else self.columns
        return not any(column.ordered or column.kind in ("category", "datetime") for column in columns)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether a matrix of numbers is already the encoded inputs."""
        return self._has_only_numbers and not self.ignored

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def with_spellings(self, spellings: Mapping[str, Mapping[str, str]]) -> Self:
        """Remember how a file spelled each named column, so that later text is read in the same way."""
        columns = tuple(
            replace(column, spelling={**(column.spelling or {}), **spellings.get(column.name, {})} or None)
            for column in self.columns
        )
        return replace(self, columns=columns)

    def read_texts(self, table: Table, columns: Sequence[int], owner: str = "the model") -> np.ndarray:
        """Return some columns' cells as strings, with None for missing values."""
        texts = np.empty((table.shape[0], len(columns)), object)
        places = self.find_columns(table, owner)
        for result, column in zip(texts.T, columns, strict=True):
            labels = as_labels(table.cells(places[column]))
            result[:] = np.array([*map(str, labels.levels), None], object)[labels.codes]
        return texts

    def encode_inputs(self, X: Any, owner: str = "the model") -> Matrix:
        """Return the input columns as numbers, in the schema's order."""
        if self.conventions:
            X = self.conventions.rounded(X)
            return self._encode_by(self.conventions, X if isinstance(X, Table) else Table(X), owner)
        if type(X) is np.ndarray and self._is_plain and X.ndim == 2 and X.shape[1] == len(self.columns):
            if X.dtype in (np.float64, np.float32) and X.size and X.flags.aligned:
                return X
        elif (row := self._encode_row(X)) is not None:
            return row
        return self._encode_table(X if isinstance(X, Table) else Table(X), owner)

    def _encode_by(self, conventions: Conventions, table: Table, owner: str) -> Matrix:
        categories = [] if self._is_plain else self.of_kind("category")
        is_array = table.names is None and table.matrix is not None
        if (
            is_array
            and (conventions.makes_missing_values or categories)
            and (conventions.codes_in_arrays or not categories)
        ):
            self.find_columns(table, owner)
            inputs = conventions.dense(table.matrix)
            inputs = np.array(inputs, order="F") if categories else inputs
            for index in categories:
                inputs[:, index] = self.columns[index].encode_codes(inputs[:, index])
        else:
            if conventions.codes_in_arrays and table.matrix is None:
                self._refuse_categories_for_numbers(table, owner)
            inputs = self._encode_table(table, owner)
        return conventions.with_missing_values(inputs, categories)

    def _refuse_categories_for_numbers(self, table: Table, owner: str) -> None:
        """The model's library would read their codes, and not their values."""
        for column, place in zip(self.columns, self.find_columns(table, owner), strict=True):
            if column.kind == "number" and not column.blank and table.declared_levels(place) is not None:
                raise ValueError(
                    f"Column {column.name!r} has categories, but the imported model takes numbers for it. If it was "
                    "fitted on these categories, import it with that frame as X."
                )

    def _encode_table(self, table: Table, owner: str) -> Matrix:
        places = self.find_columns(table, owner)
        if table.matrix is not None and self._is_plain and places == range(table.shape[1]):
            return table.matrix
        if scipy.sparse.issparse(table.matrix):
            if self.ignored and self._has_only_numbers:
                return table.matrix
            raise TypeError("This model was fitted on categories or dates, which a sparse matrix can't hold.")
        missing = np.broadcast_to(np.float32(np.nan), table.shape[0])
        if table.stored is not None:
            return self._encode_stored(table, table.stored, places, missing)

        def encode(index: int) -> np.ndarray:
            return missing if index in self.ignored else self.columns[index].encode(table.cells(places[index]))

        indices = range(len(self.columns))
        encoded = table.for_columns(encode, indices)
        dtype = np.result_type(np.float32, *{values.dtype for values in encoded})
        inputs = np.empty((len(encoded), table.shape[0]), dtype)
        table.for_columns(lambda index: np.copyto(inputs[index], encoded[index]), indices)
        return inputs.T

    def _encode_stored(self, table: Table, stored: StoredTable, places: Sequence[int], missing: np.ndarray) -> Matrix:
        file = ScratchFile(stored.folder)

        def encode(index: int) -> DiskColumn:
            if index in self.ignored:
                return DiskColumn.of(missing, file)
            cells = table.cells(places[index])
            values = self.columns[index].encode(cells)
            floats = stored.floats(table.name(places[index]))
            is_unchanged = isinstance(cells, Numbers) and values is cells.values
            return floats if is_unchanged and floats is not None else DiskColumn.of(values, file)

        columns = table.for_columns(encode, range(len(self.columns)), "Encoding the columns")
        dtype = np.result_type(np.float32, *{column.dtype for column in columns})
        return DiskMatrix(tuple(columns), dtype, stored.folder)

    def _encode_row(self, X: Any) -> np.ndarray | None:
        """The short path for one row of plain values. None leaves the row to the general path."""
        if (row := X if type(X) is dict else only_row(X) if self.named else None) is None:
            return None
        values = [column.encode_cell(row.get(column.name, row)) for column in self.columns]
        for index in self.ignored:
            values[index] = np.nan
        return None if None in values else np.array([values], np.float64)

    def find_columns(self, table: Table, owner: str) -> Sequence[int]:
        """Return each column's place in the table, or -1 for an ignored one that it lacks."""
        if self.named and table.names is not None and table.names != self.names:
            places = {name: place for place, name in enumerate(table.names)}
            if self.conventions and self.conventions.underscores:
                places = {name.replace(" ", "_"): place for name, place in places.items()} | places
            if self.has_date_index and self.names[-1] not in places:
                places[self.names[-1]] = self._find_date_index(table, owner)
            if missing := [name for name in self.needed_names if name not in places]:
                listed = ", ".join(map(repr, missing[:8])) + (f" and {len(missing) - 8} more" if missing[8:] else "")
                raise ValueError(f"X lacks columns that {owner} was fitted on: {listed}.")
            return [places.get(name, -1) for name in self.names]
        if self.has_date_index and table.shape[1] == len(self.columns) - 1:
            self._find_date_index(table, owner)
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {len(self.columns)} features as input."
            )
        return range(len(self.columns))

    def _find_date_index(self, table: Table, owner: str) -> int:
        if (place := table.date_index_place()) is None:
            raise ValueError(
                f"{owner} took the dates of X's index as the time, and this X has none. Give it such an index, or a "
                f"column {self.names[-1]!r}. To fit without the index, pass time_column=False."
            )
        return place


def _blank_columns(matrix: Matrix | None) -> set[int]:
    if matrix is None or scipy.sparse.issparse(matrix):
        return set()
    return {index for index in np.flatnonzero(np.isnan(matrix[0])).tolist() if np.isnan(matrix[:, index]).all()}
