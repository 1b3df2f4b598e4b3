"""From a problem to a model: plan, try on held-out rows, blend, refit. One machine and a cluster both start here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aranya.boosting.auto.balance import balanced
from aranya.boosting.auto.choices import record_choices
from aranya.boosting.auto.confidence import confidence_factor
from aranya.boosting.auto.intervals import fit_intervals
from aranya.boosting.auto.members import fit_members, joined, stopped_at
from aranya.boosting.auto.outlook import choose_outlook
from aranya.boosting.auto.planning import lay_out
from aranya.boosting.auto.texts import learn_texts
from aranya.boosting.auto.trials import stop_blend
from aranya.boosting.callbacks import Callback
from aranya.boosting.devices import check_device
from aranya.boosting.loop import Runner, StoppedError
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.staging import Stager
from aranya.data.schema import Schema
from aranya.data.team import ALONE, Team
from aranya.features.text_scores import LearntText
from aranya.losses.several import SeveralTargets
from aranya.losses.survival import Cox
from aranya.model.ensemble import Ensemble
from aranya.model.hazard import BaselineHazard
from aranya.model.history import History
from aranya.model.links import LINKS
from aranya.model.model import Model, Task
from aranya.model.terms import Offset, Term, with_terms
from aranya.model.used_levels import trim_levels


def fit(problem: Problem, settings: Settings, callbacks: Sequence[Callback] = (), crew: Team = ALONE) -> Model:
    """The workers of a `crew` each have all the rows, and share out the boosters."""
    if settings.refit and problem.held_out is not None:
        problem = problem.with_held_out_among_rows()
    previous, given_rows, given_held_out = problem.previous, problem.rows, problem.held_out
    for rows in filter(lambda own: own is not None, (given_rows, given_held_out)):
        problem.loss.check(rows.truth)  # type: ignore[union-attr]
    if previous and not _has_rounds_to_add(previous, problem, settings):
        return previous
    check_device(problem, settings)
    terms, outputs = _given_terms(problem, settings), problem.loss.n_outputs
    held_out = None if given_held_out is None else with_terms(given_held_out, terms, outputs)
    problem, layout = lay_out(
        replace(problem, rows=with_terms(given_rows, terms, outputs), held_out=held_out), settings
    )
    if isinstance(problem.loss, SeveralTargets):
        problem = replace(problem, loss=problem.loss.scaled_for(problem.rows))
    texts, runner = learn_texts(problem, settings, layout), Runner(settings, callbacks, crew)
    problem = replace(problem, schema=_with_vocabularies(problem.schema, texts))
    try:
        stager = Stager(problem, settings, choose_outlook(problem, settings, layout, runner), layout.statistics, texts)
        (members, layout), was_stopped = fit_members(problem, layout, stager, runner, settings), False
    except StoppedError as stop:
        (members, layout), was_stopped = stopped_at(stop, layout), True
    plan, splits, stage, trials = layout.plan, layout.splits, members[0].stage, [own.trial for own in members]
    if splits:
        held_out = problem.rows.take(np.concatenate([np.flatnonzero(split.held_out) for split in splits]))

    (ensemble, derived), rounds = joined(members), [own.run.ensemble.n_rounds for own in members]
    schema = problem.schema if previous else problem.schema.with_derived(derived)
    ensemble = replace(ensemble, terms=stage.trend)
    best, outlook = trials[0].runs[0], stage.outlook
    curves, scores = [best.train_curve, best.validation_curve], best.score_curves
    held_out_raw = None if held_out is None else np.sum([trial.share * trial.held_out_raw for trial in trials], axis=0)
    if len(trials) > 1 and not splits:
        whole = ensemble.n_rounds
        ensemble, curves[1], scores, held_out_raw = stop_blend(ensemble, schema, stage.loss, problem, settings)
        rounds = [-(-own * ensemble.n_rounds // whole) for own in rounds]
    if plan.balances and splits and "learning_rate" not in settings.shape:
        assert held_out is not None and held_out_raw is not None
        if (confidence := confidence_factor(stage.loss, held_out_raw, held_out, plan.rows_a_judge)) != 1:
            ensemble = replace(ensemble, weights=confidence * ensemble.weights, baseline=confidence * ensemble.baseline)
            trials = [replace(own, share=confidence * own.share) for own in trials]
    if plan.balances and not (settings.time_limit and texts):  # which would take reading all of the text again
        ensemble = balanced(ensemble, schema, problem, stage.loss, settings.threads)
    if plan.probe:
        ensemble = replace(ensemble, trees=ensemble.trees.with_short_gains())
    if previous and previous.ensemble:
        ensemble, earlier = Ensemble.concatenate([previous.ensemble, ensemble]), previous.history
        kept = [np.empty(0) if own is None else own for own in (earlier.training_curve, earlier.validation_curve)]
        curves = [np.append(own[: stage.first_round], new) for own, new in zip(kept, curves, strict=True)]
        before = earlier.validation_scores or {}
        scores = {name: np.append(before.get(name, [])[: stage.first_round], own) for name, own in scores.items()}

    intervals = None
    if problem.task is Task.regression and held_out is not None and held_out_raw is not None and outputs == 1:
        centres, unseen = LINKS[ensemble.link](held_out_raw.T)[:, 0], held_out
        intervals = fit_intervals(
            unseen, centres, given_rows, schema, outlook.time, problem.free_text, ensemble.link == "exp", settings
        )
    choices = record_choices(problem, layout, outlook, trials, rounds) | {
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
        **({"stopped_by_callback": True} if was_stopped else {}),
    }
    classes = () if problem.classes is None else (problem.classes,)
    model = Model(
        schema,
        problem.task,
        replace(ensemble, terms=(*terms, *stage.trend)),
        (np.array([0, 1]),) * outputs if ensemble.link == "sigmoid" else classes,
        n_targets=outputs if isinstance(problem.loss, SeveralTargets) else 1,
        needs_offset=given_rows.offset is not None,
        intervals=intervals,
        hazard=_baseline_hazard(ensemble, schema, problem, settings) if problem.task is Task.survival else None,
        history=History(
            seed=settings.seed,
            training_curve=curves[0],
            validation_curve=curves[1],
            validation_scores=scores or None,
            choices=choices,
        ),
    )
    return trim_levels(model, keeps_idle_features=settings.resumable)


def _with_vocabularies(schema: Schema, texts: Sequence[LearntText]) -> Schema:
    if not (found := {own.source: own.vocabulary for own in texts}):
        return schema
    return replace(
        schema,
        columns=tuple(replace(own, vocabulary=found.get(at, own.vocabulary)) for at, own in enumerate(schema.columns)),
    )


def _baseline_hazard(ensemble: Ensemble, schema: Schema, problem: Problem, settings: Settings) -> BaselineHazard:
    rows = problem.rows
    raw = ensemble.raw(problem.derive(schema, rows), settings.threads, rows.offset)
    return BaselineHazard(*Cox(rows.truth).cumulative_hazard(raw[:, 0], rows.weight))


def _has_rounds_to_add(previous: Model, problem: Problem, settings: Settings) -> bool:
    ensemble, loss = previous.ensemble, problem.loss
    assert ensemble is not None
    is_relinked = (previous.history.choices or {}).get("trend") == "multiplicative" and loss.link == "identity"
    if (ensemble.n_outputs, ensemble.link) != (loss.n_outputs, "exp" if is_relinked else loss.link):
        raise ValueError("warm_start can't continue a model with a loss of another kind.")
    if previous.needs_offset and problem.rows.offset is None:
        raise ValueError("With warm_start, a model that was fitted with offset= needs one again.")
    if list(settings.offsets) != [replace(own, mean=0.0) for own in ensemble.terms if isinstance(own, Offset)]:
        raise ValueError("warm_start can't change exposure or offset_column.")
    if settings.n_estimators and settings.n_estimators < ensemble.n_rounds:
        raise ValueError(f"With warm_start, n_estimators must be at least the {ensemble.n_rounds} already fitted.")
    return settings.n_estimators != ensemble.n_rounds


def _given_terms(problem: Problem, settings: Settings) -> tuple[Term, ...]:
    """Return what is added to the raw scores before any tree. A model that is continued keeps its own."""
    if problem.previous:
        return problem.previous.terms
    rows = problem.rows
    return tuple(
        replace(own, mean=float(rows.as_one_leaf().mean(own.compute(rows.features))[0])) for own in settings.offsets
    )
