"""The record of a `Model`. The file has the state of every kind of output as flat fields, which this maps."""

from dataclasses import replace
from typing import Any

import numpy as np

from aranya.model.decision import DecisionRule
from aranya.model.model import Model, Task, output_for
from aranya.model.outputs.anomaly import Anomaly
from aranya.model.outputs.base import Output
from aranya.model.outputs.classification import Classes, Labels
from aranya.model.outputs.regression import Regression
from aranya.model.outputs.survival import BaselineHazard, Survival
from aranya.storage.checks import check_finite, is_index, require
from aranya.storage.model_checks import check_model
from aranya.storage.values import Record

_FIELDS = (  # in the order of the file
    "task schema classes n_targets ensemble combine votes members start quantiles keeps_columns tie_class "
    "positive_class has_pos_label threshold decision_scale needs_offset intervals hazard history leaf_targets cutoff"
)
# What the file has where a kind of output has no such state.
_OUTPUT_DEFAULTS: dict[str, Any] = {
    "classes": (),
    "n_targets": 1,
    "quantiles": (),
    "keeps_columns": False,
    "tie_class": 0,
    **vars(DecisionRule()),
    "intervals": None,
    "hazard": None,
    "leaf_targets": None,
    "cutoff": None,
}


def _fields_of(model: Model) -> dict[str, Any]:
    output = model.output
    fields = _OUTPUT_DEFAULTS | vars(model) | vars(output) | vars(output.rule)
    fields |= {"task": output.task.value, "n_targets": output.n_targets}
    return {name: fields[name] for name in _FIELDS.split()}


def _build(fields: dict[str, Any]) -> Model:
    require(fields.keys() <= set(_FIELDS.split()), "a model has a field that this version of Aranya doesn't")
    parts = {name: value for name, value in fields.items() if name != "task" and name not in _OUTPUT_DEFAULTS}
    return Model(output=_build_output(_OUTPUT_DEFAULTS | fields), **parts)


def _build_output(fields: dict[str, Any]) -> Output:
    """Refuse state that the task has no place for. The rest is checked once the model is built."""
    task = Task(fields["task"])
    classes = fields["classes"]
    are_typed = type(fields["quantiles"]) is tuple and type(fields["keeps_columns"]) is bool
    require(are_typed and fields["tie_class"] in (0, 1), "a model's settings are malformed")
    require(type(classes) is tuple and (task is Task.classification or not classes), "the classes don't match the task")
    require(task is Task.survival or fields["hazard"] is None, "only a survival model has a hazard")
    require(task is Task.regression or fields["intervals"] is None, "the prediction intervals are malformed")
    require(task is Task.regression or fields["leaf_targets"] is None, "the leaves' targets are malformed")
    require((task is Task.anomaly) == isinstance(fields["cutoff"], float), "only an isolation forest has a cutoff")
    require(bool(classes) or fields["threshold"] is None, "only a classifier of two classes has a threshold")
    output = output_for(task, classes, fields["n_targets"], fields["quantiles"])
    has_targets = is_index(fields["n_targets"], np.inf) and fields["n_targets"] == output.n_targets
    require(has_targets, "the number of targets doesn't match the classes or trees")
    match output:
        case Classes():
            link = getattr(fields.get("ensemble") or fields.get("members"), "link", None)
            rule = DecisionRule(fields["positive_class"], fields["threshold"], fields["has_pos_label"])
            return (Labels if link == "sigmoid" else Classes)(classes, rule, fields["tie_class"])
        case Regression():
            return replace(output, **{name: fields[name] for name in ("intervals", "keeps_columns", "leaf_targets")})
        case Anomaly():
            return Anomaly(fields["cutoff"])
        case Survival():
            return Survival(fields["hazard"])
    return output


def _check(model: Model) -> None:
    check_model(model)
    if isinstance(model.output, Survival):
        has_hazard = isinstance(model.output.hazard, BaselineHazard)
        require(has_hazard and model.link == "exp" and len(model.baseline) == 1, "only a survival model has a hazard")


def _check_hazard(hazard: BaselineHazard) -> None:
    times = check_finite(hazard, "times", None)
    steps = np.diff([times, check_finite(hazard, "cumulative", len(times))], prepend=0)
    require(bool((steps >= 0).all()), "the baseline hazard doesn't rise with time")


MODEL_AND_OUTPUT_RECORDS = (
    Record("model", Model, _fields_of, _build, _check),
    Record.of("baseline hazard", BaselineHazard, "times cumulative", _check_hazard),
)
