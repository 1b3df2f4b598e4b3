"""Gets rows ready to boost on: bins, derived features, and the same for the rows held out."""

from dataclasses import dataclass, replace

import numpy as np

from aranya.data.binned import BinnedData, Bins
from aranya.data.binning import apply_bins, bin_table
from aranya.data.derived import LevelStatistic
from aranya.data.table import Matrix
from aranya.model.ensemble import Ensemble
from aranya.training.boost import Scores
from aranya.training.rows import Rows
from aranya.training.target_statistics import StatisticsPlan


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows to fit and rows to judge by, with target statistics that come from the former alone."""

    rows: Rows
    data: BinnedData
    held_out: Rows | None = None
    held_out_data: BinnedData | None = None
    statistics: tuple[LevelStatistic, ...] = ()

    def scores(self, baseline: np.ndarray, previous: Ensemble | None, threads: int) -> tuple[Scores, Scores | None]:
        """Return both sets' starting scores: the baseline, or the predictions of the model to be continued."""

        def start(rows: Rows) -> Scores:
            if previous is None:
                return Scores(rows.y, rows.weight, rows.start_scores(baseline), rows.groups)
            raw = previous.raw(rows.features, threads, rows.offset)
            return Scores(rows.y, rows.weight, np.ascontiguousarray(raw.T), rows.groups)

        return start(self.rows), None if self.held_out is None else start(self.held_out)


class Stager:
    """Bins a table once, and makes stages from it. The bins ignore the targets, so held-out rows may share them."""

    def __init__(
        self,
        rows: Rows,
        categorical: np.ndarray,
        statistics: StatisticsPlan | None,
        max_bins: int,
        threads: int,
        resumes: bool,
    ) -> None:
        self._rows, self._max_bins, self._threads, self._resumes = rows, max_bins, threads, resumes
        self._statistics = statistics if statistics and statistics.sources else None
        self._data = self._bin(rows.features, rows, categorical)

    def whole(self, held_out: Rows | None = None) -> Stage:
        """Fit on every row, and perhaps judge by others."""
        data = None if held_out is None else apply_bins(held_out.features, self._data.bins, self._threads)
        return self._with_statistics(Stage(self._rows, self._data, held_out, data))

    def without(self, held_out: np.ndarray) -> Stage:
        """Judge by the marked rows, and fit on the rest."""
        kept, left = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        needs_features = self._resumes or self._statistics is not None
        rows, others = (self._rows.take(part, features=needs_features) for part in (kept, left))
        return self._with_statistics(Stage(rows, self._data.take(kept), others, self._data.take(left)))

    def _with_statistics(self, stage: Stage) -> Stage:
        if self._statistics is None:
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
        return bin_table(table, categorical, self._max_bins, rows.repeats, self._threads, rows.ids, rows.team)


def _join(first: BinnedData, second: BinnedData) -> BinnedData:
    edges = [own for bins in (first.bins, second.bins) for own in np.split(bins.edges, bins.edge_starts[1:-1])]
    bins = Bins.from_edges(edges, np.append(first.bins.categorical, second.bins.categorical))
    return BinnedData(bins, first.n_rows, np.concatenate([first.codes, second.codes]))
