"""Reads the training and validation `Dataset` of a BoostedTrees estimator into a `Problem`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from aranya.boosting.problem import Problem
from aranya.data.alignment import warn_if_far_apart
from aranya.data.dataset import Dataset, Partition
from aranya.data.exchange import renumbered, with_whole_queries
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.selection import column_indices
from aranya.data.summaries import with_levels_of
from aranya.data.table import Matrix, Table, with_date_index_as_column
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_labels, read_offset, read_outcomes, read_values, repeat_counts, weights_of_classes
from aranya.estimators.base import empty_model, model_to_continue, profile_of, read_targets, ready_for_fit
from aranya.estimators.boosted_settings import loss_of, text_columns_of
from aranya.estimators.parameters import COLUMN, SEQUENCE
from aranya.losses import Loss
from aranya.model.history import History
from aranya.model.model import Model, Task
from aranya.model.outputs.classification import Labels
from aranya.model.outputs.regression import Regression
from aranya.threads import thread_count


def read_problem(estimator: Any, training: Dataset, validation: Dataset | None) -> tuple[Problem, History]:
    """Return this worker's part of the problem, and the history so far: the seed, target names and drift profile."""
    params = estimator.get_params(deep=False)
    training = training.with_threads(thread_count(params["n_jobs"]))
    model = model_to_continue(estimator) or empty_model(estimator, _infer_schema(training, params))
    model = ready_for_fit(model, estimator, training)
    if params["refit"] not in ("auto", False) and validation is not None and not model.ensemble:
        tables = chain(training.tables(), validation.tables())
        model = replace(model, schema=with_levels_of(model.schema, tables, training.communicator))
    features = training.encode(model.schema, type(estimator).__name__)
    model = model.noting(profile=profile_of(model, features, training))
    model, truth = _read_training_truth(model, training)

    loss = estimator.loss_of_task() if model.task.is_relative else loss_of(params, model)
    text_columns = text_columns_of(params, model)
    classes = model.classes[0] if len(model.classes) == 1 else None
    rows = _read_rows(training, features, truth, model, loss, text_columns)
    class_factors = _class_factors(params.get("class_weight"), classes, rows)
    held_out = None
    if validation is not None:
        held_out_features = validation.encode(model.schema, model.name)
        if validation.is_whole:
            warn_if_far_apart(features, held_out_features, model.schema)
        truth = validation.stack(lambda part: _read_truth(model, part, validation.suffix))
        held_out = _read_rows(validation, held_out_features, truth, model, loss, text_columns)
        held_out = _counted_rows(held_out, validation, model.task, class_factors)
        validation.release_tables()
    rows = _counted_rows(rows, training, model.task, class_factors)
    training.release_tables()
    previous = model if model.ensemble else None
    return Problem(model.schema, model.task, loss, rows, held_out, classes, previous, text_columns), model.history


def check_validation(given: Mapping[str, Any], offset: Any) -> bool:
    """Return whether there are validation rows, after checking that their "X", "y", "offset" and so on go together."""
    if all(part is None for part in given.values()):
        return False
    if given["X"] is None or given["y"] is None:
        raise ValueError("Validation rows need both X_val and y_val.")
    if (offset is None) != (given["offset"] is None):
        raise ValueError("With X_val, give both offset and offset_val, or neither.")
    return True


def require_groups(task: Task, groups: Any, name: str) -> None:
    if task is Task.ranking and groups is None:
        raise ValueError(
            f"Ranking needs {name}=, with each row's query. For GridSearchCV or cross_val_score to pass them on, "
            "call sklearn.set_config(enable_metadata_routing=True) first."
        )


def _infer_schema(dataset: Dataset, params: Mapping[str, Any]) -> Schema:
    """The dates of a pandas index become a last column, for the defaults and for a fit that asks for a time."""
    time = params["time_column"]
    searches = params["n_estimators"] == "auto" and params["early_stopping"] is not False
    asks_for_time = time is not None or params["trend"] in ("additive", "multiplicative")

    def table_of(partition: Partition) -> Table:
        if time is False or time in list(getattr(partition.X, "columns", ())) or not (searches or asks_for_time):
            return partition.table
        with_index = with_date_index_as_column(partition.X)
        return partition.table if with_index is partition.X else Table(with_index, partition.threads)

    schema = dataset.infer_schema(params["categorical_features"], table_of, lambda table: _unread(params, table))
    width = max(dataset.collect(lambda part: part.table.shape[1]))
    return replace(schema, has_date_index=len(schema.columns) > width)


def _unread(params: Mapping[str, Any], table: Table) -> set[int]:
    if not SEQUENCE.accepts(params["ignored_features"]) or scipy.sparse.issparse(table.matrix):
        return set()
    return unread_columns(params, [table.name(index) for index in range(table.shape[1])])


def unread_columns(params: Mapping[str, Any], names: Sequence[str]) -> set[int]:
    """Return the `ignored_features` that no other parameter has a use for."""
    if not SEQUENCE.accepts(params["ignored_features"]):
        return set()
    used: list[Any] = []
    for entry in (params.get(name) for name in ("time_column", "exposure", "offset_column")):
        used += [entry] if COLUMN.accepts(entry) else [] if entry is None or entry is False else list(entry)
    for member in (params, *(params["members"] or ())):
        specs = member.get("derived_features", ())
        if SEQUENCE.accepts(specs):
            used += [column for spec in specs if isinstance(spec, list | tuple) for column in spec[1:]]
    ignored = column_indices(params["ignored_features"], names, "ignored_features")
    unread = {index for index in ignored if index not in used and names[index] not in used}
    return unread if len(unread) < len(names) else set()


def _read_training_truth(model: Model, dataset: Dataset) -> tuple[Model, np.ndarray]:
    """Give a new model its classes or its number of targets, and return it with what the loss reads."""
    if not model.ensemble and not model.task.is_relative:
        has_classes = model.task is Task.classification
        count = max(dataset.collect(_count_targets))
        if count > 1:  # several numbers, or several labels of 0 or 1
            model = replace(model, output=Labels.of(count) if has_classes else Regression(count))
        elif has_classes:
            classes, indices = dataset.labels()
            return model.with_output(classes=(classes,)), indices
    return model, dataset.stack(lambda part: _read_truth(model, part, dataset.suffix))


def _count_targets(partition: Partition) -> int:
    y = partition.y
    shape = y.shape if hasattr(y, "shape") else read_labels(y, partition.n_rows, several=True).shape
    return shape[1] if len(shape) == 2 else 1


def _read_truth(model: Model, partition: Partition, suffix: str) -> np.ndarray:
    """Return what the loss reads: a vector, a column for each target, or the durations and their events."""
    name = "y" + suffix
    y = in_fitted_order(partition.y, model.history.targets, name)
    if model.task.is_censored:
        return read_outcomes(y, partition.event, partition.n_rows, suffix)
    if model.n_targets == 1:
        return read_targets(model, y, partition.n_rows, False, name)[1][:, 0]
    columns = (read_labels if model.classes else read_values)(y, partition.n_rows, name, several=True)
    if columns.shape[1] != model.n_targets:
        raise ValueError(f"{name} has {columns.shape[1]} columns, but the model has {model.n_targets} targets.")
    if model.classes and (wrong := (columns != 0) & (columns != 1)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"With several columns, {name} must hold labels of 0 or 1, but column {column} has "
            f"{columns[row, column].item() if columns.dtype != object else columns[row, column]!r} in row {row}. "
            "Fit a classifier for each column of classes."
        )
    return columns.astype(np.float64)


def _read_rows(
    dataset: Dataset, features: Matrix, truth: np.ndarray, model: Model, loss: Loss, text_columns: tuple[int, ...]
) -> Rows:
    """Read all that goes beside the features and the targets."""
    suffix = dataset.suffix
    communicator = dataset.communicator
    if "groups" not in dataset.given:
        require_groups(model.task, None, "groups" + suffix)
    weight = dataset.weights()
    if weight is None and not (dataset.is_whole or model.classes):  # so that the error names the partition
        dataset.map(lambda part: loss.check(_read_truth(model, part, suffix)))
    offset = None
    if "offset" in dataset.given:
        offset = dataset.stack(lambda part: read_offset(part.offset, part.n_rows, loss.n_outputs, "offset" + suffix))
    texts = None
    if text_columns:
        texts = dataset.stack(lambda part: model.schema.read_texts(part.table, text_columns, model.name))
    rows = Rows(
        features,
        truth if truth.ndim == 1 else truth[:, 0].copy(),
        weight=weight,
        repeats=weight if weight is not None and communicator.all(repeat_counts(weight) is not None) else None,
        offset=offset,
        groups=dataset.groups(),
        ids=dataset.row_ids(),
        communicator=communicator,
        outcomes=None if truth.ndim == 1 else truth,
        texts=texts,
    )
    return _with_residuals(rows, loss, suffix) if model.task.is_censored else rows


def _with_residuals(rows: Rows, loss: Any, suffix: str) -> Rows:
    """Where one number must stand for a duration and its event, it is the martingale residual."""
    assert rows.outcomes is not None
    (outcomes,) = rows.gathered(rows.outcomes)
    weight = None if rows.weight is None else rows.gathered(rows.weight)[0]
    loss = loss.for_queries(outcomes, None)
    if not loss.total_weight(outcomes, weight):
        raise ValueError(f"Every row is censored: event{suffix} has no 1 in a row that has weight.")
    return replace(rows, y=loss.residuals(weight)[rows.row_ids])


def _class_factors(class_weight: Any, classes: np.ndarray | None, rows: Rows) -> np.ndarray | None:
    """Resolve `class_weight` on the training rows. As with any weights, those that average under 1 are scaled up."""
    if class_weight is None or classes is None:
        return None
    totals = rows.communicator.sum(np.bincount(rows.y.astype(np.intp), rows.weight, len(classes)).astype(np.float64))
    factors = weights_of_classes(class_weight, classes, totals)
    return factors / min(1.0, (factors * totals).sum() / totals[factors > 0].sum())


def _counted_rows(rows: Rows, dataset: Dataset, task: Task, class_factors: np.ndarray | None) -> Rows:
    """Weigh the classes, put each query's rows together, leave out the rows of no weight, and number the rest."""
    communicator = rows.communicator
    n_given = rows.total_rows
    if class_factors is not None:
        factors = class_factors[rows.y.astype(np.intp)]
        rows = replace(rows, weight=factors * (1.0 if rows.weight is None else rows.weight))
    if task is Task.ranking and communicator.size > 1:
        rows = with_whole_queries(rows)
    if task is Task.ranking and rows.groups is not None and (np.diff(rows.groups) < 0).any():
        rows = rows.take(rows.groups.argsort(kind="stable"))
    if rows.weight is not None and not communicator.all(rows.weight.all()):
        rows = rows.take(np.flatnonzero(rows.weight))
        if rows.weight is not None and communicator.all((rows.weight == 1).all()):
            rows = replace(rows, weight=None, repeats=None)

    if communicator.size == 1:
        return replace(rows, ids=None)
    if task is Task.ranking and rows.groups is not None:
        return renumbered(rows, rows.groups)
    if rows.total_rows < n_given:
        starts = np.array(dataset.collect(lambda part: part.start))
        return renumbered(rows, starts.searchsorted(rows.row_ids, "right"))
    return rows
