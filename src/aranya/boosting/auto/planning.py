"""Looks at a problem before any tree is grown: its size, the rows to hold out, and the target statistics to make."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from aranya.boosting.auto.recipe import MANY_LEVELS, TINY_TABLE, Plan, TableSize, make_plan
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.rows import Rows
from aranya.features.level_statistic import LevelStatistic
from aranya.features.target_statistics import StatisticsPlan, choose_statistics, columns_past_the_bins
from aranya.growth.splittable import Splittable
from aranya.holdout.copies import numbered_by_content, spelled_out
from aranya.holdout.division import Division, Split, divide, hold_out
from aranya.losses.several import SeveralTargets
from aranya.model.model import Task

_NARROW_COLUMNS, _FEW_CELLS = 200, 20_000_000


@dataclass(frozen=True, eq=False)
class Layout:
    plan: Plan
    division: Division | None  # None if nothing depends on how rows are parted
    splits: list[Split]
    statistics: StatisticsPlan
    refits: bool = False  # whether the members were fitted on all rows after their trials


def lay_out(problem: Problem, settings: Settings) -> tuple[Problem, Layout]:
    """Also return the problem with its rows marked for parting."""
    size, division, splits = _size(problem), None, []
    if problem.first_held_out:
        settings = replace(settings, validation_fraction=1 - problem.first_held_out / problem.rows.total_rows)
    plan = make_plan(settings, size)
    size = replace(size, is_dense=plan.probe is not None and _is_dense_enough(problem.rows))
    if size.is_dense or settings.shape.get("derived_features"):
        problem = replace(
            problem, rows=_dense(problem.rows), held_out=None if problem.held_out is None else _dense(problem.held_out)
        )
    statistics = None if plan.stopping or plan.target_statistics else _statistics(problem, settings, plan)
    uses_folds = problem.free_text or settings.text or settings.shape.get("derived_features")
    if statistics is None or statistics.sources or uses_folds or settings.trend not in ("auto", None):
        not_features = frozenset(term.column for term in settings.offsets)
        # In a tiny table every draw shows. So weights are made rows, and an order that tells nothing is undone.
        rows, is_tiny = problem.rows, plan.probe is not None and size.rows < TINY_TABLE and not problem.first_held_out
        if is_tiny and rows.repeats is not None and rows.team.sum(rows.repeats.sum()) < TINY_TABLE:
            rows = spelled_out(rows)
        division, marked = divide(rows, problem.schema, settings.validation, settings.time, not_features)
        if is_tiny and division.method == "random":
            _, marked = divide(numbered_by_content(rows), problem.schema, "random")
        problem, size = replace(problem, rows=marked), replace(size, division=division.method)
        plan = make_plan(settings, size)
    if problem.first_held_out:
        splits = [Split(is_fitted := problem.rows.row_ids < problem.first_held_out, ~is_fitted)]
    elif plan.stopping and not size.has_validation:
        splits = hold_out(problem.rows, plan.validation_fraction, plan.folds, settings.seed, problem.n_classes > 0)
        plan = plan if splits else make_plan(replace(settings, early_stopping=False), size)
    return problem, Layout(plan, division, splits, statistics or _statistics(problem, settings, plan))


def _is_dense_enough(rows: Rows) -> bool:
    """Derived features need a dense table. This goes by the values alone, so that a sparse one gets the same model."""
    table, cells = rows.features, rows.total_rows * rows.features.shape[1]
    if table.shape[1] <= _NARROW_COLUMNS and cells <= _FEW_CELLS:
        return True
    return bool(rows.team.sum(np.count_nonzero(table.data if scipy.sparse.issparse(table) else table)) > cells / 4)


def _dense(rows: Rows) -> Rows:
    return replace(rows, features=rows.features.toarray()) if scipy.sparse.issparse(rows.features) else rows


def _size(problem: Problem) -> TableSize:
    rows = problem.rows
    # Rows that stand for several count as several, within reason.
    count = rows.total_rows if rows.repeats is None else int(rows.team.sum(rows.repeats.sum()))
    filled = np.zeros(len(problem.schema.columns), np.int32)  # columns of zeros cost nothing
    filled[Splittable.of_values(rows.features, None).features] = 1
    return TableSize(
        rows=min(count, 4 * rows.total_rows),
        columns=max(1, int(np.count_nonzero(rows.team.sum(filled)))),
        outputs=problem.loss.n_outputs,
        newton_leaves=problem.loss.newton_leaves,
        has_validation=problem.held_out is not None,
        has_classes=problem.task is Task.classification,
        ranks=problem.task is Task.ranking,
        several_targets=isinstance(problem.loss, SeveralTargets),
        is_censored=problem.task is Task.survival,
    )


def _statistics(problem: Problem, settings: Settings, plan: Plan) -> StatisticsPlan:
    """Choose the target statistics, or take those of the model that is being continued."""
    rows, schema, groups = problem.rows, problem.schema, settings.interaction_groups
    chosen = StatisticsPlan.empty(rows, schema, problem.n_classes, problem.loss.link == "exp", settings.seed)
    n_targets = problem.loss.n_outputs if isinstance(problem.loss, SeveralTargets) else 1
    chosen = replace(chosen, n_targets=n_targets, hidden=problem.free_text | (settings.ignored or frozenset()))
    if problem.previous:
        sources = [feature.sources for feature in schema.derived if isinstance(feature, LevelStatistic)]
        return replace(chosen, sources=tuple(dict.fromkeys(sources)))
    if plan.target_statistics:
        sources = list(choose_statistics(chosen, rows, MANY_LEVELS, plan.max_statistic_pairs).sources)
    else:
        sources = [] if plan.target_statistics is False else columns_past_the_bins(chosen, rows)
    sources = [own for own in sources if not groups or any(set(own) <= set(group) for group in groups)]
    return replace(chosen, sources=tuple(own for own in sources if len(own) <= (settings.columns_per_path or len(own))))
