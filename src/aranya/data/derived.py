"""Features computed from the input columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from aranya import _core
from aranya.data.zones import local_seconds

CALENDAR_PARTS = ("month", "day of month", "day of year", "weekday", "hour of day")
_DAY = 86_400


@dataclass(frozen=True)
class CalendarPart:
    """A part of a date column, on the clocks of `zone`. Monday is weekday 0, and the hour has a fraction."""

    source: int
    part: str
    zone: str = ""

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[self.source]}"

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        seconds = local_seconds(inputs[:, self.source].astype(np.float64), self.zone)
        known = np.abs(seconds) < 2.0**53
        days, seconds = np.divmod(np.where(known, seconds, 0), _DAY)
        dates = days.astype("datetime64[D]")
        values: np.ndarray
        if self.part == "hour of day":
            values = seconds / 3600
        elif self.part == "weekday":
            values = (days + 3) % 7
        elif self.part == "month":
            values = dates.astype("datetime64[M]").astype(np.int64) % 12 + 1
        else:
            start = dates.astype("datetime64[M]" if self.part == "day of month" else "datetime64[Y]")
            values = (dates - start).astype(np.int64) + 1
        return np.where(known, values, np.nan)


@dataclass(frozen=True, eq=False)
class LevelStatistic:
    """A number for each level of a category column, or each combination of several columns' levels."""

    sources: tuple[int, ...]
    level_counts: tuple[int, ...]
    label: str
    keys: np.ndarray  # sorted; see `combine_levels`
    values: np.ndarray
    default: float  # for the combinations that are not listed

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.label} by {' and '.join(names[source] for source in self.sources)}"

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        keys = combine_levels(inputs, self.sources, self.level_counts)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], self.default)


def combine_levels(inputs: np.ndarray, sources: Sequence[int], level_counts: Sequence[int]) -> np.ndarray:
    """Read the columns' codes as the digits of one number. A gap is the digit after a column's last level."""
    keys = np.zeros(len(inputs), np.int64)
    for source, count in zip(sources, level_counts, strict=True):
        keys = keys * (count + 1) + np.fmin(inputs[:, source], count).astype(np.int64)
    return keys


Derived: TypeAlias = CalendarPart | LevelStatistic


class Deriver:
    """Computes many features at once. Statistics with the same keys share one lookup."""

    def __init__(self, features: Sequence[Derived], n_columns: int) -> None:
        self._parts = [(place, own) for place, own in enumerate(features) if isinstance(own, CalendarPart)]
        tables: defaultdict[object, dict[int, LevelStatistic]] = defaultdict(dict)
        for place, own in enumerate(features):
            if isinstance(own, LevelStatistic):
                tables[own.sources, own.keys.tobytes()][place] = own
        self._levels = _core.LevelLookup(n_columns, len(features))
        for table in tables.values():
            values = np.column_stack([np.append(own.values, own.default) for own in table.values()])
            self._levels.add_table(table[min(table)], values, list(table))

    def fill(self, inputs: np.ndarray, features: np.ndarray) -> None:
        """Write each feature to its column of `features`, which is in Fortran order."""
        for place, part in self._parts:
            features[:, place] = part.compute(inputs)
        self._levels.fill(inputs, features.T)
