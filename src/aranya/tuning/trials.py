"""A trial trains a candidate on each validation fold, until it stops improving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.booster import Booster
from aranya.boosting.fold import Fold
from aranya.boosting.fold_builder import FoldBuilder
from aranya.boosting.params import BoosterParams
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.growth.stopping import StoppingRule
from aranya.model.model import Task
from aranya.tuning import constants
from aranya.tuning.scheduler import Job, Scheduler
from aranya.tuning.splitting import Validation


@dataclass(frozen=True, eq=False)
class Search:
    """What all steps of one fit share."""

    problem: Problem
    settings: Settings
    validation: Validation
    builder: FoldBuilder
    scheduler: Scheduler
    anchor_weight: float = 0.0  # see `anchor.py`

    @property
    def rate_factor(self) -> float:
        """The trials' learning rate over the final one."""
        settings = self.settings
        is_free = (settings.is_search or settings.is_frozen) and "learning_rate" not in settings.hyperparameters
        return constants.TRIAL_RATE_FACTOR if is_free and self.validation.refits else 1.0

    @property
    def keeps_splits(self) -> bool:
        """Whether the final fit starts from the trials' splits. It doesn't if that could break a given parameter."""
        settings = self.settings
        is_free = not (
            settings.validation_fraction or {"subsample", "min_samples_leaf"} & settings.hyperparameters.keys()
        )
        return is_free and self.rate_factor > 1 and not self.problem.first_user_validation_row


@dataclass(frozen=True, eq=False)
class Trial:
    spec: MemberSpec  # as the final fit is to have it, with its number of rounds and its share
    folds: Sequence[Fold]
    boosters: Sequence[Booster]  # one for each fold

    @property
    def loss(self) -> float:
        return float(np.mean([booster.validation_curve.min() for booster in self.boosters]))

    def with_share(self, share: float) -> "Trial":
        return replace(self, spec=self.spec._replace(share=share))


def run_trials(
    search: Search, folds: Sequence[Fold], candidates: Sequence[MemberSpec], deadline: float = math.inf
) -> list[Trial]:
    jobs = []
    for candidate in candidates:
        params = replace(candidate.params, learning_rate=candidate.params.learning_rate * search.rate_factor)
        params = replace(params, early_stopping=stopping_rule(search, params), n_estimators=_max_rounds(search, params))
        for fold in folds:
            fold = search.builder.with_features(fold, candidate.derived_features)
            jobs.append(Job(candidate._replace(params=params), fold))
    phase = "Finding the best round" if search.validation.refits else "Boosting"
    boosters = search.scheduler.train_all(phase, jobs, deadline)

    is_blended = len(candidates) > 1 or bool(search.settings.time_limit and search.settings.is_search)
    trials = []
    for number, candidate in enumerate(candidates):
        places = slice(number * len(folds), (number + 1) * len(folds))
        spec = _final_spec(search, candidate, boosters[places], is_blended)
        trials.append(Trial(spec, [job.fold for job in jobs[places]], boosters[places]))
    return trials


def stopping_rule(search: Search, params: BoosterParams) -> StoppingRule:
    if search.settings.patience:
        return StoppingRule(search.settings.patience)
    patience = int(np.clip(constants.PATIENCE / params.learning_rate, constants.MIN_PATIENCE, constants.MAX_PATIENCE))
    task = search.problem.task
    tolerance = constants.ABSOLUTE_TOLERANCE if task is Task.classification or task.is_censored else 0.0
    return StoppingRule(patience, tolerance, 0.0 if task.is_censored else constants.RELATIVE_TOLERANCE)


def round_growth(search: Search) -> float:
    """Return the final fit's rounds over a trial's best iteration: more for its lower rate, and for its added rows."""
    if search.settings.n_estimators or not search.validation.refits:
        return 1.0
    for_rate = constants.ROUNDS_AT_HALF_RATE if search.rate_factor > 1 else 1.0
    for_rows = 1 + constants.ROUNDS_FOR_MORE_ROWS * search.validation.fraction
    return for_rate * for_rows * round(search.validation.sample_share**-constants.ROUNDS_PAST_A_SAMPLE, 3)


def _max_rounds(search: Search, params: BoosterParams) -> int:
    problem = search.problem
    settings = search.settings
    if settings.n_estimators:
        return settings.n_estimators - problem.fitted_rounds
    total_rate = constants.MAX_TOTAL_RATE
    if params.vector_leaves and problem.loss.n_outputs >= constants.MANY_OUTPUTS and not settings.time_limit:
        total_rate = constants.MAX_TOTAL_RATE_OF_MANY_CLASSES
    rounds = math.ceil(min(total_rate / params.learning_rate, constants.MAX_ROUNDS))
    # A few rows part cleanly by luck, which is no ground for certainty.
    return min(rounds, problem.effective_rows) if problem.task is Task.classification else rounds


def _final_spec(search: Search, candidate: MemberSpec, boosters: Sequence[Booster], is_blended: bool) -> MemberSpec:
    """Plan a candidate's final fit from its trial.

    The trial's trees are refitted at the candidate's learning rate, which is half of the trial's. So they take the
    booster less than half of its way. New trees, at the trial's rate, take it the rest.
    """
    params = candidate.params
    growth = round_growth(search)
    if is_blended and search.validation.refits and not search.validation.is_correlated:
        growth *= constants.ROUNDS_IN_A_BLEND
    rounds = round(_best_iteration(boosters) * growth)
    refitted_rounds = 0
    if search.keeps_splits:
        refitted_rounds = min(boosters[0].n_rounds, rounds)
        rounds = math.ceil((rounds - refitted_rounds) / search.rate_factor)
        params = replace(params, learning_rate=params.learning_rate * search.rate_factor)
    if search.validation.refits and not search.settings.n_estimators:
        # Only new trees can split on what happens in the validation rows alone.
        rounds = max(rounds, math.ceil(search.anchor_weight * constants.MIN_TOTAL_RATE / params.learning_rate))
    params = replace(params, n_estimators=refitted_rounds + rounds)
    return candidate._replace(params=params, refitted_rounds=refitted_rounds)


def _best_iteration(boosters: Sequence[Booster]) -> int:
    """Return the best iteration of the folds' mean validation curve. A stopped curve stays where it ended."""
    longest = max(len(booster.validation_curve) for booster in boosters)
    curves = [
        np.pad(booster.validation_curve, (0, longest - len(booster.validation_curve)), "edge") for booster in boosters
    ]
    return int(np.argmin(np.sum(curves, axis=0))) + 1
