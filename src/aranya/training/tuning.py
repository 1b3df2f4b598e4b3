"""From a request to a fitted model: plan, try on held-out rows, blend, refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.derived import LevelStatistic
from aranya.data.schema import Schema
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.training.boost import Metric, Scores, Stopping
from aranya.training.boosted_trees import Run, Runner, Shape, blend
from aranya.training.grow import Limits, count_features
from aranya.training.newton import NewtonSettings
from aranya.training.recipe import Plan, Request, make_plan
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
    rows, loss = problem.rows, problem.loss
    size = rows.total_rows if rows.repeats is None else int(rows.team.sum(rows.repeats.sum()))
    shape_of_table = (min(size, 100 * rows.total_rows), len(problem.schema.columns), loss.n_outputs)
    plan = make_plan(request, *shape_of_table, has_validation=problem.held_out is not None)
    masks: list[np.ndarray] = []
    if plan.stops_early and problem.held_out is None:
        masks = hold_out(rows, plan.validation_fraction, plan.folds, seed, problem.n_classes > 0)
        if not masks:
            plan = make_plan(replace(request, early_stopping=False), *shape_of_table, has_validation=False)

    schema, statistics = _derive_features(problem, plan, seed, previous is not None)
    featured, held_out = (
        rows.derived_by(schema),
        None if problem.held_out is None else problem.held_out.derived_by(schema),
    )
    stager = Stager(featured, schema.categorical, statistics, problem.max_bins, threads, resumes=previous is not None)
    settings_of = _settings_maker(problem, schema.feature_sources + statistics.feature_sources)
    runner = Runner(loss, settings_of, problem.metric_of, seed, threads, progress, previous)
    max_rounds = plan.max_rounds - (previous.n_rounds if previous and request.n_estimators else 0)
    stopping = Stopping(plan.patience) if plan.stops_early else None

    stages = [stager.without(mask) for mask in masks] or [stager.whole(held_out)]
    jobs = [(stage, shape, max_rounds) for shape in plan.shapes for stage in stages]
    runs = runner.run_all("Finding the best round" if masks else "Boosting", jobs, stopping)
    trials = [runs[start : start + len(stages)] for start in range(0, len(runs), len(stages))]
    shares = _blend_shares(trials, stages, problem.metric_of)
    kept = [index for index in np.argsort(-shares, kind="stable").tolist() if shares[index] > 0]

    unseen, unseen_raw = problem.held_out, None
    if stages[0].held_out is not None:
        unseen_raw = sum(shares[index] * _held_out_raw(trials[index]) for index in kept)
    lead, final_stage, finals = trials[kept[0]][0], stages[0], [trials[index][0] for index in kept]
    if masks:
        unseen = rows.take(np.concatenate([np.flatnonzero(mask) for mask in masks]))
        del stages, jobs
        final_stage, first_round = stager.whole(), previous.n_rounds if previous else 0
        best = [np.mean([run.ensemble.n_rounds - first_round for run in trials[index]]) for index in kept]
        refits = [(final_stage, plan.shapes[i], round(n * plan.round_growth)) for i, n in zip(kept, best, strict=True)]
        finals = runner.run_all("Boosting on all rows", refits)

    ensemble = blend([run.ensemble for run in finals], shares[kept].tolist())
    members = [
        {**_public(plan.shapes[index]), "n_estimators": run.ensemble.n_rounds, "share": float(shares[index])}
        for index, run in zip(kept, finals, strict=True)
    ]
    schema = problem.schema if previous else schema.with_derived(final_stage.statistics)
    choices = {
        "members": members,
        "early_stopping": plan.stops_early,
        "validation_fraction": plan.validation_fraction if masks else None,
        "refitted_on_all_rows": bool(masks),
        "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
    }
    ensemble = Ensemble.concatenate([previous, ensemble]) if previous else ensemble
    return Fitted(schema, ensemble, lead.train_curve, lead.validation_curve, choices, unseen, unseen_raw)


def _public(shape: Shape) -> dict[str, Any]:
    return {name: value for name, value in shape.items() if name != "variant"}


def _held_out_raw(runs: Sequence[Run]) -> np.ndarray:
    return np.concatenate([run.validation_raw for run in runs if run.validation_raw is not None], axis=1)


def _blend_shares(
    trials: Sequence[Sequence[Run]], stages: Sequence[Stage], metric_of: Callable[[Scores], Metric]
) -> np.ndarray:
    return np.full(len(trials), 1 / len(trials))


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
    if plan.derives_features:
        statistics = choose_statistics(statistics, rows, plan.min_statistic_levels, plan.max_statistic_pairs)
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

    def settings_of(shape: Mapping[str, Any]) -> NewtonSettings:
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
            **shape.get("engine", {}),
        )

    return settings_of
