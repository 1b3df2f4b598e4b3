"""From a request to a fitted model: plan, try on held-out rows, blend, refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.schema import Schema
from aranya.model.ensemble import Ensemble
from aranya.training.boost import Scores
from aranya.training.problem import Problem, derive_features, settings_maker
from aranya.training.recipe import Plan, Request, Shape, blend_shares, make_plan
from aranya.training.rows import Rows, hold_out
from aranya.training.runner import Run, Runner
from aranya.training.staging import Stage, Stager


@dataclass(frozen=True, eq=False)
class Fitted:
    schema: Schema
    ensemble: Ensemble
    train_curve: np.ndarray
    validation_curve: np.ndarray
    choices: dict[str, Any]
    unseen: Rows | None  # rows with scores from a model that had not seen them; features are the inputs
    unseen_raw: np.ndarray | None


def fit_boosted_trees(
    problem: Problem,
    request: Request,
    seed: int,
    threads: int,
    progress: Callable[[str, float], None],
    previous: Ensemble | None = None,
) -> Fitted:
    plan, masks = _plan(problem, request, seed)
    schema, statistics = derive_features(problem, plan, seed, previous is not None)
    rows, held_out = problem.rows, None if problem.held_out is None else problem.held_out.derived_by(schema)
    stager = Stager(
        rows.derived_by(schema), schema.categorical, statistics, problem.max_bins, threads, resumes=previous is not None
    )
    settings_of = settings_maker(problem, schema.feature_sources + statistics.feature_sources)
    runner = Runner(problem.loss, settings_of, problem.metric_of, seed, threads, progress, previous)
    first_round = previous.n_rounds if previous else 0

    stages = [stager.without(mask) for mask in masks] or [stager.whole(held_out)]
    label = "Finding the best round" if masks else "Boosting"
    trials = _try_shapes(runner, label, plan, stages, first_round if request.n_estimators else 0)
    if masks:
        del stages
        stages = [stager.whole()]
        best = [np.mean([run.ensemble.n_rounds - first_round for run in trial.runs]) for trial in trials]
        jobs = [(stages[0], trial.shape, round(n * plan.round_growth)) for trial, n in zip(trials, best, strict=True)]
        finals = runner.run_all("Boosting on all rows", jobs)
    else:
        finals = [trial.runs[0] for trial in trials]

    schema = problem.schema if previous else schema.with_derived(stages[0].statistics)
    ensemble = Ensemble.blend([run.ensemble for run in finals], [trial.share for trial in trials])
    curves = trials[0].runs[0].train_curve, trials[0].runs[0].validation_curve
    rounds = [run.ensemble.n_rounds for run in finals]
    unseen = rows.take(np.concatenate([np.flatnonzero(mask) for mask in masks])) if masks else problem.held_out
    unseen_raw = None if unseen is None else np.sum([trial.share * trial.held_out_raw for trial in trials], axis=0)
    if len(trials) > 1 and not masks:
        whole = ensemble.n_rounds
        ensemble, curve, unseen_raw = _stop_blend(ensemble, schema, problem, threads)
        curves, rounds = (curves[0], curve), [-(-own * ensemble.n_rounds // whole) for own in rounds]
    choices = {
        "members": [
            {**trial.shape, "n_estimators": own, "share": trial.share}
            for trial, own in zip(trials, rounds, strict=True)
        ],
        "early_stopping": plan.stopping is not None,
        "validation_fraction": plan.validation_fraction if masks else None,
        "refitted_on_all_rows": bool(masks),
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
    }
    ensemble = Ensemble.concatenate([previous, ensemble]) if previous else ensemble
    return Fitted(schema, ensemble, *curves, choices, unseen, unseen_raw)


def _plan(problem: Problem, request: Request, seed: int) -> tuple[Plan, list[np.ndarray]]:
    """Return the plan, and masks of the rows to hold out for it."""
    rows, size = problem.rows, problem.size()
    plan = make_plan(request, size)
    if plan.stopping is None or size.has_validation:
        return plan, []
    if masks := hold_out(rows, plan.validation_fraction, plan.folds, seed, problem.n_classes > 0):
        return plan, masks
    return make_plan(replace(request, early_stopping=False), size), []


@dataclass(frozen=True, eq=False)
class _Trial:
    shape: Shape
    runs: Sequence[Run]  # one for each stage
    share: float

    @property
    def held_out_raw(self) -> np.ndarray:
        return np.concatenate([run.validation_raw for run in self.runs if run.validation_raw is not None], axis=1)


def _try_shapes(runner: Runner, label: str, plan: Plan, stages: Sequence[Stage], rounds_done: int) -> list[_Trial]:
    """Boost each shape on each stage. Return those that earn a share of the blend, the best first."""
    hasty = [{**shape, "learning_rate": shape["learning_rate"] * plan.trial_haste} for shape in plan.shapes]
    limits = zip(hasty, plan.max_rounds, strict=True)
    jobs = [(stage, shape, rounds - rounds_done) for shape, rounds in limits for stage in stages]
    flat = runner.run_all(label, jobs, plan.stopping)
    runs = [flat[start : start + len(stages)] for start in range(0, len(flat), len(stages))]
    shares = np.ones(1)
    if len(runs) > 1:
        judges = [stage.held_out for stage in stages if stage.held_out is not None]
        count = sum(runner.loss.for_queries(rows.y, rows.groups).total_weight(rows.y, None) for rows in judges)
        scores = np.array([np.mean([run.validation_curve.min() for run in own]) for own in runs])
        shares = blend_shares(scores, int(judges[0].team.sum(round(count))))
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    return [_Trial(plan.shapes[index], runs[index], float(shares[index])) for index in order]


def _stop_blend(
    ensemble: Ensemble, schema: Schema, problem: Problem, threads: int
) -> tuple[Ensemble, np.ndarray, np.ndarray]:
    """End the blend at its best round on the user's validation rows. Also return its curve and its scores there."""
    rows = problem.held_out
    assert rows is not None
    scores = Scores(rows.y, rows.weight, rows.start_scores(ensemble.baseline), rows.groups)
    metric, features, curve = problem.metric_of(scores), schema.derive(rows.features), []
    for raw in ensemble.staged_raw(features, threads, rows.offset):
        scores.raw[:] = raw.T
        curve.append(metric(scores))
    ensemble = ensemble.first_rounds(int(np.argmin(curve)) + 1)
    return ensemble, np.array(curve), ensemble.raw(features, threads, rows.offset).T
