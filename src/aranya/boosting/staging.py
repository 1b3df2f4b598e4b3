"""Gets rows ready to boost on: bins, derived features, a trend, and the same for the rows held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from aranya.features.target_statistics import StatisticsPlan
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

    @property
    def first_round(self) -> int:
        return self.previous.n_rounds if self.previous else 0

    def parted(self, split: Split, *, features: bool) -> "Stage":
        kept, left = map(np.flatnonzero, split)
        rows, held_out = (self.rows.take(part, features=features) for part in (kept, left))
        return replace(
            self, rows=rows, data=self.data.take(kept), held_out=held_out, held_out_data=self.data.take(left)
        )


class Stager:
    """Bins a table once, and makes stages from it. The bins ignore the targets, so held-out rows may share them."""

    def __init__(self, problem: Problem, settings: Settings, outlook: Outlook, statistics: StatisticsPlan) -> None:
        self._problem, self._settings, self._outlook = problem, settings, outlook
        is_relinked = outlook.trend == "multiplicative" and problem.loss.link != "exp"
        loss = MeanOnLogLink() if is_relinked else problem.loss
        self._statistics, self._schema = replace(statistics, log_link=loss.link == "exp"), self._with_calendar()
        rows, previous = problem.rows.derived_by(self._schema), problem.previous.ensemble if problem.previous else None
        unseen = outlook.ignored | {term.column for term in settings.offsets}
        data = self._bin(blanked(rows.features, unseen), rows, self._schema.categorical)
        self._whole = Stage(
            loss,
            loss.penalty_unit(rows.y, rows.as_one_leaf()),
            rows,
            data,
            classes=problem.classes,
            derived=self._schema.derived,
            previous=previous and replace(previous, terms=()),  # the rows' offsets have those
        )

    def stages(self, splits: Sequence[Split] = ()) -> list[Stage]:
        """Return a stage for each split. With none, one that fits every row and is judged by any that were given."""
        whole, needs_features = (
            self._whole,
            bool(self._problem.previous or self._statistics.sources or self._outlook.trend),
        )
        if not splits and self._problem.held_out is not None:
            held_out = self._problem.held_out.derived_by(self._schema)
            data = apply_bins(held_out.features, whole.data.bins, self._settings.threads)
            whole = replace(whole, held_out=held_out, held_out_data=data)
        stages = [whole.parted(split, features=needs_features) for split in splits] or [whole]
        return [self._with_statistics(self._with_trend(stage)) for stage in stages]

    def _with_calendar(self) -> Schema:
        """Return the schema with the calendar parts that vary, and no target statistics."""
        schema, rows, monotone = self._problem.schema, self._problem.rows, self._settings.monotone
        if self._problem.previous:
            return replace(schema, derived=tuple(own for own in schema.derived if isinstance(own, CalendarPart)))
        # A date's month doesn't rise with the date, so a constrained date gets no parts.
        dates = [index for index in schema.of_kind("datetime") if not (monotone and monotone[index])]
        names = self._outlook.calendar_parts
        return schema.with_derived(
            [part for own in dates for part in CalendarPart.varying(rows, own, schema.columns[own], names)]
        )

    def _with_trend(self, stage: Stage) -> Stage:
        time, monotone = self._outlook.time, self._settings.monotone
        if self._outlook.trend is None or time is None or self._problem.previous:
            return stage
        trend = (fit_trend(stage.rows, time, stage.loss, monotone[time] if monotone else 0),)
        held_out = None if stage.held_out is None else with_terms(stage.held_out, trend)
        return replace(stage, rows=with_terms(stage.rows, trend), held_out=held_out, trend=trend)

    def _with_statistics(self, stage: Stage) -> Stage:
        if not self._statistics.sources:
            return stage
        statistics, columns = zip(*self._statistics.fit(stage.rows), strict=True)
        values = np.array(columns).T
        extra = self._bin(values, stage.rows, np.zeros(len(statistics), bool))
        stage = replace(stage, rows=self._extend(stage.rows, values), data=_join(stage.data, extra))
        if stage.held_out is not None and stage.held_out_data is not None:
            values = np.array([statistic.compute(stage.held_out.features) for statistic in statistics]).T
            data = _join(stage.held_out_data, apply_bins(values, extra.bins, self._settings.threads))
            stage = replace(stage, held_out=self._extend(stage.held_out, values), held_out_data=data)
        return replace(stage, derived=(*stage.derived, *statistics))

    def _extend(self, rows: Rows, values: np.ndarray) -> Rows:
        """Only a model that is being continued reads the features again."""
        return replace(rows, features=np.hstack([rows.features, values]) if self._problem.previous else None)

    def _bin(self, table: Matrix, rows: Rows, categorical: np.ndarray) -> BinnedData:
        settings = self._settings
        return bin_table(table, categorical, settings.max_bins, rows.repeats, settings.threads, rows.ids, rows.team)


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
