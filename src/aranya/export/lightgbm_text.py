"""A fitted model in LightGBM's text format."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.schema import Schema
from aranya.data.wording import format_list
from aranya.export.inputs import check_exportable
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task, model_of
from aranya.model.terms import Offset
from aranya.model.tree import Tree
from aranya.transforms import TargetEncoding

ZERO = float(np.float32(1e-35))  # LightGBM reads all that is no farther from 0 as 0
# The bits of a split's decision_type. The next two give its missing type.
IS_CATEGORY = 1
DEFAULT_LEFT = 2
NONE_MISSING, ZERO_MISSING, NAN_MISSING = range(3)

_LARGEST_CODE = 2**20  # a set takes a bit for each code up to its largest
# By link, for one raw score and for several. With no objective, LightGBM predicts the raw scores.
_OBJECTIVES = {
    "identity": "regression",
    "sorted": "regression",
    "exp": "poisson",
    "sorted_exp": "poisson",
    "logistic": "binary sigmoid:1",
    "double_logistic": "binary sigmoid:2",
    "sigmoid": "cross_entropy",
    "signed_square": "regression sqrt",
    "softplus": "cross_entropy_lambda",
}
_OBJECTIVES_OF_SEVERAL = {
    "identity": "",
    "softmax": "multiclass num_class:{count}",
    "sigmoid": "multiclassova num_class:{count} sigmoid:1",
    "one_against_rest": "multiclassova num_class:{count} sigmoid:1",
}


def to_lightgbm(model: Any) -> str:
    """Return the text of a LightGBM model file that predicts as `model` does.

    LightGBM then takes a frame with the same columns, whose categories have pandas' `category` type. As for its own
    models, it predicts numbers, the second of two classes' probability, or a probability for each of more classes.

    Parameters
    ----------
    model : fitted estimator or Model

    Returns
    -------
    str

    Raises
    ------
    ValueError
        If the format can't hold the model, as for one that splits on a ratio of two columns. The message names the way
        out.

    Examples
    --------
    >>> import aranya, lightgbm
    >>> model = aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4])
    >>> lightgbm.Booster(model_str=aranya.export.to_lightgbm(model)).predict([[1]]).tolist()
    [4.0]
    """
    model = model_of(model)
    if (ensemble := model.tree_sum) is None:
        raise ValueError(f"This {model.name} can't be exported to LightGBM: {model.why_not_a_sum}.")
    schema = model.schema
    check_exportable(schema, "LightGBM")
    _check_features(schema, ensemble)
    # A forest of two classes has both shares in its leaves, and LightGBM predicts only the second.
    outputs = [1] if model.is_binary and ensemble.n_outputs == 2 and ensemble.link == "identity" else None
    outputs = outputs or list(range(ensemble.n_outputs))
    objective = _objective(model, len(outputs))

    columns = _Columns.of(schema)
    by_output = [list(_trees(ensemble, output, columns)) for output in outputs]
    rounds = zip_longest(*by_output, fillvalue=_lone_leaf(0.0))
    trees = [f"Tree={number}\n{tree}\n\n" for number, tree in enumerate(tree for trees in rounds for tree in trees)]
    header = {
        "version": "v4",
        "num_class": len(outputs),
        "num_tree_per_iteration": len(outputs),
        "label_index": 0,
        "max_feature_idx": len(schema.columns) - 1,
        **({"objective": objective} if objective else {}),
        "feature_names": " ".join(_feature_names(schema)),
        "feature_infos": " ".join(_feature_infos(ensemble, columns)),
        "tree_sizes": _spaced(list(map(len, trees))),
    }
    lists = json.dumps(columns.pandas_categorical or None)
    return f"tree\n{_lines(header)}\n{''.join(trees)}end of trees\n\npandas_categorical:{lists}\n"


def _check_features(schema: Schema, ensemble: Ensemble) -> None:
    """A split on the target encoding of one column is a split on its levels. No other derived feature has a form."""
    n_columns = len(schema.columns)
    used = [
        schema.derived[index - n_columns] for index in np.unique(ensemble.trees.feature).tolist() if index >= n_columns
    ]
    if others := [feature for feature in used if not isinstance(feature, TargetEncoding) or feature.sources[1:]]:
        names = format_list([repr(feature.describe(schema.names)) for feature in others], 3)
        raise ValueError(
            f"This model splits on {names}, and LightGBM's format holds no derived features. Fit it with "
            "derived_features=False, calendar_parts=False and target_statistics=False, or export it to SQL or ONNX."
        )
    for term in ensemble.terms:
        if isinstance(term, Offset):
            raise ValueError(
                f"This model has the {term.role} column {term.name!r}, which LightGBM's format can't hold. Pass it to "
                "fit as offset=, and add it to LightGBM's raw scores yourself. Or export the model to SQL or ONNX."
            )
        raise ValueError(
            f"This model has a trend or a level by {schema.names[term.column]!r} beside its trees, which LightGBM's "
            "format can't hold. Fit it with trend=False and validation='random', or export it to SQL or ONNX."
        )
    if schema.conventions and any(abs(end) > ZERO for end in schema.conventions.missing_range):
        raise ValueError(
            f"This model takes {schema.conventions.missing_range[0]:g} for a missing value, and LightGBM takes only "
            "NaN or 0. Export it to SQL or ONNX."
        )


def _objective(model: Model, count: int) -> str:
    if model.task is Task.ranking:
        return "lambdarank"
    objectives = _OBJECTIVES if count == 1 else _OBJECTIVES_OF_SEVERAL
    if model.link not in objectives:
        way_out = "Fit a model for each quantile or target" if count > 1 else "Fit it with time_column=False"
        raise ValueError(
            f"This model's predictions come through the link {model.link!r}, which LightGBM doesn't have for "
            f"{'one score' if count == 1 else 'several scores'}. {way_out}, or export it to SQL or ONNX."
        )
    return objectives[model.link].format(count=count)


@dataclass(frozen=True)
class _Columns:
    """How LightGBM reads the input columns."""

    schema: Schema
    codes: dict[int, np.ndarray]  # for each category column, LightGBM's code of each level
    pandas_categorical: list[Sequence[Any]]
    missing_types: np.ndarray

    @classmethod
    def of(cls, schema: Schema) -> "_Columns":
        codes = {}
        lists: list[Sequence[Any]] = []
        for index in schema.of_kind("category"):
            column = schema.columns[index]
            if column.matching == "codes" or (not schema.named and all(map(_is_code, column.levels))):
                codes[index] = np.array(column.levels, np.int64)  # in an array, the number itself is the code
            elif not schema.named and not any(isinstance(level, str) for level in column.levels):
                raise ValueError(
                    f"Column {column.name!r} has categories that LightGBM can't read from an array, where they must be "
                    f"whole numbers from 0 to {_LARGEST_CODE:,}. Fit the model on a frame."
                )
            else:
                codes[index] = np.arange(len(column.levels))
                lists.append(column.levels)
        missing_types = np.full(len(schema.columns), NAN_MISSING)
        if schema.conventions and schema.conventions.missing_range:
            missing_types[schema.conventions.columns_with_missing_range(len(schema.columns), list(codes))] = (
                ZERO_MISSING
            )
        return cls(schema, codes, lists, missing_types)

    def goes_left(self, tree: Tree, node: int, levels: np.ndarray) -> tuple[int, np.ndarray]:
        """For a split on a category or its encoding, return the column, and the side of each level and last of NaN."""
        index = int(tree.feature[node])
        n_columns = len(self.schema.columns)
        if index >= n_columns:
            encoding = self.schema.derived[index - n_columns]
            assert isinstance(encoding, TargetEncoding)
            values = np.full(encoding.level_counts[0] + 1, encoding.default, np.float64)
            values[encoding.keys] = encoding.values
            return encoding.sources[0], values <= tree.threshold[node]
        column = self.schema.columns[index]
        sides = np.zeros(len(column.levels) + 1, bool)
        sides[levels] = True
        if not len(levels):  # an ordered category
            sides = np.append(np.arange(len(column.levels)) <= tree.threshold[node], tree.missing_left[node])
        _check_unseen_as_missing(column, sides)
        return index, sides


def _is_code(level: Any) -> bool:
    return isinstance(level, int) and 0 <= level <= _LARGEST_CODE


def _check_unseen_as_missing(column: Column, goes_left: np.ndarray) -> None:
    """Some imported models have a level that stands for all unseen ones."""
    unseen = {"codes": 0, "hashes": -2}.get(column.matching, -1)
    if goes_left[unseen] != goes_left[-1]:
        raise ValueError(
            f"This model tells unseen categories of {column.name!r} from missing values, and LightGBM doesn't. "
            "Export it to SQL or ONNX."
        )


def _trees(ensemble: Ensemble, output: int, columns: _Columns) -> Iterator[str]:
    """Yield the text of each tree of one output. The format has no weights or baseline, so the leaves take them."""
    baseline = float(ensemble.baseline[output])
    places = output - ensemble.outputs
    chosen = np.flatnonzero((places >= 0) & (places < ensemble.trees.width)).tolist()
    for index in chosen:
        tree = ensemble.trees[index]
        values = (tree.value[:, places[index]] * ensemble.weights[index] + baseline) / ensemble.divisor
        baseline = 0.0
        yield _tree(replace(tree, value=values), columns) if tree.n_nodes > 1 else _lone_leaf(float(values[0]))
    if not chosen:
        yield _lone_leaf(baseline / ensemble.divisor)


def _tree(tree: Tree, columns: _Columns) -> str:
    splits = np.flatnonzero(~tree.is_leaf)
    leaves = np.flatnonzero(tree.is_leaf)
    numbers = np.empty(tree.n_nodes, np.int64)
    numbers[splits] = np.arange(len(splits))
    numbers[leaves] = ~np.arange(len(leaves))
    left = numbers[tree.left[splits]]
    right = numbers[tree.right[splits]]
    feature = tree.feature[splits]
    threshold = tree.threshold[splits].tolist()
    is_category = (feature >= len(columns.schema.columns)) | np.isin(feature, list(columns.codes))
    decision = np.where(is_category, 0, DEFAULT_LEFT * tree.missing_left[splits])

    boundaries = [0]
    words: list[int] = []
    ends = tree.category_counts.cumsum()
    for place in np.flatnonzero(is_category).tolist():
        node = splits[place]
        levels = tree.categories[ends[node] - tree.category_counts[node] : ends[node]]
        feature[place], goes_left = columns.goes_left(tree, node, levels)
        if goes_left[-1]:  # LightGBM sends missing and unseen categories right
            left[place], right[place] = right[place], left[place]
        threshold[place] = len(boundaries) - 1
        words += _bit_set(columns.codes[feature[place]][goes_left[:-1] != goes_left[-1]])
        boundaries.append(len(words))
    decision |= IS_CATEGORY * is_category | columns.missing_types[feature] << 2

    counts = np.maximum(tree.rows, 1)  # its SHAP values divide by them
    entries = {
        "num_leaves": len(leaves),
        "num_cat": len(boundaries) - 1,
        "split_feature": _spaced(feature.tolist()),
        "split_gain": " ".join(f"{gain:.7g}" for gain in tree.gain[splits].tolist()),
        "threshold": _spaced(threshold),
        "decision_type": _spaced(decision.tolist()),
        "left_child": _spaced(left.tolist()),
        "right_child": _spaced(right.tolist()),
        "leaf_value": _spaced(tree.value[leaves].tolist()),
        "leaf_weight": _spaced(tree.cover[leaves].tolist()),
        "leaf_count": _spaced(counts[leaves].tolist()),
        "internal_value": " ".join(f"{value:.7g}" for value in tree.value[splits].tolist()),
        "internal_weight": " ".join(f"{cover:.7g}" for cover in tree.cover[splits].tolist()),
        "internal_count": _spaced(tree.sum_upwards(counts * tree.is_leaf)[splits].astype(np.int64).tolist()),
        **({"cat_boundaries": _spaced(boundaries), "cat_threshold": _spaced(words)} if words else {}),
    }
    return _lines(entries | {"is_linear": 0, "shrinkage": 1})


def _lone_leaf(value: float) -> str:
    of_splits = "split_feature split_gain threshold decision_type left_child right_child"
    of_inner_nodes = "internal_value internal_weight internal_count"
    entries = {
        "num_leaves": 1,
        "num_cat": 0,
        **dict.fromkeys(of_splits.split(), ""),
        "leaf_value": value,
        "leaf_weight": 1,
        "leaf_count": 1,
        **dict.fromkeys(of_inner_nodes.split(), ""),
    }
    return _lines(entries | {"is_linear": 0, "shrinkage": 1})


def _bit_set(codes: np.ndarray) -> list[int]:
    bits = np.zeros((codes.max(initial=0) // 32 + 1) * 32, bool)
    bits[codes] = True
    return np.packbits(bits, bitorder="little").view("<u4").tolist()


def _feature_names(schema: Schema) -> list[str]:
    """LightGBM's names have no spaces, and none of JSON's punctuation."""
    if not schema.named:
        return [f"Column_{index}" for index in range(len(schema.columns))]
    names: dict[str, None] = {}
    for name in schema.names:
        name = re.sub(r'[\s\x00-\x1f\ud800-\udfff",:\[\]{}\\]', "_", name)
        while not name or name in names:
            name += "_"
        names[name] = None
    return list(names)


def _feature_infos(ensemble: Ensemble, columns: _Columns) -> Iterator[str]:
    """Yield each category column's codes, and for a number the range of its thresholds, as we keep no other."""
    trees = ensemble.trees
    lowest = np.full(ensemble.n_features, np.inf)
    highest = np.full(ensemble.n_features, -np.inf)
    thresholds = trees.threshold.astype(np.float64).clip(-1e300, 1e300)
    np.minimum.at(lowest, trees.feature, thresholds)
    np.maximum.at(highest, trees.feature, thresholds)
    for index in range(len(columns.schema.columns)):
        if index in columns.codes:
            yield ":".join(map(str, sorted({-1, *columns.codes[index].tolist()})))
        else:
            yield f"[{lowest[index]}:{highest[index]}]" if lowest[index] <= highest[index] else "none"


def _spaced(values: Sequence[float]) -> str:
    return " ".join(map(repr, values))


def _lines(entries: dict[str, Any]) -> str:
    return "".join(f"{name}={value}\n" for name, value in entries.items())
