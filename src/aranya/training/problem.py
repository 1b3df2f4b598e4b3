"""What BoostedTrees is asked to fit: the data, the loss and the constraints, and the features that follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.data.derived import CALENDAR_PARTS, CalendarPart, LevelStatistic
from aranya.data.schema import Schema
from aranya.losses import Loss
from aranya.losses.ranking import LambdaRank
from aranya.model.terms import Term
from aranya.training.boost import Metric, Scores
from aranya.training.limits import Limits, count_features
from aranya.training.newton import NewtonSettings
from aranya.training.recipe import MANY_LEVELS, Plan, Shape, TableSize
from aranya.training.rows import Rows
from aranya.training.splittable import Splittable
from aranya.training.target_statistics import StatisticsPlan, choose_statistics, columns_past_the_bins


@dataclass(frozen=True, eq=False)
class Problem:
    """The data, and all that holds for every tree."""

    rows: Rows  # whose features are the encoded input columns
    held_out: Rows | None
    schema: Schema
    loss: Loss
    n_classes: int  # 0 unless the targets are classes
    metric_of: Callable[[Loss, Scores], Metric]
    max_bins: int = 255
    monotone: tuple[int, ...] = ()  # by input column, like the next
    interaction_groups: tuple[tuple[int, ...], ...] = ()
    terms: tuple[Term, ...] = ()  # given ones, which the rows' offsets include
    hidden: frozenset[int] = frozenset()  # the columns that trees may not split on
    trend: int | None = None  # the column to fit a trend in
    dropped_parts: tuple[str, ...] = ()  # of the calendar
    columns_per_path: int | None = None

    def size(self) -> TableSize:
        rows = self.rows
        # Rows that stand for several count as several, within reason.
        count = rows.total_rows if rows.repeats is None else int(rows.team.sum(rows.repeats.sum()))
        filled = np.zeros(len(self.schema.columns), np.int32)  # columns of zeros cost nothing
        filled[Splittable.of_values(rows.features, None).features] = 1
        return TableSize(
            rows=min(count, 4 * rows.total_rows),
            columns=max(1, np.count_nonzero(rows.team.sum(filled))),
            outputs=self.loss.n_outputs,
            newton_leaves=self.loss.newton_leaves,
            has_validation=self.held_out is not None,
            has_classes=self.n_classes > 0,
            ranks=isinstance(self.loss, LambdaRank),
        )

    def statistics(self, plan: Plan, seed: int, resumes: bool) -> StatisticsPlan:
        """Choose the target statistics, or take those of the model that is being continued."""
        chosen = StatisticsPlan.empty(self.rows, self.schema, self.n_classes, self.loss.link == "exp", seed)
        if resumes:
            statistics = [feature for feature in self.schema.derived if isinstance(feature, LevelStatistic)]
            return replace(chosen, sources=tuple(dict.fromkeys(feature.sources for feature in statistics)))
        if plan.target_statistics:
            sources = list(choose_statistics(chosen, self.rows, MANY_LEVELS, plan.max_statistic_pairs).sources)
        else:
            sources = [] if plan.target_statistics is False else columns_past_the_bins(chosen, self.rows)
        groups = self.interaction_groups
        allowed = [own for own in sources if not groups or any(set(own) <= set(group) for group in groups)]
        allowed = [own for own in allowed if len(own) <= (self.columns_per_path or len(own))]
        return replace(chosen, sources=tuple(allowed))

    def with_calendar(self, resumes: bool) -> Schema:
        """Return the schema with the calendar parts that vary, and no target statistics."""
        schema, rows, parts = self.schema, self.rows, []
        if resumes:
            return replace(schema, derived=tuple(own for own in schema.derived if isinstance(own, CalendarPart)))
        names = [name for name in CALENDAR_PARTS if name not in self.dropped_parts]
        for index in schema.of_kind("datetime"):
            # A date's month doesn't rise with the date, so a constrained date gets no parts.
            if not (self.monotone and self.monotone[index]):
                for part in (CalendarPart(index, name, schema.columns[index].zone or "") for name in names):
                    values = part.compute(rows.features)
                    extremes = np.fmax.reduce([values, -values], axis=1, initial=-np.inf)
                    rows.team.max_in_place(extremes)
                    if extremes[0] > -extremes[1]:
                        parts.append(part)
        return schema.with_derived(parts)


def settings_maker(problem: Problem, derived: Sequence[tuple[int, ...]]) -> Callable[[Shape], NewtonSettings]:
    """Carry the constraints over from the input columns to all features, given the derived ones' sources."""
    n_columns, is_limited = len(problem.schema.columns), problem.interaction_groups or problem.columns_per_path
    sources = [*zip(range(n_columns)), *derived] if is_limited else []
    monotone = (*problem.monotone, *[0] * len(derived)) if problem.monotone else ()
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
            features_per_split=count_features(shape["max_features"], n_columns + len(derived)),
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
            columns_per_path=problem.columns_per_path,
            feature_sources=sources if problem.columns_per_path else (),
        )

    return settings_of
