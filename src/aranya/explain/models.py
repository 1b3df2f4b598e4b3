"""What the explanations share: asking a model about altered rows, and naming what it gives."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.data.decoding import TableMaker
from aranya.data.table import Matrix, with_column_replaced
from aranya.data.wording import format_list
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task

_SCALES = {
    "identity": "prediction",
    "sorted": "prediction",
    "nonnegative": "prediction",
    "sorted_nonnegative": "prediction",
    "sorted_exp": "log of the prediction",
    "logistic": "log odds",
    "sigmoid": "log odds",
    "one_against_rest": "log odds",
    "double_logistic": "half log odds",
    "exp": "log of the prediction",
}


def ensemble_of(model: Model, purpose: str) -> Ensemble:
    """Return the model as a sum of trees on the scale of `decision_function`, or refuse with the reason it is none."""
    if (ensemble := model.tree_sum) is None:
        raise ValueError(
            f"{purpose} needs a sum of trees, which this {model.name} is not: {model.why_not_a_sum}. "
            "Use permutation_importance, partial_dependence or a born-again tree instead."
        )
    return ensemble if model.decision_scale == 1 else replace(ensemble, divisor=ensemble.divisor / model.decision_scale)


class WhatIf:
    """Asks a model about altered rows: `what_if.model` takes `what_if.table(inputs)`, for any encoded inputs.

    A sum of trees is replaced by a twin that reads the numbers as they are. Others get a table like `X`.
    """

    def __init__(self, model: Model, X: Any, as_given: bool = False) -> None:
        model = model.with_texts_of(X)
        schema = model.schema
        self.model = model
        self.inputs = model.encode_inputs(X)
        self._maker = TableMaker(X, schema, self.inputs) if as_given or model.tree_sum is None else None
        if self._maker is None and (schema.named or schema.of_kind("category") or schema.of_kind("datetime")):
            self.model = replace(model, schema=schema.as_numbers())

    def table(self, inputs: Matrix) -> Any:
        return inputs if self._maker is None else self._maker.decode(inputs)


def class_lists(model: Model) -> list[list[Any]]:
    """Return the classes of each target: no list for a regressor, and one for most classifiers."""
    return [labels.tolist() for labels in model.classes]


def positive_label(model: Model) -> Any:
    """Return the positive one of two classes, or None for any other model."""
    return class_lists(model)[0][model.positive_class] if model.is_binary else None


def output_names(model: Model, count: int) -> list[str]:
    """Name `count` scores or predictions. A lone score of two classes is the second one's."""
    classes = class_lists(model)
    if model.has_labels:
        return names_of_targets(model)
    if len(classes) > 1:
        targets = zip(names_of_targets(model), classes, strict=True)
        return [f"{name}: {label}" for name, labels in targets for label in labels]
    if classes:
        return [str(label) for label in classes[0][-count:]]
    if count > 1 and model.quantiles:
        return [f"quantile {level:g}" for level in model.quantiles]
    if model.task in (Task.survival, Task.anomaly):
        return [model.output.quantity]
    return ["prediction"] if count == 1 else names_of_targets(model, count)


def names_of_targets(model: Model, count: int | None = None) -> list[str]:
    """Return the names that the targets had in the fit, or else number them."""
    count = count or model.n_targets
    if len(names := model.history.targets) == count:
        return list(names)
    return [f"{'label' if model.has_labels else 'target'} {target}" for target in range(count)]


def output_index(names: list[str], output: Any) -> int:
    """Find an output by its class or name, and failing that by its position."""
    if str(output) in names:
        return names.index(str(output))
    if (output is None and len(names) == 1) or (len(names) > 1 and output in range(len(names))):
        return int(output or 0)
    raise ValueError(
        f"output must be one of {format_list([repr(name) for name in names], 10)}. Got {output!r} instead."
    )


def raw_scale(model: Model) -> str:
    """Say what the trees add up to."""
    link = model.link
    if link == "identity" and model.classes:
        return "probability"
    if model.decision_scale != 1:
        return "decision score"
    if model.task in (Task.survival, Task.anomaly):
        return f"log of the {model.output.quantity}"
    return _SCALES.get(link, "raw score")


def some_rows(count: int, limit: int | None, random: np.random.RandomState) -> np.ndarray:
    """Return all row numbers, or a sorted sample of `limit`."""
    if limit is not None and limit < 1:
        raise ValueError(f"max_rows must be at least 1, or None for all rows. Got {limit!r} instead.")
    return np.arange(count) if limit is None or count <= limit else np.sort(random.choice(count, limit, replace=False))


def with_column(inputs: Matrix, column: int, values: np.ndarray) -> Matrix:
    """Return the table with a column replaced. A dense one is changed in place."""
    if scipy.sparse.issparse(inputs):
        return with_column_replaced(inputs, column, values)
    inputs[:, column] = values
    return inputs
