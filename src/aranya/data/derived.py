"""Features computed from the input columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

CALENDAR_PARTS = ("month", "day of month", "day of year", "weekday", "hour of day")
_DAY = 86_400
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class CalendarPart:
    """A part of a date column, in UTC. Monday is weekday 0, and the hour has a fraction."""

    source: int
    part: str

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[self.source]}"

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        seconds = inputs[:, self.source].astype(np.float64)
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
    """Computes many features at once. A few calls look up all the statistics, so a single row is quick too."""

    def __init__(self, features: Sequence[Derived]) -> None:
        self._parts = [(place, own) for place, own in enumerate(features) if isinstance(own, CalendarPart)]
        self._places = [place for place, own in enumerate(features) if isinstance(own, LevelStatistic)]
        statistics = [own for own in features if isinstance(own, LevelStatistic)]
        if not statistics:
            return
        # Statistics with the same keys share a table. The tables lie one after another, in ranges of keys of their own.
        numbers: dict[tuple[tuple[int, ...], bytes], int] = {}
        self._table_of = np.array([numbers.setdefault((s.sources, s.keys.tobytes()), len(numbers)) for s in statistics])
        tables = [statistics[first] for first in np.unique(self._table_of, return_index=True)[1]]
        widest = max(len(table.sources) for table in tables)
        padded = [(*[(0, 0)] * (widest - len(t.sources)), *zip(t.sources, t.level_counts, strict=True)) for t in tables]
        self._digits = np.array(padded).transpose(1, 2, 0)  # for each digit, every table's source and level count
        self._offsets = np.cumsum([0, *(math.prod(count + 1 for count in table.level_counts) for table in tables)])
        self._keys = np.concatenate([table.keys + start for table, start in zip(tables, self._offsets, strict=False)])
        first_keys = np.cumsum([0, *(len(table.keys) for table in tables)])
        first_values = np.cumsum([0, *(len(own.values) for own in statistics)])
        self._values = np.concatenate([own.values for own in statistics], dtype=np.float64)
        self._shifts = (first_values[:-1] - first_keys[self._table_of])[:, None]
        self._defaults = np.array([[own.default] for own in statistics])

    def fill(self, inputs: np.ndarray, features: np.ndarray) -> None:
        for place, part in self._parts:
            features[:, place] = part.compute(inputs)
        for start in range(0, len(inputs) if self._places else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            features.T[self._places, rows] = self._look_up(inputs[rows].T)

    def _look_up(self, columns: np.ndarray) -> np.ndarray:
        """As `LevelStatistic.compute`, with a row per statistic."""
        keys: Any = 0
        for sources, counts in self._digits:
            digits = np.fmax(np.fmin(columns[sources], counts[:, None]), 0).astype(np.int64)
            keys = keys * (counts[:, None] + 1) + digits
        keys += self._offsets[:-1, None]
        places = self._keys.searchsorted(keys)
        is_listed = self._keys.take(places, mode="clip") == keys
        values = self._values.take(places[self._table_of] + self._shifts, mode="clip")
        return np.where(is_listed[self._table_of], values, self._defaults)
