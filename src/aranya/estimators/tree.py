"""Single CART trees."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import UNUSED

from aranya.data.schema import Schema
from aranya.data.targets import read_weights
from aranya.estimators.base import Classifier, Regressor, read_targets, with_several_outputs
from aranya.estimators.parameters import MAPPING, SEQUENCE, param, parameters
from aranya.estimators.tree_parameters import (
    CLASS_CRITERIA,
    CLASS_WEIGHTS,
    VALUE_CRITERIA,
    TreeShape,
    plan_tree,
    tree_class_weights,
)
from aranya.estimators.tree_view import OneTree, only_tree
from aranya.forests.cart import CartGrower, code_table, times
from aranya.forests.prune import pruning_path
from aranya.growth.limits import count_features
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.model import Model, Task, output_for
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree
from aranya.threads import thread_count


@parameters
class DecisionTree(OneTree, TreeShape):
    """One tree. `check_input` is accepted for scikit-learn's sake; the input is always checked."""

    criterion: str = param(None)
    splitter: str = param("best", "best", "random")
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    @classmethod
    def from_tree(
        cls, tree: Tree | TreeStack, schema: Schema, classes: tuple[np.ndarray, ...] = (), **params: Any
    ) -> Self:
        """Return a fitted estimator that holds a ready tree. A classifier needs the `classes` of each target."""
        estimator = cls(**params)
        stack = tree if isinstance(tree, TreeStack) else TreeStack.of([tree])
        task = Task.classification if classes else Task.regression
        history = History(cls.__name__)
        outline = Model(schema, output_for(task, classes, stack.width), history=history)
        estimator.model_ = _with_tree(outline, stack, estimator.criterion)
        return estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        model, features = self._read_table(X, self.categorical_features, y=y, sample_weight=sample_weight)
        model, y = read_targets(model, y, features.shape[0])
        weights = read_weights(sample_weight, len(y))
        threads = thread_count(None)
        weighted = times(weights, tree_class_weights(self, model.classes, y, weights))
        plan = plan_tree(self, model, y, weights)
        grower = CartGrower(code_table(features, model.schema.categorical, weights, threads), plan)
        tree = grower.grow(y, weighted, model.history.seed, threads)
        return self._adopt(_with_tree(model, TreeStack.of([tree]), self.criterion))

    @property
    def max_features_(self) -> int:
        return count_features(self.max_features, self.model_.schema.n_features)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` at which a tree grown on these rows loses a branch, and its `impurities` then."""
        path = pruning_path(only_tree(clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight).model_))
        return Bunch(ccp_alphas=path.alphas, impurities=path.risks)

    def __sklearn_tags__(self) -> Tags:
        return with_several_outputs(super().__sklearn_tags__())


def _with_tree(model: Model, tree: TreeStack, criterion: str) -> Model:
    model = replace(model, ensemble=Ensemble.average(tree, model.schema.n_features), combine="mean")
    return model.noting(criterion=criterion, importance="gain per tree")


@parameters
class DecisionTreeClassifier(Classifier, DecisionTree, stored_as="decision tree classifier"):
    """A classification tree (CART) with exact splits, for one target or several."""

    criterion: str = param("gini", *CLASS_CRITERIA)
    class_weight: Any = param(None, *CLASS_WEIGHTS)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        return self.model_.predict(X)

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        return self.model_.predict_proba(X)


@parameters
class DecisionTreeRegressor(Regressor, DecisionTree, stored_as="decision tree regressor"):
    """A regression tree (CART) with exact splits, for one target or several."""

    criterion: str = param("squared_error", *VALUE_CRITERIA)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        return self.model_.predict(X)
