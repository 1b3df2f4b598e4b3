"""From a task, `--model` and `--set` to an estimator."""

import ast
import difflib
import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import aranya
from aranya.estimators.parameters import check_parameters
from aranya.model.model import Task

_MOST_NUMBERED_CLASSES = 20
_LOSSES_OF_CLASSES = ("log_loss", "exponential", "gini", "entropy")


FAMILIES = {
    "boosted-trees": "BoostedTrees",
    "additive": "AdditiveTrees",
    "decision-tree": "DecisionTree",
    "random-forest": "RandomForest",
    "quantile-forest": "RandomForestQuantile",
    "extra-trees": "ExtraTrees",
    "bagging": "Bagging",
    "adaboost": "AdaBoost",
    "gradient-boosting": "GradientBoosting",
    "hist-gradient-boosting": "HistGradientBoosting",
    "born-again-tree": "BornAgainTree",
}
SEVERAL_TARGETS = ("BoostedTrees", "DecisionTree", "RandomForest", "ExtraTrees")
_SHORT_NAMES = {
    "boosted": "BoostedTrees",
    "additive": "AdditiveTrees",
    "quantileforest": "RandomForestQuantile",
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "bornagain": "BornAgainTree",
}
_NO_TARGET = (
    "`aranya train` fits a target, and an IsolationForest has none. Fit and save one in Python: predict, explain, "
    "inspect, drift and export then take its file."
)
_SUFFIXES = {
    Task.classification: "Classifier",
    Task.regression: "Regressor",
    Task.ranking: "Ranker",
    Task.survival: "Survival",
}


def task_of_settings(settings: Mapping[str, Any]) -> Task | None:
    """The task that a loss or a criterion implies: counts with loss=poisson are not classes."""
    loss = settings.get("loss", settings.get("criterion"))
    if loss is None:
        return Task.classification if {"class_weight", "pos_label", "threshold"} & set(settings) else None
    if loss in ("lambdarank", "cox"):
        return Task.ranking if loss == "lambdarank" else Task.survival
    return Task.classification if loss in _LOSSES_OF_CLASSES else Task.regression


def task_of_numbers(y: np.ndarray) -> Task:
    """A few whole numbers, each of which recurs, are classes."""
    values = np.unique(y[~np.isnan(y)])
    are_few = len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, len(y) / 5))
    return Task.classification if are_few and (values == values.round()).all() else Task.regression


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is a Python or JSON literal, or else text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name:
            raise ValueError(f"--set takes NAME=VALUE, such as max_depth=4. Got {assignment!r}.")
        settings[name if "__" in name else name.replace("-", "_")] = _literal(text)
    return settings


def _literal(text: str) -> Any:
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return None if text == "none" else text


def find_family(kind: str) -> str:
    key = kind.lower().replace("-", "").replace("_", "")
    if family := {**{family.lower(): family for family in FAMILIES.values()}, **_SHORT_NAMES}.get(key):
        return family
    if key == "isolationforest":
        raise ValueError(_NO_TARGET)
    raise ValueError(f"--model must be one of {', '.join(FAMILIES)}. Got {kind!r}.")


def make_estimator(family: str, task: Task, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
    """Return an estimator whose parameters have been checked. It takes those of `defaults` that it has."""
    if task is Task.anomaly:
        raise ValueError(_NO_TARGET)
    if task is Task.classification and family == "RandomForestQuantile":
        raise ValueError("--model quantile-forest needs a target of numbers. If it has them, pass --task regression.")
    if task is Task.ranking and family != "BoostedTrees":
        raise ValueError("Only --model boosted-trees can rank.")
    if task is Task.survival and family != "BoostedTrees":
        raise ValueError("Only --model boosted-trees takes --event.")
    estimator = getattr(aranya, family + _SUFFIXES[task])()
    if family in ("AdaBoost", "Bagging") and any(name.startswith("estimator__") for name in settings):
        depth = None if family == "Bagging" else 1 if task is Task.classification else 3
        estimator.set_params(estimator=getattr(aranya, "DecisionTree" + _SUFFIXES[task])(max_depth=depth))
    known = estimator.get_params()
    for name in settings:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
            raise ValueError(f"{type(estimator).__name__} has no parameter {name!r}. {hint}")
    estimator.set_params(**{**{name: value for name, value in defaults.items() if name in known}, **settings})
    check_parameters(estimator)
    return estimator


def takes(method: Any, argument: str) -> bool:
    return argument in inspect.signature(method).parameters
