"""Reads arrays, data frames and dicts into plain typed columns, whatever held them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Number
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_into_dataframe, is_into_series, is_pandas_like_dataframe
from sklearn.utils import check_array

Kind: TypeAlias = Literal["number", "boolean", "datetime", "category"]
Level: TypeAlias = str | int | float | bool
Matrix: TypeAlias = Any  # float32 or float64 values: a 2-D NumPy array, or a SciPy CSR array with sorted indices


@dataclass(frozen=True)
class Numbers:
    """Floats, with NaN for gaps. Dates are seconds since 1970 in UTC."""

    values: np.ndarray
    kind: Kind = "number"


@dataclass(frozen=True)
class Labels:
    """Indices into `levels`, with -1 for gaps."""

    codes: np.ndarray
    levels: list[Level]
    declared: bool = True  # false for plain text, which may be numbers gone wrong


Cells: TypeAlias = Numbers | Labels


class Table:
    """A user's table. `matrix` is set when it already is one block of numbers."""

    def __init__(self, source: Any) -> None:
        self.names: list[str] | None = None
        self.matrix: Matrix | None = None
        self._columns: Sequence[Any] = ()
        self._cells: dict[int, Cells] = {}
        if scipy.sparse.issparse(source):
            self.matrix = _canonical_csr(source)
            self.shape = self.matrix.shape
        elif isinstance(source, Mapping):
            self._name(list(source))
            self._columns = [values if np.ndim(values) else [values] for values in source.values()]
            if len({len(values) for values in self._columns}) > 1:
                raise ValueError("The columns of X differ in length.")
            self.shape = (len(self._columns[0]) if self._columns else 0, len(self._columns))
        elif is_into_dataframe(source):
            self._read_frame(source)
        else:
            self._read_array(source)
        if 0 in self.shape:
            raise ValueError(f"X has shape {self.shape}, while a minimum of 1 row and 1 column is required.")

    def name(self, index: int) -> str:
        return f"x{index}" if self.names is None else self.names[index]

    def cells(self, index: int) -> Cells:
        if index not in self._cells:
            self._cells[index] = read_column(self._columns[index], self.name(index))
        return self._cells[index]

    def _name(self, names: Sequence[Any]) -> None:
        self.names = [str(name) for name in names]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop the extra ones.")

    def _read_frame(self, source: Any) -> None:
        self._name(getattr(source, "column_names", None) if hasattr(source, "num_rows") else source.columns)  # type: ignore[arg-type]
        frame = nw.from_native(source, eager_only=True)
        self.shape = frame.shape
        self._columns = [column.to_native() for column in frame.iter_columns()]
        if is_pandas_like_dataframe(source) and set(source.dtypes) in ({np.dtype("f4")}, {np.dtype("f8")}):
            self.matrix = source.to_numpy()  # a view, when pandas holds the columns in one block

    def _read_array(self, source: Any) -> None:
        if np.ma.isMaskedArray(source):
            source = np.where(source.mask, np.nan, source.data)
        if isinstance(source, list | tuple) and np.asarray(source).dtype.kind in "US":
            source = np.asarray(source, dtype=object)  # keeps the numbers beside the text as numbers
        array = check_array(source, dtype=None, ensure_all_finite=False, input_name="X")
        self.shape, self._columns = array.shape, array.T
        if array.dtype.kind in "fiub":
            self.matrix = _as_floats(array)


def _as_floats(array: np.ndarray) -> np.ndarray:
    """Convert to the narrower float that loses nothing, with no copy of a native one."""
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return np.require(array, dtype, "A")


def _canonical_csr(source: Any) -> Matrix:
    source = check_array(source, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X")
    matrix = scipy.sparse.csr_array(source)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = np.ascontiguousarray(_as_floats(matrix.data))
    return matrix


def read_column(values: Any, name: str) -> Cells:
    """Read a series, array or list."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        array = np.asarray(values)
        if dtype.kind in "iu" and np.abs(array.astype(float)).max(initial=0) > 2**53:
            return Numbers(array)  # long ids stay exact, in case they are categories
        return Numbers(_as_floats(array), "boolean" if dtype.kind == "b" else "number")
    if hasattr(dtype, "categories") and hasattr(values, "iloc"):
        return Labels(values.cat.codes.to_numpy(), [as_level(level) for level in values.cat.categories])
    if hasattr(dtype, "fill_value"):
        return read_column(values.sparse.to_dense(), name)

    import pyarrow as pa

    try:
        if is_into_series(values) and not hasattr(values, "iloc"):
            array = nw.from_native(values, series_only=True).to_arrow()
        else:
            array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return _read_mixed(np.asarray(values, dtype=object), name)
    return _read_arrow(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array, name)


def _read_arrow(array: Any, name: str) -> Cells:
    import pyarrow as pa
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        levels = array.dictionary.to_pylist()
        codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        if gaps := [code for code, level in enumerate(levels) if level is None or level != level]:
            codes = np.where(np.isin(codes, gaps), -1, codes)
        return Labels(codes, [as_level(level) for level in levels])
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
        encoded = array.cast(pa.large_string()).dictionary_encode()
        return Labels(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist(), declared=False)
    if types.is_timestamp(kind) or types.is_date(kind):
        return Numbers(seconds_since_epoch(array.to_numpy(zero_copy_only=False)), "datetime")
    if types.is_time(kind):
        return Numbers(array.cast(pa.time64("ns")).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e9)
    if types.is_duration(kind):
        return Numbers(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if types.is_floating(kind) or (types.is_integer(kind) and not array.null_count):
        return read_column(array.to_numpy(zero_copy_only=False), name)
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind) or types.is_null(kind):
        floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Numbers(floats, "boolean" if types.is_boolean(kind) else "number")
    raise TypeError(f"Column {name!r} holds {kind}; each cell's argument must be a string, a date or a number.")


def _read_mixed(cells: np.ndarray, name: str) -> Numbers:
    """Read objects of several types, which is fine only if they are all numbers."""
    import pyarrow as pa

    gaps = np.array([isinstance(cell, Number) and cell != cell for cell in cells])
    for row, cell in enumerate(cells):
        if isinstance(cell, dict | list | tuple | set | np.ndarray | complex):
            raise TypeError(f"Column {name!r} holds {cell!r} in row {row}; the argument must be a string or a number.")
        gaps[row] |= not isinstance(cell, str | Number) and not pa.scalar(cell, from_pandas=True).is_valid
    sorts = [
        "numbers" if isinstance(cell, Number | np.bool_) else "dates" if isinstance(cell, date) else "text"
        for cell in cells[~gaps]
    ]
    if set(sorts) <= {"numbers"}:
        return Numbers(np.where(gaps, np.nan, cells).astype(np.float64))
    usual = Counter(sorts).most_common(1)[0][0]
    row = np.flatnonzero(~gaps)[next((i for i, sort in enumerate(sorts) if sort != usual), 0)]
    raise ValueError(
        f"Column {name!r} holds {usual}, but row {row} has {cells[row]!r}. "
        "Mend that cell, or convert the column to strings to use it as categories."
    )


def seconds_since_epoch(instants: np.ndarray) -> np.ndarray:
    # Whole seconds and the rest apart, so that the result doesn't depend on the unit.
    whole = instants.astype("datetime64[s]")
    return whole.astype(np.int64) + (instants - whole) / np.timedelta64(1, "s")


def as_level(value: Any) -> Level:
    """Return a category's value as a plain type that JSON keeps."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def as_labels(cells: Cells) -> Labels:
    """Treat each distinct number as a category."""
    if isinstance(cells, Labels):
        return cells
    levels, codes = np.unique(cells.values, return_inverse=True)
    return Labels(np.where(np.isnan(cells.values), -1, codes), [as_level(level) for level in levels if level == level])
