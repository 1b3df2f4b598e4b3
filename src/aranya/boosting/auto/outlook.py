"""How a model of rows in time order looks ahead: with a trend or without, and whether trees may know the very day."""

from dataclasses import replace
from functools import cache

from aranya.boosting.auto.planning import Layout
from aranya.boosting.auto.recipe import PROBE_ROUNDS, PROBE_STOPPING
from aranya.boosting.loop import Job, Runner
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.staging import Outlook, Stager
from aranya.data.table import column_of
from aranya.features.calendar import CALENDAR_PARTS
from aranya.holdout.row_order import is_cyclic
from aranya.losses import SquaredError

_TREND_MUST_GAIN = 0.1  # of the loss: a season or a passing swing looks like a weak trend
_DAYS_MUST_GAIN = 0.03  # knowing the very day can hit on the latest rows by luck
_DAYS = ("day of year", "day of month")


def choose_outlook(problem: Problem, settings: Settings, layout: Layout, runner: Runner) -> Outlook:
    """Settle what the user left open by quick boosters on the latest rows."""
    best, probe, division = _as_given(problem, settings, layout), layout.plan.probe, layout.division
    if probe is None or division is None:
        return best
    if (time := division.time) is None or layout.plan.is_rushed:
        return replace(best, ignored=division.row_numbers) if settings.ignored is None else best

    @cache
    def loss_of(outlook: Outlook) -> float:
        (stage,) = Stager(problem, settings, outlook, layout.statistics).stages(layout.splits[:1])
        (run,) = runner.run_all("Looking ahead", [Job(stage, probe, PROBE_ROUNDS)], PROBE_STOPPING)
        return float(run.validation_curve.min())

    def gains(other: Outlook, share: float) -> bool:
        return other != best and loss_of(other) < loss_of(best) - share * abs(loss_of(best))

    def without(*parts: str) -> Outlook:
        kept = tuple(own for own in best.calendar_parts if own not in parts)
        return (
            replace(best, calendar_parts=kept)
            if settings.calendar_parts is None and problem.schema.of_kind("datetime")
            else best
        )

    if settings.trend == "auto" and (kinds := _possible_trends(problem, settings, time)):
        trending = min((replace(best, trend=kind) for kind in kinds), key=loss_of)
        best = trending if gains(trending, _TREND_MUST_GAIN) else best
    if settings.ignored is None and gains(
        timeless := replace(without(*_DAYS), ignored=frozenset([time])), -_DAYS_MUST_GAIN
    ):
        return timeless
    for part in _DAYS:
        best = without(part) if gains(without(part), -_DAYS_MUST_GAIN) else best
    return best


def _as_given(problem: Problem, settings: Settings, layout: Layout) -> Outlook:
    time, trend = (
        layout.division.time if layout.division else None,
        None if settings.trend == "auto" else settings.trend,
    )
    if problem.previous:
        trend = (problem.previous.history.choices or {}).get("trend")
    elif trend and time is None:
        raise ValueError(f"trend={trend!r} needs a time, and the rows are in the order of none. Pass time_column=.")
    elif (
        trend and time is not None and trend not in (kinds := _possible_trends(problem, settings, time, is_asked=True))
    ):
        others = f"Here it can be {kinds[0]!r}." if kinds else "Leave it at 'auto'."
        raise ValueError(
            f"trend={trend!r} doesn't suit this fit. A trend needs one number or two classes, and a multiplicative "
            f"one a log link, or the squared error with no negative y, offset or interaction_cst. {others}"
        )
    parts = CALENDAR_PARTS if settings.calendar_parts is None else settings.calendar_parts
    return Outlook(settings.ignored or frozenset(), parts, trend, time)


def _possible_trends(problem: Problem, settings: Settings, time: int, is_asked: bool = False) -> list[str]:
    rows, loss = problem.rows, problem.loss
    comes_round = rows.team.all(is_cyclic(problem.schema.columns[time], column_of(rows.features, time)))
    if (comes_round and not is_asked) or problem.n_classes not in (0, 2) or rows.outcomes is not None:
        return []
    if loss.link == "exp":
        return ["multiplicative"]
    # Offsets and limits on interactions are meant on the target's own scale.
    is_free = (
        loss == SquaredError()
        and rows.offset is None
        and not (settings.interaction_groups or settings.columns_per_path)
    )
    is_positive = rows.team.all((rows.y >= 0).all()) and rows.team.sum((rows.y > 0).sum()) > rows.total_rows / 2
    return ["additive", "multiplicative"] if is_free and is_positive else ["additive"]
