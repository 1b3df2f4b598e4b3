"""Reads XGBoost's JSON and UBJSON formats, or a fitted XGBoost object, into a `Model`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from aranya.data.cells import Level
from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.schema import Schema
from aranya.interop import assembly
from aranya.interop.assembly import Hints, Objective, whole_numbers
from aranya.interop.documents import read_json, read_ubjson
from aranya.interop.errors import refuse_if, unknown
from aranya.interop.trees import ImportedTree, codes_by_feature, column_of_codes, largest_rounding_to_at_most, stacked
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_PLAIN = "squarederror linear squaredlogerror pseudohubererror absoluteerror quantileerror expectileerror"
_OBJECTIVES = {
    **dict.fromkeys((*(f"reg:{name}" for name in _PLAIN.split()), "binary:logitraw"), ("identity", Task.regression)),
    **dict.fromkeys(
        ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), ("exp", Task.regression)
    ),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), ("identity", Task.ranking)),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), ("softmax", Task.classification)),
    "reg:logistic": ("sigmoid", Task.regression),
    "binary:logistic": ("logistic", Task.classification),
}
_EPSILON = np.float32(1e-6)  # by which XGBoost keeps a probability from 0 and 1, and one expectile from the next
_UNSIGNED_TYPES = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}  # of categories; UBJSON has them signed

# The versions from which a file means something new.
_LOGITRAW_STARTS_FROM_A_MARGIN = (1, 3, 1)
_CLIPS_BASE_SCORE = (3, 2, 0)
_CATEGORIES_ARE_UTF8 = (3, 4, 0)
_SORTS_QUANTILES = (3, 4, 0)

Version = tuple[int, ...]


def from_object(fitted: Any, hints: Hints) -> Model:
    """Return a fitted object's model. The scikit-learn classes stop at the best iteration; a `Booster` doesn't."""
    is_wrapper = hasattr(fitted, "get_booster")
    if is_wrapper and fitted.missing is not None:
        hints = replace(hints, missing=float(fitted.missing))
    hints = replace(hints, best_iteration=is_wrapper if hints.best_iteration is None else hints.best_iteration)
    booster = fitted.get_booster() if is_wrapper else fitted
    return from_document(read_ubjson(bytes(booster.save_raw("ubj"))), hints)


def from_document(document: Mapping[str, Any], hints: Hints) -> Model:
    """Return the model in a parsed JSON or UBJSON file."""
    document = document.get("Model") or document
    learner = document["learner"]
    version = tuple(whole_numbers(document["version"]).tolist())
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise unknown("booster", booster["name"])
    forest = booster.get("gbtree", booster)["model"]
    count = len(forest["trees"])
    require(count, "it has no trees")
    require(count == int(forest["gbtree_model_param"]["num_trees"]), "it lacks some of the trees that it lists")
    sizes = learner["learner_model_param"]
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    objective = _objective(learner["objective"], n_outputs, version)
    attributes = learner["attributes"]
    wrapper = read_json(attributes.get("scikit_learn", "{}"))
    hints = _with_wrapper_settings(hints, wrapper, objective)

    trees = [_tree(tree) for tree in forest["trees"]]
    schema = _schema(learner, forest, trees, hints, version)
    stack = stacked(trees, schema)
    require(stack.width <= n_outputs <= count * stack.width, "its number of outputs doesn't match its trees")
    weights = _floats(booster.get("weight_drop", forest.get("weight_drop", np.ones(count))))
    outputs = whole_numbers(forest["tree_info"])
    require(len(weights) == len(outputs) == count, "its lists of trees differ in length")
    require(((outputs >= 0) & (outputs < n_outputs)).all(), "an output index is out of range")
    if "iteration_indptr" in forest:
        starts = whole_numbers(forest["iteration_indptr"])
    else:
        starts = np.arange(0, count, n_outputs // stack.width * _parallel_trees(forest, attributes, wrapper, outputs))
    rounds = starts.searchsorted(np.arange(count), "right") - 1
    baseline = _baseline(sizes["base_score"], objective, n_outputs, version)
    ensemble = Ensemble(stack, weights, outputs.astype(np.int32), rounds.astype(np.int32), baseline, schema.n_features)
    if "best_iteration" in attributes and hints.best_iteration:
        ensemble = ensemble.first_rounds(int(attributes["best_iteration"]) + 1)
    return assembly.model_from("XGBoost", schema, ensemble, objective, hints)


def _with_wrapper_settings(hints: Hints, wrapper: Mapping[str, Any], objective: Objective) -> Hints:
    """Fill in what a scikit-learn class stored in the file. Before version 2, that was all of its attributes."""
    kind = str(wrapper.get("_estimator_type") or wrapper.get("type")).lower()
    if hints.task is None and objective.link in ("logistic", "sigmoid") and kind.endswith(("classifier", "regressor")):
        hints = replace(hints, task=Task.classification if kind.endswith("classifier") else Task.regression)
    if hints.classes is None and (labels := (wrapper.get("_le") or wrapper).get("classes_")):
        hints = replace(hints, classes=np.array(labels))
    if hints.missing is None and wrapper.get("missing") is not None:
        hints = replace(hints, missing=float(wrapper["missing"]))
    return replace(hints, best_iteration=bool(wrapper)) if hints.best_iteration is None else hints


def _parallel_trees(
    forest: Mapping[str, Any], attributes: Mapping[str, Any], wrapper: Mapping[str, Any], outputs: np.ndarray
) -> int:
    """Return `num_parallel_tree`, which before version 1.6 is only implied."""
    if "num_parallel_tree" in forest["gbtree_model_param"]:
        return int(forest["gbtree_model_param"]["num_parallel_tree"])
    if outputs.any():
        return int((outputs > 0).argmax())  # a round has each class's trees together
    stored = {**wrapper, **(wrapper.get("kwargs") or {}), **attributes}
    if "best_ntree_limit" in stored and "best_iteration" in stored:
        return int(stored["best_ntree_limit"]) // (int(stored["best_iteration"]) + 1)
    return int(stored.get("num_parallel_tree") or 1)


def _floats(values: Any) -> np.ndarray:
    """JSON has the shortest digits that give each float32."""
    return np.asarray(values, np.float32).astype(np.float64)


def _objective(given: Mapping[str, Any], n_outputs: int, version: Version) -> Objective:
    if (name := given["name"]) not in _OBJECTIVES:
        raise unknown("objective", name)
    objective = Objective(name, *_OBJECTIVES[name])
    match name:
        case "reg:quantileerror":
            link = "sorted" if n_outputs > 1 and version >= _SORTS_QUANTILES else "identity"
            return replace(objective, link=link, quantiles=_listed(given["quantile_loss_param"]["quantile_alpha"]))
        case "reg:expectileerror" if n_outputs > 1:
            return replace(objective, link="rising")
        case "reg:gamma":
            return replace(objective, tweedie_power=2.0)
        case "reg:tweedie":
            (power,) = _listed(given["tweedie_regression_param"]["tweedie_variance_power"])
            return replace(objective, tweedie_power=power)
    return objective


def _listed(text: str) -> tuple[float, ...]:
    """Read a list of float32 values, each in its shortest digits."""
    return tuple(float(str(np.float32(item))) for item in text.strip("[]()").split(",") if item.strip())


def _baseline(base_score: str, objective: Objective, n_outputs: int, version: Version) -> np.ndarray:
    """The file has it as a prediction, except for several classes. Before version 3.1, all outputs shared one.

    The arithmetic is in float32, whose rounding shows when a probability is near 1.
    """
    scores = np.array(_listed(base_score), np.float32)
    require(len(scores) in (1, n_outputs), "its base_score doesn't match its outputs")
    scores = np.broadcast_to(scores, n_outputs)
    is_old_logitraw = objective.name == "binary:logitraw" and version < _LOGITRAW_STARTS_FROM_A_MARGIN
    if objective.link in ("logistic", "sigmoid") or is_old_logitraw:
        scores = scores.clip(_EPSILON, 1 - _EPSILON) if version >= _CLIPS_BASE_SCORE else scores
        return _floats(-np.log(1 / scores - 1))
    if objective.link == "exp":  # counts that are all 0 start from -inf, and ours must be finite
        return np.maximum(_floats(np.log(scores)), np.log(np.finfo(np.float64).tiny))
    if objective.link == "rising":
        steps = np.maximum(np.diff(scores) - _EPSILON, _EPSILON)
        return _floats([scores[0], *(steps + np.log(-np.expm1(-steps)))])  # the inverse of softplus
    return _floats(scores)


def _tree(given: Mapping[str, Any]) -> ImportedTree:
    left = whole_numbers(given["left_children"])
    right = whole_numbers(given["right_children"])
    conditions = np.asarray(given["split_conditions"], np.float32)
    width = int(given["tree_param"]["size_leaf_vector"])
    if width <= 1:
        value = conditions[:, None]
    elif "leaf_weights" in given:  # from version 3.2, a leaf's right child is its place in that list
        value = _floats(given["leaf_weights"]).reshape(-1, width)[np.where(left < 0, right, 0)]
    else:
        value = _floats(given["base_weights"]).reshape(-1, width)
    sets = {}
    codes = whole_numbers(given.get("categories", ()))
    runs = [whole_numbers(given.get(f"categories_{part}", ())).tolist() for part in ("nodes", "segments", "sizes")]
    end = 0
    for node, start, size in zip(*runs, strict=True):
        require(0 <= node < len(left) and end <= start <= start + size <= len(codes), "a category set is out of range")
        sets[node] = codes[start : (end := start + size)]
    is_category = whole_numbers(given.get("split_type", np.zeros(len(left), int))) > 0
    is_split = left >= 0
    require(set(np.flatnonzero(is_category & is_split).tolist()) <= set(sets), "a category split has no set")
    is_category &= is_split
    return ImportedTree(
        np.where(is_category, right, left),  # XGBoost sends a set's members right
        np.where(is_category, left, right),
        whole_numbers(given["split_indices"]),
        largest_rounding_to_at_most(np.nextafter(conditions, np.float32(-np.inf))),  # it tests float32(x) < condition
        (whole_numbers(given["default_left"]) > 0) != is_category,
        value,
        _floats(given.get("sum_hessian", np.zeros(len(left)))),
        _floats(given.get("loss_changes", np.zeros(len(left)))),
        sets={node: members for node, members in sets.items() if is_category[node]},
    )


def _schema(
    learner: Mapping[str, Any], forest: Mapping[str, Any], trees: list[ImportedTree], hints: Hints, version: Version
) -> Schema:
    count = int(learner["learner_model_param"]["num_feature"])
    names = list(learner.get("feature_names", ())) or count
    require(isinstance(names, int) or len(names) == count, "its lists of features differ in length")
    missing = np.float32(np.nan if hints.missing is None else hints.missing)
    missing_range: tuple[float, ...] = ()
    if not np.isnan(missing):
        missing_range = (-float(largest_rounding_to_at_most(-missing)), float(largest_rounding_to_at_most(missing)))
    missing_codes = [missing] if 0 <= missing < 2**24 else []
    places = None if hints.table is None else assembly.places_in(hints.table, names)
    stored = forest.get("cats", {}).get("enc", ())
    used_codes = codes_by_feature(trees)
    declared = [index for index, kind in enumerate(learner.get("feature_types", ())) if kind == "c"]
    categories = {}
    for index in {*used_codes, *declared}:
        require(0 <= index < count, "a split's feature is out of range")
        name = index if isinstance(names, int) else names[index]
        codes = used_codes.get(index, ())
        levels = _levels(stored[index], version) if len(stored) else []
        if not levels and hints.table and places and (listed := hints.table.declared_levels(places[index])):
            assembly.refuse_too_few_levels(listed, codes, name)
            levels = listed
        refuse_if(
            levels is None,
            f"XGBoost garbles the categories of {name!r}, which have letters outside ASCII. In Python, pass some rows "
            "of the pandas frame that it was fitted on, as X",
        )
        named = Column("", "category", tuple(levels or ()), matching="equality")
        categories[index] = named if levels else column_of_codes([*codes, *missing_codes])
    return assembly.schema_of(
        names, categories, Conventions(codes_in_arrays=True, absent_is_missing=True, missing_range=missing_range)
    )


def _levels(stored: Mapping[str, Any], version: Version) -> list[Level] | None:
    """None if they are garbled: older versions count a text in characters, and then keep that many bytes."""
    values = whole_numbers(stored["values"])
    if "offsets" not in stored:
        return list(values.astype(_UNSIGNED_TYPES.get(stored.get("type", 0), np.int64)).tolist())
    data = values.astype(np.uint8).tobytes()
    ends = whole_numbers(stored["offsets"])
    require((np.diff(ends, prepend=0, append=len(data)) >= 0).all(), "its list of categories is malformed")
    if version < _CATEGORIES_ARE_UTF8 and not data.isascii():
        return None
    try:
        return [data[start:end].decode() for start, end in pairwise(ends.tolist())]
    except UnicodeDecodeError:  # an old model that a new version saved again
        return None
