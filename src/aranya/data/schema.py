"""All that turns a user's table into numbers."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.caching import cached_property
from aranya.data.cells import Kind, Numbers, as_labels
from aranya.data.column import Column, infer_column
from aranya.data.conventions import Conventions
from aranya.data.disk_matrix import DiskColumn, DiskMatrix
from aranya.data.feature import Derived, Filler, OfText
from aranya.data.hashed import hashes_by_code, hashes_of_cells, with_levels_of
from aranya.data.scratch import ScratchFile
from aranya.data.table import Matrix, StoredTable, Table, only_row

_ROWS_IN_CACHE = 2048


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
    conventions: Conventions | None = None  # of an imported model
    ignored: tuple[int, ...] = ()  # the columns that are never read, and that a named table may lack
    has_date_index: bool = False  # whether the last column came from a pandas index, where it is looked for again

    @classmethod
    def infer(cls, table: Table, categorical: Any = None, ignored: Collection[int] = ()) -> "Schema":
        """Read the kinds off the table. `categorical` picks more columns, by name, index or mask."""
        if scipy.sparse.issparse(table.matrix) and (
            categorical is None or _is_from_dtype(categorical) or not len(categorical)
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

    def ignoring(self, indices: Collection[int]) -> "Schema":
        """Stop reading some columns that nothing uses. A sparse table needs them all, and any model needs one."""
        if not 0 < len({*self.ignored, *indices}) < len(self.columns) or isinstance(self.columns, NumberColumns):
            return self
        columns = [
            Column(column.name, blank=True) if at in indices else column for at, column in enumerate(self.columns)
        ]
        return replace(self, columns=tuple(columns), ignored=tuple(sorted({*self.ignored, *indices})))

    @property
    def level_counts(self) -> np.ndarray:
        """For each feature, the number of its levels."""
        counts = np.zeros(self.n_features, np.intp)
        categories = self.of_kind("category")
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
    def _has_only_numbers(self) -> bool:
        columns = () if isinstance(self.columns, NumberColumns) else self.columns
        return not any(column.ordered or column.kind in ("category", "datetime") for column in columns)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether a matrix of numbers is already the encoded inputs."""
        return self._has_only_numbers and not self.ignored

    @cached_property
    def _fillers(self) -> list[Filler]:
        by_kind: dict[type[Derived], dict[int, Derived]] = {}
        for place, feature in enumerate(self.derived):
            if not isinstance(feature, OfText):
                by_kind.setdefault(type(feature), {})[place] = feature
        return [kind.filler(by_place, len(self.columns), len(self.derived)) for kind, by_place in by_kind.items()]

    @cached_property
    def text_features(self) -> dict[int, dict[int, OfText]]:
        """By the column that they read, and then by their place among all features."""
        by_column: dict[int, dict[int, OfText]] = {}
        for place, feature in enumerate(self.derived, len(self.columns)):
            if isinstance(feature, OfText):
                by_column.setdefault(feature.source, {})[place] = feature
        return by_column

    @cached_property
    def _values_by_level(self) -> dict[int, np.ndarray]:
        """Those of the features of text, for each level and last for missing values. Each is NaN until it is needed."""
        sizes = {
            index: (len(by_place), len(self.columns[index].levels) + 1)
            for index, by_place in self.text_features.items()
        }
        return {index: np.full(size, np.nan) for index, size in sizes.items()}

    @cached_property
    def hashed_columns(self) -> list[int]:
        """The category columns that derived features read by hash, as CatBoost's counters do."""
        if not any(feature.reads_hashes for feature in self.derived):
            return []
        return [index for index, column in enumerate(self.columns) if column.matching == "hashes"]

    @cached_property
    def _hashes_by_code(self) -> dict[int, np.ndarray]:
        return {index: hashes_by_code(self.columns[index]) for index in self.hashed_columns}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def by_column(self, amounts: np.ndarray) -> np.ndarray:
        """Sum amounts per feature, along the last axis, to input columns."""
        totals = np.array(amounts[..., : len(self.columns)], np.float64)
        for index, feature in enumerate(self.derived, len(self.columns)):
            totals[..., feature.sources] += amounts[..., index, None] * feature.shares
        return totals

    def with_spellings(self, spellings: Mapping[str, Mapping[str, str]]) -> "Schema":
        """Remember how a file spelled each named column, so that later text is read in the same way."""
        columns = tuple(
            replace(column, spelling={**(column.spelling or {}), **spellings.get(column.name, {})} or None)
            for column in self.columns
        )
        return replace(self, columns=columns)

    def with_derived(self, derived: Sequence[Derived]) -> "Schema":
        return replace(self, derived=(*self.derived, *derived))

    def encode(self, X: Any, owner: str = "the model") -> Matrix:
        """Return the features that the trees read. The result may be `X` itself: never write to it."""
        if not (self.derived and (self.text_features or self.hashed_columns)):
            return self.derive(self.encode_inputs(X, owner))
        table = X if isinstance(X, Table) else Table(X)
        inputs = self.encode_inputs(table, owner)
        columns = [*{*self.text_features} & {*self.of_kind("category")}]
        texts = dict(zip(columns, self.read_texts(table, columns, owner).T, strict=True))
        return self.derive(inputs, texts, self.read_hashes(table, owner))

    def read_hashes(self, table: Table, owner: str = "the model") -> np.ndarray:
        """Return the hashes of the cells of `hashed_columns`, with NaN for missing values."""
        places = self.find_columns(table, owner)
        hashes = np.empty((table.shape[0], len(self.hashed_columns)), order="F")
        for result, index in zip(hashes.T, self.hashed_columns, strict=True):
            column = self.columns[index]
            cells = table.cells(places[index])
            is_encoded = column.kind == "number"  # in the twin from `as_numbers`
            result[:] = (
                self._hashes_of_codes(index, column.encode(cells)) if is_encoded else hashes_of_cells(column, cells)
            )
        return hashes

    def with_hashes(self, inputs: np.ndarray, hashes: np.ndarray | None = None) -> np.ndarray:
        """Return encoded inputs as `Derived.compute` takes them, with hashes for the codes in `hashed_columns`.

        Without `hashes`, a value that its column doesn't list counts as one that training never saw.
        """
        if not self.hashed_columns:
            return inputs
        inputs = np.array(inputs[:, : len(self.columns)], np.float64, order="F")
        for number, index in enumerate(self.hashed_columns):
            inputs[:, index] = self._hashes_of_codes(index, inputs[:, index]) if hashes is None else hashes[:, number]
        return inputs

    def _hashes_of_codes(self, index: int, codes: np.ndarray) -> np.ndarray:
        hashes = self._hashes_by_code[index]
        return hashes[np.fmin(codes, len(hashes) - 1).clip(-1).astype(np.intp)]

    def read_texts(self, table: Table, columns: Sequence[int], owner: str = "the model") -> np.ndarray:
        """Return some columns' cells as strings, with None for missing values."""
        texts = np.empty((table.shape[0], len(columns)), object)
        places = self.find_columns(table, owner)
        for result, column in zip(texts.T, columns, strict=True):
            labels = as_labels(table.cells(places[column]))
            result[:] = np.array([*map(str, labels.levels), None], object)[labels.codes]
        return texts

    def with_texts_of(self, X: Any, owner: str = "the model") -> "Schema":
        """List the table's new texts after each column's levels, so that `derive` needs only its encoded inputs.

        No split names those levels, so the trees treat them as unknown ones.
        """
        if not (self.text_features or self.hashed_columns):
            return self
        table = X if isinstance(X, Table) else Table(X)
        columns = list(self.columns)
        texts = self.read_texts(table, list(self.text_features), owner)
        for index, cells in zip(self.text_features, texts.T, strict=True):
            column = columns[index]
            new = [text for text in dict.fromkeys(cells) if text is not None and column.matcher.code_of(text) is None]
            if new or not column.lists_texts:
                columns[index] = replace(column, levels=(*column.levels, *new), lists_texts=True)
        places = self.find_columns(table, owner)
        for index in self.hashed_columns:
            if columns[index].kind == "category":
                columns[index] = with_levels_of(columns[index], table.cells(places[index]))
        return self if all(map(operator.is_, columns, self.columns)) else replace(self, columns=tuple(columns))

    def as_numbers(self) -> "Schema":
        """Return a twin that takes this schema's encoded inputs."""
        columns = [
            replace(column, kind="number") if column.vocabulary or index in self.hashed_columns else Column(column.name)
            for index, column in enumerate(self.columns)
        ]
        return replace(self, columns=tuple(columns), named=False, conventions=None, ignored=(), has_date_index=False)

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

    def derive(
        self, inputs: Matrix, texts: Mapping[int, Any] | None = None, hashes: np.ndarray | None = None
    ) -> Matrix:
        """Append the derived features to encoded inputs. Some need `texts` or `hashes`, or else `with_texts_of`."""
        if not self.derived:
            return inputs
        if isinstance(inputs, DiskMatrix):
            return inputs.with_more_columns(self._derived_on_disk(inputs, texts or {}, hashes))
        features = np.empty((inputs.shape[0], self.n_features), order="F")
        dense = inputs.toarray() if scipy.sparse.issparse(inputs) else inputs
        for start in range(0, len(dense), _ROWS_IN_CACHE):  # in one go, a change of layout is several times slower
            features[start : start + _ROWS_IN_CACHE, : len(self.columns)] = dense[start : start + _ROWS_IN_CACHE]
        self._fill(features[:, : len(self.columns)], features[:, len(self.columns) :], texts, hashes)
        return features

    def derived_values(
        self, inputs: np.ndarray, texts: Mapping[int, Any] | None = None, hashes: np.ndarray | None = None
    ) -> np.ndarray:
        """As `derive`, but return the derived features alone, and copy no input."""
        derived = np.empty((len(inputs), len(self.derived)), order="F")
        self._fill(inputs, derived, texts, hashes)
        return derived

    def _derived_on_disk(self, inputs: DiskMatrix, texts: Mapping[int, Any], hashes: np.ndarray | None) -> DiskMatrix:
        def values_of(block: slice) -> np.ndarray:
            return self.derived_values(
                inputs.read(range(len(self.columns)), block, np.float64).T,
                {column: cells[block] for column, cells in texts.items()},
                None if hashes is None else hashes[block],
            )

        blocks = inputs.blocks("Deriving features", self.n_features)
        return DiskMatrix.of_blocks(map(values_of, blocks), inputs.folder)

    def _fill(
        self, inputs: np.ndarray, derived: np.ndarray, texts: Mapping[int, Any] | None, hashes: np.ndarray | None
    ) -> None:
        sources = self.with_hashes(inputs, hashes)
        for fill in self._fillers:
            fill(sources, derived)
        for index, by_place in self.text_features.items():
            places = [place - len(self.columns) for place in by_place]
            if texts and index in texts:
                derived[:, places] = self._of_texts(index, texts[index]).T
            else:
                derived[:, places] = self._of_levels(index, inputs[:, index]).T

    def _of_texts(self, index: int, texts: Sequence[str | None]) -> np.ndarray:
        vocabulary = self.columns[index].vocabulary
        assert vocabulary is not None
        return OfText.of_texts(list(self.text_features[index].values()), vocabulary, texts)

    def _of_levels(self, index: int, codes: np.ndarray) -> np.ndarray:
        column = self.columns[index]
        values = self._values_by_level[index]
        if not column.lists_texts:
            raise TypeError(f"The features of {column.name!r} need its text, which numbers don't hold. Use encode(X).")
        codes = np.fmin(codes, len(column.levels)).astype(np.intp)
        if new := np.unique(codes[np.isnan(values[0, codes])]).tolist():
            texts = [str(column.levels[code]) if code < len(column.levels) else None for code in new]
            values[:, new] = self._of_texts(index, texts)
        return values[:, codes]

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


def forced_categories(categorical_features: Any, names: Sequence[str]) -> list[int]:
    """Resolve `categorical_features`. scikit-learn's "from_dtype" adds none, as those columns are categories anyway."""
    if _is_from_dtype(categorical_features):
        return []
    return column_indices(categorical_features, names, "categorical_features")


def _is_from_dtype(categorical_features: Any) -> bool:
    return isinstance(categorical_features, str) and categorical_features == "from_dtype"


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
    if matrix is None or scipy.sparse.issparse(matrix):
        return set()
    return {index for index in np.flatnonzero(np.isnan(matrix[0])).tolist() if np.isnan(matrix[:, index]).all()}
