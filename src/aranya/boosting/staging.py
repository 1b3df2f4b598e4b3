"""Gets rows ready to boost on: bins, derived features, a trend, and the same for the rows held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import scipy.sparse

from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.trend import MeanOnLogLink, fit_trend
from aranya.data.binned import BinnedData, Bins
from aranya.data.binning import apply_bins, bin_table
from aranya.data.feature import Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.features.calendar import CALENDAR_PARTS, CalendarPart
from aranya.features.level_statistic import LevelStatistic
from aranya.features.requests import Request
from aranya.features.target_statistics import StatisticsPlan
from aranya.features.text_scores import LearntText
from aranya.holdout.division import Split
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.model.terms import Trend, with_terms


@dataclass(frozen=True)
class Outlook:
    """What the trees may see of the columns, and what they start from."""

    ignored: frozenset[int] = frozenset()  # the columns that no tree splits on, though features may come from them
    calendar_parts: tuple[str, ...] = CALENDAR_PARTS
    trend: str | None = None  # "additive", or "multiplicative", which puts the squared error on a log link
    time: int | None = None


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows to fit and rows to judge by, with a trend and target statistics that come from the former alone."""

    loss: Loss
    penalty_unit: float
    rows: Rows
    data: BinnedData
    held_out: Rows | None = None
    held_out_data: BinnedData | None = None
    classes: np.ndarray | None = None
    derived: tuple[Derived, ...] = ()
    trend: tuple[Trend, ...] = ()  # one or none, which both sets' offsets include
    previous: Ensemble | None = None  # whose predictions the scores start from
    split: Split | None = None  # that parted it from the whole table
    outlook: Outlook = Outlook()

    @property
    def first_round(self) -> int:
        return self.previous.n_rounds if self.previous else 0

    def parted(self, split: Split, *, features: bool) -> "Stage":
        kept, left = map(np.flatnonzero, split)
        rows, held_out = (self.rows.take(part, features=features) for part in (kept, left))
        data, held_out_data = self.data.take(kept), self.data.take(left)
        return replace(self, rows=rows, data=data, held_out=held_out, held_out_data=held_out_data, split=split)


@dataclass(frozen=True, eq=False)
class _Block:
    """Some derived features' codes. Only a model that is being continued needs their values too."""

    features: tuple[Derived, ...]
    data: BinnedData
    held_out_data: BinnedData | None
    values: tuple[np.ndarray, np.ndarray | None] | None

    def parted(self, split: Split) -> "_Block":
        kept, left = map(np.flatnonzero, split)
        values = self.values and (self.values[0][kept], self.values[0][left])
        return _Block(self.features, self.data.take(kept), self.data.take(left), values)

    def added_to(self, stage: Stage) -> Stage:
        def extended(rows: Rows, values: np.ndarray | None) -> Rows:
            return replace(rows, features=None if values is None else np.hstack([rows.features, values]))

        values, held_out_values = self.values or (None, None)
        stage = replace(stage, rows=extended(stage.rows, values), data=_join(stage.data, self.data))
        if stage.held_out is not None and stage.held_out_data and self.held_out_data:
            data = _join(stage.held_out_data, self.held_out_data)
            stage = replace(stage, held_out=extended(stage.held_out, held_out_values), held_out_data=data)
        return replace(stage, derived=(*stage.derived, *self.features))


class Stager:
    """Bins a table once, and makes stages from it. The bins ignore the targets, so held-out rows may share them."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        outlook: Outlook,
        statistics: StatisticsPlan,
        texts: Sequence[LearntText] = (),
    ) -> None:
        self._problem, self._settings, self.outlook = problem, settings, outlook
        is_relinked = outlook.trend == "multiplicative" and problem.loss.link != "exp"
        loss = MeanOnLogLink() if is_relinked else problem.loss
        self.statistics, self._schema = replace(statistics, log_link=loss.link == "exp"), self._with_calendar()
        rows, previous = problem.rows.derived_by(self._schema), problem.previous.ensemble if problem.previous else None
        self.unseen = outlook.ignored | problem.free_text | {term.column for term in settings.offsets}
        data = self._bin(blanked(rows.features, self.unseen), rows, self._schema.categorical)
        self._whole = Stage(
            loss,
            loss.penalty_unit(rows.truth, rows.as_one_leaf()),
            rows,
            data,
            classes=problem.classes,
            derived=self._schema.derived,
            previous=previous and replace(previous, terms=()),  # the rows' offsets have those
            outlook=outlook,
        )
        self._requested: dict[Request, _Block | None] = {}
        self._for_all = self._whole_block(self._with_those_of_previous([*chain(*(own.pairs for own in texts))]))

    def stages(self, splits: Sequence[Split] = ()) -> list[Stage]:
        """Return a stage for each split. With none, one that fits every row and is judged by any that were given."""
        whole, needs_features = (
            self._whole,
            bool(self._problem.previous or self.statistics.sources or self.outlook.trend),
        )
        if not splits and self._problem.held_out is not None:
            held_out = self._problem.held_out.derived_by(self._schema)
            data = apply_bins(held_out.features, whole.data.bins, self._settings.threads)
            whole = replace(whole, held_out=held_out, held_out_data=data)
        stages = [whole.parted(split, features=needs_features) for split in splits] or [whole]
        return [_with_block(self._with_statistics(self._with_trend(stage)), self._for_all) for stage in stages]

    def with_features(self, stage: Stage, requests: Sequence[Request]) -> Stage:
        """Those that see the targets are learnt once, out of fold, so held-out rows may share them too."""
        for request in () if self._problem.previous else requests:
            if request not in self._requested:
                self._requested[request] = self._whole_block(list(request.fit(self.statistics, self._problem.rows)))
            stage = _with_block(stage, self._requested[request])
        return stage

    def _with_those_of_previous(self, learnt: list[tuple[Derived, np.ndarray]]) -> list[tuple[Derived, np.ndarray]]:
        """A model that is continued keeps its features. Scores are learnt again, for values that are out of fold."""
        problem = self._problem
        kept = [own for own in problem.schema.derived if not isinstance(own, CalendarPart | LevelStatistic)]
        if not kept:
            return learnt
        for request in self._settings.shape.get("derived_features", ()):
            learnt += request.fit(self.statistics, problem.rows) if request.kind == "linear" else []

        def role(feature: Derived) -> object:
            return getattr(feature, "label", id(feature)), getattr(feature, "source", None)

        fresh, saved = {role(feature): values for feature, values in learnt}, self._compute(kept, problem.rows)
        return [(own, fresh.get(role(own), values)) for own, values in zip(kept, saved.T, strict=True)]

    def _whole_block(self, learnt: Sequence[tuple[Derived, np.ndarray]]) -> _Block | None:
        return self._block(learnt, self._problem.rows, self._problem.held_out) if learnt else None

    def _block(self, learnt: Iterable[tuple[Derived, np.ndarray]], rows: Rows, held_out: Rows | None) -> _Block:
        features, columns = zip(*learnt, strict=True)
        values, held_out_values = np.array(columns).T, None if held_out is None else self._compute(features, held_out)
        data = self._bin(values, rows, np.zeros(len(features), bool))
        held_out_data = None if held_out is None else apply_bins(held_out_values, data.bins, self._settings.threads)
        return _Block(features, data, held_out_data, (values, held_out_values) if self._problem.previous else None)

    def _compute(self, features: Sequence[Derived], rows: Rows) -> np.ndarray:
        schema = replace(self._problem.schema, derived=tuple(features))
        inputs = rows.features[:, : len(schema.columns)]
        return schema.derive(inputs, self._problem.texts_of(rows))[:, len(schema.columns) :]

    def _with_calendar(self) -> Schema:
        """Return the schema with the calendar parts that vary, and no target statistics."""
        schema, rows, monotone = self._problem.schema, self._problem.rows, self._settings.monotone
        if self._problem.previous:
            return replace(schema, derived=tuple(own for own in schema.derived if isinstance(own, CalendarPart)))
        # A date's month doesn't rise with the date, so a constrained date gets no parts.
        dates = [index for index in schema.of_kind("datetime") if not (monotone and monotone[index])]
        names = self.outlook.calendar_parts
        return schema.with_derived(
            [part for own in dates for part in CalendarPart.varying(rows, own, schema.columns[own], names)]
        )

    def _with_trend(self, stage: Stage) -> Stage:
        time, monotone = self.outlook.time, self._settings.monotone
        if self.outlook.trend is None or time is None or self._problem.previous:
            return stage
        trend = (fit_trend(stage.rows, time, stage.loss, monotone[time] if monotone else 0),)
        held_out = None if stage.held_out is None else with_terms(stage.held_out, trend)
        return replace(stage, rows=with_terms(stage.rows, trend), held_out=held_out, trend=trend)

    def _with_statistics(self, stage: Stage) -> Stage:
        if not self.statistics.sources:
            return stage
        return self._block(self.statistics.fit(stage.rows), stage.rows, stage.held_out).added_to(stage)

    def _bin(self, table: Matrix, rows: Rows, categorical: np.ndarray) -> BinnedData:
        settings = self._settings
        return bin_table(table, categorical, settings.max_bins, rows.repeats, settings.threads, rows.ids, rows.team)


def _with_block(stage: Stage, block: _Block | None) -> Stage:
    """For a block of the whole table."""
    return stage if block is None else (block.parted(stage.split) if stage.split else block).added_to(stage)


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


def _join(first: BinnedData, second: BinnedData) -> BinnedData:
    edges = [own for bins in (first.bins, second.bins) for own in np.split(bins.edges, bins.edge_starts[1:-1])]
    bins = Bins.from_edges(edges, np.append(first.bins.categorical, second.bins.categorical))
    return BinnedData(bins, first.n_rows, np.concatenate([first.codes, second.codes]))
