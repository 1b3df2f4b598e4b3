"""Prediction intervals: a small model of the errors' size, calibrated conformally on held-out rows."""

from dataclasses import replace

import numpy as np

from aranya import _core
from aranya.boosting.loop import Job, Runner
from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stage, blanked
from aranya.boosting.trend import fit_trend
from aranya.data.binning import bin_table
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import column_of
from aranya.holdout.division import Split, time_slices
from aranya.losses import Gamma
from aranya.model.ensemble import Ensemble
from aranya.model.intervals import Intervals, with_last_column
from aranya.model.terms import Offset, Term, Trend, with_terms

MIN_ROWS, MAX_ROWS = 10, 20_000
_ROUNDS, _PERIODS = 40, 8


def fit_intervals(
    unseen: Rows,
    centres: np.ndarray,
    training: Rows,
    schema: Schema,
    time: int | None,
    hidden: frozenset[int],
    multiplies: bool,
    settings: Settings,
) -> Intervals | None:
    """Fit the spread on each half of the held-out rows, and take the other half's ratios."""
    team, seed, threads = unseen.team, settings.seed, settings.threads
    if unseen.total_rows < MIN_ROWS:
        return None
    negative = team.sum(np.count_nonzero(training.y < 0) + np.count_nonzero(unseen.y < 0))
    draws = _core.hash_rows((seed + 2) % 2**32, unseen.row_ids)
    chosen = np.flatnonzero(draws <= 2.0**32 * MAX_ROWS / unseen.total_rows)
    unseen, centres = unseen.take(chosen), centres[chosen]
    errors = np.abs(unseen.y - centres)
    typical = float(unseen.as_one_leaf().mean(errors)[0]) or 1.0
    # The gamma loss needs positive targets, and the margin keeps the spread from collapsing where errors are 0.
    features = with_last_column(blanked(unseen.features, hidden if time is None else hidden | {time}), centres)
    rows = replace(unseen, features=features, y=errors + 0.02 * typical, offset=None, groups=None)
    terms: tuple[Term, ...] = ()
    if time is not None and multiplies:  # a trend takes predictions past any that the spread's trees have seen
        terms = (Offset(len(schema.columns), "prediction", is_exposure=True),)
        rows = with_terms(
            replace(rows, y=errors + 0.02 * typical * centres / unseen.as_one_leaf().mean(centres)), terms
        )

    categorical = np.append(schema.categorical[: len(schema.columns)], False)
    data, first_half = bin_table(features, categorical, 63, rows.repeats, threads, rows.ids, team), _half(rows)
    shape = Shape(
        learning_rate=0.1, max_leaf_nodes=6, min_samples_leaf=max(20, rows.total_rows // 100), l2_regularization=10.0
    )
    stages = [
        Stage(Gamma(), 1.0, rows, data).parted(Split(~half, half), features=False) for half in (first_half, ~first_half)
    ]
    runner = Runner(Settings(category_cost=1.0, seed=seed, threads=threads))
    runs = runner.run_all("", [Job(stage, shape, _ROUNDS) for stage in stages])

    ratios = np.empty(len(rows))
    for half, run in zip((first_half, ~first_half), runs, strict=True):
        assert run.validation_raw is not None
        ratios[half] = errors[half] / _core.exp(run.validation_raw[0])
    if time is not None:
        terms += (_widening(replace(unseen, y=ratios + 0.02, offset=None), training, time),)
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    ratios, weights = np.concatenate(team.gather(np.array([ratios, weights])), axis=1)
    order = ratios.argsort(kind="stable")
    shares = weights[order].cumsum() / (weights.sum() + weights.mean())
    spread = replace(Ensemble.blend([run.ensemble for run in runs], [0.5, 0.5]), terms=terms)
    return Intervals(spread, ratios[order], shares, -np.inf if negative else 0.0)


def _widening(ratios: Rows, training: Rows, time: int) -> Trend:
    """If errors grew with the distance from the fitted rows, let them grow so again past the last training row.

    The ratios' quantile is already that of the middle distance, so half of the slope makes up the rest.
    """
    growth = fit_trend(ratios, time, Gamma(), direction=1)
    end = max(training.team.gather(np.fmax.reduce(column_of(training.features, time), initial=growth.first)))
    return Trend(time, end, end + growth.last - growth.first, end, growth.slope / 2, growth.reach)


def _half(rows: Rows) -> np.ndarray:
    """Mark every other period, unit or row, so that the spread can't learn what a day's or a subject's rows share."""
    keys = rows.units if rows.times is None else time_slices(rows, np.arange(1, _PERIODS) / _PERIODS)
    if keys is not None and len(every := np.unique(np.concatenate(rows.team.gather(np.unique(keys))))) > 1:
        return every.searchsorted(keys) % 2 == 0
    return rows.team.ranks(rows.row_ids) % 2 == 0
