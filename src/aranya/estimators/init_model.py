"""`fit(init_model=)`: a warm start from any sum of trees, such as another library's."""

import copy
import os
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.boosting.forecast import trend_of
from aranya.data.targets import read_labels
from aranya.data.wording import format_list
from aranya.estimators.base import Estimator, draw_seed, model_to_continue
from aranya.estimators.boosted_settings import loss_of
from aranya.estimators.saving import load
from aranya.interop.reading import read_model
from aranya.model.history import History
from aranya.model.model import Model, model_of


def continuing(estimator: Any, init_model: Any, X: Any, y: Any) -> Any:
    """Return a copy of a BoostedTrees estimator whose warm start adds `n_estimators` rounds to `init_model`."""
    if model_to_continue(estimator):
        raise ValueError("init_model and warm_start both name a model to go on from. Leave out one of them.")
    if estimator.members:
        raise ValueError("init_model can't be used with members, which fix each booster. Leave out one of them.")
    # The new rows tell what another library's file leaves out, as they would `import_model`.
    model = aranya_model(init_model) or read_model(init_model, X, None, None, None)
    if (ensemble := model.tree_sum) is None:
        raise ValueError(f"init_model must be a sum of trees, and this {model.name} is not: {model.why_not_a_sum}.")
    if model.task is not estimator.task:
        raise ValueError(f"init_model is for {model.task}, and {type(estimator).__name__} is for {estimator.task}.")
    link = (estimator.loss_of_task() if model.task.is_relative else loss_of(estimator.get_params(False), model)).link
    if ensemble.link != link and not trend_of(model):
        raise ValueError(
            f"init_model predicts through the link {ensemble.link!r}, and loss={estimator.loss!r} through {link!r}. "
            "Give the loss that it was fitted with, if Aranya has it. Or fit with its raw scores as offset=."
        )
    if len(model.classes) == 1:
        _check_classes(model, y)

    # New trees are added to the raw score, so a forest's mean becomes a sum.
    weights = ensemble.weights / ensemble.divisor
    baseline = ensemble.baseline.astype(np.float64) / ensemble.divisor
    ensemble = replace(ensemble, weights=weights, baseline=baseline, divisor=1.0)
    history = model.history if model.history.choices else History(model.name, targets=model.history.targets)
    twin = copy.copy(estimator)
    twin.model_ = replace(model, ensemble=ensemble, history=replace(history, seed=draw_seed(estimator)))
    twin.warm_start = True
    if twin.n_estimators != "auto":
        twin.n_estimators += ensemble.n_rounds
    return twin


def _check_classes(model: Model, y: Any) -> None:
    classes = model.classes[0].tolist()
    if new := set(read_labels(y, len(y)).tolist()).difference(classes):
        raise ValueError(
            f"y has the class {min(new)!r}, and init_model's are {format_list([*map(repr, classes)], 10)}. If its file "
            "holds no labels, pass aranya.import_model(it, classes=[...])."
        )


def aranya_model(source: Any) -> Model | None:
    """Return the model of an Aranya estimator or file, or None for any other source."""
    if isinstance(source, str | os.PathLike) and zipfile.is_zipfile(source):
        source = load(source)
    return model_of(source) if isinstance(source, Estimator | Model) else None
