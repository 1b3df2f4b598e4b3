"""Gets rows ready to boost on: bins, derived features, a trend, and the same for the rows held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya.data.binned import BinnedData, Bins
from aranya.data.binning import apply_bins, bin_table
from aranya.data.derived import LevelStatistic
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble
from aranya.model.terms import Trend
from aranya.training.boost import Scores
from aranya.training.holdout import Split
from aranya.training.problem import Problem, settings_maker
from aranya.training.rows import Rows
from aranya.training.target_statistics import StatisticsPlan
from aranya.training.trend import fit_trend


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows to fit and rows to judge by, with a trend and target statistics that come from the former alone."""

    rows: Rows
    data: BinnedData
    held_out: Rows | None = None
    held_out_data: BinnedData | None = None
    statistics: tuple[LevelStatistic, ...] = ()
    trend: tuple[Trend, ...] = ()  # one or none, which both sets' offsets include

    def scores(self, baseline: np.ndarray, previous: Ensemble | None, threads: int) -> tuple[Scores, Scores | None]:
        """Return both sets' starting scores: the baseline, or the predictions of the model to be continued."""

        def start(rows: Rows) -> Scores:
            if previous is None:
                return Scores(rows.y, rows.weight, rows.start_scores(baseline), rows.groups)
            raw = previous.raw(rows.features, threads, rows.offset)
            return Scores(rows.y, rows.weight, np.ascontiguousarray(raw.T), rows.groups)

        return start(self.rows), None if self.held_out is None else start(self.held_out)

    @classmethod
    def split(cls, rows: Rows, data: BinnedData, split: Split, needs_features: bool) -> "Stage":
        kept, left = map(np.flatnonzero, split)
        fitted, held_out = (rows.take(part, features=needs_features) for part in (kept, left))
        return cls(fitted, data.take(kept), held_out, data.take(left))


class Stager:
    """Bins a table once, and makes stages from it. The bins ignore the targets, so held-out rows may share them."""

    def __init__(self, problem: Problem, statistics: StatisticsPlan, threads: int, resumes: bool) -> None:
        self._problem, self._threads, self._resumes = problem, threads, resumes
        self._statistics = replace(statistics, log_link=problem.loss.link == "exp")
        self.schema = problem.with_calendar(resumes)
        derived = [feature.sources for feature in self.schema.derived] + statistics.feature_sources
        self.settings_of = settings_maker(problem, derived)
        self._rows = problem.rows.derived_by(self.schema)
        self._data = self._bin(blanked(self._rows.features, problem.hidden), self._rows, self.schema.categorical)

    def stages(self, splits: Sequence[Split]) -> list[Stage]:
        """Return a stage for each split. With none, one that fits every row and is judged by any that were given."""
        needs_features = bool(self._resumes or self._statistics.sources) or self._problem.trend is not None
        stages = [Stage.split(self._rows, self._data, split, needs_features) for split in splits] or [self._whole()]
        return [self._with_statistics(self._with_trend(stage)) for stage in stages]

    def _whole(self) -> Stage:
        if self._problem.held_out is None:
            return Stage(self._rows, self._data)
        held_out = self._problem.held_out.derived_by(self.schema)
        return Stage(self._rows, self._data, held_out, apply_bins(held_out.features, self._data.bins, self._threads))

    def _with_trend(self, stage: Stage) -> Stage:
        if self._problem.trend is None:
            return stage
        column, monotone = self._problem.trend, self._problem.monotone
        trend = (fit_trend(stage.rows, column, self._problem.loss, monotone[column] if monotone else 0),)
        held_out = None if stage.held_out is None else stage.held_out.with_terms(trend, 1)
        return replace(stage, rows=stage.rows.with_terms(trend, 1), held_out=held_out, trend=trend)

    def _with_statistics(self, stage: Stage) -> Stage:
        if not self._statistics.sources:
            return stage
        statistics, columns = zip(*self._statistics.fit(stage.rows), strict=True)
        values = np.array(columns).T
        extra = self._bin(values, stage.rows, np.zeros(len(statistics), bool))
        stage = replace(stage, rows=self._extend(stage.rows, values), data=_join(stage.data, extra))
        if stage.held_out is not None and stage.held_out_data is not None:
            values = np.array([statistic.compute(stage.held_out.features) for statistic in statistics]).T
            data = _join(stage.held_out_data, apply_bins(values, extra.bins, self._threads))
            stage = replace(stage, held_out=self._extend(stage.held_out, values), held_out_data=data)
        return replace(stage, statistics=statistics)

    def _extend(self, rows: Rows, values: np.ndarray) -> Rows:
        """Only a model that is being continued reads the features again."""
        return replace(rows, features=np.hstack([rows.features, values]) if self._resumes else None)

    def _bin(self, table: Matrix, rows: Rows, categorical: np.ndarray) -> BinnedData:
        return bin_table(table, categorical, self._problem.max_bins, rows.repeats, self._threads, rows.ids, rows.team)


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
