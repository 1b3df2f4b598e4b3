"""Rows as an estimator takes them, and reading the columns that go beside the features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from aranya.cli import terminal
from aranya.data.disk_table import DiskTable
from aranya.io.files import STANDARD_INPUT, Batch, TableFile, open_table
from aranya.io.kinds import ColumnReader
from aranya.io.layout import ReadOptions
from aranya.io.roles import finite_numbers, read_events, read_groups, read_weights
from aranya.model.model import Model, Task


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
    """An Arrow table or a `DiskTable` with arrays beside it, or on a cluster the Dask collections for them."""

    X: Any
    y: Any  # None if the targets are unknown
    weight: Any = None
    group: Any = None
    offset: Any = None
    event: Any = None

    def __len__(self) -> int:
        return self.X.num_rows if isinstance(self.X, DiskTable) else len(self.X)

    @property
    def truth(self) -> Any:
        """The targets as the scores take them."""
        return self.y if self.event is None or self.y is None else np.column_stack([self.y, self.event])

    def filter(self, keep: np.ndarray) -> "FileRows":
        return replace(
            self,
            **{name: part[keep] for name, part in vars(self).items() if isinstance(part, np.ndarray)},
            X=self.X.filter(keep),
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


def read_side_columns(reader: ColumnReader, batch: Batch, roles: Roles) -> dict[str, np.ndarray]:
    """Read the weights, groups, offsets and events, of which every row needs one."""
    readers = {"weight": read_weights, "offset": finite_numbers, "event": read_events, "group": read_groups}
    given = roles.given()
    return {role: read(reader, batch, given[role]) for role, read in readers.items() if role in given}
