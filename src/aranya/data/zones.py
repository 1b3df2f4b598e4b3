"""Time zones, named as Arrow names them: "Europe/Berlin" or "+02:00". Times with no zone have the name ""."""

from datetime import UTC, datetime, tzinfo
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

_SPAN = range(-2_208_988_800, 4_102_444_800, 3 * 86_400)  # 1900 to 2100, in steps too short for two changes
_BEST_KNOWN = ["America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/London"]
_BEST_KNOWN += ["Europe/Paris", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"]


def _rules(zone: str) -> tzinfo | None:
    if zone in ("", "UTC"):
        return UTC
    try:
        return datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"The time zone {zone!r} is unknown here. Install or update the tzdata package.") from None


def _offset(rules: tzinfo | None, second: float) -> float:
    offset = datetime.fromtimestamp(second, rules).utcoffset()
    return offset.total_seconds() if offset else 0.0


@cache
def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the instants at which a zone's offset changes, from -inf on, and the offset from each, in seconds.

    Predictions and ONNX exports both read this table, so they agree.
    """
    rules = _rules(zone)
    steps = [(second, _offset(rules, second)) for second in (_SPAN if isinstance(rules, ZoneInfo) else [0])]
    starts, offsets = [-np.inf], [steps[0][1]]
    for (low, before), (high, after) in pairwise(steps):
        if before != after:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if _offset(rules, middle) == before else (low, middle)
            starts.append(high)
            offsets.append(after)
    return np.array(starts), np.array(offsets)


def local_seconds(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return what the zone's clocks show at these instants, as seconds since 1970."""
    if not zone:
        return seconds
    starts, offsets = clock_changes(zone)
    return seconds + offsets[starts.searchsorted(seconds, "right") - 1]


def zone_of_offsets(seconds: np.ndarray, offsets: np.ndarray) -> str:
    """Name a zone that has these offsets at these instants, as summer time needs. If none has, it is UTC."""
    if (offsets == offsets[0]).all():
        hours, minutes = divmod(round(abs(offsets[0]) / 60), 60)
        return f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    order = seconds.argsort()
    seconds, offsets = seconds[order].clip(_SPAN.start, _SPAN.stop), offsets[order]
    changes = np.flatnonzero(np.diff(offsets))[:100]
    edges = [*changes, *changes + 1]
    known = available_timezones() - {"localtime"}
    for zone in (*filter(known.__contains__, _BEST_KNOWN), *sorted(known)):
        fits_edges = all(_offset(ZoneInfo(zone), seconds[edge]) == offsets[edge] for edge in edges)
        if fits_edges and (local_seconds(seconds, zone) == seconds + offsets).all():
            return zone
    return "UTC"
