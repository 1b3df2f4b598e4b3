"""`fit(source, "target")`: from a path, Arrow dataset, LazyFrame or DuckDB relation to the usual arguments of a fit."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from sklearn.base import is_classifier

from aranya.data.column import Column
from aranya.data.disk_table import DiskTable, as_table, collect_columns
from aranya.data.selection import column_indices
from aranya.data.spellings import plain_numbers
from aranya.data.table import PARSED
from aranya.estimators.boosted_problem import unread_columns
from aranya.estimators.parameters import SEQUENCE
from aranya.io import library_sources, roles
from aranya.io.files import Batch, TableFile, open_table
from aranya.io.kinds import ColumnReader, Spellings
from aranya.io.layout import ReadOptions
from aranya.io.names import ColumnNames
from aranya.model.model import Model
from aranya.progress import tracked

RoleReader = Callable[[ColumnReader, Batch, str], Any]

_ROLE_READERS: dict[str, RoleReader] = {
    "sample_weight": roles.read_weights,
    "offset": roles.finite_numbers,
    "groups": roles.read_groups,
    "event": roles.read_events,
}


@dataclass(frozen=True, eq=False)
class NamedColumn:
    """A column that passes for a series. It is read when NumPy asks for it, so the fit holds no spare copy."""

    table: Any
    name: str

    @property
    def shape(self) -> tuple[int]:
        return (self.table.num_rows,)

    def __len__(self) -> int:
        return self.table.num_rows

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        cells = self.table.select([self.name])[self.name]
        if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
            cells = cells.cast(pa.large_string()).dictionary_encode()
        if not pa.types.is_dictionary(cells.type):
            return np.asarray(cells.to_numpy(), dtype)
        coded = cells.combine_chunks()  # so that rows share their level's object
        levels = coded.dictionary.to_numpy(zero_copy_only=False)
        levels = np.append(levels.astype(object), [None]) if coded.null_count else levels
        return np.asarray(levels[coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()], dtype)


@dataclass(eq=False)
class SourceReader:
    """Reads a fit's training rows, and then any validation rows. Text gets the same types and spellings in both."""

    estimator: Any
    folder: str | None  # for temporary files
    known: dict[str, Column] = field(default_factory=dict)  # the columns whose kinds are settled
    spellings: Spellings = field(default_factory=dict)  # of the columns that were read from text
    labels: Any = None  # the classes or targets that came before, which tell whether "1" is text

    @classmethod
    def of(cls, estimator: Any, folder: str | os.PathLike[str] | None, previous: Model | None) -> "SourceReader":
        """`previous` is a model that is being continued."""
        schema = previous.schema if previous else None
        columns = [column for column in schema.columns if not column.blank] if schema and schema.named else []
        known = {column.name: column for column in columns}
        labels = previous.classes[0] if previous and previous.classes else None
        return cls(estimator, None if folder is None else os.fspath(folder), known, labels=labels)

    def read(self, arguments: Mapping[str, Any], suffix: str = "") -> dict[str, Any]:
        """Return the arguments with a table for the source "X", and its columns for the others that name some."""
        source = arguments["X"]
        named = {role: _names(value, role) for role, value in arguments.items() if role != "X"}
        if isinstance(source, str | os.PathLike):
            table, named = self._read_path(os.fspath(source), named, suffix)
        else:
            names = library_sources.column_names(source)
            if len(set(names)) < len(names):
                raise ValueError(f"X{suffix} has more than one column of the same name. Rename or drop the extra ones.")
            try:
                named = _found(ColumnNames(names), named, suffix)
                table = _as_table(collect_columns(library_sources.read_batches(source, names), self.folder))
            except ValueError as error:
                raise ValueError(f"X{suffix}: {error}") from error

        read = {**arguments, "X": table.select(_features(table.column_names, named))}
        for role, names in named.items():
            if len(names) == 1:
                read[role] = NamedColumn(table, names[0])
            elif names:
                read[role] = pa.table({name: table[name] for name in names})
        return read

    def _read_path(
        self, path: str, named: Mapping[str, Sequence[str]], suffix: str
    ) -> tuple[Any, dict[str, list[str]]]:
        def warn(text: str) -> None:
            warnings.warn(_with_advice(f"{path}: {text}."), stacklevel=2)

        wanted = [name for names in named.values() for name in names]
        try:
            with open_table(path, ReadOptions(), wanted, warn) as file:
                found = _found(file, named, suffix)
                batch = file.store({name: name for name in file.names}, self.folder)
                if file.source.is_typed:
                    return _as_table(batch.columns), found
                return as_table(batch.columns, self._typed(file, batch, found), PARSED), found
        except ValueError as error:
            raise ValueError(_with_advice(f"{path}: {error}")) from error

    def _typed(self, file: TableFile, batch: Batch, named: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, Any]]:
        """Yield a text file's columns as `aranya train` reads them."""
        learned = {name: column.spelling for name, column in self.known.items() if column.spelling}
        reader = ColumnReader(file, ReadOptions(), {**learned, **self.spellings})
        for role, names in named.items():
            for name in names:
                yield name, pa.array(self._reader_of(role, len(names))(reader, batch, name))

        features = _features(file.names, named)
        as_text = self._not_to_parse(features)
        for name in tracked("Parsing the columns", features):
            column = self.known.get(name)
            if name in as_text or (column and column.kind == "category"):
                yield name, reader.categories(batch, name)
            elif column:
                yield name, reader.typed(batch, column)
            else:
                reading = reader.infer(batch, name)
                if reading.values.null_count < len(batch):
                    self.known[name] = Column(name, reading.kind, zone=getattr(reading.values.type, "tz", None) or "")
                yield name, reading.values
        spelled = {name: spelling for name, spelling in reader.spellings.items() if spelling and name not in learned}
        self.spellings = spelled | self.spellings

    def _reader_of(self, role: str, n_columns: int) -> RoleReader:
        if role != "y":
            return _ROLE_READERS[role]
        if not is_classifier(self.estimator):
            return roles.finite_numbers
        return self._read_classes if n_columns == 1 else roles.yes_or_no

    def _read_classes(self, reader: ColumnReader, batch: Batch, name: str) -> Any:
        labels = roles.filled_categories(reader, batch, name, "target")
        if self.labels is not None and isinstance(np.asarray(self.labels).flat[0], str):
            return labels
        if set(labels.dictionary.to_pylist()) <= {"True", "False", "true", "false", "TRUE", "FALSE"}:
            return roles.yes_or_no(reader, batch, name) == 1
        if (numbers := plain_numbers(labels.dictionary)) is not None and np.modf(numbers.to_numpy())[0].any():
            return numbers.take(labels.indices)  # which the fit refuses as continuous
        numbers = roles.whole_numbers(labels.dictionary.to_numpy(zero_copy_only=False), may_merge=True)
        return labels if numbers is None else numbers[labels.indices.to_numpy()]

    def _not_to_parse(self, features: Sequence[str]) -> set[str]:
        """Return the columns that the estimator takes for categories or text, or ignores and has no other use for."""
        params = self.estimator.get_params(deep=False)
        chosen = set()
        for parameter in ("categorical_features", "text_features"):
            if SEQUENCE.accepts(params.get(parameter)):
                chosen |= {features[index] for index in column_indices(params[parameter], features, parameter)}
        return chosen | {features[index] for index in unread_columns(params, features)}


def _names(value: Any, role: str) -> list[str]:
    """Return the columns that an argument names. Only `y` and `offset` may name several."""
    if isinstance(value, str):
        return [value]
    may_be_several = role in ("y", "offset") and isinstance(value, list | tuple)
    are_names = may_be_several and all(isinstance(name, str) for name in value)
    return list(value) if are_names and len(set(value)) == len(value) else []  # the labels of classes recur


def _found(table: ColumnNames, named: Mapping[str, Sequence[str]], suffix: str) -> dict[str, list[str]]:
    found = {role: list(table.find(names, f"for {role}{suffix}").values()) for role, names in named.items()}
    if not _features(table.names, found):
        raise ValueError("It has no other column to learn from.")
    return found


def _features(columns: Sequence[str], named: Mapping[str, Sequence[str]]) -> list[str]:
    others = {name for names in named.values() for name in names}
    return [name for name in columns if name not in others]


def _as_table(columns: Mapping[str, Any]) -> Any:
    return columns if isinstance(columns, DiskTable) else pa.table(columns)


def _with_advice(message: str) -> str:
    if " --" not in message:
        return message
    return f"{message} Such options are those of `aranya train`. In Python, pass a polars or DuckDB scan of the file."
