"""What the readers share in making a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.input_schema import NumberColumns
from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.interop.errors import RefusalError, refuse_if
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.model import Model, Task, output_for
from aranya.model.outputs.base import Output
from aranya.model.outputs.classification import Classes, Labels
from aranya.model.stack import TreeStack
from aranya.storage.checks import MAX_SPARSE_COLUMNS, require

_MOST_MIXED_COLUMNS = 2**20  # a file only states their number, and beside categories each takes an object


@dataclass(frozen=True)
class Hints:
    """What the user or a fitted object tells, beyond what its file holds."""

    table: Table | None = None
    task: Task | None = None  # of a scikit-learn class, which settles whether a probability is predicted as a class
    classes: np.ndarray | None = None
    best_iteration: bool | None = None
    missing: float | None = None


@dataclass(frozen=True)
class Objective:
    """Another library's loss, by its name there, and what that implies for predictions."""

    name: str
    link: str = "identity"
    task: Task = Task.regression
    quantiles: tuple[float, ...] = ()
    tweedie_power: float | None = None  # 2 for the gamma loss

    def as_used(self, task: Task | None, n_outputs: int) -> "Objective":
        """A sigmoid gives a classifier its probabilities, and a regressor its predictions."""
        if self.link in ("logistic", "sigmoid"):
            task = task or self.task
            is_binary = task is Task.classification and n_outputs == 1
            return replace(self, task=task, link="logistic" if is_binary else "sigmoid")
        refuse_if(
            task is Task.classification and self.task is not task,
            f"it is a classifier whose objective, {self.name!r}, gives no probabilities. For its raw scores, import "
            "its booster",
        )
        return self


def schema_of(
    names: Sequence[str] | int, others: Mapping[int, Column], conventions: Conventions | None = None
) -> Schema:
    """`names` is their number if there are none. `others` has the columns that aren't plain numbers, by place."""
    count = names if isinstance(names, int) else len(names)
    limit = _MOST_MIXED_COLUMNS if others else MAX_SPARSE_COLUMNS
    require(0 < count <= limit, f"it doesn't have 1 to {limit:,} columns")
    conventions = conventions or Conventions()
    require(all(0 <= index < count for index in others), "a split's feature is out of range")
    if isinstance(names, int) and not others:
        return Schema(NumberColumns(count), conventions=conventions)
    listed = [f"x{index}" for index in range(count)] if isinstance(names, int) else names
    columns = (
        replace(others[index], name=name) if index in others else Column(name) for index, name in enumerate(listed)
    )
    return Schema(tuple(columns), named=not isinstance(names, int), conventions=conventions)


def places_in(table: Table, names: Sequence[str] | int, conventions: Conventions | None = None) -> Sequence[int]:
    """Find the model's columns in the user's example."""
    try:
        return schema_of(names, {}, conventions).find_columns(table, "the model")
    except ValueError as error:
        raise RefusalError(str(error)) from None


def refuse_too_few_levels(levels: Sequence[Any], codes: Any, name: str | int) -> None:
    """For the levels that the user's example lists, beside the codes that the model splits on."""
    refuse_if(
        np.max(codes, initial=-1) >= len(levels),
        f"its column {name!r} has more categories than X lists. Pass rows of the frame that it was fitted on",
    )


def sum_of_rounds(stack: TreeStack, per_round: int, weight: float, baseline: np.ndarray, schema: Schema) -> Ensemble:
    """Return the sum of equally weighted trees, which come `per_round` at a time, one for each output."""
    rounds, outputs = np.divmod(np.arange(len(stack), dtype=np.int32), per_round)
    return Ensemble(stack, np.full(len(stack), float(weight)), outputs, rounds, baseline, schema.n_features)


def model_from(library: str, schema: Schema, ensemble: Ensemble, objective: Objective, hints: Hints) -> Model:
    """Return the model of an imported ensemble, with the link, task and classes that its objective implies."""
    objective = objective.as_used(hints.task, ensemble.n_outputs)
    history = History(f"{library} model", {"objective": repr(objective.name)}, tweedie_power=objective.tweedie_power)
    output = _output(objective, ensemble.n_outputs, hints.classes)
    return Model(schema, output, replace(ensemble, link=objective.link), history=history)


def _output(objective: Objective, count: int, classes: np.ndarray | None) -> Output:
    if objective.task is not Task.classification:
        require(len(objective.quantiles) in (0, count), "its quantiles don't match its outputs")
        return output_for(objective.task, n_targets=1 if objective.quantiles else count, quantiles=objective.quantiles)
    if objective.link == "sigmoid":
        return Labels.of(count)
    refuse_if(classes is not None and len(classes) < 2, "it was fitted on only one class")
    return Classes((np.arange(max(count, 2)) if classes is None else classes,))


def whole_numbers(values: Any) -> np.ndarray:
    array = np.asarray(values)
    require(array.ndim == 1 and (array.dtype.kind in "iub" or not array.size), "a list of indices holds other values")
    return array.astype(np.int64)
