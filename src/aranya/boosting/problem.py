"""What BoostedTrees is asked to fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.caching import cached_property
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.feature import Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix, by_blocks, stacked
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.model.terms import Term
from aranya.threads import map_in_threads
from aranya.transforms.text_scores import is_free_text, is_prose
from aranya.validation.series import find_series_columns
from aranya.validation.splits import SplitStrategy

_MOST_REPEATS = 4
_BLOCK_CELLS = 2**17
_FEWEST_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Problem:
    schema: Schema
    task: Task
    loss: Loss
    rows: Rows  # whose features are the encoded input columns
    user_validation: Rows | None = None
    classes: np.ndarray | None = None
    previous: Model | None = None  # to add rounds to
    text_columns: tuple[int, ...] = ()  # those whose words may be read, from the rows' `texts`
    first_user_validation_row: int = 0  # the id of the first of the user's validation rows, if those are among `rows`
    # Set once the fit has begun:
    terms: tuple[Term, ...] = ()  # offset columns, or a warm start's terms, which the rows' offsets include
    needs_offset: bool = False  # whether the user gave one beside the table
    strategy: SplitStrategy | None = None  # how the rows belong together

    @property
    def time(self) -> int | None:
        """The column that tells the time, if the rows are in time order."""
        return self.strategy.time if self.strategy else None

    @cached_property
    def series_columns(self) -> tuple[int, ...]:
        """The columns that name each row's series."""
        assert self.strategy is not None and self.strategy.time is not None
        return find_series_columns(self.rows, self.schema, self.strategy.time, self.strategy.left_out | self.free_text)

    @cached_property
    def effective_rows(self) -> int:
        """The number of rows, where one with a whole-number weight counts as several, within reason."""
        rows = self.rows
        if rows.repeats is None:
            return rows.total_rows
        return min(int(rows.communicator.sum(rows.repeats.sum())), _MOST_REPEATS * rows.total_rows)

    @property
    def fitted_rounds(self) -> int:
        """The rounds that a warm start's model has already."""
        return self.previous.ensemble.n_rounds if self.previous and self.previous.ensemble else 0

    def map_rows(self, change: Callable[[Rows], Rows]) -> "Problem":
        """Change the training rows and any validation rows alike."""
        return replace(
            self,
            rows=change(self.rows),
            user_validation=None if self.user_validation is None else change(self.user_validation),
        )

    def with_user_validation_among_rows(self) -> "Problem":
        """Put the user's validation rows after the others, so that the last fit can have them all."""
        rows = self.rows
        held_out = self.user_validation
        assert held_out is not None
        groups = None
        if rows.groups is not None:
            first_group = 1 + max(rows.communicator.gather(rows.groups.max(initial=0)))
            groups = first_group + (held_out.row_ids if held_out.groups is None else held_out.groups)
        first = {"ids": rows.row_ids} | rows.arrays()
        second = replace(held_out, ids=held_out.row_ids + np.uint32(rows.total_rows), groups=groups).arrays()
        if "weight" in first or "weight" in second:
            for arrays in (first, second):
                if "weight" not in arrays:
                    arrays["weight"] = arrays["repeats"] = np.ones(len(arrays["y"]))
        joined: dict[str, Any] = {
            name: stacked([array, second[name]]) if name in second else None for name, array in first.items()
        }
        return replace(
            self, rows=replace(rows, **joined), user_validation=None, first_user_validation_row=rows.total_rows
        )

    @cached_property
    def free_text(self) -> frozenset[int]:
        """The columns of text that are no categories too."""
        return frozenset(
            column for column in self.text_columns if is_free_text(self.schema.columns[column], self.rows.total_rows)
        )

    @cached_property
    def prose(self) -> frozenset[int]:
        """The columns of text whose words are worth reading in any fit."""
        return frozenset(column for column in self.text_columns if is_prose(self.schema.columns[column]))

    def derive(self, schema: Schema, rows: Rows) -> Matrix:
        """Return all that a model with this schema reads of the training or the held-out rows."""
        return schema.derive(rows.features, self.texts_of(rows))

    def derived_values(self, features: Sequence[Derived], rows: Rows) -> np.ndarray:
        """Return a column in memory for each of these features, of the training or the held-out rows."""
        schema = replace(self.schema, derived=tuple(features))
        texts = self.texts_of(rows)

        def of_block(table: Matrix, block: slice) -> np.ndarray:
            inputs = table[:, : len(schema.columns)]
            inputs = inputs.toarray() if scipy.sparse.issparse(inputs) else inputs
            return schema.derived_values(inputs, {column: cells[block] for column, cells in texts.items()})

        return by_blocks(of_block, rows.features, "Deriving features")

    def raw_scores(self, schema: Schema, ensemble: Ensemble, rows: Rows, threads: int) -> np.ndarray:
        """Return a model's raw scores for the rows, with their offsets, as (rows, outputs).

        Each thread derives and predicts a block of rows at a time, so the features of all rows are never held.
        """
        if not len(rows):  # as on a worker that has none
            return np.zeros((0, ensemble.n_outputs))
        if isinstance(rows.features, DiskMatrix):

            def scores_in_memory(features: Matrix, block: slice) -> np.ndarray:
                part = rows.take(np.arange(block.start, block.stop), features=False)
                return self.raw_scores(schema, ensemble, replace(part, features=features), threads)

            return by_blocks(scores_in_memory, rows.features, "Predicting")
        size = max(_FEWEST_BLOCK_ROWS, _BLOCK_CELLS // schema.n_features)
        # Texts recur, and each is read once for all rows that have it.
        if len(rows) <= size or not schema.derived or schema.text_features:
            return ensemble.raw(self.derive(schema, rows), threads, rows.offset)

        def scores_of_block(start: int) -> np.ndarray:
            block = slice(start, start + size)
            offset = None if rows.offset is None else rows.offset[block]
            return ensemble.raw(schema.derive(rows.features[block]), 1, offset)

        first = scores_of_block(0)  # alone, so that only one thread builds the predictor
        return np.concatenate([first, *map_in_threads(scores_of_block, range(size, len(rows), size), threads)])

    def texts_of(self, rows: Rows) -> dict[int, np.ndarray]:
        return {} if rows.texts is None else dict(zip(self.text_columns, rows.texts.T, strict=True))

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)
