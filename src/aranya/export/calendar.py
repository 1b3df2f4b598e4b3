"""The calendar in ONNX arithmetic. Whole numbers are exact in float64, and NaN passes through as a gap."""

from typing import Any

import numpy as np

from aranya.data.zones import clock_changes
from aranya.export.graph import Graph

_DAY = 86_400.0
_CYCLE_DAYS = 146_097.0  # the Gregorian calendar repeats every 400 years


def local_seconds(graph: Graph, seconds: str, zone: str) -> str:
    """As `zones.local_seconds`, by a binary search of the zone's changes."""
    if not zone:
        return seconds
    op, (starts, offsets) = graph.op, clock_changes(zone)
    steps = (len(starts) - 1).bit_length()
    starts = np.pad(starts, (0, 2**steps - len(starts)), constant_values=np.nan)  # which no instant has passed
    place: Any = np.zeros(1, np.int64)
    for step in reversed(range(steps)):
        has_passed = op("GreaterOrEqual", seconds, op("Gather", starts, op("Add", place, 2**step)))
        place = op("Add", place, op("Mul", graph.cast(has_passed, np.int64), 2**step))
    return op("Add", seconds, op("Gather", offsets, place))


def calendar_part(graph: Graph, seconds: str, part: str) -> str:
    """As `CalendarPart.compute`, from local seconds."""
    op = graph.op
    seconds = op("Where", op("Less", op("Abs", seconds), 2.0**53), seconds, np.nan)
    days, seconds_of_day = _divmod(graph, seconds, _DAY)
    if part == "hour of day":
        return op("Div", seconds_of_day, 3600.0)
    if part == "weekday":
        return _divmod(graph, op("Add", days, 3.0), 7.0)[1]

    # The other parts come from the month or year that a day falls in. Dividing by the mean length finds it to
    # within one, and a table of the cycle's true starts settles it.
    unit, count = {"month": ("M", 4800), "day of month": ("M", 4800), "day of year": ("Y", 400)}[part]
    starts = np.arange(count + 2).astype(f"datetime64[{unit}]").astype("datetime64[D]").astype(np.float64)
    day = _divmod(graph, days, _CYCLE_DAYS)[1]
    is_gap = op("IsNaN", day)
    known_day = op("Where", is_gap, 0.0, day)
    later = graph.cast(op("Add", op("Div", known_day, _CYCLE_DAYS / count), 0.5), np.int64)
    period = op("Sub", later, graph.cast(op("Less", known_day, op("Gather", starts, later)), np.int64))
    if part == "month":
        return op("Where", is_gap, np.nan, graph.cast(op("Add", op("Mod", period, 12), 1), np.float64))
    return op("Add", op("Sub", day, op("Gather", starts, period)), 1.0)


def _divmod(graph: Graph, value: str, divisor: float) -> tuple[str, str]:
    """Rounds down as Python does, where ONNX's remainder of floats takes the sign of the value."""
    op = graph.op
    remainder = op("Mod", value, divisor, fmod=1)
    quotient = op("Div", op("Sub", value, remainder), divisor)
    borrow = graph.cast(op("Less", remainder, 0.0), np.float64)
    return op("Sub", quotient, borrow), op("Add", remainder, op("Mul", borrow, divisor))
