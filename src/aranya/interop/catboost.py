"""CatBoost's JSON format."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aranya import _core
from aranya.data.cells import as_labels
from aranya.data.city_hash import category_hash
from aranya.data.column import Column
from aranya.data.levels import hash_name
from aranya.data.schema import Schema
from aranya.interop.assembly import Hints, Objective, model_from, places_in, schema_of
from aranya.interop.documents import read_json
from aranya.interop.errors import RefusalError, refuse_if, unknown
from aranya.interop.trees import ForeignTree, largest_rounding_to_at_most, stacked
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_PLAIN = "RMSE MAE Quantile MultiQuantile MAPE Huber LogCosh Lq Expectile LogLinQuantile Cox SurvivalAft MultiRMSE"
_RANKING = (
    "YetiRank YetiRankPairwise PairLogit PairLogitPairwise QueryRMSE QuerySoftMax QueryCrossEntropy LambdaMart "
    "StochasticFilter StochasticRank GroupQuantile"
)
_OBJECTIVES = {
    **dict.fromkeys((*_PLAIN.split(), "MultiRMSEWithMissingValues"), ("identity", Task.regression)),
    **dict.fromkeys(_RANKING.split(), ("identity", Task.ranking)),
    **dict.fromkeys(("Poisson", "Tweedie"), ("exp", Task.regression)),
    **dict.fromkeys(
        ("Logloss", "CrossEntropy", "Focal", "MultiLogloss", "MultiCrossEntropy"), ("logistic", Task.classification)
    ),
    "MultiClass": ("softmax", Task.classification),
    "MultiClassOneVsAll": ("one_against_rest", Task.classification),
}
_COUNTERS = (
    "it splits on CatBoost's counters (CTRs) of categories, which Aranya can't reproduce. A model whose "
    "one_hot_max_size is at least the number of levels in each column has none"
)
_TEXT = "it has text or embedding features, which Aranya can't reproduce"
_OTHER = "(any other)"

Split = tuple[int, float, bool, int]  # the column, the border, whether gaps go left, and a category's code or -1


def from_object(fitted: Any, hints: Hints) -> Model:
    refuse_if(not fitted.is_fitted(), "it is not fitted")
    refuse_if(fitted.get_text_feature_indices() or fitted.get_embedding_feature_indices(), _TEXT)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_model(str(path := Path(folder, "model.json")), format="json")
        return from_document(read_json(path.read_bytes()), hints)


def from_document(document: Mapping[str, Any], hints: Hints) -> Model:
    features, about = document["features_info"], document["model_info"]
    refuse_if(features.get("ctrs"), _COUNTERS)
    refuse_if(any(features.get(f"{own}_features") for own in ("text", "embedding", "estimated")), _TEXT)
    refuse_if(
        float(about.get("binclass_probability_threshold", 0.5)) != 0.5,
        "it predicts classes at a probability threshold other than 0.5. Import it without, and apply the threshold "
        "to predict_proba",
    )
    scale, bias = document.get("scale_and_bias", (1, 0))
    splits = _Splits(features)
    if "oblivious_trees" in document:
        trees = [_symmetric_tree(own, splits) for own in document["oblivious_trees"]]
    else:
        trees = [_nested_tree(own, splits) for own in document["trees"]]
    schema = splits.schema(hints)
    stack, count = stacked(trees, schema), len(trees)
    baseline = np.zeros(stack.width) + np.array(bias or 0, np.float64)
    rounds = np.arange(count, dtype=np.int32)
    ensemble = Ensemble(stack, np.full(count, float(scale)), rounds * 0, rounds, baseline, schema.n_features)
    hints = replace(hints, classes=_classes(about.get("class_params") or about.get("multiclass_params")))
    return model_from("CatBoost", schema, ensemble, _objective(about), hints)


def _objective(about: Mapping[str, Any]) -> Objective:
    """A sum of models has no `params`."""
    loss = about.get("params", {}).get("loss_function") or read_json(about.get("loss_function", "null"))
    refuse_if(not loss, "it doesn't name its loss_function, so what it predicts is unknown")
    if (name := loss["type"]) not in _OBJECTIVES:
        raise unknown("loss_function", name)
    levels = str(loss.get("params", {}).get("alpha", 0.5)).split(",") if name in ("Quantile", "MultiQuantile") else ()
    return Objective(name, *_OBJECTIVES[name], tuple(map(float, levels)))


def _classes(given: Mapping[str, Any] | None) -> np.ndarray | None:
    if not given:
        return None
    places = [int(own) for own in given["class_to_label"]]
    labels: list[Any] = [given["class_names"][own] for own in places] if given.get("class_names") else places
    kind = given.get("class_label_type")
    if kind == "Boolean":
        labels = [str(own).lower() in ("true", "1") for own in labels]
    return np.array(labels, {"Float": np.float64, "String": object}.get(str(kind))) if labels else None


class _Splits:
    """Reads splits, and gathers the categories that they name."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        self._features = features
        self._numbers = {own["feature_index"]: own for own in features.get("float_features", ())}
        self._categories = {own["feature_index"]: own for own in features.get("categorical_features", ())}
        self._codes: dict[int, dict[int, int]] = {own["flat_feature_index"]: {} for own in self._categories.values()}

    def read(self, split: Mapping[str, Any]) -> Split:
        if (kind := split["split_type"]) == "FloatFeature":
            own = self._numbers[split["float_feature_index"]]
            gaps_right = own["has_nans"] and own["nan_value_treatment"] == "AsTrue"
            return own["flat_feature_index"], split["border"], not gaps_right, -1
        if kind != "OneHotFeature":
            raise RefusalError(_COUNTERS) if kind == "OnlineCtr" else unknown("kind of split", kind)
        codes = self._codes[column := self._categories[split["cat_feature_index"]]["flat_feature_index"]]
        return column, 0.0, False, codes.setdefault(int(split["value"]) % 2**32, len(codes))

    def schema(self, hints: Hints) -> Schema:
        listed = sorted(
            [*self._numbers.values(), *self._categories.values()], key=lambda own: own["flat_feature_index"]
        )
        require([own["flat_feature_index"] for own in listed] == list(range(len(listed))), "it lacks some features")
        given = [own.get("feature_id") or str(index) for index, own in enumerate(listed)]
        names = len(given) if given == list(map(str, range(len(given)))) else given
        known = {own["hash"] % 2**32: own["value"] for own in self._features.get("cat_features_hash", ())}
        if hints.table is not None:
            places = places_in(hints.table, names)
            for index in (index for index, codes in self._codes.items() if codes):
                known |= {
                    category_hash(own): str(int(own) if isinstance(own, bool) else own)
                    for own in as_labels(hints.table.cells(places[index])).levels
                }
        others = {
            index: Column(
                "", "category", (*(known.get(own, hash_name(own)) for own in codes), _OTHER), matching="hashes"
            )
            for index, codes in self._codes.items()
        }
        return schema_of(names, others)


def _symmetric_tree(given: Mapping[str, Any], reader: _Splits) -> ForeignTree:
    """Each split sets one bit of the leaf's number, from the lowest up. So the last is the root."""
    splits, weights = [reader.read(own) for own in given["splits"] or ()][::-1], given["leaf_weights"]
    require(len(weights) == 2 ** len(splits), "a tree's leaves don't match its depth")
    inner = len(weights) - 1
    values = np.array(given["leaf_values"], np.float64).reshape(len(weights), -1)
    left = np.append(2 * np.arange(inner) + 1, np.full(len(weights), -1))
    at_nodes = np.arange(len(splits) + 1).repeat(2 ** np.arange(len(splits) + 1))
    table = np.array([*splits, (0, 0.0, False, -1)], np.float64)[at_nodes]
    return _tree(left, table, values, weights)


def _nested_tree(root: Mapping[str, Any], reader: _Splits) -> ForeignTree:
    nodes, left, splits = [root], [], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        splits.append(reader.read(node["split"]) if "split" in node else (0, 0.0, False, -1))
        nodes += [node["left"], node["right"]] if "split" in node else []
    leaves = [node for node in nodes if "split" not in node]
    values = np.array([own["value"] for own in leaves], np.float64).reshape(len(leaves), -1)
    return _tree(np.array(left), np.array(splits, np.float64), values, [own["weight"] for own in leaves])


def _tree(left: np.ndarray, splits: np.ndarray, leaf_values: np.ndarray, leaf_weights: Sequence[float]) -> ForeignTree:
    """A split's children are neighbours, and come after it. The second takes the rows that pass its test."""
    is_leaf, (feature, border, missing_left, codes) = left < 0, splits.T
    value, cover = np.zeros((len(left), leaf_values.shape[1])), np.zeros(len(left))
    value[is_leaf], cover[is_leaf] = leaf_values, leaf_weights
    is_category, right = codes >= 0, np.where(is_leaf, -1, left + 1)
    return ForeignTree(
        np.where(is_category, right, left),
        np.where(is_category, left, right),
        feature.astype(np.int64),
        largest_rounding_to_at_most(border.astype(np.float32)),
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
