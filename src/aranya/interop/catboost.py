"""Reads CatBoost's JSON format into a `Model`. Its fitted objects and binary files are read through that too."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aranya import _core
from aranya.interop.assembly import Hints, Objective, model_from, sum_of_rounds
from aranya.interop.catboost_binary import counters_and_tables, tables_in_binary
from aranya.interop.catboost_counters import CountTable, tables_in_json
from aranya.interop.catboost_features import Features, Split
from aranya.interop.documents import read_json
from aranya.interop.errors import RefusalError, refuse_if, unknown
from aranya.interop.trees import ImportedTree, stacked
from aranya.model.decision import DecisionRule
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_PLAIN = (
    "RMSE RMSPE MAE Quantile MultiQuantile MAPE Huber LogCosh Lq Expectile LogLinQuantile Cox SurvivalAft MultiRMSE "
    "MultiRMSEWithMissingValues"
)
_RANKING = (
    "YetiRank YetiRankPairwise PairLogit PairLogitPairwise QueryRMSE QuerySoftMax QueryCrossEntropy LambdaMart "
    "StochasticFilter StochasticRank GroupQuantile"
)
_SEVERAL_TARGETS = (
    "MultiRMSE MultiRMSEWithMissingValues MultiLogloss MultiCrossEntropy SurvivalAft PythonUserDefinedMultiTarget"
)
_CUSTOM = ("PythonUserDefinedPerObject", "PythonUserDefinedMultiTarget")
_OBJECTIVES = {
    **dict.fromkeys((*_PLAIN.split(), *_CUSTOM), ("identity", Task.regression)),
    **dict.fromkeys(_RANKING.split(), ("identity", Task.ranking)),
    **dict.fromkeys(("Poisson", "Tweedie"), ("exp", Task.regression)),
    **dict.fromkeys(
        ("Logloss", "CrossEntropy", "Focal", "MultiLogloss", "MultiCrossEntropy"), ("logistic", Task.classification)
    ),
    "MultiClass": ("softmax", Task.classification),
    "MultiClassOneVsAll": ("one_against_rest", Task.classification),
}
_TEXT = "it has text or embedding features, which Aranya can't reproduce"


def from_binary(data: bytes, hints: Hints) -> Model:
    """Return the model in a .cbm file, which CatBoost itself must load."""
    try:
        import catboost
    except ImportError:
        raise RefusalError(
            "it is in CatBoost's binary format, which is read through CatBoost. Install that with pip install "
            "catboost, or save the model with save_model(path, format='json')"
        ) from None
    counters_and_tables(data)  # since CatBoost loads a file whose last table was cut short
    try:
        fitted = catboost.CatBoost().load_model(blob=data)
    except catboost.CatBoostError as error:
        raise ValueError(f"CatBoost can't load it: {error}") from None
    return from_object(fitted, hints)


def from_object(fitted: Any, hints: Hints) -> Model:
    """Return the model of a fitted CatBoost object."""
    from catboost import CatBoostClassifier, CatBoostError

    refuse_if(not fitted.is_fitted(), "it is not fitted")
    refuse_if(fitted.get_text_feature_indices() or fitted.get_embedding_feature_indices(), _TEXT)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        try:
            fitted.save_model(str(path), format="cbm")
            tables = tables_in_binary(path.read_bytes())
            fitted.save_model(str(path), format="json")
        except CatBoostError as error:
            raise RefusalError(f"it is read from a saved copy, and CatBoost can't save it ({error})") from None
        document = read_json(path.read_bytes())
    return _model(document, tables, hints, isinstance(fitted, CatBoostClassifier))


def from_document(document: Mapping[str, Any], hints: Hints) -> Model:
    """Return the model in a parsed JSON file."""
    has_several_targets = _objective(document["model_info"]).name in _SEVERAL_TARGETS.split()
    return _model(document, tables_in_json(document, has_several_targets), hints)


def _model(
    document: Mapping[str, Any], tables: Sequence[CountTable], hints: Hints, is_classifier: bool = False
) -> Model:
    info = document["features_info"]
    refuse_if(any(info.get(f"{kind}_features") for kind in ("text", "embedding", "estimated")), _TEXT)
    features = Features(info, tables)
    if "oblivious_trees" in document:
        trees = [_symmetric_tree(tree, features) for tree in document["oblivious_trees"]]
    else:
        trees = [_nested_tree(tree, features) for tree in document["trees"]]
    schema = features.schema(hints.table)
    stack = stacked(trees, schema)

    scale, bias = document.get("scale_and_bias", (1, 0))
    baseline = np.zeros(stack.width) + np.array(bias or 0, np.float64)
    ensemble = sum_of_rounds(stack, 1, scale, baseline, schema)

    about = document["model_info"]
    classes = _classes(about.get("class_params") or about.get("multiclass_params"))
    objective = _objective(about)
    if objective.name in _CUSTOM and (is_classifier or classes is not None):  # CatBoost assumes the usual links
        objective = replace(objective, link="logistic" if stack.width == 1 else "softmax", task=Task.classification)
    model = model_from("CatBoost", schema, ensemble, objective, replace(hints, classes=classes))
    threshold = float(about.get("binclass_probability_threshold", 0.5))
    if threshold == 0.5 or model.link not in ("logistic", "sigmoid"):
        return model
    return model.with_rule(DecisionRule(threshold=threshold))


def _objective(about: Mapping[str, Any]) -> Objective:
    """A sum of models has no `params`."""
    loss = about.get("params", {}).get("loss_function") or read_json(about.get("loss_function", "null"))
    refuse_if(not loss, "it doesn't name its loss_function, so what it predicts is unknown")
    if (name := loss["type"]) not in _OBJECTIVES:
        raise unknown("loss_function", name)
    levels = str(loss.get("params", {}).get("alpha", 0.5)).split(",") if name in ("Quantile", "MultiQuantile") else ()
    power = float(loss["params"]["variance_power"]) if name == "Tweedie" else None
    return Objective(name, *_OBJECTIVES[name], tuple(map(float, levels)), power)


def _classes(given: Mapping[str, Any] | str | None) -> np.ndarray | None:
    if not given:
        return None
    parameters = read_json(given) if isinstance(given, str) else given  # old versions nest it as text
    places = [int(place) for place in parameters["class_to_label"]]
    names = parameters.get("class_names")
    labels: list[Any] = [names[place] for place in places] if names else places
    if not labels:
        return None
    kind = parameters.get("class_label_type")
    if kind == "Boolean":
        return np.array([str(label).lower() in ("true", "1") for label in labels])
    if kind is None:  # old versions keep all labels as text, and predict numbers if they spell them
        try:
            return np.array(labels, np.float64)
        except ValueError:
            return np.array(labels, object)
    return np.array(labels, {"Float": np.float64, "String": object}.get(kind))


def _symmetric_tree(given: Mapping[str, Any], features: Features) -> ImportedTree:
    """Each split sets one bit of the leaf's number, from the lowest up. So the last is the root."""
    splits = [features.split(split) for split in given["splits"] or ()][::-1]
    weights = given["leaf_weights"]
    require(len(weights) == 2 ** len(splits), "a tree's leaves don't match its depth")
    values = np.array(given["leaf_values"], np.float64).reshape(len(weights), -1)
    left = np.append(2 * np.arange(len(weights) - 1) + 1, np.full(len(weights), -1))
    depth_of_node = np.arange(len(splits) + 1).repeat(2 ** np.arange(len(splits) + 1))
    return _tree(left, np.array([*splits, Split()], np.float64)[depth_of_node], values, weights)


def _nested_tree(root: Mapping[str, Any], features: Features) -> ImportedTree:
    nodes = [root]
    left = []
    splits = []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        splits.append(features.split(node["split"]) if "split" in node else Split())
        nodes += [node["left"], node["right"]] if "split" in node else []
    leaves = [node for node in nodes if "split" not in node]
    values = np.array([leaf["value"] for leaf in leaves], np.float64).reshape(len(leaves), -1)
    return _tree(np.array(left), np.array(splits, np.float64), values, [leaf["weight"] for leaf in leaves])


def _tree(left: np.ndarray, splits: np.ndarray, leaf_values: np.ndarray, leaf_weights: Sequence[float]) -> ImportedTree:
    """A split's children are neighbours, and come after it. The second takes the rows that pass its test."""
    feature, threshold, missing_left, codes = splits.T
    is_leaf = left < 0
    is_category = codes >= 0
    right = np.where(is_leaf, -1, left + 1)
    value = np.zeros((len(left), leaf_values.shape[1]))
    value[is_leaf] = leaf_values
    cover = np.zeros(len(left))
    cover[is_leaf] = leaf_weights
    return ImportedTree(
        np.where(is_category, right, left),
        np.where(is_category, left, right),
        feature.astype(np.int64),
        threshold,
        missing_left,
        value,
        cover,
        _gains(left, right, value, cover),
        sets={node: codes[node : node + 1].astype(np.int64) for node in np.flatnonzero(is_category).tolist()},
    )


def _gains(left: np.ndarray, right: np.ndarray, value: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """The file has none, so a split's is how much of the leaves' weighted variance it explains."""
    totals = np.column_stack([cover, value * cover[:, None]])
    _core.sum_upwards(left.astype(np.int32), right.astype(np.int32), totals)
    squares = (totals[:, 1:] ** 2).sum(axis=1) / np.where(totals[:, 0] > 0, totals[:, 0], 1)
    return np.where(left < 0, 0, squares[left] + squares[right] - squares)
