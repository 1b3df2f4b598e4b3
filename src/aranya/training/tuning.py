"""From a request to a fitted model: plan, try on held-out rows, blend, refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.schema import Schema
from aranya.model.ensemble import Ensemble
from aranya.model.terms import Trend
from aranya.training.balance import balanced
from aranya.training.boost import Scores
from aranya.training.holdout import Division, Split, divide, hold_out
from aranya.training.outlook import choose_outlook
from aranya.training.problem import Problem
from aranya.training.recipe import Plan, Request, Shape, blend_shares, make_plan
from aranya.training.rows import Rows
from aranya.training.runner import Run, Runner
from aranya.training.staging import Stage, Stager
from aranya.training.target_statistics import StatisticsPlan


@dataclass(frozen=True, eq=False)
class Fitted:
    schema: Schema
    ensemble: Ensemble
    train_curve: np.ndarray
    validation_curve: np.ndarray
    choices: dict[str, Any]
    unseen: Rows | None  # rows with scores from a model that had not seen them; features are the inputs
    unseen_raw: np.ndarray | None
    time: int | None  # the column by which the latest rows were held out


def fit_boosted_trees(
    problem: Problem,
    request: Request,
    seed: int,
    threads: int,
    progress: Callable[[str, float], None],
    previous: Ensemble | None = None,
) -> Fitted:
    problem, plan, division, splits, statistics = _plan(problem, request, seed, previous is not None)

    def prepare(problem: Problem) -> tuple[Stager, Runner]:
        stager = Stager(problem, statistics, threads, resumes=previous is not None)
        return stager, Runner(problem.loss, stager.settings_of, problem.metric_of, seed, threads, progress, previous)

    if plan.probe and division and division.time is not None:
        problem = choose_outlook(problem, division.time, plan.probe, splits, prepare)
    (stager, runner), first_round = prepare(problem), previous.n_rounds if previous else 0
    stages = stager.stages(splits)
    label = "Finding the best round" if splits else "Boosting"
    trials = _try_shapes(runner, label, plan, stages, first_round if request.n_estimators else 0)
    if splits:
        del stages
        stages = stager.stages([])
        best = [np.mean([run.ensemble.n_rounds - first_round for run in trial.runs]) for trial in trials]
        jobs = [(stages[0], trial.shape, round(n * plan.round_growth)) for trial, n in zip(trials, best, strict=True)]
        finals = runner.run_all("Boosting on all rows", jobs)
    else:
        finals = [trial.runs[0] for trial in trials]

    schema = problem.schema if previous else stager.schema.with_derived(stages[0].statistics)
    ensemble = Ensemble.blend([run.ensemble for run in finals], [trial.share for trial in trials])
    ensemble = replace(ensemble, terms=stages[0].trend)
    curves = trials[0].runs[0].train_curve, trials[0].runs[0].validation_curve
    rounds, unseen = [run.ensemble.n_rounds for run in finals], problem.held_out
    if splits:
        unseen = problem.rows.take(np.concatenate([np.flatnonzero(split.held_out) for split in splits]))
    unseen_raw = None if unseen is None else np.sum([trial.share * trial.held_out_raw for trial in trials], axis=0)
    if len(trials) > 1 and not splits:
        whole = ensemble.n_rounds
        ensemble, curve, unseen_raw = _stop_blend(ensemble, schema, problem, threads)
        curves, rounds = (curves[0], curve), [-(-own * ensemble.n_rounds // whole) for own in rounds]
    if plan.balances:
        ensemble = balanced(ensemble, schema, problem.rows, problem.loss, threads)
    choices = {
        "members": [
            {**trial.shape, "n_estimators": own, "share": trial.share}
            for trial, own in zip(trials, rounds, strict=True)
        ],
        "early_stopping": plan.stopping is not None,
        **_held_out_record(division if splits else None, problem),
        "validation_fraction": plan.validation_fraction if splits else None,
        "refitted_on_all_rows": bool(splits),
        "trend": _trend_record(previous or ensemble, schema),
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
    }
    ensemble = Ensemble.concatenate([previous, ensemble]) if previous else ensemble
    ensemble = replace(ensemble, terms=(*problem.terms, *ensemble.terms))
    return Fitted(schema, ensemble, *curves, choices, unseen, unseen_raw, division.time if division else None)


def _plan(
    problem: Problem, request: Request, seed: int, resumes: bool
) -> tuple[Problem, Plan, Division | None, list[Split], StatisticsPlan]:
    """Return the problem with its rows marked for parting, and what follows from that."""
    size, division, splits = problem.size(), None, []
    plan = make_plan(request, size)
    statistics = None if plan.stopping or plan.target_statistics else problem.statistics(plan, seed, resumes)
    if statistics is None or statistics.sources:
        division, rows = divide(problem.rows, problem.schema, request.validation, request.time, problem.hidden)
        problem, size = replace(problem, rows=rows), replace(size, division=division.method)
        plan = make_plan(request, size)
        if plan.probe and division.time is None:
            problem = replace(problem, hidden=problem.hidden | division.row_numbers)
    if plan.stopping and not size.has_validation:
        splits = hold_out(problem.rows, plan.validation_fraction, plan.folds, seed, problem.n_classes > 0)
        plan = plan if splits else make_plan(replace(request, early_stopping=False), size)
    return problem, plan, division, splits, statistics or problem.statistics(plan, seed, resumes)


def _held_out_record(division: Division | None, problem: Problem) -> dict[str, Any]:
    if division:
        return division.record(problem.schema)
    method, reason = (None, "no rows were held out") if problem.held_out is None else ("given", "X_val was given")
    return {"validation": method, "time_column": None, "validation_reason": reason}


def _trend_record(ensemble: Ensemble, schema: Schema) -> str | None:
    columns = [schema.columns[term.column].name for term in ensemble.terms if isinstance(term, Trend)]
    return ("multiplicative" if ensemble.link == "exp" else "additive") if columns else None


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
    metric, features, curve = problem.metric_of(problem.loss, scores), schema.derive(rows.features), []
    for raw in ensemble.staged_raw(features, threads, rows.offset):
        scores.raw[:] = raw.T
        curve.append(metric(scores))
    ensemble = ensemble.first_rounds(int(np.argmin(curve)) + 1)
    return ensemble, np.array(curve), ensemble.raw(features, threads, rows.offset).T
