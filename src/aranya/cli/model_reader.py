"""Reads a file as a fitted model's schema has it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.cli.dataset import Dataset, Roles, finite_numbers, opened, read_side_columns, rows_with_targets
from aranya.cli.models import Task, task_of
from aranya.data.column import Column
from aranya.data.schema import Schema
from aranya.io.kinds import ColumnReader, Spellings
from aranya.io.layout import ReadOptions
from aranya.io.names import listed
from aranya.io.tables import Batch, TableFile


def remember(model: Any, roles: Roles, spellings: Spellings, reading: ReadOptions) -> None:
    """Keep in the model what is needed to read later files as its training file was read."""
    vars(model).update({f"{role}_name_": name for role, name in roles.given().items()})
    model.spellings_, model.missing_markers_ = spellings, list(reading.missing)
    columns = (replace(column, spelling=spellings.get(column.name)) for column in model.schema_.columns)
    model.schema_ = replace(model.schema_, columns=tuple(columns))  # for the same text in a frame


class ModelReader:
    def __init__(self, table: TableFile, reading: ReadOptions, model: Any, others: Sequence[str]) -> None:
        """`others` are the file's columns that the caller wants beside the features."""
        self._schema: Schema = model.schema_
        reading = replace(reading, missing=(*reading.missing, *getattr(model, "missing_markers_", ())))
        learned = {column.name: column.spelling for column in self._schema.columns if column.spelling}
        self.reader = ColumnReader(table, reading, learned | getattr(model, "spellings_", {}))
        self.columns = {name: name for name in others} | self._find_features(table, others)

    def _find_features(self, table: TableFile, others: Sequence[str]) -> dict[str, str]:
        names = self._schema.names
        if self._schema.named or len(table.match(names)) == len(names):
            return table.find(names, "for the model")
        rest = [name for name in table.names if name not in others]
        if len(rest) != len(names):
            raise ValueError(
                f"The model was fitted on {len(names)} columns with no names, so the table needs just those, in the "
                f"same order. It has {len(rest)}: {listed(rest)}."
            )
        return dict(zip(names, rest, strict=True))

    def features(self, batch: Batch) -> pa.Table:
        return pa.table({column.name: self._known(batch, column) for column in self._schema.columns})

    def _known(self, batch: Batch, column: Column) -> Any:
        """Make gaps of unseen categories, which get one note for the file in place of a warning for each batch."""
        cells = self.reader.typed(batch, column)
        if column.kind != "category":
            return cells
        levels = [None if column.matcher.code_of(text) is None else text for text in cells.dictionary.to_pylist()]
        return pa.array(levels, pa.string()).dictionary_encode().take(cells.indices)


def read_for_model(
    path: str, reading: ReadOptions, model: Any, roles: Roles, optional: Collection[str] = ()
) -> Dataset:
    """Read a whole table for a fitted model. The `optional` roles are dropped if it lacks their columns."""
    with opened(path, reading, [*model.schema_.names, *roles.given().values()]) as table:
        roles = find_roles(table, roles, optional)
        source = ModelReader(table, reading, model, list(roles.given().values()))
        batch, y = table.read(source.columns), None
        if roles.target is not None:
            y, known = _read_known_target(source.reader, batch, roles.target, model)
            batch, y = rows_with_targets(table, batch, roles.target, known), y[known]
        rows = Dataset(source.features(batch), y, **read_side_columns(source.reader, batch, roles))
        source.reader.remark_on_unseen()
        return rows


def find_roles(table: TableFile, roles: Roles, optional: Collection[str] = ()) -> Roles:
    found: Mapping[str, str] = {
        role: table.find([name], f"for the {role}")[name]
        for role, name in roles.given().items()
        if role not in optional or table.match([name])
    }
    return Roles(**found)


def _read_known_target(reader: ColumnReader, batch: Batch, name: str, model: Any) -> tuple[np.ndarray, np.ndarray]:
    if task_of(model) is not Task.classification:
        y = finite_numbers(reader, batch, name, gaps_allowed=True)
        return y, ~np.isnan(y)
    classes = {str(label): label for label in model.classes_.tolist()}
    labels = reader.typed(batch, Column(name, "category", tuple(classes.values())))
    texts = labels.dictionary.to_pylist() or [""]
    found = np.array([classes.get(text, text) for text in texts], dtype=object)
    found = found.astype(model.classes_.dtype) if classes.keys() >= set(texts) else found
    return found[labels.indices.fill_null(0).to_numpy()], labels.is_valid().to_numpy(zero_copy_only=False)
