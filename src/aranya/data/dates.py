"""Turns text into dates. A cell that doesn't fit becomes null."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.spellings import as_number, day_hours, distinct, only

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_MONTHS |= {f"q{quarter + 1}": 3 * quarter + 1 for quarter in range(4)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[^\W\d]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"
_FULL_YEAR, _PERIOD = r"(?P<y>[12]\d{3})", rf"(?P<m>{'|'.join(_MONTHS)})\.?"
_PLAIN_FORMS = [
    re.compile(_WEEKDAY + form, re.IGNORECASE)
    for form in (
        r"(?P<y>\d{4})[-/.年](?P<m>\d\d?|[a-z]{3})[-/.月](?P<d>\d\d?)日?",
        rf"{_DAY}\.?[-/ ]{_MONTH},?[-/ ]{_YEAR}",
        rf"(?P<d>\d\d){_PERIOD}{_YEAR}",
        rf"{_MONTH}[- ]+{_DAY},?[- ]{_YEAR}",
        rf"{_FULL_YEAR}[-/m](?P<m>0[1-9]|1[0-2])",
        rf"(?P<m>0?[1-9]|1[0-2])[-/]{_FULL_YEAR}",
        rf"{_PERIOD},?[- ]{_FULL_YEAR}",
        rf"{_FULL_YEAR}[- ]?{_PERIOD}",
    )
]
# Fields whose order the cell doesn't tell. 1.2.24 is more likely a version.
_UNORDERED = re.compile(
    _WEEKDAY + r"(?!\d[-.]\d+[-.]\d\d$|\d+[-.]\d[-.]\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", re.I
)
_USUAL_MARKS = {"dmy": "/.-", "mdy": "/-", "ymd": "-"}
_STAMP = (
    r"(?is)^(?P<day>.*?)(?:(?:t|:|,? +|,? at | - )(?P<hours>[01]?\d|2[0-4]):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<offset_hours>[01]?\d|2[0-3]):?(?P<offset_minutes>[0-5]\d)?)?(?P<year> \d{4})?)?$"
)
_YEARS_AHEAD = 10


class Stamps:
    """Distinct cells, each split into its day, its time and its offset from UTC. Days are few, so Python reads them."""

    def __init__(self, cells: pa.Array) -> None:
        self._cells = cells
        day, hours, minutes, seconds, half, utc, sign, *offset, year = pc.extract_regex(cells, _STAMP).flatten()
        days, self._codes = distinct(pc.binary_join_element_wise(day, year, ""))
        self.days: list[str] = days.to_pylist()
        whole = day_hours(hours, half).to_numpy() * 3600 + as_number(minutes).to_numpy() * 60
        self._micros = (whole * 1e6 + np.floor(as_number(seconds).to_numpy() * 1e6 + 1e-4)).astype(np.int64)
        size = as_number(offset[0]).to_numpy() * 3600 + as_number(offset[1]).to_numpy() * 60
        has_zone = pc.not_equal(pc.binary_join_element_wise(utc, sign, ""), "")
        self._offsets = np.where(has_zone, np.where(pc.equal(sign, "-"), -size, size), np.nan)

    def look_like_dates(self) -> np.ndarray:
        if all(re.fullmatch(r"\d{4}[-/]\d\d", day) and int(day[5:]) == (int(day[:4]) + 1) % 100 for day in self.days):
            return np.zeros(len(self._cells), bool)  # seasons, such as 2011-12
        forms = (*_PLAIN_FORMS, _UNORDERED)
        return np.array([any(form.fullmatch(day) for form in forms) for day in self.days], bool)[self._codes]

    def first_with(self, day: str) -> str:
        return self._cells[pc.index(self._codes, self.days.index(day)).as_py()].as_py()

    def read(self, days: list[date | None]) -> tuple[pa.Array, np.ndarray]:
        """Return the instants, given the date of each of `self.days`, and the offsets, with NaN for none."""
        starts = np.array(days, "datetime64[us]")[self._codes]
        times, offsets = starts + self._micros.astype("timedelta64[us]"), self._offsets.copy()
        for place in np.flatnonzero(np.isnat(times)):
            with suppress(ValueError):  # the rarer forms of ISO 8601, such as 20240131T10
                time = datetime.fromisoformat(self._cells[place].as_py())
                times[place], offset = time.replace(tzinfo=None), time.utcoffset()
                offsets[place] = np.nan if offset is None else offset / timedelta(seconds=1)
        return pa.array(times - (np.nan_to_num(offsets) * 1e6).astype("timedelta64[us]")), offsets


def needs_order(day: str) -> bool:
    return _UNORDERED.fullmatch(day) is not None


def day_fields(day: str, order: str | None, *, is_given: bool = False) -> tuple[str, str, str] | None:
    """Return the year, month and day. Marks that are rare in `order` are only read if it was given."""
    for form in _PLAIN_FORMS:
        if match := form.fullmatch(day):
            return match["y"], match["m"], match.groupdict().get("d", "1")
    if order and (match := _UNORDERED.fullmatch(day)) and (is_given or match[2] in _USUAL_MARKS[order]):
        fields = dict(zip(order, match.group(1, 3, 4), strict=True))
        return fields["y"], fields["m"], fields["d"]
    return None


def as_date(fields: tuple[str, str, str] | None, last_year: int) -> date | None:
    """A two-digit year falls in the century that ends with `last_year`."""
    if fields is None:
        return None
    year, month, day = fields
    full_year = int(year) if len(year) > 2 else last_year - (last_year - int(year)) % 100
    try:
        return date(full_year, _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return None


def last_short_year(years: Iterable[int]) -> int:
    """Two-digit years are in the past. A column with none from 50 to 89 years ago may reach ten years ahead."""
    now = date.today().year
    return now if any(50 <= (now - year) % 100 < 100 - _YEARS_AHEAD for year in years) else now + _YEARS_AHEAD


def plain_dates(text: Any) -> Any:
    """Return the instants if every cell is ISO 8601 with no zone, and otherwise None."""
    try:
        text[:64].cast(pa.timestamp("us"))  # a cast goes on to the end even when it has failed
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None


def serial_dates(numbers: Any) -> Any:
    """Read days since 30 December 1899, as spreadsheets count them, where that gives the years 1927 to 2099."""
    days = numbers.cast(pa.float64())
    days = only(days, pc.and_(pc.greater_equal(days, 10_000), pc.less(days, 73_051)))
    return pc.round(pc.multiply(pc.subtract(days, 25_569), 86_400)).cast(pa.int64()).cast(pa.timestamp("s"))
