"""Prediction intervals: a small model of the errors' size, calibrated conformally on held-out rows."""

from dataclasses import replace

import numpy as np

from aranya import _core
from aranya.boosting.booster import train_booster
from aranya.boosting.fold import Fold
from aranya.boosting.fold_builder import blanked
from aranya.boosting.intercepts import rounded
from aranya.boosting.params import BoosterParams
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.binning import bin_table
from aranya.data.rows import Rows
from aranya.data.table import column_of
from aranya.losses import Gamma
from aranya.model.ensemble import Ensemble
from aranya.model.intervals import Intervals, with_last_column
from aranya.model.links import LINKS, log
from aranya.model.model import Task
from aranya.model.terms import DampedTrend, Offset, Term, with_terms
from aranya.validation.splits import Split, time_slices

MIN_ROWS = 10
MAX_ROWS = 20_000
_ROUNDS = 40
_PERIODS = 8
_SPREAD_BINS = 63
_ERROR_MARGIN = 0.02  # of the mean error: the gamma loss needs positive targets, and the spread must not collapse to 0


def has_intervals(problem: Problem) -> bool:
    return problem.task is Task.regression and problem.loss.n_outputs == 1


def fit_intervals(
    problem: Problem, settings: Settings, final: Ensemble, held_out: Rows, raw: np.ndarray
) -> Intervals | None:
    """Calibrate on rows whose raw scores came from a model that hadn't seen them.

    The spread is fitted on each half of those rows, and the other half gives the ratios of errors to it.
    """
    if not has_intervals(problem) or held_out.total_rows < MIN_ROWS:
        return None
    communicator = held_out.communicator
    has_negatives = communicator.sum(np.count_nonzero(problem.rows.y < 0) + np.count_nonzero(held_out.y < 0))
    draws = _core.hash_rows((settings.shared_params.seed + 2) % 2**32, held_out.row_ids)
    chosen = np.flatnonzero(draws <= 2.0**32 * MAX_ROWS / held_out.total_rows)
    held_out = held_out.take(chosen)
    predictions = LINKS[final.link](raw.T)[chosen, 0]
    errors = np.abs(held_out.y - predictions)

    terms = _scaling_terms(problem, final)
    spread, expected_errors = _fit_spread(problem, settings, held_out, predictions, errors, terms)
    ratios = errors / expected_errors
    if problem.time is not None:
        terms += _widening(replace(held_out, y=ratios + _ERROR_MARGIN, offset=None), problem.rows, problem.time)

    weights = np.ones(len(held_out)) if held_out.weight is None else held_out.weight
    of_rows = np.array([ratios, weights, held_out.y < predictions])
    ratios, weights, is_under = np.concatenate(communicator.gather(of_rows), axis=1)
    order = ratios.argsort(kind="stable")
    shares = weights[order].cumsum() / (weights.sum() + weights.mean())
    floor = -np.inf if has_negatives else 0.0
    return Intervals(replace(spread, terms=terms), ratios[order], shares, floor, is_under[order] > 0)


def _scaling_terms(problem: Problem, final: Ensemble) -> tuple[Term, ...]:
    """Trees can't follow a prediction past those that they have seen, as a trend or a longer exposure takes it.

    Errors grow in step with a multiplicative trend, and with the square root of an exposure, as those of any sum do.
    """
    if final.link != "exp" or (problem.time is None and problem.rows.offset is None):
        return ()
    power = 1.0 if problem.rows.offset is None else 0.5
    return (Offset(len(problem.schema.columns), "prediction", is_exposure=True, factor=power),)


def _fit_spread(
    problem: Problem,
    settings: Settings,
    held_out: Rows,
    predictions: np.ndarray,
    errors: np.ndarray,
    terms: tuple[Term, ...],
) -> tuple[Ensemble, np.ndarray]:
    """Return a model of the errors' size from the inputs and the prediction, and its values out of fold."""
    schema = problem.schema
    threads = settings.shared_params.threads
    hidden = problem.free_text | settings.row_numbers | (settings.ignored or frozenset())
    if problem.time is not None:
        hidden |= {problem.time}
    features = with_last_column(blanked(held_out.features, hidden), predictions)
    margin = _ERROR_MARGIN * (float(held_out.as_one_leaf().mean(errors)[0]) or 1.0)
    if terms:
        margin = margin * predictions / held_out.as_one_leaf().mean(predictions)
    rows = with_terms(replace(held_out, features=features, y=errors + margin, offset=None, groups=None), terms)

    categorical = np.append(schema.categorical[: len(schema.columns)], False)
    data = bin_table(features, categorical, _SPREAD_BINS, rows.repeats, threads, rows.ids, rows.communicator)
    params = BoosterParams(
        n_estimators=_ROUNDS,
        max_leaf_nodes=6,
        min_samples_leaf=max(20, rows.total_rows // 100),
        l2_regularization=10.0,
        category_cost=1.0,
        seed=settings.shared_params.seed,
        threads=threads,
    )
    first_half = _first_half(rows)
    ensembles = []
    expected = np.empty(len(rows))
    for half in (first_half, ~first_half):
        booster = train_booster(Fold(Gamma(), 1.0, rows, data).divided(Split(~half, half), features=False), params)
        expected[half] = _core.exp(booster.validation_raw[0])
        ensembles.append(booster.ensemble)
    return Ensemble.blend(ensembles, [0.5, 0.5]), expected


def _widening(errors: Rows, training: Rows, time: int) -> tuple[Term, ...]:
    """If errors grew with the distance from the fitted rows, let them grow so again past the last training row.

    `errors` has each error over its expected size as `y`. Their quantile is already that of the middle distance,
    so half of the slope makes up the rest.
    """
    errors = errors.take(np.flatnonzero(np.isfinite(column_of(errors.features, time))))
    times = column_of(errors.features, time)
    first = min(errors.communicator.gather(times.min(initial=np.inf)))
    span = max(errors.communicator.gather(times.max(initial=-np.inf))) - first
    if not span > 0:
        return ()
    whole = errors.as_one_leaf()
    along = (times - first) / span
    along -= whole.mean(along)
    raw = np.full(len(errors), log(whole.mean(errors.y))[0])
    rise = float(rounded(Gamma().line_search(errors.y, raw, whole, direction=along))[0])
    last = max(training.communicator.gather(np.fmax.reduce(column_of(training.features, time), initial=first)))
    return (DampedTrend(time, float(last), max(0.0, rise) / 2 / float(span), float(span)),)


def _first_half(rows: Rows) -> np.ndarray:
    """Mark every other period, unit or row, so that the spread can't learn what a day's or a subject's rows share."""
    keys = rows.units if rows.times is None else time_slices(rows, np.arange(1, _PERIODS) / _PERIODS)
    if keys is not None and len(every := np.unique(np.concatenate(rows.communicator.gather(np.unique(keys))))) > 1:
        return every.searchsorted(keys) % 2 == 0
    return rows.communicator.ranks(rows.row_ids) % 2 == 0
