"""The parts of a date as features: its month, its weekday and so on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aranya.data.calendar import CALENDAR_PARTS, DAY, LATEST, part_of_date
from aranya.data.column import Column
from aranya.data.expression import Columns, Expression, PartOfDate
from aranya.data.feature import Filler
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.zones import local_seconds
from aranya.transforms.fitting import Proposed

_ROWS_TO_TRY_FIRST = 500
_ROWS_WORTH_A_TABLE = 500
_VALUE_NAMES = {
    "month": (1, ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")),
    "weekday": (0, ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")),
}


@dataclass(frozen=True)
class CalendarPart(Proposed):
    """A part of a date column, on the clocks of `zone`."""

    source: int
    part: str
    zone: str = ""

    tag = "calendar part"
    stored = "source part zone"

    @classmethod
    def propose(
        cls, rows: Rows, schema: Schema, excluded: Collection[int], calendar_parts: Sequence[str]
    ) -> Iterator[Self]:
        """Yield those parts of each date that aren't the same in all rows."""

        def varies(feature: "CalendarPart", inputs: np.ndarray) -> bool:
            values = feature.compute(inputs)
            extremes = np.fmax.reduce([values, -values], axis=1, initial=-np.inf)
            rows.communicator.max_in_place(extremes)
            return bool(extremes[0] > -extremes[1])

        for date in sorted(set(schema.of_kind("datetime")).difference(excluded)):
            few_rows = rows.features[:: len(rows) // _ROWS_TO_TRY_FIRST + 1]
            for part in calendar_parts:
                feature = cls(date, part, schema.columns[date].zone or "")
                if varies(feature, few_rows) or varies(feature, rows.features):
                    yield feature

    @property
    def sources(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.source,)

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[self.source]}"

    def suits(self, columns: Sequence[Column]) -> bool:
        return columns[0].kind == "datetime" and self.part in CALENDAR_PARTS and isinstance(self.zone, str)

    def expression(self) -> Expression:
        return PartOfDate(Columns(self.sources), self.part, self.zone)

    @classmethod
    def filler(cls, features: dict[int, Self], n_columns: int, n_derived: int) -> Filler:
        """The parts of one column share its local times."""
        by_column: defaultdict[tuple[int, str], dict[int, str]] = defaultdict(dict)
        for place, feature in features.items():
            by_column[feature.source, feature.zone][place] = feature.part

        def fill(inputs: np.ndarray, derived: np.ndarray) -> None:
            for (source, zone), parts in by_column.items():
                seconds = local_seconds(inputs[:, source].astype(np.float64), zone)
                for place, values in zip(parts, _parts_of_times(seconds, parts.values()), strict=True):
                    derived[:, place] = values

        return fill

    def is_season_of(self, column: int) -> bool:
        return column == self.source and self.part in ("month", "day of month", "day of year")

    @property
    def value_names(self) -> tuple[int, tuple[str, ...]] | None:
        return _VALUE_NAMES.get(self.part)

    def mention(self, names: Sequence[str]) -> None:
        return None

    @classmethod
    def remark(cls, features: Sequence[Self], partners: str) -> str:
        return f", and also its {', '.join(feature.part for feature in features)}"


def _parts_of_times(seconds: np.ndarray, parts: Iterable[str]) -> Iterator[np.ndarray]:
    """Yield each part of some local times. If rows outnumber days, the parts of a day are worked out once for it."""
    midnights = None
    if len(seconds) > _ROWS_WORTH_A_TABLE:
        days = np.floor(seconds / DAY)
        first = np.fmin.reduce(days)
        last = np.fmax.reduce(days)
        if max(-first, last) < LATEST / DAY - 1 and last - first < len(days) / 2:
            midnights = np.append(np.arange(first, last + 1) * DAY, np.nan)
            places = np.fmin(days - first, len(midnights) - 1).astype(np.intp)
    for part in parts:
        if midnights is None or part == "hour of day":
            yield part_of_date(seconds, part, "")
        else:
            yield part_of_date(midnights, part, "")[places]
