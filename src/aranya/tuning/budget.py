"""Spends `time_limit`: on one quick booster if it is short, and on more folds, rounds and candidates if it is long."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from aranya.boosting import clock
from aranya.boosting.fold import Fold
from aranya.boosting.settings import MemberSpec
from aranya.tuning import constants
from aranya.tuning.candidates import more_candidates
from aranya.tuning.scheduler import rounds_of_work
from aranya.tuning.screening import Findings
from aranya.tuning.trials import Search, Trial, round_growth, run_trials


def affordable_members(search: Search, findings: Findings) -> float:
    """Return how many candidates there is time to try and to fit, one after another."""
    if findings.reference_run is None:
        return 0.0
    booster = findings.reference_run.boosters[0]
    if booster.ran_out_of_time:
        return 0.0
    return search.settings.time_left / (constants.SCREENING_RUNS_PER_MEMBER * max(booster.seconds, 1e-9))


def affordable_splits(search: Search, findings: Findings) -> int:
    """Return how many of the spare validation splits there is time for."""
    if not search.settings.time_limit:
        return 0
    folds = int(affordable_members(search, findings) * _at_once(search) / constants.MEMBERS_PER_FOLD)
    return max(0, folds - len(search.validation.splits))


def trials_within_limit(
    search: Search, folds: Sequence[Fold], candidates: Sequence[MemberSpec], findings: Findings
) -> list[Trial]:
    """Run trials in waves, for as long as that leaves time for the final fit of the best."""
    settings = search.settings
    refit_ratio = _refit_ratio(search, len(folds))
    if findings.reference_run is None:  # the user has settled the hyperparameters, so the limit only caps the rounds
        return run_trials(search, folds, candidates, clock.now() + settings.time_left / (1 + refit_ratio))
    members = affordable_members(search, findings)
    if members < 1:
        return [_stretched(search, findings.reference_run)]

    at_once = _at_once(search)
    if "learning_rate" not in settings.hyperparameters:
        factor = float(
            np.clip(math.sqrt(constants.MEMBERS_PER_FOLD / (members * at_once)), constants.MIN_RATE_FACTOR, 1)
        )
        candidates = [_at_rate(candidate, factor * candidate.params.learning_rate) for candidate in candidates]
    waiting = more_candidates(candidates, search, findings)
    trials: list[Trial] = []
    wave_seconds = 0.0
    while wave := list(islice(waiting, -(-at_once // len(folds)))):
        best = sorted(trials, key=lambda trial: trial.loss)[: constants.MAX_MEMBERS]
        allowed = settings.time_left - _refit_seconds(search, best)
        if len(trials) < constants.MAX_MEMBERS:  # so this wave's trials may need a final fit too
            allowed /= 1 + refit_ratio
        if trials and allowed < wave_seconds / 2:
            break
        started = clock.now()
        trials += run_trials(search, folds, wave, started + allowed)
        wave_seconds = clock.now() - started
    if (
        len(folds) == 1
        and findings.reference_run.loss < min(trial.loss for trial in trials)
        and trials[0].boosters[0].ran_out_of_time
    ):
        return [_stretched(search, findings.reference_run)]
    return trials


def affordable_trials(search: Search, chosen: Sequence[Trial]) -> list[Trial]:
    """Drop the smallest members of the blend, until there is time for the final fit of the rest."""
    chosen = list(chosen)
    while len(chosen) > 1 and _refit_seconds(search, chosen) > search.settings.time_left:
        chosen.pop()
    return chosen


def _stretched(search: Search, screening_run: Trial) -> Trial:
    """Plan to fit a screening run again in the time left, at the rate that takes it as far as seems safe."""
    settings = search.settings
    spec = screening_run.spec._replace(params=replace(screening_run.spec.params, early_stopping=None))
    if not search.validation.refits:
        return run_trials(search, screening_run.folds, [spec], settings.deadline)[0]
    booster = screening_run.boosters[0]
    rate = spec.params.learning_rate
    was_improving = len(booster.validation_curve) - booster.n_rounds < constants.MIN_PATIENCE / 2
    total_rate = rate * booster.n_rounds * (constants.STRETCH if was_improving else 1 + search.validation.fraction)
    if "learning_rate" not in settings.hyperparameters:
        affordable_rounds = max(1.0, settings.time_left / _round_seconds(search, screening_run))
        rate = float(np.clip(total_rate / affordable_rounds, rate / 4, rate * 2))
    spec = _at_rate(spec, rate)
    params = replace(spec.params, n_estimators=max(1, round(total_rate / rate)))
    return replace(screening_run, spec=spec._replace(params=params))


def _at_rate(spec: MemberSpec, learning_rate: float) -> MemberSpec:
    return spec._replace(params=replace(spec.params, learning_rate=float(f"{learning_rate:.3g}")))


def _at_once(search: Search) -> int:
    return min(search.scheduler.at_once(search.problem.rows), len(constants.CANDIDATES))


def _refit_ratio(search: Search, n_folds: int) -> float:
    """Return what a final fit costs, against its trial."""
    if not search.validation.refits:
        return 0.0
    rounds = round_growth(search)
    if search.keeps_splits:
        rounds = constants.REFIT_COST + (rounds - 1) / search.rate_factor
    return rounds / search.validation.training_share / n_folds


def _round_seconds(search: Search, trial: Trial) -> float:
    """Return what a round takes on all rows."""
    booster = trial.boosters[0]
    return max(booster.seconds, 1e-9) / len(booster.train_curve) / search.validation.training_share


def _refit_seconds(search: Search, trials: Sequence[Trial]) -> float:
    if not search.validation.refits:
        return 0.0
    seconds = [rounds_of_work(trial.spec) * _round_seconds(search, trial) for trial in trials]
    return max([sum(seconds) / search.scheduler.at_once(search.problem.rows), *seconds])
