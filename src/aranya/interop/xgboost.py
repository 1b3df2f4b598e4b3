"""XGBoost's JSON and UBJSON formats, which hold the same document."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from aranya.data.cells import Level
from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.schema import Schema
from aranya.interop.assembly import Hints, Objective, model_from, places_in, schema_of, whole_numbers
from aranya.interop.documents import read_ubjson
from aranya.interop.errors import refuse_if, unknown
from aranya.interop.trees import ForeignTree, codes_by_feature, column_of_codes, largest_rounding_to_at_most, stacked
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_PLAIN = ("squarederror", "linear", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror")
_OBJECTIVES = {
    **dict.fromkeys((*(f"reg:{own}" for own in _PLAIN), "binary:logitraw"), ("identity", Task.regression)),
    **dict.fromkeys(
        ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), ("exp", Task.regression)
    ),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), ("identity", Task.ranking)),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), ("softmax", Task.classification)),
    "reg:logistic": ("sigmoid", Task.regression),
    "binary:logistic": ("logistic", Task.classification),
}
_TASKS = {"classifier": Task.classification, "regressor": Task.regression}


def from_object(fitted: Any, hints: Hints) -> Model:
    """The scikit-learn classes stop at the best iteration, and a `Booster` doesn't."""
    is_wrapper = hasattr(fitted, "get_booster")
    if is_wrapper and fitted.missing is not None:
        hints = replace(hints, missing=float(fitted.missing))
    hints = replace(hints, best_iteration=is_wrapper if hints.best_iteration is None else hints.best_iteration)
    booster = fitted.get_booster() if is_wrapper else fitted
    return from_document(read_ubjson(bytes(booster.save_raw("ubj"))), hints)


def from_document(document: Mapping[str, Any], hints: Hints) -> Model:
    learner = (document.get("Model") or document)["learner"]
    booster, sizes, attributes = learner["gradient_booster"], learner["learner_model_param"], learner["attributes"]
    if booster["name"] not in ("gbtree", "dart"):
        raise unknown("booster", booster["name"])
    forest = booster.get("gbtree", booster)["model"]
    count = len(forest["trees"])
    require(count, "it has no trees")
    require(count == int(forest["gbtree_model_param"]["num_trees"]), "it lacks some of the trees that it lists")
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    objective = _objective(learner["objective"])

    trees = [_tree(own) for own in forest["trees"]]
    schema = _schema(learner, forest, trees, hints)
    stack = stacked(trees, schema)
    require(stack.width <= n_outputs <= count * stack.width, "its number of outputs doesn't match its trees")
    weights = _floats(booster.get("weight_drop", forest.get("weight_drop", np.ones(count))))
    outputs = whole_numbers(forest["tree_info"])
    per_round = n_outputs // stack.width * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    starts = whole_numbers(forest["iteration_indptr"] if "iteration_indptr" in forest else range(0, count, per_round))
    rounds = starts.searchsorted(np.arange(count), "right") - 1
    require(len(weights) == len(outputs) == count, "its lists of trees differ in length")
    require(((outputs >= 0) & (outputs < n_outputs)).all(), "an output index is out of range")
    baseline = _baseline(sizes["base_score"], objective.link, n_outputs)
    ensemble = Ensemble(stack, weights, outputs.astype(np.int32), rounds.astype(np.int32), baseline, schema.n_features)

    saved_by = attributes.get("scikit_learn")
    if "best_iteration" in attributes and (bool(saved_by) if hints.best_iteration is None else hints.best_iteration):
        ensemble = ensemble.first_rounds(int(attributes["best_iteration"]) + 1)
    if saved_by and hints.task is None and objective.link in ("logistic", "sigmoid"):
        hints = replace(hints, task=_TASKS.get(json.loads(saved_by).get("_estimator_type")))
    return model_from("XGBoost", schema, ensemble, objective, hints)


def _floats(values: Any) -> np.ndarray:
    """JSON has the shortest digits that give each float32."""
    return np.asarray(values, np.float32).astype(np.float64)


def _objective(given: Mapping[str, Any]) -> Objective:
    if (name := given["name"]) not in _OBJECTIVES:
        raise unknown("objective", name)
    levels = given["quantile_loss_param"]["quantile_alpha"] if name == "reg:quantileerror" else ""
    return Objective(name, *_OBJECTIVES[name], tuple(float(str(np.float32(own))) for own in _listed(levels)))


def _listed(text: str) -> list[float]:
    return [float(own) for own in text.strip("[]()").split(",") if own.strip()]


def _baseline(base_score: str, link: str, n_outputs: int) -> np.ndarray:
    """The file has it as a prediction, except for several classes. Before version 3.1, all outputs shared one."""
    scores = np.array(_listed(base_score), np.float32)
    require(len(scores) in (1, n_outputs), "its base_score doesn't match its outputs")
    if link in ("logistic", "sigmoid"):
        scores = -np.log(1 / scores - 1)  # in float32, whose rounding shows when the score is near 1
    return _floats(np.broadcast_to(np.log(scores) if link == "exp" else scores, n_outputs))


def _tree(given: Mapping[str, Any]) -> ForeignTree:
    left, right = whole_numbers(given["left_children"]), whole_numbers(given["right_children"])
    conditions, width = np.asarray(given["split_conditions"], np.float32), int(given["tree_param"]["size_leaf_vector"])
    if width <= 1:
        value = conditions[:, None]
    elif "leaf_weights" in given:  # from version 3.2, a leaf's right child is its place in that list
        value = _floats(given["leaf_weights"]).reshape(-1, width)[np.where(left < 0, right, 0)]
    else:
        value = _floats(given["base_weights"]).reshape(-1, width)
    sets, codes = {}, whole_numbers(given.get("categories", ()))
    runs = [whole_numbers(given.get(f"categories_{own}", ())).tolist() for own in ("nodes", "segments", "sizes")]
    end = 0
    for node, start, size in zip(*runs, strict=True):
        require(0 <= node < len(left) and end <= start <= start + size <= len(codes), "a category set is out of range")
        sets[node] = codes[start : (end := start + size)]
    is_category = whole_numbers(given.get("split_type", np.zeros(len(left), int))) > 0
    is_split = left >= 0
    require(set(np.flatnonzero(is_category & is_split).tolist()) <= set(sets), "a category split has no set")
    is_category &= is_split
    return ForeignTree(
        np.where(is_category, right, left),  # XGBoost sends a set's members right
        np.where(is_category, left, right),
        whole_numbers(given["split_indices"]),
        largest_rounding_to_at_most(np.nextafter(conditions, np.float32(-np.inf))),  # it tests float32(x) < condition
        (whole_numbers(given["default_left"]) > 0) != is_category,
        value,
        _floats(given.get("sum_hessian", np.zeros(len(left)))),
        _floats(given.get("loss_changes", np.zeros(len(left)))),
        sets={node: own for node, own in sets.items() if is_category[node]},
    )


def _schema(learner: Mapping[str, Any], forest: Mapping[str, Any], trees: list[ForeignTree], hints: Hints) -> Schema:
    count = int(learner["learner_model_param"]["num_feature"])
    names = list(learner.get("feature_names", ())) or count
    require(isinstance(names, int) or len(names) == count, "its lists of features differ in length")
    gaps: tuple[float, ...] = ()
    if not np.isnan(missing := np.float32(hints.missing)):
        gaps = (-float(largest_rounding_to_at_most(-missing)), float(largest_rounding_to_at_most(missing)))
    places = None if hints.table is None else places_in(hints.table, names)
    stored, used_codes = forest.get("cats", {}).get("enc", ()), codes_by_feature(trees)
    others, gap_codes = {}, [missing] if 0 <= missing < 2**24 else []
    for index in {*used_codes, *(index for index, kind in enumerate(learner.get("feature_types", ())) if kind == "c")}:
        require(0 <= index < count, "a split's feature is out of range")
        levels = _levels(stored[index]) if len(stored) else []
        if not levels and hints.table is not None and places is not None:
            levels = hints.table.declared_levels(places[index]) or levels
        refuse_if(
            levels is None,
            f"XGBoost garbles the categories of {index if isinstance(names, int) else names[index]!r}, which have "
            "letters outside ASCII. In Python, pass some rows of the pandas frame that it was fitted on, as X",
        )
        named = Column("", "category", tuple(levels or ()), matching="equality")
        others[index] = named if levels else column_of_codes("", [*used_codes.get(index, ()), *gap_codes])
    return schema_of(names, others, Conventions(codes_in_arrays=True, absent_is_gap=True, gap_range=gaps))


def _levels(stored: Mapping[str, Any]) -> list[Level] | None:
    """Version 3.2 counts a text in characters and then keeps that many bytes, which only ASCII survives."""
    values = whole_numbers(stored["values"])
    if "offsets" not in stored:
        return list(values.tolist())
    data, ends = values.astype(np.uint8).tobytes(), whole_numbers(stored["offsets"])
    require((np.diff(ends, prepend=0, append=len(data)) >= 0).all(), "its list of categories is malformed")
    return [data[start:end].decode() for start, end in pairwise(ends.tolist())] if data.isascii() else None
