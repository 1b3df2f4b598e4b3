"""From a user's table to the features that the trees read: its columns, and those derived from them."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.caching import cached_property
from aranya.data.column import Column
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.feature import Derived, Filler, OfText
from aranya.data.hashed import hashes_by_code, hashes_of_cells, with_levels_of
from aranya.data.input_schema import InputSchema
from aranya.data.table import Matrix, Table

_ROWS_IN_CACHE = 2048


@dataclass(frozen=True)
class Schema(InputSchema):
    """The input columns and the features derived from them. Trees index the inputs first, then the derived."""

    derived: tuple[Derived, ...] = ()
    trimmed: tuple[int, ...] = ()  # the category columns that list only the levels that the model uses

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

    def by_column(self, amounts: np.ndarray) -> np.ndarray:
        """Sum amounts per feature, along the last axis, to input columns."""
        totals = np.array(amounts[..., : len(self.columns)], np.float64)
        for index, feature in enumerate(self.derived, len(self.columns)):
            totals[..., feature.sources] += amounts[..., index, None] * feature.shares
        return totals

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
