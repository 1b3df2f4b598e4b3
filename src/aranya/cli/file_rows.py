"""Rows as an estimator takes them, and reading the columns that go beside the features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.cli import terminal
from aranya.data.column import Column
from aranya.io.files import STANDARD_INPUT, Batch, TableFile, open_table
from aranya.io.kinds import ColumnReader
from aranya.io.layout import ReadOptions
from aranya.model.model import Model, Task

_YES_OR_NO = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), 1.0)
_YES_OR_NO |= dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0.0)


@dataclass(frozen=True)
class Roles:
    """The columns that are not features. A model from `train` remembers them."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    offset: str | None = None
    event: str | None = None

    @classmethod
    def of(cls, model: Model) -> "Roles":
        return cls(**model.history.file.roles)

    def given(self) -> dict[str, str]:
        return {role: name for role, name in asdict(self).items() if name is not None}

    def for_scoring(self, task: Task, *, is_group_given: bool = False) -> "Roles":
        """After training, groups only matter as a ranker's queries."""
        if task is not Task.ranking and is_group_given:
            raise ValueError("--group has no effect unless the model is a ranker.")
        return self if task is Task.ranking else replace(self, group=None)


@dataclass(frozen=True)
class FileRows:
    """An Arrow table with arrays beside it, or on a cluster the Dask collections that stand for them."""

    X: Any
    y: Any  # None if the targets are unknown
    weight: Any = None
    group: Any = None
    offset: Any = None
    event: Any = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def truth(self) -> Any:
        """The targets as the scores take them."""
        return self.y if self.event is None or self.y is None else np.column_stack([self.y, self.event])

    def take(self, rows: np.ndarray) -> "FileRows":
        return replace(
            self,
            **{name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)},
            X=self.X.take(rows),
        )


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Put the table's name before each error."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{display_name(path)}: {error}") from error


@contextmanager
def opened(path: str, reading: ReadOptions, wanted: Sequence[str]) -> Iterator[TableFile]:
    def note(text: str) -> None:
        terminal.note(f"{display_name(path)}: {text}.")

    with naming(path), open_table(path, reading, wanted, note) as table:
        yield table


def rows_with_targets(table: TableFile, batch: Batch, target: str, known: np.ndarray) -> Batch:
    if known.all():
        return batch
    if not known.any():
        raise ValueError(f"The target {target!r} has no values.")
    row = int(known.argmin())
    cell = batch.columns[target][row].as_py()
    example = f"{batch.place(row)} has {cell!r}" if cell else f"the first is {batch.place(row)}"
    table.remark(f"left out the rows with no {target!r} ({np.count_nonzero(~known):,} of {len(known):,}; {example})")
    return batch.filter(known)


def finite_numbers(reader: ColumnReader, batch: Batch, name: str, *, allow_missing: bool = False) -> np.ndarray:
    values = pc.cast(reader.typed(batch, Column(name)), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (wrong := np.isinf(values) if allow_missing else ~np.isfinite(values)).any():
        raise ValueError(f"Column {name!r} needs a finite number in {batch.place(int(wrong.argmax()))}.")
    return values


def read_side_columns(reader: ColumnReader, batch: Batch, roles: Roles) -> dict[str, np.ndarray]:
    """Read the weights, groups, offsets and events, of which every row needs one."""
    parts = {}
    if roles.weight is not None:
        parts["weight"] = finite_numbers(reader, batch, roles.weight)
        if parts["weight"].min() < 0:
            raise ValueError(f"The weight {roles.weight!r} is negative in {batch.place(parts['weight'].argmin())}.")
    if roles.offset is not None:
        parts["offset"] = finite_numbers(reader, batch, roles.offset)
    if roles.event is not None:
        parts["event"] = _events(reader, batch, roles.event)
    if roles.group is not None:
        groups = reader.categories(batch, roles.group)
        if groups.null_count:
            row = pc.index(groups.is_null(), True).as_py()
            raise ValueError(f"The group {roles.group!r} has a missing value in {batch.place(row)}.")
        parts["group"] = groups.indices.to_numpy()
    return parts


def yes_or_no(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    """Return 1 or 0 for each cell, NaN for a missing value, and -1 for anything else."""
    cells = reader.categories(batch, name)
    values = [_YES_OR_NO.get(text.strip().lower(), -1) for text in cells.dictionary.to_pylist()]
    return np.append(values, np.nan)[cells.indices.fill_null(-1).to_numpy()]


def _events(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    events = yes_or_no(reader, batch, name)
    if (wrong := ~(events >= 0)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"The event {name!r} needs 1, true or yes where it happened, and 0, false or no where the row is censored. "
            f"{batch.place(row).capitalize()} has {reader.categories(batch, name)[row].as_py() or 'no value'!r}."
        )
    return events
