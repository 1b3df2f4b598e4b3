"""A fitted estimator as an ONNX model."""

import json
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from aranya.estimators.base import Estimator
from aranya.explain.models import needs_offset, predict_a_blank_row
from aranya.export.graph import Graph, free_name
from aranya.export.inputs import input_names
from aranya.export.trees import raw_scores
from aranya.model.ensemble import Ensemble


def to_onnx(model: Estimator) -> Any:
    """Return an `onnx.ModelProto` that predicts as `model` does, from raw columns.

    A model fitted on an array takes one float64 matrix, `X`. One fitted on a frame takes an input of shape (N, 1)
    for each column. A classifier gives `label` and `probabilities`, and any other model gives `prediction`. One
    fitted with `offset=` also takes `offset`, with a column for each raw score.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"to_onnx takes one of Aranya's estimators, not a {type(model).__name__}.")
    model._check_fitted()
    if not hasattr(model, "ensemble_"):
        raise ValueError(f"This {type(model).__name__} can't be exported to ONNX: {model._why_not_a_sum()}")
    names = input_names(model.schema_)
    offset = free_name("offset", set(names))
    graph = Graph(reserved=[*names, offset])
    raw = raw_scores(graph, model.ensemble_, model.schema_)
    if needs_offset(model):
        raw = graph.op("Add", raw, graph.input(offset, np.float64, model.ensemble_.n_outputs))
    scores = _link(graph, raw, model.ensemble_)
    metadata = {"estimator": type(model).__name__}
    if is_classifier(model):
        metadata["classes"] = json.dumps(_add_class_outputs(graph, scores, model.classes_))
    else:
        row_shape = predict_a_blank_row(model).shape[1:]
        graph.output("prediction", scores if row_shape else graph.op("Squeeze", scores, [1]), np.float64, row_shape)
    return graph.model(metadata)


def _link(graph: Graph, raw: str, ensemble: Ensemble) -> str:
    """As `LINKS`. TreeEnsemble's own transforms would come before the baseline."""
    match ensemble.link:
        case "identity":
            return raw
        case "exp":
            return graph.op("Exp", raw)
        case "logistic" | "double_logistic":
            scale = 1.0 if ensemble.link == "logistic" else 2.0
            return graph.op("Reciprocal", graph.op("Add", graph.op("Exp", graph.op("Mul", raw, [scale, -scale])), 1.0))
        case "softmax":
            return graph.op("Softmax", raw, axis=1)
        case "sorted":
            return graph.op("TopK", raw, [ensemble.n_outputs], results=2, axis=1, largest=0)
    raise ValueError(f"The link {ensemble.link!r} has no ONNX form.")


def _add_class_outputs(graph: Graph, probabilities: str, classes: np.ndarray | list[np.ndarray]) -> list[Any]:
    """Add a pair of outputs for each target, numbered if there are several. Returns the classes as exported."""
    several = isinstance(classes, list)
    by_target, first = [_exported_labels(labels) for labels in (classes if several else [classes])], 0
    for target, labels in enumerate(by_target):
        suffix = f"_{target}" if several else ""
        own = graph.op("Slice", probabilities, [first], [first + len(labels)], [1]) if several else probabilities
        label = graph.op("Gather", labels, graph.op("ArgMax", own, axis=1, keepdims=0))
        graph.output(f"label{suffix}", label, labels.dtype, [])
        graph.output(f"probabilities{suffix}", own, np.float64, [len(labels)])
        first += len(labels)
    return [labels.tolist() for labels in by_target] if several else by_target[0].tolist()


def _exported_labels(labels: Any) -> np.ndarray:
    """Booleans stay so, numbers become int64 or float64, and all else becomes text."""
    typed = np.array(labels.tolist()) if labels.dtype == object else labels
    for dtype in (np.bool_, np.int64, np.float64):
        if typed.dtype.kind in "biuf" and np.can_cast(typed.dtype, dtype):
            return typed.astype(dtype)
    return np.array([label.decode() if isinstance(label, bytes) else str(label) for label in labels], object)
