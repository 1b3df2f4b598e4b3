"""From a request to a fitted model: plan, try on held-out rows, blend, refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.derived import LevelStatistic
from aranya.data.schema import Schema
from aranya.losses import Loss
from aranya.losses.ranking import LambdaRank
from aranya.model.ensemble import Ensemble
from aranya.training.boost import Metric, Scores
from aranya.training.boosted_trees import Run, Runner, blend
from aranya.training.grow import Limits, count_features
from aranya.training.newton import NewtonSettings
from aranya.training.recipe import MANY_LEVELS, Plan, Request, Shape, TableSize, blend_shares, make_plan
from aranya.training.rows import Rows, hold_out
from aranya.training.staging import Stage, Stager, calendar_parts
from aranya.training.target_statistics import StatisticsPlan, choose_statistics


@dataclass(frozen=True, eq=False)
class Problem:
    """The data, and all that holds for every tree."""

    rows: Rows  # whose features are the encoded input columns
    held_out: Rows | None
    schema: Schema
    loss: Loss
    n_classes: int  # 0 unless the targets are classes
    metric_of: Callable[[Scores], Metric]
    max_bins: int = 255
    monotone: tuple[int, ...] = ()  # by input column, like the next
    interaction_groups: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Fitted:
    schema: Schema
    ensemble: Ensemble
    train_curve: np.ndarray
    validation_curve: np.ndarray
    choices: dict[str, Any]
    unseen: Rows | None = None  # rows with scores from a model that had not seen them; features are the inputs
    unseen_raw: np.ndarray | None = None


def fit_boosted_trees(
    problem: Problem,
    request: Request,
    seed: int,
    threads: int,
    progress: Callable[[str, float], None],
    previous: Ensemble | None = None,
) -> Fitted:
    plan, masks = _plan(problem, request, seed)
    schema, statistics = _derive_features(problem, plan, seed, previous is not None)
    rows, held_out = problem.rows, None if problem.held_out is None else problem.held_out.derived_by(schema)
    stager = Stager(
        rows.derived_by(schema), schema.categorical, statistics, problem.max_bins, threads, resumes=previous is not None
    )
    settings_of = _settings_maker(problem, schema.feature_sources + statistics.feature_sources)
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
    ensemble = blend([run.ensemble for run in finals], [trial.share for trial in trials])
    choices = {
        "members": [
            {**trial.shape, "n_estimators": run.ensemble.n_rounds, "share": trial.share}
            for trial, run in zip(trials, finals, strict=True)
        ],
        "early_stopping": plan.stopping is not None,
        "validation_fraction": plan.validation_fraction if masks else None,
        "refitted_on_all_rows": bool(masks),
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
    }
    lead = trials[0].runs[0]
    fitted = Fitted(schema, ensemble, lead.train_curve, lead.validation_curve, choices)
    if previous:
        fitted = replace(fitted, ensemble=Ensemble.concatenate([previous, ensemble]))
    if lead.validation_raw is None:
        return fitted
    unseen = rows.take(np.concatenate([np.flatnonzero(mask) for mask in masks])) if masks else problem.held_out
    fitted = replace(fitted, unseen=unseen, unseen_raw=np.sum([t.share * t.held_out_raw for t in trials], axis=0))
    return _stop_blend(fitted, problem, threads) if len(trials) > 1 and not masks else fitted


def _plan(problem: Problem, request: Request, seed: int) -> tuple[Plan, list[np.ndarray]]:
    """Return the plan, and masks of the rows to hold out for it."""
    rows, loss = problem.rows, problem.loss
    # Rows that stand for several count as several, within reason.
    count = rows.total_rows if rows.repeats is None else int(rows.team.sum(rows.repeats.sum()))
    count = min(count, 4 * rows.total_rows)
    size = TableSize(
        count,
        len(problem.schema.columns),
        loss.n_outputs,
        loss.newton_leaves,
        problem.held_out is not None,
        problem.n_classes > 0,
        isinstance(loss, LambdaRank),
    )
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


def _stop_blend(fitted: Fitted, problem: Problem, threads: int) -> Fitted:
    """With the user's validation rows, follow the blend's own curve, and end it at its best round."""
    rows, ensemble = problem.held_out, fitted.ensemble
    assert rows is not None
    scores = Scores(rows.y, rows.weight, rows.start_scores(ensemble.baseline), rows.groups)
    metric, features, curve = problem.metric_of(scores), fitted.schema.derive(rows.features), []
    for raw in ensemble.staged_raw(features, threads, rows.offset):
        scores.raw[:] = raw.T
        curve.append(metric(scores))
    ensemble = ensemble.first_rounds(int(np.argmin(curve)) + 1)
    unseen_raw = ensemble.raw(features, threads, rows.offset).T
    return replace(fitted, ensemble=ensemble, validation_curve=np.array(curve), unseen_raw=unseen_raw)


def _derive_features(problem: Problem, plan: Plan, seed: int, resumes: bool) -> tuple[Schema, StatisticsPlan]:
    """Return the schema with its calendar parts, and the target statistics that will follow them."""
    rows, schema, log_link = problem.rows, problem.schema, problem.loss.link == "exp"
    statistics = StatisticsPlan.empty(rows, schema, problem.n_classes, log_link, seed)
    if resumes:
        sources = dict.fromkeys(feature.sources for feature in schema.derived if isinstance(feature, LevelStatistic))
        parts = tuple(feature for feature in schema.derived if not isinstance(feature, LevelStatistic))
        return replace(schema, derived=parts), replace(statistics, sources=tuple(sources))
    # A date's month doesn't rise with the date, so a constrained date gets no parts.
    free = np.array(problem.monotone or [0] * len(schema.columns)) == 0
    if plan.target_statistics:
        statistics = choose_statistics(statistics, rows, MANY_LEVELS, plan.max_statistic_pairs)
        groups = problem.interaction_groups
        allowed = [own for own in statistics.sources if not groups or any(set(own) <= set(g) for g in groups)]
        statistics = replace(statistics, sources=tuple(allowed))
    return schema.with_derived(calendar_parts(rows, schema, free)), statistics


def _settings_maker(problem: Problem, sources: Sequence[tuple[int, ...]]) -> Callable[[Shape], NewtonSettings]:
    """Carry the constraints over from the input columns to all features."""
    derived = len(sources) - len(problem.schema.columns)
    monotone = (*problem.monotone, *[0] * derived) if problem.monotone else ()
    groups = tuple(
        tuple(feature for feature, own in enumerate(sources) if set(own) <= set(group))
        for group in problem.interaction_groups
    )
    unit = problem.loss.penalty_unit(problem.rows.y, problem.rows.as_one_leaf())

    def settings_of(shape: Shape) -> NewtonSettings:
        limits = Limits(
            max_leaves=shape["max_leaf_nodes"],
            max_depth=shape.get("max_depth"),
            min_rows=shape["min_samples_leaf"],
            features_per_split=count_features(shape["max_features"], len(sources)),
            random_cuts=shape["random_cuts"],
            monotone=monotone,
        )
        return NewtonSettings(
            limits,
            shape["learning_rate"],
            l1=unit * shape.get("l1_regularization", 0.0),
            l2=unit * shape["l2_regularization"],
            min_gain=unit * shape.get("min_split_gain", 0.0),
            min_hessian=unit * 1e-3,
            subsample=shape["subsample"],
            interaction_groups=groups,
            features_per_path=shape["features_per_path"],
        )

    return settings_of
