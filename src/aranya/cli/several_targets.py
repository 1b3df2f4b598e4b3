"""Reading several target columns: all numbers, or all labels of 0 or 1."""

from collections.abc import Sequence

import numpy as np

from aranya.cli.file_rows import rows_with_targets
from aranya.io.files import Batch, TableFile
from aranya.io.kinds import ColumnReader
from aranya.io.roles import finite_numbers, yes_or_no
from aranya.model.model import Task


def read_targets(
    table: TableFile, reader: ColumnReader, batch: Batch, names: Sequence[str], task: Task | None
) -> tuple[Task, Batch, np.ndarray]:
    """Return the task, the rows that have every target, and a column for each target."""
    if task not in (None, Task.classification, Task.regression):
        raise ValueError(f"{str(task).capitalize()} takes one --target.")
    y = np.column_stack([yes_or_no(reader, batch, name) for name in names])
    task = task or (Task.regression if (y < 0).any() else Task.classification)
    for name, labels in zip(names, y.T, strict=True):
        is_label = task is Task.classification
        if (labels < 0).any() if is_label else reader.infer(batch, name).kind != "number":
            row = int((labels < 0 if is_label else ~np.isnan(labels)).argmax())
            raise ValueError(
                "Several targets must all be numbers, or all be labels of 0 or 1 (or true or false, or yes or no). "
                f"{name!r} has {batch.columns[name][row].as_py()!r} in {batch.place(row)}."
            )
    if task is Task.regression:
        y = np.column_stack([finite_numbers(reader, batch, name, allow_missing=True) for name in names])
    for index, name in enumerate(names):
        known = ~np.isnan(y[:, index])
        batch = rows_with_targets(table, batch, name, known)
        y = y[known]
    return task, batch, y.astype(np.int64) if task is Task.classification else y
