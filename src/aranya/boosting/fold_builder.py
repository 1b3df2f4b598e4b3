"""Makes a table ready to boost on: its bins, calendar parts, target encoding and other derived features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya.boosting.fold import Fold
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.binned import BinnedData, Bins
from aranya.data.binning import apply_bins, bin_table
from aranya.data.feature import Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.transforms.fitting import proposed_features
from aranya.transforms.specs import FeatureSpec
from aranya.transforms.target_encoder import TargetEncoder
from aranya.transforms.text_scores import LearntText
from aranya.validation.splits import Split

FeatureValues = tuple[Derived, np.ndarray]  # a feature, and its values for the training rows


@dataclass(frozen=True, eq=False)
class _FeatureBlock:
    """Some derived features, binned. Only a warm start needs their values too, to predict with its model."""

    features: tuple[Derived, ...]
    binned: BinnedData
    validation_binned: BinnedData | None
    values: np.ndarray | None = None
    validation_values: np.ndarray | None = None

    def divided(self, split: Split) -> "_FeatureBlock":
        training = np.flatnonzero(split.is_training)
        validation = np.flatnonzero(split.is_validation)
        block = _FeatureBlock(self.features, self.binned.take(training), self.binned.take(validation))
        if self.values is None:
            return block
        return replace(block, values=self.values[training], validation_values=self.values[validation])

    def added_to(self, fold: Fold) -> Fold:
        fold = replace(
            fold,
            rows=_with_more_values(fold.rows, self.values),
            binned=_side_by_side(fold.binned, self.binned),
            derived=(*fold.derived, *self.features),
        )
        if fold.validation_rows is None or not fold.validation_binned or not self.validation_binned:
            return fold
        return replace(
            fold,
            validation_rows=_with_more_values(fold.validation_rows, self.validation_values),
            validation_binned=_side_by_side(fold.validation_binned, self.validation_binned),
        )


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
        self._schema = self._with_proposed_features()

        rows = problem.rows.derived_by(self._schema)
        previous = problem.previous.ensemble if problem.previous else None
        self._whole = Fold(
            loss=problem.loss,
            penalty_unit=problem.loss.penalty_unit(rows.truth, rows.as_one_leaf()),
            rows=rows,
            binned=self._bin(blanked(rows.features, self.hidden), rows, self._schema.categorical),
            classes=problem.classes,
            derived=self._schema.derived,
            init_model=previous and replace(previous, terms=()),  # the rows' offsets have those
        )
        self._blocks_by_spec: dict[FeatureSpec, _FeatureBlock | None] = {}
        text_features = [pair for text in texts for pair in text.pairs]
        self._shared = self._block_of_whole_table(self._with_those_of_warm_start(text_features))

    def whole(self) -> Fold:
        """Return the fold that trains on every row. Its validation set is the user's, if there is one."""
        fold = self._whole
        if self.problem.user_validation is not None:
            validation = self.problem.user_validation.derived_by(self._schema)
            validation_binned = apply_bins(validation.features, fold.binned.bins, self._settings.shared_params.threads)
            fold = replace(fold, validation_rows=validation, validation_binned=validation_binned)
        return _with_block(self._with_target_encoding(fold), self._shared)

    def divided(self, split: Split) -> Fold:
        """Return the fold of a split. Its target encoding comes from its training rows alone."""
        needs_values = bool(self.problem.previous or self.target_encoding.sources)
        fold = self._whole.divided(split, features=needs_values)
        return _with_block(self._with_target_encoding(fold), self._shared)

    def with_features(self, fold: Fold, specs: Sequence[FeatureSpec]) -> Fold:
        """Add derived features. Those that see the target are learnt once, out of fold, and all folds share them."""
        if self.problem.previous:
            return fold  # it has those of its model
        for spec in specs:
            if spec not in self._blocks_by_spec:
                learnt = list(spec.fit(self.target_encoding, self.problem.rows))
                self._blocks_by_spec[spec] = self._block_of_whole_table(learnt)
            fold = _with_block(fold, self._blocks_by_spec[spec])
        return fold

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

    def _with_those_of_warm_start(self, learnt: list[FeatureValues]) -> list[FeatureValues]:
        """A model that is continued keeps its features. Scores are learnt again, for values that are out of fold."""
        problem = self.problem
        kept = [
            feature for feature in problem.schema.derived if not (feature.acts_as_column or feature.is_fitted_per_fold)
        ]
        if not kept:
            return learnt
        for spec in self._settings.derived_features or ():
            if spec.sees_target:
                learnt += spec.fit(self.target_encoding, problem.rows)
        out_of_fold = {feature.role: values for feature, values in learnt}
        as_saved = self._compute(kept, problem.rows).T
        return [
            (feature, out_of_fold.get(feature.role, values)) for feature, values in zip(kept, as_saved, strict=True)
        ]

    def _with_target_encoding(self, fold: Fold) -> Fold:
        if not self.target_encoding.sources:
            return fold
        return self._block(self.target_encoding.fit(fold.rows), fold.rows, fold.validation_rows).added_to(fold)

    def _block_of_whole_table(self, learnt: Sequence[FeatureValues]) -> _FeatureBlock | None:
        return self._block(learnt, self.problem.rows, self.problem.user_validation) if learnt else None

    def _block(self, learnt: Iterable[FeatureValues], rows: Rows, validation: Rows | None) -> _FeatureBlock:
        features, columns = zip(*learnt, strict=True)
        values = np.array(columns).T
        binned = self._bin(values, rows, np.zeros(len(features), bool))
        validation_values = None
        validation_binned = None
        if validation is not None:
            validation_values = self._compute(features, validation)
            validation_binned = apply_bins(validation_values, binned.bins, self._settings.shared_params.threads)
        if self.problem.previous:
            return _FeatureBlock(features, binned, validation_binned, values, validation_values)
        return _FeatureBlock(features, binned, validation_binned)

    def _compute(self, features: Sequence[Derived], rows: Rows) -> np.ndarray:
        schema = replace(self.problem.schema, derived=tuple(features))
        n_inputs = len(schema.columns)
        return schema.derive(rows.features[:, :n_inputs], self.problem.texts_of(rows))[:, n_inputs:]

    def _bin(self, table: Matrix, rows: Rows, categorical: np.ndarray) -> BinnedData:
        threads = self._settings.shared_params.threads
        return bin_table(
            table, categorical, self._settings.max_bins, rows.repeats, threads, rows.ids, rows.communicator
        )


def blanked(table: Matrix, columns: frozenset[int]) -> Matrix:
    """Return the table with zeros in these columns, so that no tree can split on them."""
    if not columns:
        return table
    table = table.copy()
    if scipy.sparse.issparse(table):
        table.data[np.isin(table.indices, list(columns))] = 0
    else:
        table[:, list(columns)] = 0
    return table


def _with_block(fold: Fold, block: _FeatureBlock | None) -> Fold:
    """Add a block that was made for the whole table."""
    if block is None:
        return fold
    return (block.divided(fold.split) if fold.split else block).added_to(fold)


def _with_more_values(rows: Rows, values: np.ndarray | None) -> Rows:
    return replace(rows, features=None if values is None else np.hstack([rows.features, values]))


def _side_by_side(first: BinnedData, second: BinnedData) -> BinnedData:
    edges = [edges for bins in (first.bins, second.bins) for edges in np.split(bins.edges, bins.edge_starts[1:-1])]
    bins = Bins.from_edges(edges, np.append(first.bins.categorical, second.bins.categorical))
    return BinnedData(bins, first.n_rows, np.concatenate([first.codes, second.codes]))
