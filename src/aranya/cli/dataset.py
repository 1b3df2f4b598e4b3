"""From a file to what an estimator takes: for training by inference, and afterwards by the model's schema."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.cli import terminal
from aranya.cli.models import Task, task_of, task_of_numbers
from aranya.data.schema import Column, Schema
from aranya.io.kinds import ColumnReader, Reading, Spellings
from aranya.io.layout import ReadOptions, listed
from aranya.io.tables import STANDARD_INPUT, Batch, TableFile, open_table

_MOST_UNASKED_CLASSES = 200
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})(\.0*)?")


@dataclass(frozen=True)
class Roles:
    """The columns that are not features. A model from `train` remembers them."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    offset: str | None = None

    @classmethod
    def of(cls, model: Any) -> "Roles":
        return cls(**{role: getattr(model, f"{role}_name_", None) for role in asdict(cls())})

    def given(self) -> dict[str, str]:
        return {role: name for role, name in asdict(self).items() if name is not None}

    def for_scoring(self, task: Task, *, is_group_given: bool = False) -> "Roles":
        """After training, groups only matter as a ranker's queries."""
        if task is not Task.ranking and is_group_given:
            raise ValueError("--group has no effect unless the model is a ranker.")
        return self if task is Task.ranking else replace(self, group=None)


@dataclass(frozen=True)
class Dataset:
    X: pa.Table
    y: Any  # an array, or None
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    offset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(self, **{name: part.take(rows) for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class TrainingTable:
    rows: Dataset
    task: Task
    roles: Roles
    readings: dict[str, Reading]
    unused: dict[str, str]  # why each of these columns is not a feature
    spellings: Spellings


def remember(model: Any, roles: Roles, spellings: Spellings, reading: ReadOptions) -> None:
    """Keep in the model what is needed to read later files as its training file was read."""
    vars(model).update({f"{role}_name_": name for role, name in roles.given().items()})
    model.spellings_, model.missing_markers_ = spellings, list(reading.missing)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def opened(path: str, reading: ReadOptions, wanted: Sequence[str]) -> Iterator[TableFile]:
    """Open a table, and put its name before each note and error."""
    name = display_name(path)
    try:
        with open_table(path, reading, wanted, lambda text: terminal.note(f"{name}: {text}.")) as table:
            yield table
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def split_names(table: TableFile, given: Sequence[str]) -> list[str]:
    """Take a,b for two names, unless a column is named so."""
    return [name.strip() for text in given for name in ([text] if table.match([text]) else text.split(","))]


def read_training(
    path: str, reading: ReadOptions, roles: Roles, task: Task | None, ignored: Sequence[str], categorical: Sequence[str]
) -> TrainingTable:
    with opened(path, reading, [*roles.given().values(), *ignored, *categorical]) as table:
        roles = Roles(**{role: table.find([name], f"for --{role}")[name] for role, name in roles.given().items()})
        target, forced = str(roles.target), table.find(split_names(table, categorical), "for --categorical").values()
        if clashes := [role for role, name in roles.given().items() if name == target and role != "target"]:
            raise ValueError(f"Column {target!r} can't be both the target and the {clashes[0]}.")
        unused = dict.fromkeys(table.find(split_names(table, ignored), "for --ignore").values(), "ignored")
        unused |= {name: role for role, name in roles.given().items()}
        features = [name for name in table.names if name not in unused]
        reader = ColumnReader(table, reading, {})
        batch = table.read({name: name for name in (*features, *roles.given().values())})

        task, y, known = _read_target(
            reader, batch, target, task or (Task.classification if target in forced else None)
        )
        batch = _rows_with_targets(table, batch, target, known)
        readings = {}
        for name in features:
            column = (
                Reading("category", reader.categories(batch, name)) if name in forced else reader.infer(batch, name)
            )
            if column.values.null_count == len(batch):
                unused[name] = "empty"
            else:
                readings[name] = column
        if not readings:
            raise ValueError(f"It has no column to learn from, beside {listed(list(unused))}.")
        X = pa.table({name: column.values for name, column in readings.items()})
        rows = Dataset(X, y[known], **read_side_columns(reader, batch, roles))
        spellings = {name: spelling for name, spelling in reader.spellings.items() if spelling}
        return TrainingTable(rows, task, roles, readings, unused, spellings)


def _read_target(reader: ColumnReader, batch: Batch, name: str, task: Task | None) -> tuple[Task, Any, np.ndarray]:
    """Return the task, the targets, and which rows have one."""
    is_asked = task is Task.classification
    if not is_asked:
        column = reader.infer(batch, name)
        if column.kind == "datetime":
            raise ValueError(f"The target {name!r} holds dates. Give a column of numbers or classes.")
        if task is not None or column.kind == "number":
            y = _finite_numbers(reader, batch, name, gaps_allowed=True)
            task = task or task_of_numbers(y)
            if task is not Task.classification:
                return task, y, ~np.isnan(y)
    labels = reader.categories(batch, name)
    known = labels.is_valid().to_numpy(zero_copy_only=False)
    classes = np.array(labels.dictionary.to_pylist() or [""], dtype=object)
    if batch.columns[name].type == pa.bool_():
        classes = classes == "true"
    elif all(map(_WHOLE.fullmatch, classes)):
        classes = classes.astype(float).astype(np.int64)
    elif task is not None and not is_asked:  # whole numbers, in some other spelling
        return task, np.nan_to_num(y).astype(np.int64), ~np.isnan(y)
    if not is_asked and len(classes) > min(_MOST_UNASKED_CLASSES, max(20, len(batch) / 2)):
        raise ValueError(
            f"The target {name!r} is text with {len(classes):,} different values, such as {classes[0]!r}. "
            "If those are classes, pass --task classification."
        )
    return Task.classification, classes[labels.indices.fill_null(0).to_numpy()], known


def _rows_with_targets(table: TableFile, batch: Batch, target: str, known: np.ndarray) -> Batch:
    if known.all():
        return batch
    if not known.any():
        raise ValueError(f"The target {target!r} has no values.")
    row = int(known.argmin())
    cell = batch.columns[target][row].as_py()
    example = f"{batch.place(row)} has {cell!r}" if cell else f"the first is {batch.place(row)}"
    table.remark(f"left out the rows with no {target!r} ({np.count_nonzero(~known):,} of {len(known):,}; {example})")
    return batch.filter(known)


def _finite_numbers(reader: ColumnReader, batch: Batch, name: str, *, gaps_allowed: bool = False) -> np.ndarray:
    values = pc.cast(reader.typed(batch, Column(name)), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (wrong := np.isinf(values) if gaps_allowed else ~np.isfinite(values)).any():
        raise ValueError(f"Column {name!r} needs a finite number in {batch.place(int(wrong.argmax()))}.")
    return values


def read_side_columns(reader: ColumnReader, batch: Batch, roles: Roles) -> dict[str, np.ndarray]:
    """Read the weights, groups and offsets, of which every row needs one."""
    parts = {}
    if roles.weight is not None:
        parts["weight"] = _finite_numbers(reader, batch, roles.weight)
        if parts["weight"].min() < 0:
            raise ValueError(f"The weight {roles.weight!r} is negative in {batch.place(parts['weight'].argmin())}.")
    if roles.offset is not None:
        parts["offset"] = _finite_numbers(reader, batch, roles.offset)
    if roles.group is not None:
        groups = reader.categories(batch, roles.group)
        if groups.null_count:
            row = pc.index(groups.is_null(), True).as_py()
            raise ValueError(f"The group {roles.group!r} has a gap in {batch.place(row)}.")
        parts["group"] = groups.indices.to_numpy()
    return parts


class ModelReader:
    """Reads a table as a fitted model's schema has it."""

    def __init__(self, table: TableFile, reading: ReadOptions, model: Any, others: Sequence[str]) -> None:
        """`others` are the file's columns that the caller wants beside the features."""
        self._schema: Schema = model.schema_
        reading = replace(reading, missing=(*reading.missing, *getattr(model, "missing_markers_", ())))
        self.reader = ColumnReader(table, reading, getattr(model, "spellings_", {}))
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
        return pa.table({column.name: self.reader.typed(batch, column) for column in self._schema.columns})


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
            batch, y = _rows_with_targets(table, batch, roles.target, known), y[known]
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
        y = _finite_numbers(reader, batch, name, gaps_allowed=True)
        return y, ~np.isnan(y)
    classes = {str(label): label for label in model.classes_.tolist()}
    labels = reader.typed(batch, Column(name, "category", tuple(classes.values())))
    texts = labels.dictionary.to_pylist() or [""]
    found = np.array([classes.get(text, text) for text in texts], dtype=object)
    found = found.astype(model.classes_.dtype) if classes.keys() >= set(texts) else found
    return found[labels.indices.fill_null(0).to_numpy()], labels.is_valid().to_numpy(zero_copy_only=False)
