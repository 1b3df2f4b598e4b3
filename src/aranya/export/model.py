"""A fitted model as an ONNX model."""

import json
from typing import Any

import numpy as np

from aranya.export.graph import Graph, free_name
from aranya.export.inputs import Features, check_exportable, input_names
from aranya.export.onnx_emitter import emit
from aranya.export.trees import raw_scores
from aranya.model.decision import DecisionRule
from aranya.model.links import link_expression
from aranya.model.model import model_of


def to_onnx(model: Any) -> Any:
    """Return an ONNX graph that predicts as `model` does, from raw columns.

    A model fitted on an array takes one float64 matrix, `X`. One fitted on a frame takes an input of shape (N, 1)
    for each column. A classifier gives `label` and `probabilities`, and any other model gives `prediction`. One
    fitted with `offset=` also takes `offset`, with a column for each raw score.

    Parameters
    ----------
    model : fitted estimator or Model

    Returns
    -------
    onnx.ModelProto

    Examples
    --------
    >>> import aranya, onnxruntime
    >>> model = aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4])
    >>> session = onnxruntime.InferenceSession(aranya.export.to_onnx(model).SerializeToString())
    >>> session.run(None, aranya.export.onnx_inputs(model, [[1]]))[0].ravel().tolist()
    [4.0]
    """
    model = model_of(model)
    if (ensemble := model.tree_sum) is None:
        raise ValueError(f"This {model.name} can't be exported to ONNX: {model.why_not_a_sum}.")
    check_exportable(model.schema, "ONNX")
    names = input_names(model.schema)
    offset = free_name("offset", set(names))
    graph = Graph(reserved=[*names, offset])
    features = Features(graph, model.schema)
    raw = raw_scores(graph, ensemble, features)
    if model.needs_offset:
        raw = graph.op("Add", raw, graph.input(offset, np.float64, ensemble.n_outputs))
    # TreeEnsemble's own transforms would come before the baseline.
    scores = emit(link_expression(ensemble.link, ensemble.n_outputs), graph, features, raw)
    metadata = {"estimator": model.name}
    if model.has_labels:
        if model.threshold is None:
            is_set = graph.op("Greater", raw, 0.0)
        else:
            is_set = graph.op("GreaterOrEqual", scores, float(model.threshold))
        graph.output("label", graph.cast(is_set, np.int64), np.int64, [model.n_targets])
        graph.output("probabilities", scores, np.float64, [model.n_targets])
    elif model.classes:
        metadata["classes"] = json.dumps(_add_class_outputs(graph, scores, model.classes, model.decision_rule))
    else:
        row_shape = model.predict_a_blank_row().shape[1:]
        graph.output("prediction", scores if row_shape else graph.op("Squeeze", scores, [1]), np.float64, row_shape)
    metadata |= {name: json.dumps(value) for name, value in model.output.metadata().items()}
    return graph.model(metadata)


def _add_class_outputs(
    graph: Graph, probabilities: str, classes: tuple[np.ndarray, ...], rule: DecisionRule
) -> list[Any]:
    """Add a pair of outputs for each target, numbered if there are several. Returns the classes as exported."""
    several = len(classes) > 1
    by_target = [exported_labels(labels) for labels in classes]
    first = 0
    for target, labels in enumerate(by_target):
        suffix = f"_{target}" if several else ""
        shares = graph.op("Slice", probabilities, [first], [first + len(labels)], [1]) if several else probabilities
        label = graph.op("Gather", labels, _chosen_class(graph, shares, rule))
        graph.output(f"label{suffix}", label, labels.dtype, [])
        graph.output(f"probabilities{suffix}", shares, np.float64, [len(labels)])
        first += len(labels)
    return [labels.tolist() for labels in by_target] if several else by_target[0].tolist()


def _chosen_class(graph: Graph, probabilities: str, rule: DecisionRule) -> str:
    """As `DecisionRule.choose`."""
    if rule.threshold is None:
        return graph.op("ArgMax", probabilities, axis=1, keepdims=0)
    positive = graph.op("Gather", probabilities, rule.positive_class, axis=1)
    is_second = graph.op("GreaterOrEqual" if rule.positive_class == 1 else "Less", positive, float(rule.threshold))
    return graph.cast(is_second, np.int64)


def exported_labels(labels: Any) -> np.ndarray:
    """Booleans stay so, numbers become int64 or float64, and all else becomes text."""
    typed = np.array(labels.tolist()) if labels.dtype == object else labels
    for dtype in (np.bool_, np.int64, np.float64):
        if typed.dtype.kind in "biuf" and np.can_cast(typed.dtype, dtype):
            return typed.astype(dtype)
    return np.array([label.decode() if isinstance(label, bytes) else str(label) for label in labels], object)
