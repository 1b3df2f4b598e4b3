"""The one rule for what a column of text is: booleans, numbers, dates, categories, or a mistake."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.cells import Kind
from aranya.data.dates import (
    Stamps,
    Times,
    as_date,
    day_fields,
    last_short_year,
    may_be_compact_dates,
    needs_order,
    plain_dates,
)
from aranya.data.levels import BOOLEANS
from aranya.data.spellings import (
    ascii_digits,
    clock_seconds,
    count_minutes,
    count_true,
    distinct,
    first_with_raised_digit,
    have_magnitudes,
    look_like_clocks,
    only,
    parse_numbers,
    plain_numbers,
    with_exponents,
)
from aranya.data.zones import shifts_to_keep_hours, zone_of_offsets

MISSING_TEXT = ("", "NA", "N/A", "n/a", "?", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These may be a category's name, but never a number or a date.
_MISSING_VALUE = ["na", "n/a", "n.a.", "nan", "nat", "null", "none", "-", "--", "–", "—", ".", "#n/a", "#div/0!"]
_MISSING_VALUE += ["#value!", "#ref!", "#num!", "#name?", "#null!"]
_BOOLEAN_SPELLINGS = {**BOOLEANS, "t": True, "f": False, "yes": True, "no": False}
_BOOLEAN_SPELLINGS |= {"1": True, "0": False, "1.0": True, "0.0": False}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_PLURALS = {"number": "numbers", "datetime": "dates", "boolean": "true or false"}
_CODE = r"^[A-Z][A-Z./ -]*\d[\dA-Z./ -]*$|^\d+[A-Z][\dA-Z]*$|^\d+(\.\d+){2,}$"  # V57, 85123A, 1.4.2
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_SAMPLE = 2000
_MANY = 20  # distinct values, past which a column loses much by being read as categories
_FORMAT_1_LAST_YEAR = 2068


@dataclass(frozen=True)
class Reading:
    """A column as it was read, and what a user should know about that."""

    kind: Kind
    values: Any = None
    remark: str = ""


class TextColumn:
    """Reads Arrow text from a table in memory. A subclass adds what a file and its options can tell.

    `spelling` has what is settled, and gains what these cells settle: "decimal", "unit", "magnitudes" (K, M and B),
    "largest_fraction" (of a column of percentages), "clock", "date_order", "last_year" and "offsets" (each time keeps
    its local hour). `place` says where a cell is, and `counts` how many rows each stands for, if not one.
    """

    is_typed = True  # whether the table could have held numbers, so that digits are text by choice
    is_one_document = False  # whether cells that a model is given may settle each other's spelling, as in a file
    missing: Sequence[str] = ()  # more cells that mark a missing value
    given_decimal: str | None = None
    given_order: str | None = None
    advice: ClassVar[Mapping[str, str]] = {
        "stray": "Mend that cell, or make it a missing value",
        "labels": "If the cells are labels, give the column a categorical type",
        "mixed": "convert it, or give it a categorical type",
        "order": "Convert the column to dates, or write them as in 2025-04-03",
    }

    def __init__(
        self, name: str, cells: Any, place: Callable[[int], str], spelling: dict[str, str], counts: Any = None
    ) -> None:
        self.name = name
        self.place = place
        self.spelling = spelling
        self.learned: Mapping[str, str] = {}  # the training rows' spelling, where it only settles what is left open
        self._cells = pc.utf8_trim_whitespace(cells)
        self._counts = counts
        self.text = with_nulls(self._cells, self.missing)

    def remark(self, text: str, *, is_minor: bool = False) -> None:
        if not is_minor:
            warnings.warn(f"{text[0].upper()}{text[1:]}.", stacklevel=2)

    def open_decimal(self, cell: str) -> str:
        """Return the decimal mark, where all that have one are like `cell`: 1.234 or 1,234."""
        return "."

    def infer(self) -> Reading:
        """Read the cells as the kind that they suggest. Categories come with no values."""
        filled = self.text.drop_null()
        if not len(filled):
            return Reading("category") if self.is_typed else Reading("number", plain_numbers(self.text))
        if _all(filled, lambda cells: pc.is_in(pc.ascii_lower(cells), pa.array(BOOLEANS))):
            return Reading("boolean", self._booleans())
        if _all(filled, pc.ascii_is_decimal) or _all(filled, pc.utf8_is_decimal):
            return self._infer_from_digits(filled)
        if plain_numbers(filled) is not None:
            self._remark_on_trailing_zeros(filled)
            return self._unless_mixed("number", self._numbers(is_new=True))
        sample, rows = self._sample()

        def are_most(fits: Any) -> bool:
            fits = np.asarray(fits, bool)
            return rows[fits].sum() > rows.sum() / 2 or fits.sum() > max(_MANY, len(fits) / 2)

        if are_most(Stamps(sample).look_like_dates()):
            return self._unless_mixed("datetime", self._dates(is_new=True))
        if are_most(look_like_clocks(sample)):
            return self._unless_mixed("number", self._clocks(is_new=True))
        if has_magnitudes := have_magnitudes(sample):
            sample = with_exponents(sample)
        if not any(are_most(parse_numbers(sample, mark)[0].is_valid()) for mark in ".,"):
            return Reading("category")
        if has_magnitudes:
            self.spelling["magnitudes"] = "suffixes"
        return self._unless_mixed("number", self._numbers(is_new=True))

    def _infer_from_digits(self, filled: Any) -> Reading:
        if may_be_compact_dates(self.name, pc.unique(_spread(filled, _SAMPLE))):
            return self._unless_mixed("datetime", self._dates(is_new=True))
        # A marker such as "?" is reason enough for numbers to have been left as text.
        is_text_by_choice = self.is_typed and count_true(pc.not_equal(self._cells, "")) == len(filled)
        if is_text_by_choice and not self._are_like_amounts(filled):
            return Reading("category", remark="digits stored as text")
        digits = filled if _all(filled, pc.ascii_is_decimal) else ascii_digits(pc.unique(filled))
        if pc.any(pc.match_substring_regex(digits, r"^0\d|^\d{16}")).as_py():
            return Reading("category", remark="codes, with leading zeros or many digits")
        return self._unless_mixed("number", self._numbers(is_new=True))

    def _are_like_amounts(self, digits: Any) -> bool:
        """Codes recur, or all have one width."""
        widths = pc.min_max(pc.utf8_length(digits))
        if widths["min"] == widths["max"]:
            return False
        return pc.count_distinct(digits).as_py() > max(_MANY, self._rows(self.text.is_valid()) / 2)

    def _remark_on_trailing_zeros(self, numbers: Any) -> None:
        """Diagnoses and versions may differ in nothing else."""
        cells = pc.unique(_spread(numbers, _SAMPLE))
        values = cells.cast(pa.float64()).to_numpy()
        if len(np.unique(values)) == len(values):
            return
        spellings: dict[float, str] = {}
        for cell, value in zip(cells.to_pylist(), values.tolist(), strict=True):
            first = spellings.setdefault(value, cell) if "." in cell else cell
            if first != cell and first.rstrip("0") == cell.rstrip("0"):
                way_out = self.advice["labels"].format(name=self.name)
                self.remark(f"read {first!r} and {cell!r} in column {self.name!r} as the same number. {way_out}")
                return

    def read(self, kind: Kind, zone: str | None = "") -> Any:
        """Read the cells as a model's column. Dates with a `zone` of None are read as format 1 had it."""
        if kind == "datetime":
            if zone is None:
                self.spelling.setdefault("last_year", str(_FORMAT_1_LAST_YEAR))
            values = self._dates(zone)
        elif kind == "boolean":
            values = self._booleans()
            if values.null_count > self.text.null_count and self.is_typed and (numbers := plain_numbers(self.text)):
                return numbers
        else:
            values = self._numbers()
            if values.null_count > self.text.null_count:
                truths = pc.index_in(pc.ascii_lower(self.text), pa.array(["false", "true"])).cast(pa.float64())
                values = pc.coalesce(values, self._clocks(), truths if self.is_typed else values)
        return self.checked(kind, values)

    def checked(self, kind: Kind, values: Any) -> Any:
        if values.null_count > self.text.null_count:
            unit = "%" if self._settled("largest_fraction") else self._settled("unit")
            trained = f" In training, its unit was {unit!r}." if unit else ""
            raise ValueError(f"{self._first_stray(kind, values)}{trained} {self.advice['stray']}.")
        return values

    def where(self, cell: str) -> str:
        return self.place(pc.index(self.text, cell).as_py())

    def _settled(self, aspect: str) -> str | None:
        return self.spelling.get(aspect) or self.learned.get(aspect)

    def _rows(self, flags: Any) -> int:
        return count_true(flags) if self._counts is None else int(self._counts[np.asarray(flags)].sum())

    def _sample(self) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct cells among some evenly spread rows, and how many of those rows each has."""
        ends = np.cumsum(np.asarray(self.text.is_valid()) * (1 if self._counts is None else self._counts))
        cells, codes = distinct(
            _at(self.text, ends.searchsorted(np.arange(0, ends[-1], ends[-1] // _SAMPLE + 1), "right"))
        )
        return cells, np.bincount(codes)

    def _unless_mixed(self, kind: Kind, values: Any) -> Reading:
        """Cells that don't fit are mistakes, unless they are names like the others: 1, 2, 3+, or 401, V57, E909."""
        if values.null_count == self.text.null_count:
            return Reading(kind, values, self._describe_spelling())
        is_stray = pc.and_(self.text.is_valid(), values.is_null())
        strays = self._rows(is_stray)
        filled = self._rows(self.text.is_valid())
        words = pc.unique(self.text.filter(is_stray))
        fitting = pc.unique(self.text.filter(values.is_valid()))
        are_few = strays <= max(1, filled / 100) or (strays <= max(3, filled / 10) and len(fitting) >= 10)
        are_codes = count_true(pc.match_substring_regex(words, _CODE)) > max(5, len(words) / 2)
        are_codes |= self.is_typed and len(fitting) < _MANY and _all(fitting, pc.ascii_is_decimal)
        found = self._first_stray(kind, values)
        if (are_few or len(fitting) >= max(_MANY, 2 * len(words))) and not are_codes:
            raise ValueError(f"{found} {self.advice['stray']}. {self.advice['labels'].format(name=self.name)}.")
        self.spelling.clear()
        self.remark(
            f"{found} With {strays} such cells, it was read as categories ({self.advice['mixed']})",
            is_minor=are_codes or len(fitting) + len(words) < _MANY,
        )
        return Reading("category", remark=f"{_PLURALS[kind]} mixed with text")

    def _first_stray(self, kind: Kind, values: Any) -> str:
        row = pc.index(pc.and_(self.text.is_valid(), values.is_null()), True).as_py()
        cell = self.text[row].as_py()[:60]
        return f"Column {self.name!r} should hold {_PLURALS[kind]}, but {self.place(row)} has {cell!r}."

    def _describe_spelling(self) -> str:
        spelling = self.spelling
        parts = ["decimal comma"] if spelling.get("decimal") == "," else []
        parts += [f"in {spelling['unit']}"] if "unit" in spelling else []
        parts += ["percentages, as fractions"] if "largest_fraction" in spelling else []
        parts += ["K, M and B as thousands, millions and billions"] if "magnitudes" in spelling else []
        if "clock" in spelling:
            parts += ["minutes and seconds, in seconds" if spelling["clock"] == "minutes" else "times, in seconds"]
        return ", ".join(parts + ([_ORDERS[spelling["date_order"]]] if "date_order" in spelling else []))

    def _booleans(self) -> Any:
        places = pc.index_in(pc.ascii_lower(self.text), pa.array(_BOOLEAN_SPELLINGS))
        return pa.array(_BOOLEAN_SPELLINGS.values()).take(places)

    def _clocks(self, *, is_new: bool = False) -> Any:
        cells, codes = distinct(self.text)
        if not (clock := self._settled("clock")):
            may_tell = is_new or self.is_one_document
            clock = "minutes" if may_tell and count_minutes(cells, beside_hours=not is_new) else "hours"
            self.spelling["clock"] = clock
        return clock_seconds(cells, in_minutes=clock == "minutes").take(codes)

    def _numbers(self, *, is_new: bool = False) -> Any:
        text = with_exponents(self.text) if self._settled("magnitudes") else self.text
        if is_new or self.is_one_document:
            self._settle_decimal(text)
        decimal = self.spelling.get("decimal", ".")
        is_percent = bool(self._settled("largest_fraction"))
        if decimal == "." and not is_percent and (plain := plain_numbers(text)) is not None:
            return plain
        cells, codes = distinct(text)
        values, units = parse_numbers(cells, decimal)
        if "decimal" not in self.spelling and not (is_new or self.is_one_document) and values.null_count:
            values, units = self._with_decimal_commas(cells, values, units)
        if cell := first_with_raised_digit(cells.filter(values.is_valid())):
            raise ValueError(
                f"Column {self.name!r} should hold numbers, but {self.where(cell)} has {cell!r}, with a raised or "
                "lowered digit. Write a power of ten as in 1e5, and take out the marks of footnotes."
            )
        return only(values, self._have_the_unit(values, units, is_new)).take(codes)

    def _settle_decimal(self, text: Any) -> None:
        if self.given_decimal:
            self.spelling["decimal"] = self.given_decimal
        elif "decimal" not in self.spelling and len(marked := with_marks(text)):
            if mark := evident_decimal(marked):
                self.spelling["decimal"] = mark
            elif len(numbers := marked.filter(parse_numbers(marked, ".")[0].is_valid())):
                self.spelling["decimal"] = self.open_decimal(numbers[0].as_py())

    def _with_decimal_commas(self, cells: pa.Array, values: pa.Array, units: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Read with a decimal comma the cells that are no numbers otherwise. The others stay as they are alone."""
        comma_values, comma_units = parse_numbers(cells, ",")
        needing_comma = cells.filter(pc.and_(values.is_null(), comma_values.is_valid()))
        in_doubt = cells.filter(pc.not_equal(values, comma_values))
        if len(needing_comma) and len(in_doubt):
            self.remark(
                f"column {self.name!r} has {needing_comma[0].as_py()!r}, with a decimal comma, and "
                f"{in_doubt[0].as_py()!r}, where a point is taken for the decimal mark. Convert the column to numbers"
            )
        return pc.coalesce(values, comma_values), pc.coalesce(units, comma_units)

    def _have_the_unit(self, values: pa.Array, units: pa.Array, is_new: bool) -> Any:
        """A cell may leave out the column's unit, but not its %, without which 12.5 is a hundred times as much."""
        is_percent = pc.equal(units, "%")
        if not (is_new or self._settled("largest_fraction")):
            units = pc.if_else(is_percent, "", units)
        unit = "%" if self._settled("largest_fraction") else self._settled("unit")
        unit = unit or self._find_unit(values, units, is_new)
        is_plain_zero = pc.and_(pc.equal(values, 0), pc.is_in(units, pa.array(["", "%"])))
        if unit != "%":
            if unit and not self._settled("unit"):
                self.spelling["unit"] = unit
            return pc.or_(pc.is_in(units, pa.array(["", unit])), is_plain_zero)
        if is_new:
            fractions = values.filter(pc.and_(is_percent, pc.is_finite(values)))
            self.spelling["largest_fraction"] = repr(pc.max(pc.abs(fractions)).as_py() or 1.0)
        return pc.or_(is_percent, is_plain_zero)

    def _find_unit(self, values: Any, units: Any, is_new: bool) -> str:
        """A currency is the column's, and so is a unit that most amounts have. "3 million" is not to be read as 3."""
        found = pc.value_counts(units.filter(pc.or_(pc.not_equal(values, 0), pc.not_equal(units, ""))))
        counts = Counter(dict(zip(*(part.to_pylist() for part in found.flatten()), strict=True)))
        for rank, (unit, _) in enumerate(counts.most_common()):
            if unit and ((is_new and not rank) or unicodedata.category(unit[-1]) == "Sc"):
                if not is_new:
                    self.remark(f"dropped the {unit!r} in column {self.name!r}, which had no unit in training")
                return unit
        return ""

    def _dates(self, zone: str | None = "", *, is_new: bool = False) -> Any:
        """`zone` is that of the model's column. If it is None, times with and without a zone may mix."""
        if (plain := plain_dates(self.text)) is not None:
            return plain
        cells, codes = distinct(self.text)
        stamps = Stamps(cells)
        times = stamps.read(self._days(stamps, is_new))
        known = ~np.isnat(times.instants)
        zoned = known & ~np.isnan(times.offsets)
        if not zoned.any():
            return pa.array(times.instants).take(codes)
        if (known != zoned).any() and zone is not None:
            first, second = (cells[flags.argmax()].as_py() for flags in (zoned, known != zoned))
            raise ValueError(
                f"Column {self.name!r} has a time zone in {self.where(first)} ({first!r}), but none in "
                f"{self.where(second)} ({second!r}). Give every time a zone, or none."
            )
        if is_new:
            zone = stamps.named_zone or zone_of_offsets(_seconds(times)[zoned], times.offsets[zoned])
            if times.is_local.any() and not stamps.named_zone:
                self.spelling["offsets"] = "local"
        instants = times.instants
        if zone and self._settled("offsets"):
            shifts = shifts_to_keep_hours(_seconds(times), np.where(times.is_local, times.offsets, np.nan), zone)
            instants = instants + shifts.astype("timedelta64[s]")
        return pa.array(instants).cast(pa.timestamp("us", zone if is_new else "UTC")).take(codes)

    def _days(self, stamps: Stamps, is_new: bool) -> list[date | None]:
        if "date_order" not in self.spelling and (unordered := list(filter(needs_order, stamps.days))):
            self.spelling["date_order"] = self.given_order or self._find_order(stamps, unordered)
        order = self.spelling.get("date_order")
        all_fields = [day_fields(day, order, is_given=bool(self.given_order) or not is_new) for day in stamps.days]
        years = {int(fields[0]) for fields in all_fields if fields and len(fields[0]) <= 2 and as_date(fields, 2000)}
        last_year = self._last_year(years, is_new)
        return [as_date(fields, last_year) for fields in all_fields]

    def _last_year(self, years: set[int], is_new: bool) -> int:
        if last := self._settled("last_year"):
            return int(last)
        last_year = last_short_year(years if is_new or self.is_one_document else ())
        if years:
            self.spelling["last_year"] = str(last_year)
            self.remark(f"took the two-digit years in column {self.name!r} for {last_year - 99} to {last_year}")
        return last_year

    def _find_order(self, stamps: Stamps, days: list[str]) -> str:
        readings = {order: [as_date(day_fields(day, order), 2000) for day in days] for order in _ORDERS}
        fewest_failures = min(dates.count(None) for dates in readings.values())
        orders = [order for order, dates in readings.items() if dates.count(None) == fewest_failures]
        by_day = zip(days, *map(readings.__getitem__, orders), strict=True)
        differing = next((day for day, *dates in by_day if len(set(dates) - {None}) > 1), None)
        if differing is None or fewest_failures > len(days) / 2:
            return orders[0]
        cell = stamps.first_with(differing)
        if (order := self.learned.get("date_order", "")) in orders:
            self.remark(f"read {cell!r} in column {self.name!r} {_ORDERS[order]}, as in training (see --date-order)")
            return order
        way_out = self.advice["order"].format(orders=" or ".join(orders))
        raise ValueError(
            f"Column {self.name!r} has dates such as {cell!r} in {self.where(cell)}, which may be "
            f"{' or '.join(map(_ORDERS.__getitem__, orders))}. {way_out}."
        )


def with_nulls(text: Any, missing: Sequence[str]) -> Any:
    """Make null the missing values in the trimmed text of numbers or dates."""
    markers = [marker.lower() for marker in (*MISSING_TEXT, *_MISSING_VALUE, *missing)]
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(markers, pa.string()))
    return only(text, pc.invert(is_missing)) if pc.any(is_missing).as_py() else text


def with_marks(text: Any) -> pa.Array:
    """Some of the distinct cells that have a point or a comma."""
    marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    return pc.unique(marked[:_SAMPLE])


def evident_decimal(marked: pa.Array) -> str | None:
    """The decimal mark that makes numbers of most of the cells, and of more than the other mark does."""
    if plain_numbers(marked) is not None:  # the usual case, which needs none of the slow patterns
        return None if _all(marked, lambda cells: pc.match_substring_regex(cells, _THOUSANDS)) else "."
    with_point, with_comma = (count_true(parse_numbers(marked, mark)[0].is_valid()) for mark in ".,")
    if with_point == with_comma or max(with_point, with_comma) <= len(marked) / 2:
        return None
    return "." if with_point > with_comma else ","


def _seconds(times: Times) -> np.ndarray:
    return times.instants.astype(np.int64) // 10**6


def _spread(cells: Any, count: int) -> Any:
    """Return at most `count` cells, evenly spread."""
    return cells if len(cells) <= count else _at(cells, np.arange(0, len(cells), len(cells) // count + 1))


def _at(cells: Any, places: np.ndarray) -> Any:
    """As `cells.take(places)`, which would join all chunks first, and fail on over 2 GB of text."""
    distinct_places, order = np.unique(places, return_inverse=True)
    keep = np.zeros(len(cells), bool)
    keep[distinct_places] = True
    return cells.filter(keep).take(order)


def _all(cells: Any, test: Callable[[Any], Any]) -> bool:
    return all(count_true(test(part)) == len(part) for part in (cells[:64], cells))
