"""What a forecast adds past the last training row: each series' latest level, and a damped trend."""

from dataclasses import replace

import numpy as np

from aranya.boosting.intercepts import best_intercepts, reweighted, rounded, shrunken_intercepts
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.slope import N_PERIODS, lasting_slope
from aranya.data.groups import GroupIndex
from aranya.data.leaves import Leaves
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Matrix, column_of, take_rows, with_column_replaced
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS_OF_FORECASTS, exp
from aranya.model.terms import DampedTrend, GroupIntercept, Term

_LEVEL_HALF_LIFE = 0.03  # of the training span, for the weights of the latest level
_LEVEL_HALF_LIVES = 8  # earlier rows weigh too little to be worth predicting


def with_forecast_terms(
    ensemble: Ensemble, schema: Schema, problem: Problem, rows: Rows, loss: Loss, settings: Settings
) -> Ensemble:
    """Add the latest levels and the trend to an ensemble that was trained on `rows`. A warm start adds none."""
    time = problem.time
    if time is None or problem.previous:
        return ensemble
    if ensemble.link in LINKS_OF_FORECASTS and rows.communicator.all((rows.truth >= 0).all()):
        ensemble = replace(ensemble, link=LINKS_OF_FORECASTS[ensemble.link].nonnegative)
    rows = rows.take(np.flatnonzero(np.isfinite(column_of(rows.features, time))))
    times = column_of(rows.features, time)
    first = min(rows.communicator.gather(times.min(initial=np.inf)))
    last = max(rows.communicator.gather(times.max(initial=-np.inf)))
    if not first < last or loss.link == "softmax":  # the classes' scores mean nothing one at a time
        return ensemble
    forecaster = _Forecaster(
        ensemble,
        loss,
        rows,
        problem.derive(schema, rows),
        time,
        float(first),
        float(last),
        settings.shared_params.threads,
    )
    series = (
        ()
        if settings.shared_params.interaction_groups or settings.shared_params.columns_per_path
        else problem.series_columns
    )
    trends = forecaster.trends()
    monotone = settings.shared_params.monotone
    terms: list[Term]
    if monotone and monotone[time]:  # a step to the latest level could go either way
        terms = [trend for trend in trends if trend.slope * monotone[time] > 0]
    else:
        is_free = not (monotone and any(monotone[column] for column in series))
        terms = [*trends, *forecaster.levels(series if is_free else (), trends)]
    return replace(ensemble, terms=(*ensemble.terms, *terms))


class _Forecaster:
    """Fits the terms that start after the last training row."""

    def __init__(
        self,
        ensemble: Ensemble,
        loss: Loss,
        rows: Rows,
        features: Matrix,
        time: int,
        first: float,
        last: float,
        threads: int,
    ) -> None:
        self._ensemble = ensemble
        self._loss = loss
        self._rows = rows
        self._features = features
        self._time = time
        self._last = last
        self._span = last - first
        self._ages = (last - column_of(features, time)) / self._span  # from 0 for the latest rows to 1
        self._threads = threads
        # Each row's raw scores as if it were at the last time. What its target has beyond them is the level's course.
        self._raw_as_of_last = self._raw(with_column_replaced(features, time, np.full(len(rows), last)), rows)

    def trends(self) -> list[DampedTrend]:
        """Return a trend for each output whose level has a slope that is likely to last."""
        rows = self._rows
        period_of_row = np.minimum((1 - self._ages) * N_PERIODS, N_PERIODS - 1).astype(np.int32)
        periods = Leaves(period_of_row, N_PERIODS, rows.weight, rows.communicator)
        has_rows = periods.sum(np.ones(len(rows))) > 0
        centres = -periods.mean(self._ages)[has_rows]

        trends = []
        outputs = self._outputs_with_separate_trend()
        for output in outputs:
            levels = best_intercepts(self._loss, rows.truth, self._raw_as_of_last, periods, output)[has_rows]
            slope, reach = rounded(np.array(lasting_slope(centres, levels))).tolist()
            if slope:
                target = output if len(outputs) > 1 else None
                trends.append(DampedTrend(self._time, self._last, slope / self._span, reach * self._span, target))
        return trends

    def levels(self, series_columns: tuple[int, ...], trends: list[DampedTrend]) -> list[GroupIntercept]:
        """Find each series' mean residual, with weights that fall with the rows' age."""
        recent = np.flatnonzero(self._ages < _LEVEL_HALF_LIVES * _LEVEL_HALF_LIFE)
        rows = self._rows.take(recent)
        ages = self._ages[recent]
        raw = self._raw(take_rows(self._features, recent), rows)
        index = GroupIndex.of(rows, series_columns)
        series = Leaves(index.find(rows.features).astype(np.int32), len(index) + 1, rows.weight, rows.communicator)
        series = reweighted(series, exp(-np.log(2) * ages / _LEVEL_HALF_LIFE))

        # The trees' last step is the mean of its rows, so it is behind a trend.
        catch_up = np.zeros(self._loss.n_outputs)
        everyone = Leaves.single(len(rows), series.weight, rows.communicator)
        for trend in trends:
            for output in range(len(catch_up)) if trend.output is None else [trend.output]:
                rise = everyone.mean(ages)[0] * trend.slope * self._span
                seen = everyone.mean(self._raw_as_of_last[output, recent] - raw[output])[0]
                catch_up[output] = rounded(np.clip(rise - seen, min(0, rise), max(0, rise)))

        levels = []
        for output, (values, gain) in enumerate(shrunken_intercepts(self._loss, rows.truth, raw, series)):
            if (values := values + catch_up[output]).any():
                levels.append(GroupIntercept(self._time, index.columns, index.keys, values, self._last, output, gain))
        return levels

    def _outputs_with_separate_trend(self) -> list[int]:
        """Return the outputs to fit a trend for. Quantiles all follow the middle quantile's trend."""
        n_outputs = self._loss.n_outputs
        return [n_outputs // 2] if self._loss.link.startswith("sorted") else list(range(n_outputs))

    def _raw(self, features: Matrix, rows: Rows) -> np.ndarray:
        if not len(rows):  # as on a worker that has none
            return np.zeros((self._ensemble.n_outputs, 0))
        return np.ascontiguousarray(self._ensemble.raw(features, self._threads, rows.offset).T)
