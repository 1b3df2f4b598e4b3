"""LightGBM's text format."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.schema import Schema
from aranya.interop.assembly import Hints, Objective, model_from, places_in, schema_of
from aranya.interop.documents import read_json
from aranya.interop.errors import refuse_if, unknown
from aranya.interop.lightgbm_categories import columns_of_lists
from aranya.interop.trees import ForeignTree, codes_by_feature, column_of_codes, stacked
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.storage.checks import require

_ZERO = float(np.float32(1e-35))  # LightGBM reads all that is no farther from 0 as 0
_IS_CATEGORY, _GAPS_LEFT = 1, 2  # bits of a split's decision_type; the next two say what a gap is
_NO_GAPS, _ZEROS, _NANS = range(3)
_OBJECTIVES = {
    **dict.fromkeys(
        ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom"), ("identity", Task.regression)
    ),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("exp", Task.regression)),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("identity", Task.ranking)),
    "cross_entropy": ("sigmoid", Task.regression),
    "cross_entropy_lambda": ("softplus", Task.regression),
    "binary": ("logistic", Task.classification),
    "multiclass": ("softmax", Task.classification),
    "multiclassova": ("one_against_rest", Task.classification),
}


def from_object(fitted: Any, hints: Hints) -> Model:
    """Both the text and `predict` stop at the best iteration."""
    booster = getattr(fitted, "booster_", fitted)
    return from_text(booster.model_to_string(num_iteration=-1 if hints.best_iteration is False else None), hints)


def from_text(text: str, hints: Hints) -> Model:
    body, is_whole, ending = text.replace("\r\n", "\n").replace("\r", "\n").partition("\nend of trees")
    require(is_whole and (not ending.strip() or "\nend of parameters" in ending), "it was cut short")
    header, *blocks = map(_entries, re.split(r"\n(?=Tree=)", body))
    if header["version"] not in ("v2", "v3", "v4"):
        raise unknown("format", header["version"])
    listed = len(header["tree_sizes"].split()) if "tree_sizes" in header else len(blocks)
    require(listed == len(blocks), f"it lists {listed:,} trees and has {len(blocks):,}")
    per_round = int(header["num_tree_per_iteration"])
    require(blocks, "it has no trees")
    require(per_round > 0 and len(blocks) % per_round == 0, "its trees don't make whole rounds")

    trees, gap_kinds = zip(*map(_tree, blocks), strict=True)
    schema = _schema(header, ending, trees, np.concatenate(gap_kinds, axis=1), hints)
    objective, steepness = _objective(header.get("objective", "custom"), ending)
    rounds, outputs = np.divmod(np.arange(len(trees), dtype=np.int32), per_round)
    ensemble = Ensemble(
        stacked(trees, schema),
        np.full(len(trees), steepness),
        outputs,
        rounds,
        np.zeros(per_round),
        schema.n_features,
        divisor=len(trees) / per_round if "average_output" in header else 1.0,
    )
    return replace(model_from("LightGBM", schema, ensemble, objective, hints), decision_scale=1 / steepness)


def _entries(block: str) -> dict[str, str]:
    return dict(line.rstrip(" ").partition("=")[::2] for line in block.split("\n"))


def _tree(entries: Mapping[str, str]) -> tuple[ForeignTree, np.ndarray]:
    """Return the tree with its leaves after its splits, and the feature and kind of gap of each split on numbers."""
    refuse_if(entries.get("is_linear", "0") != "0", "it has linear leaves (linear_tree), and Aranya's are constants")
    n_leaves = int(entries["num_leaves"])

    def numbers(name: str, dtype: type, count: int) -> np.ndarray:
        array: np.ndarray = np.array(entries[name].split() if count else [], dtype)
        require(len(array) == count, f"a tree's {name} has {len(array):,} entries, not {count:,}")
        return array

    def of_splits(name: str, dtype: type, at_leaves: int = 0) -> np.ndarray:
        return np.append(numbers(name, dtype, n_leaves - 1), np.full(n_leaves, at_leaves, dtype))

    def children(name: str) -> np.ndarray:
        given = numbers(name, np.int64, n_leaves - 1)
        require((given < n_leaves - 1).all(), "a child index is out of range")
        return np.append(np.where(given < 0, n_leaves - 1 + ~given, given), np.full(n_leaves, -1))

    values, of_inner = numbers("leaf_value", np.float64, n_leaves), np.zeros(n_leaves - 1)
    rows = np.append(of_inner, numbers("leaf_count", np.float64, n_leaves) if n_leaves > 1 else 0)
    decisions, feature = of_splits("decision_type", np.int64), of_splits("split_feature", np.int64)
    threshold, is_category, kinds = of_splits("threshold", np.float64), decisions & _IS_CATEGORY > 0, decisions >> 2
    require(((kinds >= _NO_GAPS) & (kinds <= _NANS)).all(), "a split's decision_type is unknown")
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
    threshold = np.where(np.abs(threshold) > _ZERO, threshold, np.where(threshold < 0, np.nextafter(-_ZERO, -1), _ZERO))
    missing_left = np.where(kinds == _NO_GAPS, threshold >= 0, decisions & _GAPS_LEFT > 0) & ~is_category
    left, right, gain = children("left_child"), children("right_child"), of_splits("split_gain", np.float64)
    value = np.append(of_inner, values)[:, None]
    tree = ForeignTree(left, right, feature, threshold, missing_left, value, rows, gain, sets=sets)
    return tree, np.array([feature, kinds])[:, ~is_category & (left >= 0)]


def _schema(
    header: Mapping[str, str], ending: str, trees: tuple[ForeignTree, ...], gap_kinds: np.ndarray, hints: Hints
) -> Schema:
    given, ranges = header["feature_names"].split(" "), header["feature_infos"].split()
    require(len(given) == len(ranges) == int(header["max_feature_idx"]) + 1, "its lists of features differ in length")
    names: list[str] | int = len(given) if given == [f"Column_{index}" for index in range(len(given))] else given
    zeros, nans = (set(gap_kinds[0, gap_kinds[1] == kind].tolist()) for kind in (_ZEROS, _NANS))
    refuse_if(zeros & nans, "only some of its trees were fitted with zero_as_missing")
    conventions = Conventions(underscores=True, codes_in_arrays=True)
    table, places = hints.table, None
    if table is not None:
        places = places_in(table, names, conventions)
        names = names if table.names is None or isinstance(names, int) else [table.names[own] for own in places]

    others = {index: Column("", blank=True) for index, own in enumerate(ranges) if own == "none"}
    used_codes = codes_by_feature(trees)
    for index, own in enumerate(ranges):
        if own != "none" and not own.startswith("["):
            others[index] = column_of_codes("", [*map(int, own.split(":")), *used_codes.get(index, ())])
    trailer = ending.partition("\nend of parameters")[2].strip()
    require(not trailer or trailer.startswith("pandas_categorical:"), "it was cut short, or has more after its end")
    lists = (read_json(trailer.partition(":")[2]) if trailer else None) or []
    used = set(np.concatenate([tree.feature[tree.left >= 0] for tree in trees]).tolist())
    others |= columns_of_lists(lists, ranges, used, table, places)
    if zeros:
        conventions = replace(conventions, gap_range=(-_ZERO, _ZERO), gap_columns=tuple(sorted(zeros)))
    return schema_of(names, others, conventions)


def _objective(line: str, ending: str) -> tuple[Objective, float]:
    """Return it with the factor on the raw score within its sigmoid."""
    name, *words = line.split()
    if name not in _OBJECTIVES:
        raise unknown("objective", name)
    options, objective = dict(word.partition(":")[::2] for word in words), Objective(name, *_OBJECTIVES[name])
    if "sqrt" in options and objective.link == "identity":
        objective = replace(objective, link="signed_square")
    if name == "quantile" and (level := re.search(r"^\[alpha: (.+)\]", ending, re.MULTILINE)):
        objective = replace(objective, quantiles=(float(level[1]),))
    steepness = float(options.get("sigmoid", 1))
    require(steepness > 0, "its sigmoid is not positive")
    return objective, steepness
