"""The parts of a date as features: its month, its weekday and so on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aranya.data.calendar import CALENDAR_PARTS, part_of_date
from aranya.data.column import Column
from aranya.data.expression import Columns, Expression, PartOfDate
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.transforms.fitting import Proposed

_ROWS_TO_TRY_FIRST = 500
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

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        return part_of_date(inputs[:, self.source].astype(np.float64), self.part, self.zone)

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
