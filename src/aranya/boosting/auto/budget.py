"""Spends `time_limit`: on one quick booster if it is short, and on more shapes, folds and rounds if it is long."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from aranya.boosting import clock
from aranya.boosting.auto.features import find_features
from aranya.boosting.auto.portfolio import more_shapes
from aranya.boosting.auto.recipe import PROBE_ROUNDS, ROUNDS_AT_HALF_RATE, Plan
from aranya.boosting.auto.trials import Arena, Trial
from aranya.boosting.problem import Problem
from aranya.holdout.division import hold_out

_PILOT_SHARE, _FEATURES_SHARE = 0.15, 0.25  # of the time that is left
_PILOTS_A_MEMBER = 8  # what one shape's trial and refit cost, in pilots
_MOST_TRIALS, _USUAL_MEMBERS = 48, 8
_MEMBERS_FOR_FEATURES, _MEMBERS_A_FOLD, _MEMBERS_FOR_TRUE_RATE, _MEMBERS_FOR_LOW_RATE = 3, 8, 16, 40
_ENOUGH_JUDGES = 20_000


def search_within_limit(problem: Problem, arena: Arena) -> tuple[Arena, list[Trial]]:
    """Return the trials to blend, and the arena that they ran in. There is time left to fit them on all rows."""
    settings, plan = arena.settings, arena.plan
    if plan.probe is None:  # the user has settled the shape, so the limit only caps its rounds
        return arena, arena.blend(arena.try_shapes(plan.shapes, _after(settings.time_left / (1 + _refit_ratio(arena)))))
    (pilot,) = arena.probe([plan.probe], _after(_PILOT_SHARE * settings.time_left))
    at_once = arena.runner.at_once(problem.rows)
    members = settings.time_left * min(at_once, 4) / (_PILOTS_A_MEMBER * pilot.runs[0].seconds)
    if pilot.runs[0].was_cut or members < 0.7 * min(at_once, 4):
        arena.splits, arena.stages = arena.splits[:1], arena.stages[:1]  # the pilot's
        return arena, [_stretched(pilot, arena)]

    findings = None
    if members > _MEMBERS_FOR_FEATURES:
        findings = find_features(problem, arena, _after(_FEATURES_SHARE * settings.time_left))
    arena = _widened(arena, findings.applied(plan) if findings else plan, problem, members)
    trials: list[Trial] = []
    shapes, wave_seconds = islice(more_shapes(arena.plan, findings, settings), _MOST_TRIALS), 0.0
    while wave := list(islice(shapes, -(-at_once // len(arena.stages)) if trials else min(at_once, 4))):
        reserved = _refit_seconds(sorted(trials, key=lambda own: own.loss)[:_USUAL_MEMBERS], arena, at_once)
        allowed = (settings.time_left - reserved) / (1 + _refit_ratio(arena) * (len(trials) < _USUAL_MEMBERS))
        if trials and allowed < 0.7 * wave_seconds:
            break
        started = clock.now()
        trials += arena.try_shapes(wave, _after(allowed))
        wave_seconds = clock.now() - started
    were_cut = any(own.runs[0].was_cut for own in trials)
    if were_cut and len(arena.stages) == 1 and pilot.loss < min(own.loss for own in trials):
        trials.append(pilot)
    chosen = arena.blend(trials)
    while len(chosen) > 1 and _refit_seconds(chosen, arena, at_once) > settings.time_left:
        chosen.pop()
    return arena, chosen


def _after(seconds: float) -> float:
    return clock.now() + seconds


def _refit_ratio(arena: Arena) -> float:
    """What the fit on all rows costs, against its trial."""
    return arena.plan.round_growth / (1 - arena.plan.validation_fraction) / len(arena.splits) if arena.refits else 0.0


def _round_seconds(trial: Trial, arena: Arena) -> float:
    """On all rows."""
    run = trial.runs[0]
    return run.seconds / len(run.train_curve) / (1 - arena.plan.validation_fraction)


def _refit_seconds(trials: Sequence[Trial], arena: Arena, at_once: int) -> float:
    each = [trial.rounds * _round_seconds(trial, arena) for trial in trials if arena.refits]
    return max([sum(each) / at_once, *each])


def _stretched(pilot: Trial, arena: Arena) -> Trial:
    """Fit the pilot's shape again in the time that is left, at the rate that takes it as far as it seems safe to go."""
    run, rate = pilot.runs[0], pilot.shape.learning_rate
    if not arena.refits:
        return arena.try_shapes([pilot.shape], arena.settings.deadline)[0]
    curve, affordable = run.validation_curve, max(1.0, 0.9 * arena.settings.time_left / _round_seconds(pilot, arena))
    is_falling = (run.was_cut or len(curve) == PROBE_ROUNDS) and run.rounds > 0.8 * len(curve)
    unit = arena.plan.loss_unit or abs(curve.min())
    is_steep = len(curve) < 8 or curve[len(curve) // 2] - curve.min() > 0.01 * unit
    distance = rate * run.rounds * (1.3 if not is_falling else 6 if is_steep else 2)
    if "learning_rate" not in arena.settings.shape:
        rate = round(float(np.clip(distance / affordable, 0.05, 0.4)), 3)
    return replace(pilot, shape=replace(pilot.shape, learning_rate=rate), rounds=max(1, round(distance / rate)))


def _widened(arena: Arena, plan: Plan, problem: Problem, members: float) -> Arena:
    """With time for many members, judge them on more rows and at their true rate, and let them learn more slowly."""
    settings, fraction, stopping = arena.settings, plan.validation_fraction, plan.stopping
    if members > _MEMBERS_FOR_TRUE_RATE and plan.trial_rate_factor > 1 and stopping:
        stopping = stopping if settings.patience else replace(stopping, patience=2 * stopping.patience)
        plan = replace(
            plan, trial_rate_factor=1.0, round_growth=plan.round_growth / ROUNDS_AT_HALF_RATE, stopping=stopping
        )
    if members > _MEMBERS_FOR_LOW_RATE and "learning_rate" not in settings.shape:
        slower = (replace(own, learning_rate=round(0.6 * own.learning_rate, 3)) for own in plan.shapes)
        plan = replace(plan, shapes=tuple(slower))
    folds = int(min(members / _MEMBERS_A_FOLD, min(1.001, _ENOUGH_JUDGES / problem.rows.total_rows) / fraction))
    if (
        folds > len(arena.splits)
        and arena.refits
        and problem.rows.times is None
        and not plan.settings.validation_fraction
    ):
        splits = hold_out(problem.rows, fraction, folds, settings.seed, problem.n_classes > 0)
        return Arena(arena.runner, arena.stager, splits, plan, settings)
    arena.plan = plan
    return arena
