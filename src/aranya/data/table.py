"""A user's table: an array, a sparse matrix, a data frame, a dict, or columns on disk."""

import os
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import reduce
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_duckdb_relation  # the stable API of narwhals 2.0 lacks it
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_pandas_dataframe,
    is_pandas_like_dataframe,
    is_polars_dataframe,
    is_polars_lazyframe,
    is_pyarrow_table,
)
from sklearn.utils import check_array

from aranya import _core
from aranya.cuda.exchange import refuse_device_array
from aranya.data.cells import Cells, Level, Numbers, as_floats, as_level, read_column, unmasked
from aranya.data.device_matrix import DeviceMatrix
from aranya.data.disk_matrix import DiskColumn, DiskMatrix
from aranya.progress import tracked
from aranya.threads import Result, map_in_threads

Matrix: TypeAlias = Any  # float32 or float64 values: a 2-D NumPy array, or a SciPy CSR array with sorted indices

# The metadata of an Arrow table whose numbers were read from a file in the model's own spelling.
PARSED = {b"aranya": b"parsed"}
_ROWS_WORTH_THREADS = 100_000
_STREAMS = "Only the fit of a BoostedTrees estimator, on one machine, reads a table a batch at a time."


class StoredTable(Mapping[str, Any]):
    """Named columns on disk, each of which is read when it is asked for. `DiskTable` is one, and needs Arrow."""

    num_rows: int
    folder: str | None  # of its files, or None for the system's
    metadata: Mapping[bytes, bytes] | None  # as an Arrow table's

    @abstractmethod
    def floats(self, name: str) -> DiskColumn | None:
        """Return a column as it is stored, if that is as bare floats."""

    @abstractmethod
    def release(self) -> None:
        """Free the memory that reading its columns took."""


class Table:
    """A user's table. `matrix` is set when it already is one block of numbers. `threads` share its columns."""

    def __init__(self, source: Any, threads: int = 1) -> None:
        self._threads = threads
        self.names: list[str] | None = None
        self.matrix: Matrix | None = None
        self.stored: StoredTable | None = None
        self._columns: Sequence[Any] = ()
        self._cells: dict[int, Cells] = {}
        refuse_device_array(source)
        _refuse_source(source)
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
        elif isinstance(source, StoredTable):
            self._name(list(source))
            self.stored = source
            self._is_parsed = source.metadata == PARSED
            self.shape = (source.num_rows, len(source))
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
        if self.stored is not None:
            return self._read_cells(self.stored[self.name(index)], index)
        if index not in self._cells:
            self._cells[index] = self._read_cells(self._columns[index], index)
        return self._cells[index]

    def _read_cells(self, values: Any, index: int) -> Cells:
        cells = read_column(values, self.name(index))
        if self._is_parsed and isinstance(cells, Numbers) and cells.kind == "number":
            return replace(cells, is_parsed=True)
        return cells

    def for_columns(self, job: Callable[[int], Result], indices: Sequence[int], label: str = "") -> list[Result]:
        """Run a job for each column, side by side if they are long. An error is that of the first column with one.

        Columns on disk go one at a time, with their progress shown under `label`.
        """
        if self.stored is not None:
            stored_results = [job(index) for index in tracked(label, indices)]
            self.stored.release()
            return stored_results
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
        if self.stored is not None:
            return None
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
            raise TypeError(f"X is a {type(source).__name__}, which holds no rows yet. Pass X.collect(). {_STREAMS}")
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


def is_source(X: Any) -> bool:
    """Whether it only says where rows are: a path, an Arrow dataset, a polars LazyFrame or a DuckDB relation."""
    is_query = is_polars_lazyframe(X) or is_duckdb_relation(X)
    return is_query or isinstance(X, str | os.PathLike) or _is_arrow_dataset(X)


def _is_arrow_dataset(X: Any) -> bool:
    module = sys.modules.get("pyarrow.dataset")
    return module is not None and isinstance(X, module.Dataset | module.Scanner)


def _refuse_source(source: Any) -> None:
    if isinstance(source, str | os.PathLike):
        raise TypeError(f"X is a path. Read it into a table, or use the `aranya` command. {_STREAMS}")
    if _is_arrow_dataset(source):
        raise TypeError(f"X is an Arrow dataset or scanner, which holds no rows yet. Pass X.to_table(). {_STREAMS}")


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
    if on_disk := [part for part in parts if isinstance(part, DiskMatrix)]:
        return on_disk[0].stacked(parts)
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], "csr")
    width = np.broadcast_shapes(*(part.shape[1:] for part in parts))  # one offset may stand for all outputs
    return np.concatenate([np.broadcast_to(part, (len(part), *width)) for part in parts])


def joined_columns(parts: Sequence[Matrix]) -> Matrix:
    """Put dense tables side by side. The result is on disk if the first is."""
    if not isinstance(parts[0], DiskMatrix):
        return np.hstack(parts)
    return reduce(DiskMatrix.with_more_columns, parts)


def by_blocks(job: Callable[[Matrix, slice], np.ndarray], table: Matrix, label: str) -> np.ndarray:
    """Return a result for each row. `job` takes some rows in memory, and their range.

    A table in memory is one block. For one on disk, the progress is shown under `label`.
    """
    if not isinstance(table, DiskMatrix):
        return job(table, slice(None))
    results = np.empty(0)
    for block in table.blocks(label):
        part = job(table[block], block)
        if not block.start:
            results = np.empty((len(table), *part.shape[1:]), part.dtype)
        results[block] = part
    return results


def column_of(inputs: Matrix, column: int) -> np.ndarray:
    values = inputs[:, column : column + 1]
    return (values.toarray() if scipy.sparse.issparse(values) else values)[:, 0].astype(np.float64)


def with_column_replaced(table: Matrix, column: int, values: np.ndarray) -> Matrix:
    """Return a copy of the table with one column replaced."""
    if scipy.sparse.issparse(table):
        parts = [table[:, :column], scipy.sparse.csr_array(values[:, None]), table[:, column + 1 :]]
        return scipy.sparse.hstack(parts, format="csr")
    if isinstance(table, DiskMatrix):
        return table.with_columns([column], values)
    table = table.copy(order="K")
    table[:, column] = values
    return table


def select_columns(table: Matrix, columns: np.ndarray) -> Matrix:
    """As `table[:, columns]`, but a table on disk stays there."""
    if isinstance(table, DiskMatrix):
        return replace(table, columns=tuple(table.columns[column] for column in columns))
    return table[:, columns]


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
    if isinstance(table, DiskMatrix):
        return table.read(columns.tolist(), slice(None) if rows is None else rows, dtype)
    taken = np.empty((len(columns), len(table if rows is None else rows)), dtype or table.dtype)
    _core.take_columns(table, rows, columns, taken, threads)
    return taken


def take_rows(table: Matrix, rows: np.ndarray, threads: int = 1) -> Matrix:
    """As `table[rows]` for an array of places, in the quickest way for the table's layout."""
    if isinstance(table, DiskMatrix):
        return table.take(rows)
    if not isinstance(table, np.ndarray):
        return table[rows]
    if table.flags.c_contiguous:
        return table.take(rows, axis=0)
    return take_columns(table, np.arange(table.shape[1]), rows, threads).T
