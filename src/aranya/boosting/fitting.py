"""From a problem to a model: plan, try on held-out rows, blend, refit. One machine and a cluster both start here."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from aranya.boosting.auto.balance import balanced
from aranya.boosting.auto.intervals import fit_intervals
from aranya.boosting.auto.outlook import choose_outlook
from aranya.boosting.auto.planning import Layout, lay_out
from aranya.boosting.auto.trials import Trial, stop_blend, try_shapes
from aranya.boosting.callbacks import Callback
from aranya.boosting.devices import check_device
from aranya.boosting.loop import Job, Runner
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.staging import Outlook, Stager
from aranya.features.calendar import CALENDAR_PARTS
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.links import LINKS
from aranya.model.model import Model, Task
from aranya.model.terms import Offset, Term, with_terms
from aranya.model.used_levels import trim_levels


def fit(problem: Problem, settings: Settings, callbacks: Sequence[Callback] = ()) -> Model:
    previous, given_rows, given_held_out = problem.previous, problem.rows, problem.held_out
    for rows in filter(lambda own: own is not None, (given_rows, given_held_out)):
        problem.loss.check(rows.y)  # type: ignore[union-attr]
    if previous and not _has_rounds_to_add(previous, problem, settings):
        return previous
    check_device(problem, settings)
    terms, outputs = _given_terms(problem, settings), problem.loss.n_outputs
    held_out = None if given_held_out is None else with_terms(given_held_out, terms, outputs)
    problem, layout = lay_out(
        replace(problem, rows=with_terms(given_rows, terms, outputs), held_out=held_out), settings
    )
    plan, splits, runner = layout.plan, layout.splits, Runner(settings, callbacks)
    outlook = choose_outlook(problem, settings, layout, runner)
    stager = Stager(problem, settings, outlook, layout.statistics)

    stages = stager.stages(splits)
    trials = try_shapes(runner, "Finding the best round" if splits else "Boosting", plan, stages, settings)
    finals = [trial.runs[0] for trial in trials]
    if splits:
        del stages
        stages = stager.stages()
        jobs = [Job(stages[0], trial.shape, round(trial.best_rounds * plan.round_growth)) for trial in trials]
        finals = runner.run_all("Boosting on all rows", jobs)
        held_out = problem.rows.take(np.concatenate([np.flatnonzero(split.held_out) for split in splits]))

    stage, schema = stages[0], problem.schema if previous else problem.schema.with_derived(stages[0].derived)
    ensemble = Ensemble.blend([run.ensemble for run in finals], [trial.share for trial in trials])
    ensemble, rounds = replace(ensemble, terms=stage.trend), [run.ensemble.n_rounds for run in finals]
    curves = [trials[0].runs[0].train_curve, trials[0].runs[0].validation_curve]
    held_out_raw = None if held_out is None else np.sum([trial.share * trial.held_out_raw for trial in trials], axis=0)
    if len(trials) > 1 and not splits:
        whole = ensemble.n_rounds
        ensemble, curves[1], held_out_raw = stop_blend(ensemble, schema, stage.loss, problem, settings)
        rounds = [-(-own * ensemble.n_rounds // whole) for own in rounds]
    if plan.balances:
        ensemble = balanced(ensemble, schema, problem.rows, stage.loss, settings.threads)
    if previous and previous.ensemble:
        ensemble, earlier = Ensemble.concatenate([previous.ensemble, ensemble]), previous.history
        kept = [np.empty(0) if own is None else own for own in (earlier.training_curve, earlier.validation_curve)]
        curves = [np.append(own[: stage.first_round], new) for own, new in zip(kept, curves, strict=True)]

    intervals = None
    if problem.task is Task.regression and held_out is not None and held_out_raw is not None and outputs == 1:
        centres, unseen = LINKS[ensemble.link](held_out_raw.T)[:, 0], held_out
        intervals = fit_intervals(unseen, centres, given_rows, schema, outlook.time, ensemble.link == "exp", settings)
    choices = _choices(problem, layout, outlook, trials, rounds) | {
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else []
    }
    model = Model(
        schema,
        problem.task,
        replace(ensemble, terms=(*terms, *stage.trend)),
        () if problem.classes is None else (problem.classes,),
        needs_offset=given_rows.offset is not None,
        intervals=intervals,
        history=History(seed=settings.seed, training_curve=curves[0], validation_curve=curves[1], choices=choices),
    )
    return trim_levels(model, keeps_idle_features=settings.resumable)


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


def _choices(
    problem: Problem, layout: Layout, outlook: Outlook, trials: Sequence[Trial], rounds: Sequence[int]
) -> dict[str, Any]:
    """Each member's entry, less its share, is the parameters that fit it again."""
    schema, splits, division = problem.schema, layout.splits, layout.division
    common: dict[str, Any] = {"early_stopping": False, "target_statistics": layout.plan.target_statistics}
    common["target_statistics"] = "auto" if common["target_statistics"] is None else common["target_statistics"]
    if outlook.trend:
        common["trend"] = outlook.trend
    if outlook.calendar_parts != CALENDAR_PARTS:
        common["calendar_parts"] = list(outlook.calendar_parts)
    if outlook.ignored:
        common["ignored_features"] = [
            schema.columns[own].name if schema.named else own for own in sorted(outlook.ignored)
        ]
    held_out = {"validation": None, "time_column": None, "validation_reason": "no rows were held out"}
    if problem.held_out is not None:
        held_out |= {"validation": "given", "validation_reason": "X_val was given"}
    return {
        "members": [
            {**asdict(trial.shape), **common, "n_estimators": own, "share": trial.share}
            for trial, own in zip(trials, rounds, strict=True)
        ],
        "early_stopping": layout.plan.stopping is not None,
        **(division.record(schema) if division and splits else held_out),
        "validation_fraction": layout.plan.validation_fraction if splits else None,
        "refitted_on_all_rows": bool(splits),
        "trend": outlook.trend,
    }
