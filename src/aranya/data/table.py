"""A user's table: an array, a sparse matrix, a data frame or a dict."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_pandas_dataframe,
    is_pandas_like_dataframe,
    is_polars_dataframe,
    is_pyarrow_table,
)
from sklearn.utils import check_array

from aranya import _core
from aranya.cuda.exchange import refuse_device_array
from aranya.data.cells import Cells, Level, Numbers, as_floats, as_level, read_column, unmasked
from aranya.data.device_matrix import DeviceMatrix
from aranya.threads import Result, map_in_threads

Matrix: TypeAlias = Any  # float32 or float64 values: a 2-D NumPy array, or a SciPy CSR array with sorted indices

# The metadata of an Arrow table whose numbers were read from a file in the model's own spelling.
PARSED = {b"aranya": b"parsed"}
_ROWS_WORTH_THREADS = 100_000


class Table:
    """A user's table. `matrix` is set when it already is one block of numbers. `threads` share its columns."""

    def __init__(self, source: Any, threads: int = 1) -> None:
        self._threads = threads
        self.names: list[str] | None = None
        self.matrix: Matrix | None = None
        self._columns: Sequence[Any] = ()
        self._cells: dict[int, Cells] = {}
        refuse_device_array(source)
        source = _as_known_table(source)
        self._source = source
        self._is_parsed = is_pyarrow_table(source) and source.schema.metadata == PARSED
        if scipy.sparse.issparse(source):
            self.matrix = _canonical_csr(source)
            self.shape = self.matrix.shape
        elif isinstance(source, DeviceMatrix):
            self.matrix = replace(source, dtype=as_floats(np.empty(0, source.dtype)).dtype)
            self.shape = source.shape
            self._columns = source.T  # type: ignore[assignment]
        elif (columns := _columns_by_name(source)) is not None:
            self._name(list(columns))
            self._columns = list(columns.values())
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
        if index == self.shape[1]:
            return "index"
        return f"x{index}" if self.names is None else self.names[index]

    def cells(self, index: int) -> Cells:
        if index not in self._cells:
            cells = read_column(self._columns[index], self.name(index))
            if self._is_parsed and isinstance(cells, Numbers) and cells.kind == "number":
                cells = replace(cells, is_parsed=True)
            self._cells[index] = cells
        return self._cells[index]

    def for_columns(self, job: Callable[[int], Result], indices: Iterable[int]) -> list[Result]:
        """Run a job for each column, side by side if they are long. An error is that of the first column with one."""
        if self._threads == 1 or self.shape[0] < _ROWS_WORTH_THREADS:
            return [job(index) for index in indices]

        def attempt(index: int) -> Result | Exception:
            try:
                return job(index)
            except Exception as error:
                return error

        results = []
        for result in map_in_threads(attempt, indices, self._threads):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def date_index_place(self) -> int | None:
        """Return where `cells` finds the dates of a pandas index: after the last column. None if there are none."""
        found = date_index(self._source)
        if found is None:
            return None
        self._columns = [*self._columns[: self.shape[1]], found[1]]
        return self.shape[1]

    def declared_levels(self, index: int) -> list[Level] | None:
        """Return a pandas category column's whole list, used or not, by which other libraries number its levels."""
        levels = getattr(getattr(self._columns[index], "dtype", None), "categories", None)
        return (
            [as_level(level) for level in levels.tolist()] if levels is not None and hasattr(levels, "tolist") else None
        )

    def _name(self, names: Sequence[Any]) -> None:
        self.names = [str(name) for name in names]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop the extra ones.")

    def _read_frame(self, source: Any) -> None:
        self._name(source.column_names if is_pyarrow_table(source) else source.columns)
        if not is_pandas_like_dataframe(source):
            frame = nw.from_native(source, eager_only=True)
            self.shape = frame.shape
            self._columns = [column.to_native() for column in frame.iter_columns()]
            return
        self.shape = source.shape
        self._columns = [column for _, column in source.items()]
        if set(source.dtypes) in ({np.dtype("f4")}, {np.dtype("f8")}):
            self.matrix = source.to_numpy()  # a view, when pandas holds the columns in one block

    def _read_array(self, source: Any) -> None:
        if hasattr(source, "collect"):
            raise TypeError(f"X is a {type(source).__name__}, which holds no rows yet. Pass X.collect().")
        if any(hasattr(source, names) for names in ("columns", "column_names", "colnames")):
            raise TypeError(
                f"X is a {type(source).__name__}, whose columns can't be read by name. "
                "Convert it to a pandas, polars or Arrow table."
            )
        source = unmasked(source)
        if isinstance(source, list | tuple) and np.asarray(source).dtype.kind in "US":
            source = np.asarray(source, dtype=object)  # keeps the numbers beside the text as numbers
        array = check_array(source, dtype=None, ensure_all_finite=False, input_name="X")
        self.shape = array.shape
        self._columns = array.T
        if array.dtype.kind in "fiub":
            self.matrix = as_floats(array)


def only_row(source: Any) -> dict[Any, Any] | None:
    """Return the cells of a pandas or polars frame of one row, by name. Reading it by column takes far longer."""
    if is_pandas_dataframe(source) and len(source) == 1 and source.columns.is_unique:
        cells = (row := source.iloc[0]).tolist()
        may_be_rounded = row.dtype.kind == "f" and (abs(row.array) >= 2**53).any()  # long integers beside floats
        return None if may_be_rounded else dict(zip(source.columns.tolist(), cells, strict=True))
    return source.row(0, named=True) if is_polars_dataframe(source) and len(source) == 1 else None


def framed(source: Any) -> Any:
    """Return whatever has column names as a data frame, and any other table as it is."""
    source = _as_known_table(source)
    if (columns := _columns_by_name(source)) is None:
        return source
    import pyarrow as pa

    return pa.table({str(name): pa.array(values, from_pandas=True) for name, values in columns.items()})


def date_index(X: Any) -> tuple[str, Any] | None:
    """Return the name and the values of a pandas frame's index of dates or periods, or of its first such level."""
    if not is_pandas_dataframe(X):
        return None
    import pandas as pd

    levels = X.index.levels if isinstance(X.index, pd.MultiIndex) else [X.index]
    for position, level in enumerate(levels):
        if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex):
            name = "index" if level.name is None else str(level.name)
            return name, pd.Series(X.index.get_level_values(position))
    return None


def with_date_index_as_column(X: Any) -> Any:
    """Return a frame with its `date_index` as a last column. X itself if it has none, or has a column of that name."""
    found = date_index(X)
    if found is None or found[0] in map(str, X.columns):
        return X
    frame = X.copy(deep=False)
    frame.insert(X.shape[1], found[0], found[1].array)
    return frame


def _as_known_table(source: Any) -> Any:
    """Convert the tables whose names NumPy would drop."""
    if isinstance(source, np.ndarray | dict | list) or is_pandas_like_dataframe(source) or hasattr(source, "collect"):
        return source
    if hasattr(source, "compute") and hasattr(source, "columns"):  # Dask's frames
        return source.compute()
    if len(dims := getattr(source, "dims", [])) == 2 and dims[1] in getattr(source, "coords", ()):  # xarray's
        return source.to_pandas()
    is_arrow = hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")
    if is_arrow and not (is_pyarrow_table(source) or is_polars_dataframe(source)):
        import pyarrow as pa

        with suppress(pa.ArrowInvalid, TypeError):  # a lone column
            return pa.table(source)
    return source


def _columns_by_name(source: Any) -> dict[Any, Any] | None:
    """Read the tables that have names but are not frames. A dict holds columns, or the single values of one row."""
    if isinstance(source, Mapping) and not scipy.sparse.issparse(source):
        return {name: _as_column(values) for name, values in source.items()}
    if isinstance(source, np.ndarray) and source.dtype.names:
        return {name: source[name] for name in source.dtype.names}
    if isinstance(source, list | tuple) and source and all(_named_cells(row) is not None for row in source):
        rows = [_named_cells(row) or {} for row in source]
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    return None


def _named_cells(row: Any) -> Mapping[Any, Any] | None:
    """A row's cells by name: of a dict, a named tuple, a NumPy record or a pandas series."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "iloc"):
        return dict(row.items()) if row.index.inferred_type == "string" else None
    names = row.dtype.names if isinstance(row, np.void) else getattr(row, "_fields", None)
    return dict(zip(names, row, strict=True)) if names else None


def _as_column(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return np.atleast_1d(values)
    return values if hasattr(values, "__len__") and not isinstance(values, str | bytes | Enum) else [values]


def _canonical_csr(source: Any) -> Matrix:
    source = check_array(source, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X")
    matrix = scipy.sparse.csr_array(source)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = np.ascontiguousarray(as_floats(matrix.data))
    return matrix


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Put the parts' rows one after another. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], "csr")
    width = np.broadcast_shapes(*(part.shape[1:] for part in parts))  # one offset may stand for all outputs
    return np.concatenate([np.broadcast_to(part, (len(part), *width)) for part in parts])


def column_of(inputs: Matrix, column: int) -> np.ndarray:
    values = inputs[:, column : column + 1]
    return (values.toarray() if scipy.sparse.issparse(values) else values)[:, 0].astype(np.float64)


def with_column_replaced(table: Matrix, column: int, values: np.ndarray) -> Matrix:
    """Return a copy of the table with one column replaced."""
    if scipy.sparse.issparse(table):
        parts = [table[:, :column], scipy.sparse.csr_array(values[:, None]), table[:, column + 1 :]]
        return scipy.sparse.hstack(parts, format="csr")
    table = table.copy(order="K")
    table[:, column] = values
    return table


def column_blocks(n_features: int, threads: int) -> list[range]:
    size = max(1, min(16, -(-n_features // (2 * threads))))
    return [range(start, min(start + size, n_features)) for start in range(0, n_features, size)]


def take_columns(
    table: Matrix,
    columns: Sequence[int] | np.ndarray,
    rows: np.ndarray | None = None,
    threads: int = 1,
    dtype: type | None = None,
) -> np.ndarray:
    """Return a dense copy of some columns, with a contiguous row for each. `rows` are places, or None for all."""
    columns = np.asarray(columns, np.int64)
    if scipy.sparse.issparse(table):
        return np.ascontiguousarray((table if rows is None else table[rows])[:, columns].T.toarray(), dtype)
    if isinstance(table, DeviceMatrix):
        return np.asarray(table.T.part_on_host(columns, rows), dtype)
    taken = np.empty((len(columns), len(table if rows is None else rows)), dtype or table.dtype)
    _core.take_columns(table, rows, columns, taken, threads)
    return taken


def take_rows(table: Matrix, rows: np.ndarray, threads: int = 1) -> Matrix:
    """As `table[rows]` for an array of places, in the quickest way for the table's layout."""
    if not isinstance(table, np.ndarray):
        return table[rows]
    if table.flags.c_contiguous:
        return table.take(rows, axis=0)
    return take_columns(table, np.arange(table.shape[1]), rows, threads).T
