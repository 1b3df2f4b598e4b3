"""Makes a table ready to boost on: its bins, calendar parts, target encoding and other derived features."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from aranya.boosting.devices import coder_for
from aranya.boosting.fold import Fold
from aranya.boosting.leak_free import FeatureValues, leak_free_values, learnt_again
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.binned import BinnedData, side_by_side
from aranya.data.binning import bin_table
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.feature import Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix, joined_columns
from aranya.transforms.fitting import proposed_features
from aranya.transforms.specs import FeatureSpec
from aranya.transforms.target_encoder import Sources, TargetEncoder
from aranya.transforms.text_scores import LearntText
from aranya.validation.splits import Split


@dataclass(frozen=True, eq=False)
class _FeatureBlock:
    """Some features, binned. Only a warm start needs their values too, to predict with its model."""

    derived: tuple[Derived, ...]  # those of them that are no input columns
    binned: BinnedData
    validation_binned: BinnedData | None
    values: Matrix | None = None
    validation_values: Matrix | None = None

    def divided(self, training: np.ndarray, validation: np.ndarray, threads: int) -> "_FeatureBlock":
        """Take a split's rows from a block of the whole table."""
        block = _FeatureBlock(self.derived, self.binned.take(training, threads), self.binned.take(validation, threads))
        if self.values is None:
            return block
        return replace(block, values=self.values[training], validation_values=self.values[validation])


class FoldBuilder:
    """Bins a table once, and makes folds from it. The bins ignore the target, so validation rows may share them."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        target_encoding: TargetEncoder,
        texts: Sequence[LearntText] = (),
    ) -> None:
        self.problem = problem
        self.target_encoding = target_encoding
        self._settings = settings
        offset_columns = {offset.column for offset in settings.offsets}
        # No tree splits on these.
        self.hidden = (settings.ignored or frozenset()) | settings.row_numbers | problem.free_text | offset_columns
        self._threads = settings.shared_params.threads
        self._apply_bins = coder_for(settings.shared_params.device)
        self._schema = self._with_proposed_features()

        rows = problem.rows.derived_by(self._schema)
        previous = problem.previous.ensemble if problem.previous else None
        self._whole = Fold(
            loss=problem.loss,
            penalty_unit=problem.loss.penalty_unit(rows.truth, rows.as_one_leaf()),
            rows=rows,
            binned=self._bin(blanked(rows.features, self.hidden), rows, self._schema.categorical, self._threads),
            classes=problem.classes,
            derived=self._schema.derived,
            init_model=previous and replace(previous, terms=()),  # the rows' offsets have those
        )
        self._blocks_by_spec: dict[FeatureSpec, list[_FeatureBlock]] = {}
        self._with_specs: WeakKeyDictionary[Fold, dict[tuple[FeatureSpec, ...], Fold]] = WeakKeyDictionary()
        text_features = [pair for text in texts for pair in text.pairs]
        self._shared = self._blocks_of_whole_table(self._with_those_of_warm_start(text_features), self._threads)

    def whole(self) -> Fold:
        """Return the fold that trains on every row. Its validation set is the user's, if there is one."""
        fold = self._whole
        if self.problem.user_validation is not None:
            validation = self.problem.user_validation.derived_by(self._schema)
            validation_binned = self._apply_bins(validation.features, fold.binned.bins, self._threads)
            fold = replace(fold, validation_rows=validation, validation_binned=validation_binned)
        return _with_blocks(fold, [*self._target_encoded(fold), *self._shared], self._threads)

    def divided(self, split: Split) -> Fold:
        """Return the fold of a split. Its target encoding comes from its training rows alone."""
        needs_values = bool(self.problem.previous or self.target_encoding.sources)
        fold = self._whole.divided(split, features=needs_values, threads=self._threads)
        return _with_blocks(fold, [*self._target_encoded(fold), *self._of_fold(self._shared, fold)], self._threads)

    def with_features(self, fold: Fold, specs: Sequence[FeatureSpec]) -> Fold:
        """Add derived features. Those that see the target are learnt once, out of fold, and all folds share them."""
        if self.problem.previous or not specs:
            return fold  # a warm start has those of its model
        rows = self.problem.rows

        def learn(spec: FeatureSpec) -> list[_FeatureBlock]:
            return self._blocks_of_whole_table(list(spec.fit(self.target_encoding, rows)), threads_each)

        new_specs = [spec for spec in specs if spec not in self._blocks_by_spec]
        threads_each = rows.threads_for_each(len(new_specs), self._threads)
        self._blocks_by_spec.update(zip(new_specs, rows.in_threads(learn, new_specs, self._threads), strict=True))
        made = self._with_specs.setdefault(fold, {})  # candidates often have the same features
        if tuple(specs) not in made:
            blocks = [block for spec in specs for block in self._blocks_by_spec[spec]]
            if not blocks:
                return fold
            made[tuple(specs)] = _with_blocks(fold, self._of_fold(blocks, fold), self._threads)
        return made[tuple(specs)]

    def _with_proposed_features(self) -> Schema:
        """Return the schema with the features that act as columns, such as calendar parts, and no other."""
        schema = self.problem.schema
        if self.problem.previous:
            return replace(schema, derived=tuple(feature for feature in schema.derived if feature.acts_as_column))
        # A date's month doesn't rise with the date, so nothing is derived from a constrained column.
        excluded = self.hidden | set(np.flatnonzero(self._settings.shared_params.monotone).tolist())
        return schema.with_derived(
            proposed_features(self.problem.rows, schema, excluded, self._settings.calendar_parts)
        )

    def _with_those_of_warm_start(self, texts: list[FeatureValues]) -> list[FeatureValues]:
        """A model that is continued keeps its features, whose scales its thresholds are on."""
        problem = self.problem
        kept = [feature for feature in problem.schema.derived if not feature.acts_as_column]
        if not kept:
            return texts
        relearnt = [*learnt_again(problem, self._settings, self.target_encoding), *texts]
        return leak_free_values(problem, kept, relearnt, learns_new_levels=True)

    def _target_encoded(self, fold: Fold) -> list[_FeatureBlock]:
        """Return a block for each encoded column or combination."""
        if self.problem.previous or not self.target_encoding.sources:
            return []
        statistics = self.target_encoding.statistics_of(fold.rows)
        threads_each = fold.rows.threads_for_each(len(self.target_encoding.sources), self._threads)

        def encode(sources: Sources) -> _FeatureBlock:
            return self._block(statistics.encodings(sources), fold.rows, fold.validation_rows, threads_each)

        return fold.rows.in_threads(encode, self.target_encoding.sources, self._threads)

    def _blocks_of_whole_table(self, learnt: Sequence[FeatureValues], threads: int) -> list[_FeatureBlock]:
        return [self._block(learnt, self.problem.rows, self.problem.user_validation, threads)] if learnt else []

    def _of_fold(self, blocks: list[_FeatureBlock], fold: Fold) -> list[_FeatureBlock]:
        """Return a fold's part of blocks that were made for the whole table."""
        if fold.split is None or not blocks:
            return blocks
        training, validation = map(np.flatnonzero, fold.split)
        return [_joined(blocks, self._threads).divided(training, validation, self._threads)]

    def _block(
        self, learnt: Iterable[FeatureValues], rows: Rows, validation: Rows | None, threads: int
    ) -> _FeatureBlock:
        features, columns = zip(*learnt, strict=True)
        values = np.array(columns).T if len(columns) > 1 else np.asarray(columns[0], np.float64)[:, None]
        binned = self._bin(values, rows, np.zeros(len(features), bool), threads)
        if self._whole.binned.mapped and len(rows) == len(self._whole.rows):  # these are kept for the whole fit
            binned = binned.in_file(self._whole.binned.mapped.folder)
        validation_values = None
        validation_binned = None
        if validation is not None:
            validation_values = self.problem.derived_values(features, validation)
            validation_binned = self._apply_bins(validation_values, binned.bins, threads)
        if self.problem.previous:
            return _FeatureBlock(features, binned, validation_binned, values, validation_values)
        return _FeatureBlock(features, binned, validation_binned)

    def _bin(self, table: Matrix, rows: Rows, categorical: np.ndarray, threads: int) -> BinnedData:
        max_bins = self._settings.max_bins
        return bin_table(
            table, categorical, max_bins, rows.repeats, threads, rows.ids, rows.communicator, self._apply_bins
        )


def blanked(table: Matrix, columns: frozenset[int]) -> Matrix:
    """Return the table with zeros in these columns, so that no tree can split on them."""
    if not columns:
        return table
    if isinstance(table, DiskMatrix):
        return table.with_columns(columns, np.zeros(len(table), table.dtype))
    table = table.copy()
    if scipy.sparse.issparse(table):
        table.data[np.isin(table.indices, list(columns))] = 0
    else:
        table[:, list(columns)] = 0
    return table


def _with_blocks(fold: Fold, blocks: Sequence[_FeatureBlock], threads: int) -> Fold:
    """Add blocks that have the fold's rows."""
    if not blocks:
        return fold
    held_out = fold.validation_rows
    so_far = _FeatureBlock(
        fold.derived,
        fold.binned,
        fold.validation_binned,
        fold.rows.features,
        None if held_out is None else held_out.features,
    )
    joined = _joined([so_far, *blocks], threads)
    return replace(
        fold,
        rows=replace(fold.rows, features=joined.values),
        binned=joined.binned,
        validation_rows=None if held_out is None else replace(held_out, features=joined.validation_values),
        validation_binned=joined.validation_binned,
        derived=joined.derived,
    )


def _joined(blocks: Sequence[_FeatureBlock], threads: int) -> _FeatureBlock:
    """Put blocks side by side. The result has validation rows and values if all of them do."""

    def join(name: str, how: Callable[[list[Any]], Any]) -> Any:
        parts = [getattr(block, name) for block in blocks]
        return None if any(part is None for part in parts) else how(parts)

    return _FeatureBlock(
        tuple(feature for block in blocks for feature in block.derived),
        join("binned", partial(side_by_side, threads=threads)),
        join("validation_binned", partial(side_by_side, threads=threads)),
        join("values", joined_columns),
        join("validation_values", joined_columns),
    )
