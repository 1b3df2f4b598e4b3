"""How a model of rows in time order looks ahead: with a trend or without, and whether trees may know the very day."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from aranya.losses import SquaredError
from aranya.model.terms import column_of
from aranya.training.holdout import Split
from aranya.training.problem import Problem
from aranya.training.recipe import PROBE_ROUNDS, PROBE_STOPPING, Shape
from aranya.training.row_order import is_cyclic
from aranya.training.runner import Runner
from aranya.training.staging import Stager
from aranya.training.trend import MeanOnLogLink

_TREND_MUST_GAIN = 0.1  # of the loss: a season or a passing swing looks like a weak trend
_DAYS_MUST_GAIN = 0.03  # knowing the very day can hit on the latest rows by luck
_DAYS = ("day of year", "day of month")


def choose_outlook(
    problem: Problem,
    time: int,
    probe: Shape,
    splits: Sequence[Split],
    prepare: Callable[[Problem], tuple[Stager, Runner]],
) -> Problem:
    """Judge each choice by a quick booster on the latest rows. Returns the problem as those favour it."""

    def judged(candidate: Problem) -> tuple[float, Problem]:
        stager, runner = prepare(candidate)
        (stage,) = stager.stages(splits[:1])
        (run,) = runner.run_all("Looking ahead", [(stage, probe, PROBE_ROUNDS)], PROBE_STOPPING)
        return float(run.validation_curve.min()), candidate

    def better(best: tuple[float, Problem], other: tuple[float, Problem], gain: float) -> tuple[float, Problem]:
        return other if other[0] < best[0] - gain * abs(best[0]) else best

    best = judged(problem)
    if trends := [judged(candidate) for candidate in _with_trends(problem, time)]:
        best = better(best, min(trends, key=lambda own: own[0]), _TREND_MUST_GAIN)
    timeless = judged(replace(best[1], hidden=problem.hidden | {time}, dropped_parts=_DAYS))
    if better(best, timeless, -_DAYS_MUST_GAIN) is timeless:
        return timeless[1]
    if problem.schema.of_kind("datetime"):
        for part in _DAYS:
            best = better(
                best, judged(replace(best[1], dropped_parts=(*best[1].dropped_parts, part))), -_DAYS_MUST_GAIN
            )
    return best[1]


def _with_trends(problem: Problem, time: int) -> Iterator[Problem]:
    rows, loss = problem.rows, problem.loss
    comes_round = rows.team.all(is_cyclic(problem.schema.columns[time], column_of(rows.features, time)))
    if comes_round or problem.n_classes > 2 or problem.n_classes == 1:
        return
    yield replace(problem, trend=time)
    # Offsets and limits on interactions are meant on the target's own scale.
    is_free = (
        loss == SquaredError() and rows.offset is None and not (problem.interaction_groups or problem.columns_per_path)
    )
    if is_free and rows.team.all((rows.y >= 0).all()) and rows.team.sum(np.count_nonzero(rows.y)) > rows.total_rows / 2:
        yield replace(problem, trend=time, loss=MeanOnLogLink())
