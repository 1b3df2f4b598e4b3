"""What BoostedTrees is asked to fit: the data, the loss and the constraints, and the features that follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.data.derived import CALENDAR_PARTS, CalendarPart, LevelStatistic
from aranya.data.schema import Schema
from aranya.losses import Loss
from aranya.losses.ranking import LambdaRank
from aranya.training.boost import Metric, Scores
from aranya.training.limits import Limits, count_features
from aranya.training.newton import NewtonSettings
from aranya.training.recipe import MANY_LEVELS, Plan, Shape, TableSize
from aranya.training.rows import Rows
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

    def size(self) -> TableSize:
        rows = self.rows
        # Rows that stand for several count as several, within reason.
        count = rows.total_rows if rows.repeats is None else int(rows.team.sum(rows.repeats.sum()))
        return TableSize(
            rows=min(count, 4 * rows.total_rows),
            columns=len(self.schema.columns),
            outputs=self.loss.n_outputs,
            newton_leaves=self.loss.newton_leaves,
            has_validation=self.held_out is not None,
            has_classes=self.n_classes > 0,
            ranks=isinstance(self.loss, LambdaRank),
        )


def derive_features(problem: Problem, plan: Plan, seed: int, resumes: bool) -> tuple[Schema, StatisticsPlan]:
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
    return schema.with_derived(_calendar_parts(rows, schema, free)), statistics


def _calendar_parts(rows: Rows, schema: Schema, free: np.ndarray) -> list[CalendarPart]:
    """Return the parts that vary, of the date columns that are `free` of constraints."""
    parts = []
    for index in (index for index, column in enumerate(schema.columns) if column.kind == "datetime" and free[index]):
        for part in (CalendarPart(index, name, schema.columns[index].zone or "") for name in CALENDAR_PARTS):
            values = part.compute(rows.features)
            extremes = np.fmax.reduce([values, -values], axis=1, initial=-np.inf)
            rows.team.max_in_place(extremes)
            if extremes[0] > -extremes[1]:
                parts.append(part)
    return parts


def settings_maker(problem: Problem, sources: Sequence[tuple[int, ...]]) -> Callable[[Shape], NewtonSettings]:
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
