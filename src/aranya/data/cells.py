"""Reads one column into plain numbers or labels, whatever held it."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from itertools import compress
from numbers import Integral, Number
from typing import Any, ClassVar, Literal, TypeAlias
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_series

from aranya.data.zones import is_offset, zone_of_offsets

Kind: TypeAlias = Literal["number", "boolean", "datetime", "category"]
Level: TypeAlias = str | int | float | bool

_BOOLEANS = (bool, np.bool_)
_SORTS: dict[str, tuple[type, ...]] = {
    "text": (str, Enum, UUID),
    "dates": (date, np.datetime64),
    "durations": (timedelta, np.timedelta64),  # before numbers, since NumPy counts its durations as integers
    "numbers": (Number, np.bool_),
}


@dataclass(frozen=True)
class Numbers:
    """Floats, with NaN for missing values. Dates are seconds since 1970 in UTC."""

    values: np.ndarray
    kind: Kind = "number"
    exact: np.ndarray | None = None  # integers too long for floats to tell apart, in case they are categories
    zone: str | None = ""  # of dates; None if only some have one
    offsets: np.ndarray | None = None  # of dates in several zones: each one's fixed offset from UTC, or else NaN
    is_parsed: bool = False  # whether they were read from text in the model's own spelling


@dataclass(frozen=True)
class Labels:
    """Indices into `levels`, with -1 for missing values."""

    codes: np.ndarray
    levels: list[Level]
    declared: bool = True  # false for plain text, which may spell numbers or dates
    ordered: bool = False  # whether the column's type says that `levels` rise
    kind: ClassVar[Kind] = "category"

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.levels) + 1)[1:]

    def place(self, code: int) -> str:
        """Say where a level first is."""
        return f"row {np.argmax(self.codes == code)}"


Cells: TypeAlias = Numbers | Labels


def unmasked(values: Any) -> Any:
    """Turn the masked cells of a masked array into missing values."""
    if not np.ma.isMaskedArray(values):
        return values
    if not np.ma.is_masked(values):
        return values.data
    missing = np.nan if values.dtype.kind in "fiub" else None
    return np.where(values.mask, missing, values.data)  # type: ignore[arg-type]


def as_floats(array: np.ndarray) -> np.ndarray:
    """Convert to the narrower float that loses nothing, with no copy of a native one."""
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return np.require(array, dtype, "A")


def read_column(values: Any, name: str) -> Cells:
    """Read a series, array or list."""
    values = unmasked(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise ValueError(f"Column {name!r} has shape {values.shape}, but must have one value per row.")
    if isinstance(dtype, np.dtype) and dtype.kind in "fiubMm":
        return _read_numpy(np.asarray(values))
    if hasattr(dtype, "categories") and hasattr(values, "iloc"):
        codes, levels = _used_levels(values.array.codes, values.array.categories)
        return Labels(codes, [as_level(level) for level in levels.tolist()], ordered=bool(values.array.ordered))
    if hasattr(dtype, "fill_value"):
        return read_column(values.sparse.to_dense(), name)
    if hasattr(dtype, "freq") and hasattr(values, "iloc"):  # pandas periods, as the instants at which they start
        return read_column(values.dt.to_timestamp(), name)

    import pyarrow as pa

    try:
        if isinstance(values, pa.ChunkedArray):
            array = values
        elif is_into_series(values) and not hasattr(values, "iloc"):
            series = nw.from_native(values, series_only=True)
            array = series.to_arrow()
            if series.dtype == nw.Enum:  # older versions of polars export it as unordered
                array = pa.DictionaryArray.from_arrays(array.indices, array.dictionary, ordered=True)
        else:
            array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        return _read_objects(list(values), name)
    if pa.types.is_temporal(array.type) and (dtype == np.dtype(object) or isinstance(values, list | tuple)):
        # Arrow goes by the first cell: it drops the others' times and zones, and takes numbers for microseconds.
        filled = compress(values, array.is_valid().to_pylist())
        if len({(type(cell), id(getattr(cell, "tzinfo", None))) for cell in filled}) > 1:
            return _read_objects(list(values), name)
    if isinstance(array, pa.ChunkedArray):
        array = array.cast(pa.large_string()) if array.type == pa.string() else array  # which holds at most 2 GB
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return _read_arrow(array, name)


def _used_levels(codes: np.ndarray, levels: Any) -> tuple[np.ndarray, Any]:
    """Drop the unused levels if they are many: a few rows often come with the list of a whole table."""
    if len(levels) <= 100 + len(codes):
        return codes, levels
    used = np.unique(codes[codes >= 0])
    return np.where(codes < 0, -1, used.searchsorted(codes)), levels.take(used)


def _read_numpy(array: np.ndarray) -> Numbers:
    if array.dtype.kind == "M":
        return Numbers(seconds_since_epoch(array), "datetime")
    if array.dtype.kind == "m":
        return Numbers(array / np.timedelta64(1, "s"))
    floats = as_floats(array)
    is_long = array.dtype.kind in "iu" and np.abs(floats).max(initial=0) >= 2**53
    return Numbers(floats, "boolean" if array.dtype.kind == "b" else "number", array if is_long else None)


def _read_arrow(array: Any, name: str) -> Cells:
    import pyarrow as pa
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        codes, dictionary = _used_levels(array.indices.cast(pa.int64()).fill_null(-1).to_numpy(), array.dictionary)
        levels = dictionary.to_pylist()
        if missing_codes := [code for code, level in enumerate(levels) if level is None or level != level]:
            codes = np.where(np.isin(codes, missing_codes), -1, codes)
        return Labels(codes, [as_level(level) for level in levels], ordered=kind.ordered)
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        try:
            encoded = array.cast(pa.large_string()).dictionary_encode()
        except pa.ArrowInvalid:
            raise ValueError(f"Column {name!r} holds bytes that are not UTF-8 text. Decode them first.") from None
        return Labels(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist(), declared=False)
    if types.is_timestamp(kind):
        return replace(_read_numpy(array.to_numpy(zero_copy_only=False)), zone=kind.tz or "")
    if types.is_date(kind) or types.is_duration(kind) or types.is_floating(kind):
        return _read_numpy(array.to_numpy(zero_copy_only=False))
    if types.is_time(kind):
        return Numbers(array.cast(pa.time64("ns")).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e9)
    if types.is_integer(kind) or types.is_boolean(kind):
        if not array.null_count:
            return _read_numpy(array.to_numpy(zero_copy_only=False))
        cells = _read_numpy(array.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False))
        return replace(cells, values=np.where(array.is_null().to_numpy(zero_copy_only=False), np.nan, cells.values))
    if types.is_decimal(kind) or types.is_null(kind):
        # By way of text, since Arrow's direct cast can miss the nearest float.
        return Numbers(array.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False))
    return _read_objects(array.to_pylist(), name)


def _read_objects(cells: list[Any], name: str) -> Cells:
    """Read cell by cell what Arrow can't. The types may differ, so long as all are numbers, or dates, or text."""
    sorts = [_sort_of(cell, name, row) for row, cell in enumerate(cells)]
    counts = Counter(filter(None, sorts))
    usual = counts.most_common(1)[0][0] if counts else "numbers"
    if len(counts) > 1:
        row = next(row for row, sort in enumerate(sorts) if sort not in (usual, None))
        raise ValueError(
            f"Column {name!r} holds {usual}, but row {row} has {cells[row]!r}. "
            "Mend that cell, or convert the column to strings to use it as categories."
        )
    if usual == "text":
        places: dict[Level, int] = {}
        pairs = zip(cells, sorts, strict=True)
        codes = [places.setdefault(as_level(cell), len(places)) if sort else -1 for cell, sort in pairs]
        is_plain = all(isinstance(cell, str) for cell in compress(cells, sorts))
        return Labels(np.array(codes), list(places), declared=not is_plain)
    convert: Any = {"numbers": float, "dates": seconds_of_date, "durations": _seconds_of_duration}[usual]
    try:
        values = np.array([convert(cell) if sort else np.nan for cell, sort in zip(cells, sorts, strict=True)])
    except OverflowError:
        raise ValueError(f"Column {name!r} holds a number that is too large for a float.") from None
    if usual == "dates":
        return _with_zone(values, cells)
    are_long = any(
        isinstance(cell, Integral) and abs(value) >= 2**53 for cell, value in zip(cells, values, strict=True)
    )
    return Numbers(values, exact=np.array(cells, object) if are_long else None)


def _with_zone(seconds: np.ndarray, cells: list[Any]) -> Numbers:
    import pyarrow as pa

    is_known = ~np.isnan(seconds)
    times = list(compress(cells, is_known))
    by_zone = {id(getattr(time, "tzinfo", None)): time for time in times}
    if id(None) in by_zone:
        return Numbers(seconds, "datetime", zone="" if len(by_zone) == 1 else None)
    names = {key: pa.scalar(time).type.tz for key, time in by_zone.items()}
    if len(zones := set(names.values())) == 1:
        return Numbers(seconds, "datetime", zone=zones.pop())
    offsets = np.array([time.utcoffset().total_seconds() for time in times])
    fixed_offsets = np.full(len(seconds), np.nan)
    fixed_offsets[is_known] = np.where([is_offset(names[id(time.tzinfo)]) for time in times], offsets, np.nan)
    return Numbers(seconds, "datetime", zone=zone_of_offsets(seconds[is_known], offsets), offsets=fixed_offsets)


def is_missing(cell: Any) -> bool:
    """None, NaN, NaT and pandas' NA, which is neither equal nor unequal to itself."""
    equal = cell == cell
    return cell is None or equal is False or equal is np.False_ or (equal is cell and not isinstance(cell, _BOOLEANS))


def _sort_of(cell: Any, name: str, row: int) -> str | None:
    if is_missing(cell):
        return None
    for sort, types in _SORTS.items():
        if isinstance(cell, types) and not isinstance(cell, complex):
            return sort
    raise TypeError(
        f"Column {name!r} holds {repr(cell)[:60]} in row {row}; each argument must be a string, a date or a number."
    )


def seconds_of_date(instant: date | np.datetime64) -> float:
    """A time without a zone is taken as UTC."""
    if hasattr(instant, "to_datetime64"):  # pandas' timestamps, whose nanoseconds NumPy would drop
        instant = instant.to_datetime64()
    elif isinstance(instant, datetime) and instant.tzinfo:
        instant = instant.astimezone(UTC).replace(tzinfo=None)
    return float(seconds_since_epoch(np.array([np.datetime64(instant)]))[0])


def _seconds_of_duration(duration: timedelta | np.timedelta64) -> float:
    return float(np.timedelta64(duration) / np.timedelta64(1, "s"))


def seconds_since_epoch(instants: np.ndarray) -> np.ndarray:
    # Whole seconds and the rest apart, so that the result doesn't depend on the unit.
    whole = instants.astype("datetime64[s]")
    return whole.astype(np.int64) + (instants - whole) / np.timedelta64(1, "s")


def as_level(value: Any) -> Level:
    """Return a category's value as a plain type that JSON keeps."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, date | np.datetime64):
        return _date_level(seconds_of_date(value))
    if isinstance(value, Enum):
        return as_level(value.value)
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def _date_level(seconds: float) -> str:
    """ISO 8601 in UTC, with no more digits than it needs."""
    return str(np.datetime_as_string(np.datetime64(round(seconds * 1e6), "us"), unit="auto"))


def as_labels(cells: Cells) -> Labels:
    """Treat each distinct value as a category."""
    if isinstance(cells, Labels):
        return cells
    values = cells.values if cells.exact is None else cells.exact
    known = ~np.isnan(cells.values)
    codes = np.full(len(cells.values), -1)
    distinct, codes[known] = np.unique(values[known], return_inverse=True)
    level_of: Any = {"datetime": _date_level, "boolean": bool}.get(cells.kind, as_level)
    return Labels(codes, [level_of(value) for value in distinct.tolist()])
