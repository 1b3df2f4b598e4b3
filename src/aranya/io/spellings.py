"""Turns text into numbers and dates, in a given spelling. A cell that doesn't fit becomes null."""

import re
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from aranya.io.delimited import connect
from aranya.io.layout import DateOrder, DecimalMark

_GROUPING = {".": "[, '’]", ",": "[. '’]"}
_PARTS = (
    r"^(?P<open>\(?)(?P<sign>[-+]?)(?P<before>\p{Sc}?) ?(?P<inner_sign>-?)"
    r"(?P<digits>(?:[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"
    r"(?P<minus>-?)(?P<after> ?[%\p{Sc}]|(?: ?°| )\pL[\pL/23]{0,7}|)(?P<close>\)?)$"
)
_CLOCK = r"^(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# %y comes first, since %Y would take 24 for the year 24.
_PLAIN_DATES = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%d-%b-%y"]
_PLAIN_DATES += ["%d-%b-%Y", "%b %d, %y", "%b %d, %Y", "%B %d, %y", "%B %d, %Y", "%b %d %y", "%b %d %Y", "%B %d %Y"]
_ORDERED_DATES = {
    "dmy": ("%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%y", "%d-%m-%Y"),
    "mdy": ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"),
    "ymd": ("%y-%m-%d",),
}
_RARE_DATES = {"dmy": (), "mdy": ("%m.%d.%y", "%m.%d.%Y"), "ymd": ("%y/%m/%d", "%y.%m.%d")}
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?$"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?( |$)"
_NAMED_MONTH = r"^(\d\d?[ -]\pL{3,9}[ -]|\pL{3,9} \d\d?,? )(\d\d|\d{4})( |$)"
_YEAR_LAST = r"^(\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d)( |$)"


def distinct(cells: Any) -> tuple[pa.Array, pa.Array]:
    """Return the distinct values, and each cell's index among them."""
    encoded = pc.dictionary_encode(cells)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary, encoded.indices


def only(cells: Any, keep: Any) -> Any:
    return pc.if_else(keep, cells, pa.scalar(None, cells.type))


def count_true(flags: Any) -> int:
    return pc.sum(flags, min_count=0).as_py()


def plain_numbers(text: Any) -> Any:
    """Return the numbers if every cell is one as a program writes it, and otherwise None."""
    try:
        text[:64].cast(pa.float64())  # a cast goes on to the end even when it has failed
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: Any, decimal: DecimalMark) -> tuple[pa.Array, pa.Array]:
    """Return the values, and the currency or unit beside each. 5% is 0.05, with no unit."""
    values, codes = distinct(text)
    parts = pc.extract_regex(pc.replace_substring(pc.utf8_normalize(values, "NFKC"), "−", "-"), _PARTS)
    opened, sign, before, inner_sign, digits, minus, after, closed = parts.flatten()
    point, group = re.escape(decimal), _GROUPING[decimal]
    whole = rf"\d*|[1-9]\d{{0,2}}({group}\d{{3}})+" + (r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else "")
    fits = pc.match_substring_regex(digits, rf"(?i)^(({whole})({point}\d*)?(e[-+]?\d+)?|inf(inity)?)$")
    signs = pc.binary_join_element_wise(opened, sign, inner_sign, minus, closed, "")
    fits = pc.and_(fits, pc.is_in(signs, pa.array(["", "+", "-", "()"])))
    digits = pc.replace_substring(pc.replace_substring_regex(only(digits, fits), group, ""), ",", ".")
    numbers = digits.cast(pa.float64())
    numbers = pc.if_else(pc.is_in(signs, pa.array(["-", "()"])), pc.negate(numbers), numbers)
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))
    is_percent = pc.equal(units, "%")
    numbers = pc.if_else(is_percent, pc.divide(numbers, 100.0), numbers)
    return numbers.take(codes), only(pc.if_else(is_percent, "", units), fits).take(codes)


def clock_seconds(text: Any) -> Any:
    """Return the seconds if every cell is a time such as 14:30 or 1:02:03.5, and otherwise None."""
    for part in (text[:64], text):
        if (parts := pc.extract_regex(part, _CLOCK)).null_count > part.null_count:
            return None
    hours, minutes, seconds = (pc.utf8_lpad(field, 1, "0").cast(pa.float64()) for field in parts.flatten())
    return pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)


def look_like_dates(text: Any) -> Any:
    return pc.match_substring_regex(text, "|".join((_ISO, _YEAR_FIRST, _NAMED_MONTH, _YEAR_LAST)))


def need_date_order(text: Any) -> Any:
    return pc.match_substring_regex(text, _YEAR_LAST)


def parse_dates(text: Any, order: DateOrder | None, *, is_given: bool = False) -> pa.Array:
    """Return instants, in UTC unless a cell has an offset. Rare spellings are only read if `order` was given."""
    values, codes = distinct(text)
    ordered = (*_ORDERED_DATES[order], *(_RARE_DATES[order] if is_given else ())) if order else ("%Y-%m-%d",)
    cells = pa.table(
        {
            "iso": only(values, pc.match_substring_regex(values, _ISO)),
            "plain": only(values, pc.match_substring_regex(values, f"{_YEAR_FIRST}|{_NAMED_MONTH}")),
            "ordered": only(values, need_date_order(values)),
        }
    )
    formats = [[date + time for time in _TIMES for date in dates] for dates in (_PLAIN_DATES, ordered)]
    instants = (
        "coalesce(try_cast(iso AS TIMESTAMPTZ)::TIMESTAMP, "
        f"try_strptime(plain, {formats[0]}), try_strptime(ordered, {formats[1]}))"
    )
    return _database().from_arrow(cells).project(instants).to_arrow_table().column(0).combine_chunks().take(codes)


def serial_dates(numbers: Any) -> Any:
    """Read days since 30 December 1899, as spreadsheets count them, where that gives the years 1927 to 2099."""
    days = numbers.cast(pa.float64())
    days = only(days, pc.and_(pc.greater_equal(days, 10_000), pc.less(days, 73_051)))
    return pc.round(pc.multiply(pc.subtract(days, 25_569), 86_400)).cast(pa.int64()).cast(pa.timestamp("s"))


@cache
def _database() -> Any:
    return connect()
