"""Reads LightGBM's text format, or a fitted LightGBM object, into a `Model`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.schema import Schema
from aranya.export.lightgbm_text import DEFAULT_LEFT, IS_CATEGORY, NAN_MISSING, NONE_MISSING, ZERO, ZERO_MISSING
from aranya.interop import assembly
from aranya.interop.assembly import Hints, Objective
from aranya.interop.documents import read_json
from aranya.interop.errors import refuse_if, unknown
from aranya.interop.lightgbm_categories import columns_of_lists
from aranya.interop.trees import ImportedTree, codes_by_feature, column_of_codes, stacked
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_OBJECTIVES = {
    **dict.fromkeys(
        ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom"), ("identity", Task.regression)
    ),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("exp", Task.regression)),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("identity", Task.ranking)),
    **dict.fromkeys(("cross_entropy", "xentropy"), ("sigmoid", Task.regression)),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), ("softplus", Task.regression)),
    "binary": ("logistic", Task.classification),
    "multiclass": ("softmax", Task.classification),
    "multiclassova": ("one_against_rest", Task.classification),
}


def from_object(fitted: Any, hints: Hints) -> Model:
    """Return the model of a `Booster` or a scikit-learn class. Like `predict`, it stops at the best iteration."""
    booster = getattr(fitted, "booster_", fitted)
    model = from_text(booster.model_to_string(num_iteration=-1 if hints.best_iteration is False else None), hints)
    # Only the scikit-learn classes pass their parameters on to `predict`, and regression ignores this one.
    stops_early = booster is not fitted and str(fitted.get_params().get("pred_early_stop")).lower() in ("true", "+")
    refuse_if(
        stops_early and model.task is not Task.regression,
        "with pred_early_stop, it skips trees row by row. To predict from all trees, import its booster_",
    )
    return model


def from_text(text: str, hints: Hints) -> Model:
    """Return the model in the text that `save_model` writes."""
    body, ending, category_lists = _sections(text.replace("\r\n", "\n").replace("\r", "\n"))
    header, *blocks = map(_entries, re.split(r"\n(?=Tree=)", body))
    if header.get("version", "v2") not in ("v2", "v3", "v4"):
        raise unknown("format", header["version"])
    listed = len(header["tree_sizes"].split()) if "tree_sizes" in header else len(blocks)
    require(listed == len(blocks), f"it lists {listed:,} trees and has {len(blocks):,}")
    refuse_if(not blocks, "it has no trees")
    refuse_if(
        "version" not in header and "num_cat" not in blocks[0],
        "it is from an early LightGBM 2.0 or before, whose trees had another form. Fit it again with a newer version",
    )
    per_round = int(header["num_tree_per_iteration"])
    require(per_round > 0 and len(blocks) % per_round == 0, "its trees don't make whole rounds")

    trees, missing_types = zip(*map(_tree, blocks), strict=True)
    schema = _schema(header, category_lists, trees, np.concatenate(missing_types, axis=1), hints)
    objective, steepness = _objective(header.get("objective", "custom"), ending)
    if objective.name == "poisson" and "leaf_parent" in blocks[0]:  # up to 2.0.6, which had that line, it had no link
        objective = replace(objective, link="identity")
    is_old_forest = "average_output" in header and header.get("version", "v2") == "v2"
    refuse_if(
        is_old_forest and objective.link != "identity" and all(tree.value.min() >= 0 for tree in trees),
        "it is a random forest from before LightGBM 2.2.3, with predictions and not raw scores in its leaves. Fit it "
        "again with a newer version",
    )
    ensemble = assembly.sum_of_rounds(stacked(trees, schema), per_round, steepness, np.zeros(per_round), schema)
    if "average_output" in header:
        ensemble = replace(ensemble, divisor=len(trees) / per_round)
    return replace(assembly.model_from("LightGBM", schema, ensemble, objective, hints), decision_scale=1 / steepness)


def _sections(text: str) -> tuple[str, str, Any]:
    """Return the header with the trees, what follows them, and the lists in `pandas_categorical` or None."""
    text, has_lists, lists = text.partition("\npandas_categorical:")
    end = re.search(r"\nend of trees|\nfeature importances:", text)  # before version 2.2 there were no closing lines
    if end is None:
        raise ValueError("it was cut short")
    ending = text[end.end() :]
    if end[0] == "\nend of trees":
        is_whole = not ending.strip() or ending.rstrip().endswith("\nend of parameters")
    else:
        is_whole = ending.endswith("\n") and all("=" in line for line in ending.split())
    require(is_whole or has_lists, "it was cut short, or has more after its end")
    return text[: end.start()], ending, read_json(lists) if has_lists else None


def _entries(block: str) -> dict[str, str]:
    return dict(line.rstrip(" ").partition("=")[::2] for line in block.split("\n"))


def _tree(entries: Mapping[str, str]) -> tuple[ImportedTree, np.ndarray]:
    """Return the tree with its leaves after its splits, and the feature and missing type of each split on numbers."""
    refuse_if(entries.get("is_linear", "0") != "0", "it has linear leaves (linear_tree), and Aranya's are constants")
    n_leaves = int(entries["num_leaves"])

    def numbers(name: str, dtype: type, count: int) -> np.ndarray:
        array: np.ndarray = np.array(entries[name].split() if count else [], dtype)
        require(len(array) == count, f"a tree's {name} has {len(array):,} entries, not {count:,}")
        return array

    def of_splits(name: str, dtype: type) -> np.ndarray:
        return np.append(numbers(name, dtype, n_leaves - 1), np.zeros(n_leaves, dtype))

    def children(name: str) -> np.ndarray:
        given = numbers(name, np.int64, n_leaves - 1)
        require((given < n_leaves - 1).all(), "a child index is out of range")
        return np.append(np.where(given < 0, n_leaves - 1 + ~given, given), np.full(n_leaves, -1))

    values = numbers("leaf_value", np.float64, n_leaves)
    of_inner = np.zeros(n_leaves - 1)
    rows = np.append(of_inner, numbers("leaf_count", np.float64, n_leaves) if n_leaves > 1 else 0)
    decisions = of_splits("decision_type", np.int64)
    feature = of_splits("split_feature", np.int64)
    threshold = of_splits("threshold", np.float64)
    is_category = decisions & IS_CATEGORY > 0
    kinds = decisions >> 2
    require(((kinds >= NONE_MISSING) & (kinds <= NAN_MISSING)).all(), "a split's decision_type is unknown")
    sets = {}
    if is_category.any():
        ends = numbers("cat_boundaries", np.int64, int(entries["num_cat"]) + 1)
        words = numbers("cat_threshold", np.uint32, int(ends[-1])).astype("<u4")
        places = threshold[is_category]
        are_sets = ends[0] == 0 and (np.diff(ends) >= 0).all() and np.array_equal(np.sort(places), range(len(ends) - 1))
        require(are_sets, "a tree's category sets don't match its splits")
        for node, place in zip(np.flatnonzero(is_category).tolist(), places.astype(int).tolist(), strict=True):
            bits = np.unpackbits(words[ends[place] : ends[place + 1]].view(np.uint8), bitorder="little")
            sets[node] = np.flatnonzero(bits)
    threshold = np.where(np.abs(threshold) > ZERO, threshold, np.where(threshold < 0, np.nextafter(-ZERO, -1), ZERO))
    missing_left = np.where(kinds == NONE_MISSING, threshold >= 0, decisions & DEFAULT_LEFT > 0) & ~is_category
    left = children("left_child")
    right = children("right_child")
    gain = of_splits("split_gain", np.float64)
    value = np.append(of_inner, values)[:, None]
    tree = ImportedTree(left, right, feature, threshold, missing_left, value, rows, gain, sets=sets)
    return tree, np.array([feature, kinds])[:, ~is_category & (left >= 0)]


def _schema(
    header: Mapping[str, str],
    category_lists: Any,
    trees: tuple[ImportedTree, ...],
    missing_types: np.ndarray,
    hints: Hints,
) -> Schema:
    given = header["feature_names"].split(" ")
    ranges = header["feature_infos"].split()
    require(len(given) == len(ranges) == int(header["max_feature_idx"]) + 1, "its lists of features differ in length")
    names: list[str] | int = len(given) if given == [f"Column_{index}" for index in range(len(given))] else given
    zeros, nans = (set(missing_types[0, missing_types[1] == kind].tolist()) for kind in (ZERO_MISSING, NAN_MISSING))
    refuse_if(zeros & nans, "only some of its trees were fitted with zero_as_missing")
    conventions = Conventions(underscores=True, codes_in_arrays=True, rounds_integers=True)
    table = hints.table
    places = None
    if table is not None:
        places = assembly.places_in(table, names, conventions)
        names = names if table.names is None or isinstance(names, int) else [table.names[place] for place in places]

    others = {index: Column("", blank=True) for index, feature_info in enumerate(ranges) if feature_info == "none"}
    used_codes = codes_by_feature(trees)
    for index, feature_info in enumerate(ranges):
        if feature_info != "none" and not feature_info.startswith("["):
            others[index] = column_of_codes([*map(int, feature_info.split(":")), *used_codes.get(index, ())])
    if category_lists is None and table is not None and places is not None:
        # It never saw a frame, as when it is fitted on a saved Dataset. LightGBM then reads a frame's codes.
        declared = {index: levels for index, place in enumerate(places) if (levels := table.declared_levels(place))}
        for index, levels in declared.items():
            assembly.refuse_too_few_levels(levels, used_codes.get(index, ()), given[index])
        category_lists = list(declared.values())
    used = set(np.concatenate([tree.feature[tree.left >= 0] for tree in trees]).tolist())
    others |= columns_of_lists(category_lists or [], ranges, used, table, places)
    if zeros:
        conventions = replace(conventions, missing_range=(-ZERO, ZERO), missing_range_columns=tuple(sorted(zeros)))
    return assembly.schema_of(names, others, conventions)


def _objective(line: str, ending: str) -> tuple[Objective, float]:
    """Return it with the factor on the raw score within its sigmoid."""
    name, *words = line.split()
    if name not in _OBJECTIVES:
        raise unknown("objective", name)
    options = dict(word.partition(":")[::2] for word in words)
    objective = Objective(name, *_OBJECTIVES[name])
    if "sqrt" in options and objective.link == "identity":
        objective = replace(objective, link="signed_square")
    parameters = dict(re.findall(r"^\[(\w+): (.+)\]", ending, re.MULTILINE))
    if name == "quantile" and "alpha" in parameters:
        objective = replace(objective, quantiles=(float(parameters["alpha"]),))
    if name in ("gamma", "tweedie"):
        power = 2.0 if name == "gamma" else float(parameters.get("tweedie_variance_power", 1.5))
        objective = replace(objective, tweedie_power=power)
    steepness = float(options.get("sigmoid", 1))
    require(steepness > 0, "its sigmoid is not positive")
    return objective, steepness
