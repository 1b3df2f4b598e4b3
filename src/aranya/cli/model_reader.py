"""Reads a file as a fitted model's schema has it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.cli.file_rows import FileRows, Roles, opened, read_side_columns, rows_with_targets
from aranya.cli.imported_cells import cells_to_hash
from aranya.cli.several_targets import read_targets
from aranya.data.column import Column
from aranya.data.disk_table import DiskTable, as_table
from aranya.data.schema import Schema
from aranya.data.table import PARSED
from aranya.data.wording import format_count
from aranya.explain.models import class_lists
from aranya.io.files import Batch, TableFile
from aranya.io.kinds import ColumnReader, Spellings
from aranya.io.layout import ReadOptions
from aranya.io.learning_formats import LibSvm
from aranya.io.names import listed
from aranya.io.roles import finite_numbers
from aranya.model.history import TrainingFile
from aranya.model.model import Model, Task
from aranya.progress import tracked


def remembering(model: Model, roles: Roles, spellings: Spellings, reading: ReadOptions) -> Model:
    """Keep in the model what is needed to read later files, and the same text in a frame, as in training."""
    file = TrainingFile(roles.given(), spellings, tuple(reading.missing))
    return replace(model, schema=model.schema.with_spellings(spellings)).noting(file=file)


class ModelReader:
    def __init__(
        self, table: TableFile, reading: ReadOptions, model: Model, others: Sequence[str], keeps_unseen: bool = False
    ) -> None:
        """`others` are the file's columns that the caller wants beside the features."""
        self._keeps_unseen = keeps_unseen
        self._schema: Schema = model.schema
        if self._schema.conventions and self._schema.conventions.absent_is_missing and isinstance(table.source, LibSvm):
            raise ValueError(
                "XGBoost takes the values that LibSVM leaves out for missing ones, and this command reads them as 0. "
                "In Python, predict the sparse matrix from sklearn.datasets.load_svmlight_file."
            )
        self._is_imported = self._schema.conventions is not None
        reading = replace(reading, missing=(*reading.missing, *model.history.file.missing_markers))
        learned = {column.name: column.spelling for column in self._schema.columns if column.spelling}
        self.reader = ColumnReader(table, reading, {**learned, **model.history.file.spellings})
        self.columns = {name: name for name in others} | self._find_features(table, others)

    def _find_features(self, table: TableFile, others: Sequence[str]) -> dict[str, str]:
        names = self._schema.names
        if self._schema.named or len(table.match(names)) == len(names):
            return table.find(self._schema.needed_names, "for the model")
        rest = [name for name in table.names if name not in others]
        if len(rest) != len(names):
            raise ValueError(
                f"The model was fitted on {len(names)} columns with no names, so the table needs just those, in the "
                f"same order. It has {len(rest)}: {listed(rest)}."
            )
        return dict(zip(names, rest, strict=True))

    def features(self, batch: Batch) -> Any:
        """Return an Arrow table, or a `DiskTable` if the batch is in one."""
        columns = self._schema.columns
        ignored = {columns[index].name for index in self._schema.ignored}
        is_on_disk = isinstance(batch.columns, DiskTable)
        typed = (
            (column.name, pa.nulls(len(batch), pa.float64()) if column.name in ignored else self._known(batch, column))
            for column in (tracked("Parsing the columns", columns) if is_on_disk else columns)
        )
        return as_table(batch.columns, typed, PARSED)

    def _known(self, batch: Batch, column: Column) -> Any:
        """Blank out unseen categories, which get one note for the file in place of a warning for each batch."""
        if column.matching == "hashes":
            return cells_to_hash(batch.columns[column.name], column, self.reader.is_typed)
        if self._is_imported and (column.kind == "number" or column.matching == "codes"):
            return self._numbers(batch, column)
        cells = self.reader.typed(batch, column)
        if self._keeps_unseen or column.kind != "category" or column.vocabulary or not column.recurs:
            return cells
        levels = [None if column.matcher.code_of(text) is None else text for text in cells.dictionary.to_pylist()]
        return pa.array(levels, pa.string()).dictionary_encode().take(cells.indices)

    def _numbers(self, batch: Batch, column: Column) -> Any:
        """Other libraries' files don't say which numbers were truth values, or what an unused column held."""
        if column.blank:
            return pa.nulls(len(batch.columns[column.name]), pa.float64())
        try:
            return self.reader.typed(batch, Column(column.name))
        except ValueError:
            if (reading := self.reader.infer(batch, column.name)).kind != "boolean":
                raise
            return reading.values


def check_offset(model: Model, roles: Roles) -> None:
    if roles.offset is None and model.needs_offset:
        raise ValueError("This model was fitted with an offset, and needs one to predict. Pass --offset COLUMN.")
    if roles.offset is not None and model.history.choices is None:
        raise ValueError(f"{model.name} takes no --offset. Only boosted-trees does.")


def targets_of(model: Model, given: Sequence[str] | None) -> Sequence[str]:
    """Return those given, or else those of `aranya train`.

    A fit in Python may know a name too, but not that the column of that name holds what was predicted, such as its log.
    """
    if given or (target := Roles.of(model).target) is None:
        return given or ()
    return model.history.targets if model.n_targets > 1 else (target,)


def read_rows(
    path: str,
    reading: ReadOptions,
    model: Model,
    roles: Roles,
    targets: Sequence[str],
    optional: Collection[str],
    *,
    streams: bool = False,
    temp_folder: str | None = None,
) -> FileRows:
    """Read a whole table for a fitted model. The `optional` roles are dropped if it lacks their columns.

    With `streams`, a large table goes to disk, unless the model has another library's way to read it.
    """
    has_several = model.n_targets > 1 and bool(targets)
    if model.n_targets == 1 and targets[1:]:
        raise ValueError(f"This model has one target, but --target was given {len(targets)} times.")
    if has_several and any(not {*labels} <= {0, 1} for labels in class_lists(model)):
        raise ValueError("The commands score several targets if they are numbers, or labels of 0 or 1.")
    roles = replace(roles, target=None if has_several else next(iter(targets), None))
    with opened(path, reading, [*model.schema.names, *targets, *roles.given().values()]) as table:
        roles = find_roles(table, roles, optional)
        several = _find_targets(table, model, targets, "target" in optional) if has_several else []
        source = ModelReader(table, reading, model, [*several, *roles.given().values()])
        streams = streams and not (model.schema.conventions or model.members)
        batch = table.store(source.columns, temp_folder) if streams else table.read(source.columns)
        y = None
        if several:
            _, batch, y = read_targets(table, source.reader, batch, several, model.task)
        elif roles.target is not None:
            y, known = _read_known_target(source.reader, batch, roles.target, model)
            batch = rows_with_targets(table, batch, roles.target, known)
            y = y[known]
        rows = FileRows(source.features(batch), y, **read_side_columns(source.reader, batch, roles))
        source.reader.remark_on_unseen()
        return rows


def _find_targets(table: TableFile, model: Model, targets: Sequence[str], is_optional: bool) -> Sequence[str]:
    """Return the columns of a model's several targets. Those with the names of its fit are put in that order."""
    if is_optional and not table.match(targets):
        return []
    names = table.find_listed(targets, "for the targets")
    if len(names) != model.n_targets:
        given = format_count(len(names), "column")
        raise ValueError(f"The model has {model.n_targets} targets, but --target names {given}.")
    return model.history.targets if set(names) == set(model.history.targets) else names


def find_roles(table: TableFile, roles: Roles, optional: Collection[str] = ()) -> Roles:
    found: Mapping[str, str] = {
        role: table.find([name], f"for the {role}")[name]
        for role, name in roles.given().items()
        if role not in optional or table.match([name])
    }
    return Roles(**found)


def _read_known_target(reader: ColumnReader, batch: Batch, name: str, model: Model) -> tuple[np.ndarray, np.ndarray]:
    if model.task is not Task.classification:
        y = finite_numbers(reader, batch, name, allow_missing=True)
        return y, ~np.isnan(y)
    classes = {str(label): label for label in model.classes[0].tolist()}
    labels = reader.typed(batch, Column(name, "category", tuple(classes.values())))
    texts = labels.dictionary.to_pylist() or [""]
    found = np.array([classes.get(text, text) for text in texts], dtype=object)
    found = found.astype(model.classes[0].dtype) if classes.keys() >= set(texts) else found
    return found[labels.indices.fill_null(0).to_numpy()], labels.is_valid().to_numpy(zero_copy_only=False)
