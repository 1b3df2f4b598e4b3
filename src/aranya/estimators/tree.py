"""Single CART trees."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import UNUSED

from aranya.data.schema import Schema
from aranya.data.targets import read_weights, repeat_counts
from aranya.estimators.base import atomic_fit
from aranya.estimators.classic_base import Classic, ClassicClassifier, ClassicRegressor
from aranya.estimators.parameters import MAPPING, SEQUENCE, param, parameters
from aranya.estimators.tree_parameters import (
    CLASS_CRITERIA,
    CLASS_WEIGHTS,
    VALUE_CRITERIA,
    TreeShape,
    class_weights_by_row,
    plan_tree,
)
from aranya.estimators.tree_view import TreeView, cached_view, decision_path, mean_gain_shares
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree
from aranya.training.cart import CartGrower, code_table, times
from aranya.training.limits import count_features
from aranya.training.prune import pruning_path


@parameters
class DecisionTree(Classic, TreeShape):
    """One tree. `check_input` is accepted for scikit-learn's sake; the input is always checked."""

    splitter: str = param("best", "best", "random")
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    @classmethod
    def from_tree(cls, tree: Tree | TreeStack, schema: Schema, classes: Any = None, **params: Any) -> Self:
        """Return a fitted estimator that holds a ready tree. A classifier needs `classes`, as in `classes_`."""
        model = cls(**params)
        model._adopt(tree, schema, classes)
        return model

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        features = self._learn_schema(X)
        y = self._read_targets(y, features.shape[0])
        weights, threads = read_weights(sample_weight, len(y)), self._threads()
        weighted = times(weights, self._class_weights(self._classes, y, weights))
        plan = plan_tree(self, self.schema_, y, weights, self._classes, self.n_features_in_)
        grower = CartGrower(code_table(features, self.schema_.categorical, weights, threads), plan)
        self._adopt(grower.grow(y, weighted, self._draw_seed(), threads), self.schema_, getattr(self, "classes_", None))
        return self

    @property
    def tree_(self) -> TreeView:
        self._check_fitted()
        n_classes = np.array([len(own) for own in self._classes] or [1] * self.n_outputs_)
        return cached_view(self.ensemble_, "tree_", lambda: TreeView(self._tree, self.schema_, n_classes))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity."""
        self._check_fitted()
        return mean_gain_shares(self.ensemble_.trees, self.n_features_in_)

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the node at which each row ends."""
        features = self._encode(X)
        return self._tree.apply(features, self._threads(features)).astype(np.intp)

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """Return a sparse matrix that marks the nodes that each row passes."""
        features = self._encode(X)
        return decision_path(self._tree, features, self._threads(features))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` at which a tree grown on these rows loses a branch, and its `impurities` then."""
        path = pruning_path(clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._tree)
        return Bunch(ccp_alphas=path.alphas, impurities=path.risks)

    def __sklearn_tags__(self) -> Tags:
        return self._declare_several_outputs(super().__sklearn_tags__())

    @property
    def _tree(self) -> Tree:
        return cached_view(self.ensemble_, "tree", lambda: self.ensemble_.trees[0])

    def _adopt(self, tree: Tree | TreeStack, schema: Schema, classes: Any) -> None:
        stack = tree if isinstance(tree, TreeStack) else TreeStack.of([tree])
        self.schema_, self.ensemble_ = schema, Ensemble.average(stack, schema.n_features)
        self.max_features_ = count_features(self.max_features, schema.n_features)
        self.n_outputs_ = stack.width
        if classes is not None:
            self.classes_, self.n_outputs_ = classes, len(classes) if isinstance(classes, list) else 1

    def _class_weights(self, classes: list[np.ndarray], y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        """A tree's "balanced" counts rows, as scikit-learn's does. Whole-number weights stand for repeated rows."""
        counts = weights if weights is None or repeat_counts(weights) is not None else np.sign(weights)
        return class_weights_by_row(getattr(self, "class_weight", None), classes, y, counts)


@parameters
class DecisionTreeClassifier(ClassicClassifier, DecisionTree):
    """A classification tree with exact splits, for one output or several."""

    criterion: str = param("gini", *CLASS_CRITERIA)
    class_weight: Any = param(None, *CLASS_WEIGHTS)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        return super().predict(X)

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        return super().predict_proba(X)


@parameters
class DecisionTreeRegressor(ClassicRegressor, DecisionTree):
    """A regression tree with exact splits, for one output or several."""

    criterion: str = param("squared_error", *VALUE_CRITERIA)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        return super().predict(X)


def is_our_tree(estimator: Any) -> bool:
    """Whether an ensemble can grow this estimator's trees itself. A subclass may have a `fit` of its own."""
    return type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)
