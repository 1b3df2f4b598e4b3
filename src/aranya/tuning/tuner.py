"""The way of a default fit. Each step runs once:

1. Validation splits, which stand for the rows to come. For rows in time order, also the kind of trend.
2. Candidates: a few sets of hyperparameters, with the derived features that screening runs favour.
3. Trials: each candidate is boosted on each fold until it stops improving.
4. The blend: each trial gets a share.
5. The final fit of those with a share, on all rows. It refits the leaves of the trial's trees, and grows more.
6. Calibration: temperature, intercepts, a forecast's latest levels and trend, and prediction intervals.

A candidate is a `MemberSpec`. It becomes a `Trial` once it has been boosted on the folds, and a `Member` of the model
once it has its final `Booster`. All steps share one `Search`.

A fit with early stopping and given rounds takes the same way with one candidate. A frozen estimator has its members
already, and repeats their trials only for the splits and the intervals. No step removes a column, unless it only
numbers the rows. The numbers are in `constants.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from aranya.boosting.assembly import Member, build_model, join_members
from aranya.boosting.callbacks import Callback
from aranya.boosting.fold import Fold
from aranya.boosting.fold_builder import FoldBuilder
from aranya.boosting.forecast_terms import with_forecast_terms
from aranya.boosting.intervals import fit_intervals, has_intervals
from aranya.boosting.level_trees import with_level_trees
from aranya.boosting.plain import fit_plain, plain_params
from aranya.boosting.preparation import made_dense, plan_target_encoding, prepare
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.boosting.texts import learn_texts
from aranya.data.communicator import SINGLE_WORKER, Communicator
from aranya.data.schema import Schema
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model
from aranya.tuning import constants
from aranya.tuning.anchor import anchor_weight
from aranya.tuning.blend import blend, stopped_at_best_round
from aranya.tuning.budget import affordable_splits, affordable_trials, trials_within_limit
from aranya.tuning.calibration import (
    adds_up_already,
    has_temperature,
    temperature_factor,
    with_corrected_intercept,
    with_subject_intercepts,
)
from aranya.tuning.candidates import usual_candidates
from aranya.tuning.final_fit import final_fit, repeated_trials
from aranya.tuning.out_of_fold import out_of_fold_scores
from aranya.tuning.scheduler import Scheduler, StoppedError
from aranya.tuning.screening import Findings, can_be_dense, choose_trend, is_rushed, screen
from aranya.tuning.splitting import choose_validation, with_marked_rows
from aranya.tuning.trials import Search, Trial, run_trials
from aranya.validation.splits import Split


def tune(
    problem: Problem, settings: Settings, callbacks: Sequence[Callback] = (), workers: Communicator = SINGLE_WORKER
) -> Model:
    """Fit with whatever `settings` leaves open chosen on held-out rows. Each of `workers` has all the rows."""
    search = _start_search(problem, settings, callbacks, workers)
    if search is None:
        return fit_plain(problem, settings, callbacks)
    try:
        trend = choose_trend(search)
        # A forecast needs the fold of all rows before its trials, to see how much is new in the validation rows.
        all_rows = _fold(search, None, trend) if trend else None
        trials = _choose_members(search, trend, all_rows)
        members, trials = final_fit(search, trials, all_rows)
    except StoppedError as stop:
        best = stop.best
        search = replace(search, validation=replace(search.validation, refits=False))
        members = [replace(best, spec=best.spec._replace(share=1.0))]
        trials = [Trial(members[0].spec, [best.fold], [best.booster])]
        return _calibrate(search, members, trials, {"stopped_by_callback": True})
    return _calibrate(search, members, trials, {})


def _start_search(
    problem: Problem, settings: Settings, callbacks: Sequence[Callback], workers: Communicator
) -> Search | None:
    """Step 1. Also learn the features that every booster gets. Return None if no rows can be held out."""
    is_asked_for = settings.early_stopping or settings.is_frozen
    if not is_asked_for and problem.effective_rows < constants.MIN_ROWS_TO_VALIDATE:
        return None
    problem = prepare(problem, settings)
    if settings.is_search and can_be_dense(problem):
        problem = made_dense(problem)
    problem = with_marked_rows(problem, settings)
    validation = choose_validation(problem, settings)
    if validation is None:
        return None

    has_spare_time = not is_rushed(problem, settings)
    if settings.target_statistics is None and has_spare_time and not settings.is_frozen:
        settings = replace(settings, target_statistics=True)
    if settings.ignored is None and settings.is_search and problem.strategy:
        settings = replace(settings, row_numbers=problem.strategy.row_numbers)
    target_encoding = plan_target_encoding(problem, settings)
    problem, texts = learn_texts(
        problem, settings, target_encoding, tries_categories=settings.is_search and has_spare_time
    )
    builder = FoldBuilder(problem, settings, target_encoding, texts)
    return Search(problem, settings, validation, builder, Scheduler(settings.shared_params.threads, callbacks, workers))


def _choose_members(search: Search, trend: str | None, all_rows: Fold | None) -> list[Trial]:
    """Steps 2 to 4. Return the trials that have a share, the largest first."""
    problem = search.problem
    settings = search.settings
    has_validation_rows = search.validation.splits or problem.user_validation is not None
    needs_splits = any(member.refitted_rounds for member in settings.members)
    if settings.is_frozen and not needs_splits and not (has_intervals(problem) and has_validation_rows):
        return []  # there are no intervals to calibrate, so no trial is needed
    splits = search.validation.splits[:1] if needs_splits else search.validation.splits
    folds = [_fold(search, split, trend) for split in splits] or [all_rows or _fold(search, None, trend)]
    if needs_splits:
        return repeated_trials(search, folds[0])
    search = replace(search, anchor_weight=anchor_weight(search, folds[0], all_rows))

    findings = Findings(vector_leaves=False)
    if settings.is_frozen:  # one trial, only to calibrate the intervals
        candidates = [settings.members[0]._replace(share=1.0)]
    elif settings.is_search:
        findings = screen(search, folds[0], trend)
        candidates = usual_candidates(search, findings)
    else:
        candidates = [MemberSpec(plain_params(problem, settings), settings.derived_features or ())]

    if not settings.time_limit:
        return blend(search, run_trials(search, folds, candidates))
    spare_splits = search.validation.spare_splits[: affordable_splits(search, findings)]
    folds += [_fold(search, split, trend) for split in spare_splits]
    return affordable_trials(search, blend(search, trials_within_limit(search, folds, candidates, findings)))


def _calibrate(search: Search, members: list[Member], trials: list[Trial], choices: dict[str, Any]) -> Model:
    """Step 6. Join the members into one ensemble, correct it, and return the model."""
    problem = search.problem
    settings = search.settings
    loss = members[0].fold.loss
    is_validated = bool(trials) and trials[0].folds[0].validation_rows is not None
    if is_validated and has_temperature(search) and not is_rushed(problem, settings):
        factor = temperature_factor(search, *out_of_fold_scores(search, trials))
        members = [replace(member, spec=member.spec._replace(share=factor * member.spec.share)) for member in members]
    schema, ensemble = join_members(problem, members)

    reported = trials[0].boosters[0] if trials else members[0].booster  # whose learning curves the model keeps
    if len(members) > 1 and problem.user_validation is not None and not settings.is_frozen:
        # X_val promises a model that ends at its best round there, which for a blend is not its members' best rounds.
        reported = stopped_at_best_round(search, schema, ensemble, loss, reported)
        members = [member.cut_to(reported.n_rounds / ensemble.n_rounds) for member in members]
        ensemble = reported.ensemble
    ensemble = _corrected(search, schema, ensemble, members)

    intervals = None
    if is_validated and has_intervals(problem):
        intervals = fit_intervals(problem, settings, ensemble, *out_of_fold_scores(search, trials))
    choices = {**_validation_choices(search), **choices}
    return build_model(
        problem, settings, members, schema, ensemble, curves=reported, intervals=intervals, choices=choices
    )


def _corrected(search: Search, schema: Schema, ensemble: Ensemble, members: list[Member]) -> Ensemble:
    """Return the members' ensemble with what its predictions for their training rows show to be missing."""
    fold = members[0].fold
    problem = search.problem
    settings = search.settings
    if settings.is_search or settings.is_frozen:
        ensemble = replace(ensemble, trees=ensemble.trees.with_positive_covers().with_short_gains())
        if ensemble.link == "softmax" and ensemble.trees.width >= constants.MANY_OUTPUTS:
            ensemble = replace(ensemble, trees=ensemble.trees.with_short_values())
        would_overrun = is_rushed(problem, settings) or (settings.time_limit and schema.text_features)
        if not would_overrun:  # these predict every row, and so read all of its text again
            if not adds_up_already(members):
                ensemble = with_corrected_intercept(problem, settings, schema, ensemble, fold.loss)
            ensemble = with_subject_intercepts(problem, settings, schema, ensemble, fold.loss)
    if not fold.trend:
        return ensemble
    trained_on = problem.rows.take(fold.split.is_training.nonzero()[0]) if fold.split else problem.rows
    return with_forecast_terms(ensemble, schema, problem, trained_on, fold.loss, settings)


def _fold(search: Search, split: Split | None, trend: str | None) -> Fold:
    fold = search.builder.divided(split) if split else search.builder.whole()
    return with_level_trees(fold, trend, search.problem, search.settings) if trend else fold


def _validation_choices(search: Search) -> dict[str, Any]:
    problem = search.problem
    validation = search.validation
    choices: dict[str, Any] = {
        "early_stopping": not search.settings.is_frozen,
        "refitted_on_all_rows": validation.refits,
    }
    if problem.first_user_validation_row:
        choices |= {"validation": "given", "validation_reason": "X_val was given"}
    elif validation.splits and problem.strategy:
        choices |= problem.strategy.record(problem.schema)
    return choices | {"validation_fraction": validation.fraction or None}
