"""What the scikit-learn drop-ins share: the parameters of a tree, and reading and predicting targets."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from aranya.data.schema import Schema
from aranya.data.targets import encode_classes, match_classes, read_labels, read_values, weights_of_classes
from aranya.estimators.base import Estimator
from aranya.estimators.parameters import (
    BOOLEAN,
    MAPPING,
    SEEDS,
    SEQUENCE,
    Rule,
    monotone_directions,
    param,
    parameters,
    real,
    share,
    whole,
)
from aranya.training.cart import TreePlan
from aranya.training.grow import CartSettings, Limits, count_features

CLASS_CRITERIA = ("gini", "entropy", "log_loss")
VALUE_CRITERIA = ("squared_error", "absolute_error", "poisson")
MAX_FEATURES = (whole(1), share(), "sqrt", "log2", None)
CLASS_WEIGHTS = (
    MAPPING,
    Rule("a list of dicts", lambda value: isinstance(value, list) and all(map(MAPPING.accepts, value))),
    "balanced",
    None,
)
VERBOSE = (whole(0), BOOLEAN)


@parameters
class TreeShape(Estimator):
    """The parameters that say how far a tree grows."""

    max_depth: int | None = param(None, whole(1), None)
    min_samples_split: float = param(2, whole(2), share())
    min_samples_leaf: float = param(1, whole(1), share("()"))
    min_weight_fraction_leaf: float = param(0.0, real(0, 0.5, "[]"))
    max_features: float | str | None = param(None, *MAX_FEATURES)
    max_leaf_nodes: int | None = param(None, whole(2), None)
    min_impurity_decrease: float = param(0.0, real(0))
    ccp_alpha: float = param(0.0, real(0))
    categorical_features: Any = param(None, SEQUENCE, None)
    random_state: Any = param(None, *SEEDS)


def plan_tree(
    tree: Any, schema: Schema, y: np.ndarray, weights: np.ndarray | None, classes: list[np.ndarray], n_features: int
) -> TreePlan:
    """Resolve a decision tree's parameters. `y` has a column per output, and the tree may use `n_features`."""
    n_rows = len(y) if weights is None else np.count_nonzero(weights)

    def rows(limit: float) -> int:
        return int(limit) if isinstance(limit, Integral) else math.ceil(limit * n_rows)

    monotone = monotone_directions(tree.monotonic_cst, schema)
    if monotone and y.shape[1] > 1:
        raise ValueError("monotonic_cst is not supported with multiple outputs.")
    if monotone and classes and len(classes[0]) > 2:
        raise ValueError("monotonic_cst is not supported with multiclass classification: it needs two classes.")
    if tree.criterion == "poisson":
        if y.min() < 0:
            raise ValueError(f"criterion='poisson' allows no negative y, but row {y.min(axis=1).argmin()} has one.")
        if not (y if weights is None else y[weights > 0]).any():
            raise ValueError("criterion='poisson' needs some y above 0, but the sum of y is not positive.")
    limits = Limits(
        max_leaves=tree.max_leaf_nodes,
        max_depth=tree.max_depth,
        min_rows=rows(tree.min_samples_leaf),
        min_rows_to_split=max(2, rows(tree.min_samples_split)),
        features_per_split=count_features(tree.max_features, n_features),
        random_cuts=tree.splitter == "random",
        monotone=monotone,
    )
    settings = CartSettings(limits, float(tree.min_weight_fraction_leaf), float(tree.min_impurity_decrease))
    impurity = "entropy" if tree.criterion == "log_loss" else tree.criterion
    return TreePlan(impurity, y.shape[1], tuple(map(len, classes)), settings, tree.ccp_alpha)


def class_weights_by_row(
    class_weight: Any, classes: list[np.ndarray], y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Resolve `class_weight` to a factor for each row. "balanced" evens out the classes' totals of `weights`."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        class_weight = [class_weight] * len(classes)
    elif isinstance(class_weight, Mapping):
        class_weight = [class_weight]
    if len(class_weight) != len(classes):
        raise ValueError(f"y has {len(classes)} outputs, so class_weight must be 'balanced' or that many dicts.")
    factors = np.ones(len(y))
    for given, own, labels in zip(class_weight, classes, y.T.astype(np.intp), strict=True):
        factors *= weights_of_classes(given, own, np.bincount(labels, weights, len(own)))[labels]
    return factors


class Classic(Estimator):
    """A drop-in. Its targets are floats with a column per output, and class indices for a classifier."""

    n_outputs_: int

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        raise NotImplementedError

    @property
    def _classes(self) -> list[np.ndarray]:
        """Each output's classes, or nothing for a regressor."""
        return []

    def _set_outputs(self, count: int) -> None:
        if getattr(self, "n_outputs_", count) != count:
            raise ValueError(f"y has {count} outputs, but warm_start continues a model with {self.n_outputs_}.")
        self.n_outputs_ = count

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the predicted values, or each output's class probabilities side by side."""
        features = self._encode(X)
        return self.ensemble_.predict(features, self._threads(features))

    def _declare_several_outputs(self, tags: Tags) -> Tags:
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags


class ClassicClassifier(ClassifierMixin, Classic):
    classes_: Any  # an array, or a list of them for several outputs

    @property
    def n_classes_(self) -> Any:
        return len(self.classes_) if self.n_outputs_ == 1 else np.array([len(own) for own in self.classes_])

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._outputs(X))

    def predict_proba(self, X: Any) -> Any:
        """Return a column per class, or for several outputs a list of such arrays."""
        return self._unwrapped(self._by_output(self._outputs(X)))

    def predict_log_proba(self, X: Any) -> Any:
        with np.errstate(divide="ignore"):
            return self._unwrapped(self._by_output(np.log(self._outputs(X))))

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        columns = read_labels(y, rows, several=several).reshape(rows, -1).T
        self._set_outputs(len(columns))
        if hasattr(self, "classes_"):
            return np.column_stack([match_classes(*pair, "y") for pair in zip(columns, self._classes, strict=True)])
        classes, codes = zip(*map(encode_classes, columns), strict=True)
        self.classes_ = self._unwrapped(list(classes))
        return np.column_stack(codes)

    def _by_output(self, shares: np.ndarray) -> list[np.ndarray]:
        return [shares] if self.n_outputs_ == 1 else np.split(shares, self.n_classes_.cumsum()[:-1], axis=1)

    def _labels(self, shares: np.ndarray) -> np.ndarray:
        labels = [
            own.take(part.argmax(axis=1)) for own, part in zip(self._classes, self._by_output(shares), strict=True)
        ]
        return labels[0] if self.n_outputs_ == 1 else np.column_stack(labels)

    def _unwrapped(self, per_output: list[np.ndarray]) -> Any:
        return per_output[0] if self.n_outputs_ == 1 else per_output


class ClassicRegressor(RegressorMixin, Classic):
    def predict(self, X: Any) -> np.ndarray:
        return flat(self._outputs(X))

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        values = read_values(y, rows, several=several).reshape(rows, -1)
        self._set_outputs(values.shape[1])
        return values


def flat(columns: np.ndarray) -> np.ndarray:
    """Return a lone column as a vector."""
    return columns[:, 0] if columns.shape[1] == 1 else columns
