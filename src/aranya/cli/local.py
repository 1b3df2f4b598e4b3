"""A training table from a local file, whose columns' kinds and task are inferred."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone

from aranya.cli.file_rows import FileRows, display_name, opened, read_side_columns, rows_with_targets
from aranya.cli.fitting import HoldOutRule, fit_arguments, stops_on_validation
from aranya.cli.model_reader import read_rows, remembering
from aranya.cli.models import takes, task_of_numbers
from aranya.cli.scores import FoldPredictions
from aranya.cli.several_targets import read_targets
from aranya.cli.training_table import MOST_UNASKED_CLASSES, Columns, Scored, TableRequest, TrainingTable
from aranya.data.column import Column
from aranya.data.dataset import Dataset
from aranya.data.disk_table import as_table, in_memory
from aranya.data.schema import Schema
from aranya.data.scratch import keeping_room_to_fit
from aranya.data.words import Vocabulary
from aranya.io.files import Batch
from aranya.io.kinds import ColumnReader, Reading
from aranya.io.layout import ReadOptions
from aranya.io.names import listed
from aranya.io.roles import finite_numbers, whole_numbers
from aranya.model.model import Model, Task, output_for
from aranya.progress import tracked
from aranya.transforms.text_scores import may_be_text


@dataclass(frozen=True, eq=False)
class LocalTable(TrainingTable):
    rows: FileRows
    readings: dict[str, Reading]  # without their values, which `rows` has
    options: ReadOptions
    temp_folder: str | None

    def _with_values(self) -> Iterator[tuple[str, Reading]]:
        return ((name, replace(reading, values=self.rows.X[name])) for name, reading in self.readings.items())

    def describe_features(self) -> list[dict[str, Any]]:
        features = []
        for name, column in self._with_values():
            n_missing = pc.sum(pc.is_null(column.values, nan_is_null=pa.types.is_floating(column.values.type))).as_py()
            levels = {"levels": len(_levels(column))} if column.kind == "category" else {}
            features.append({"name": name, "kind": column.kind, **levels, "gaps": n_missing, "remark": column.remark})
        return features

    def score_on_held_out_rows(self, estimator: Any, rule: HoldOutRule, progress: Callable[[str], None]) -> Scored:
        first_target = self.rows.y if self.rows.y.ndim == 1 else self.rows.y[:, 0]
        choice, sets = rule.split(Dataset.of({"X": self.rows.X, "y": first_target, "groups": self.rows.group}))
        results = []
        for number, split in enumerate(sets, 1):
            training, held_out = map(self.rows.filter, split)
            fold = f"Fold {number} of {rule.folds}: fitting" if rule.folds else "Fitting"
            progress(f"{fold} on {len(training):,} rows, to score on the other {len(held_out):,}")
            results.append(FoldPredictions.of(self.fit(estimator, training), held_out, training))
        return Scored.on_held_out_rows(results, rule.folds, len(held_out), choice) if sets else Scored()

    def score_on_file(self, estimator: Any, path: str, seed: int) -> Scored:
        roles = self.columns.roles.for_scoring(self.task)
        known = rows = read_rows(
            path,
            self.options,
            self._outline(),
            roles,
            self.columns.targets,
            ("weight",),
            streams=True,
            temp_folder=self.temp_folder,
        )
        if rows.y.ndim == 1 and (classes := set(self.classes)):  # the model can't stop on classes that it can't predict
            known = rows.filter(np.array([label in classes for label in rows.y.tolist()]))
            known = replace(known, y=known.y.astype(self.rows.y.dtype))
            if not len(known):
                raise ValueError(f"{display_name(path)} has none of the classes {listed(self.classes)}.")
        stops = stops_on_validation(estimator)
        model = self.fit(estimator, self.rows, known if stops else None)
        return Scored.on_file(FoldPredictions.of(model, rows, self.rows), display_name(path), len(rows), stops, model)

    def fit(self, estimator: Any, rows: FileRows, validation: FileRows | None = None) -> Any:
        if not takes(estimator.fit, "temp_folder"):  # exact trees need every value at hand
            rows = replace(rows, X=in_memory(rows.X))
        fitted = clone(estimator).fit(**fit_arguments(estimator, rows, validation))
        if self.columns.targets[1:]:
            fitted.model_ = fitted.model_.noting(targets=tuple(self.columns.targets))
        return fitted

    def _outline(self) -> Model:
        """Return as much of the model as it takes to read another file as the model will."""
        columns = []
        for name, reading in self._with_values():
            zone = getattr(reading.values.type, "tz", None) or ""
            column = Column(name, reading.kind, tuple(_levels(reading)), zone=zone)
            is_text = may_be_text(column) and len(column.levels) > self.n_rows / 8  # of which new ones are no surprise
            columns.append(replace(column, vocabulary=Vocabulary((), np.empty(0))) if is_text else column)
        classes = (np.array(self.classes, self.rows.y.dtype),) * len(self.columns.targets) if self.classes else ()
        outline = Model(Schema(tuple(columns), True), output_for(self.task, classes, len(self.columns.targets)))
        return remembering(outline, self.columns.roles, self.spellings, self.options)


def _levels(column: Reading) -> list[Any]:
    if column.kind != "category":
        return []
    return pc.unique(column.values.cast(column.values.type.value_type).drop_null()).to_pylist()


@keeping_room_to_fit()
def read_local(request: TableRequest) -> LocalTable:
    path = request.path
    options = request.reading
    wanted = [*(name for text in request.targets for name in {text, *text.split(",")}), *request.roles.given().values()]
    with opened(path, options, [*wanted, *request.ignored, *request.categorical]) as table:
        columns = Columns.find(table, request)
        reader = ColumnReader(table, options, {})
        names = (*columns.features, *columns.targets, *columns.roles.given().values())
        batch = table.store({name: name for name in names}, request.temp_folder)
        task = columns.task_asked(request.task)
        if columns.targets[1:]:
            task, batch, y = read_targets(table, reader, batch, columns.targets, task)
        else:
            task, y, known = _read_target(reader, batch, columns.target, task)
            batch = rows_with_targets(table, batch, columns.target, known)
            y = y[known]

        readings = {}

        def filled_columns() -> Iterator[tuple[str, Any]]:
            for name in tracked("Parsing the columns", columns.features):
                is_forced = name in columns.categorical
                reading = (
                    Reading("category", reader.categories(batch, name)) if is_forced else reader.infer(batch, name)
                )
                if reading.values.null_count < len(batch):
                    readings[name] = replace(reading, values=None)
                    yield name, reading.values

        X = as_table(batch.columns, filled_columns())
        empty = {name: "empty" for name in columns.features if name not in readings}
        columns = replace(columns, features=list(readings), unused=columns.unused | empty)
        rows = FileRows(X, y, **read_side_columns(reader, batch, columns.roles))
    classes = sorted(set(y.ravel().tolist())) if task is Task.classification else []
    spellings = {name: spelling for name, spelling in reader.spellings.items() if spelling}
    name = display_name(path)
    return LocalTable(name, len(rows), columns, task, classes, spellings, rows, readings, options, request.temp_folder)


def _read_target(reader: ColumnReader, batch: Batch, name: str, task: Task | None) -> tuple[Task, Any, np.ndarray]:
    """Return the task, the targets, and which rows have one."""
    is_asked = task is Task.classification
    if not is_asked:
        column = reader.infer(batch, name)
        if column.kind == "datetime":
            raise ValueError(f"The target {name!r} holds dates. Give a column of numbers or classes.")
        if task is not None or column.kind == "number":
            y = finite_numbers(reader, batch, name, allow_missing=True)
            task = task or task_of_numbers(y)
            if task is not Task.classification:
                return task, y, ~np.isnan(y)
    labels = reader.categories(batch, name)
    known = labels.is_valid().to_numpy(zero_copy_only=False)
    classes = np.array(labels.dictionary.to_pylist() or [""], dtype=object)
    if batch.columns[name].type == pa.bool_():
        classes = classes == "true"
    elif (numbers := whole_numbers(classes, may_merge=not is_asked)) is not None:
        classes = numbers
    elif task is not None and not is_asked:  # whole numbers, in some other spelling
        return task, np.nan_to_num(y).astype(np.int64), ~np.isnan(y)
    if not is_asked and len(classes) > min(MOST_UNASKED_CLASSES, max(20, len(batch) / 2)):
        raise ValueError(
            f"The target {name!r} is text with {len(classes):,} different values, such as {classes[0]!r}. "
            "If those are classes, pass --task classification."
        )
    return Task.classification, classes[labels.indices.fill_null(0).to_numpy()], known
