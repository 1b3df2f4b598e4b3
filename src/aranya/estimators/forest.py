"""Random forests and extremely randomised trees."""

from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils import Tags

from aranya.data.binned import MAX_BINS
from aranya.data.targets import read_weights
from aranya.estimators.bagged_base import Bagged, Planting
from aranya.estimators.base import atomic_fit
from aranya.estimators.classic_base import ClassicClassifier, ClassicRegressor
from aranya.estimators.parameters import BOOLEAN, MAPPING, SEQUENCE, Rule, param, parameters, whole
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.estimators.tree_parameters import (
    CLASS_CRITERIA,
    CLASS_WEIGHTS,
    MAX_FEATURES,
    VALUE_CRITERIA,
    TreeShape,
    class_weights_by_row,
    plan_tree,
)
from aranya.estimators.tree_view import decision_path, mean_gain_shares
from aranya.model.stack import TreeStack
from aranya.threads import map_in_threads
from aranya.training.bag import Bag
from aranya.training.cart import code_table, times
from aranya.training.draws import member_seed


@parameters
class Forest(Bagged, TreeShape):
    """The mean of trees that each draw features at every split. With `max_bins`, they split between bins."""

    n_estimators: int = param(100, whole(1), kw_only=False)
    oob_score: Any = param(False, BOOLEAN, Rule("a function", callable))
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)
    max_bins: int | None = param(None, whole(2, MAX_BINS), None)

    _splitter: ClassVar[str] = "best"

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit_trees(self._prepare(X, y, sample_weight))
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        self._check_fitted()
        return mean_gain_shares(self._stack, self.n_features_in_)

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree."""
        features = self._encode(X)
        return self.ensemble_.apply(features, self._threads(features)).astype(np.intp)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return a sparse matrix of the nodes that each row passes, and the column at which each tree starts."""
        features, trees = self._encode(X), self._stack
        paths = map_in_threads(
            lambda i: decision_path(trees[i], features, 1), range(len(trees)), self._threads(features)
        )
        return scipy.sparse.hstack(paths, "csr"), np.concatenate([[0], trees.sizes.cumsum(dtype=np.intp)])

    def __sklearn_tags__(self) -> Tags:
        return self._declare_several_outputs(super().__sklearn_tags__())

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Planting:
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError("max_samples cannot be set if bootstrap=False. Use bootstrap=True or max_samples=None.")
        template = self._note_template()
        features = self._learn_schema(X)
        y = self._read_targets(y, features.shape[0])
        given = weights = read_weights(sample_weight, len(y))
        class_weight = getattr(self, "class_weight", None)
        balance_each_sample = bool(self.bootstrap) and class_weight == "balanced_subsample"
        if not balance_each_sample:
            weights = read_weights(times(given, class_weights_by_row(class_weight, self._classes, y, given)), len(y))
        plan = plan_tree(template, self.schema_, y, weights, self._classes, self.n_features_in_)
        sampling, members = self._plan_members(self.n_estimators, len(y), weights, self.n_features_in_)
        if not members:
            return Planting(None, members, features, y)
        data = code_table(features, self.schema_.categorical, given, self._threads(), self.max_bins)
        return Planting(Bag(data, y, plan, sampling, None, balance_each_sample), members, features, y)

    def _template(self) -> Any:
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        names = {field.name for field in fields(TreeShape)} - {"random_state"} | {"criterion", "monotonic_cst"}
        return kind(splitter=self._splitter, **{name: getattr(self, name) for name in names})

    def _view_tree(self, index: int, tree: TreeStack, kind: Any, params: dict[str, Any]) -> Any:
        # As in scikit-learn, a forest's trees predict indices into its `classes_`.
        indices = [np.arange(len(own), dtype=np.float64) for own in self._classes]
        classes = indices[0] if len(indices) == 1 else indices or None
        seed = member_seed(self.samplings_[0][1]["seed"], index)
        return kind.from_tree(tree, self.schema_, classes, **params | {"random_state": seed})


@parameters
class _ForestClassifier(ClassicClassifier, Forest):
    criterion: str = param("gini", *CLASS_CRITERIA)
    max_features: float | str | None = param("sqrt", *MAX_FEATURES)
    class_weight: Any = param(None, "balanced_subsample", *CLASS_WEIGHTS)


@parameters
class _ForestRegressor(ClassicRegressor, Forest):
    criterion: str = param("squared_error", *VALUE_CRITERIA)
    max_features: float | str | None = param(1.0, *MAX_FEATURES)


@parameters
class RandomForestClassifier(_ForestClassifier):
    """The mean class shares of trees grown on bootstrap samples."""


@parameters
class RandomForestRegressor(_ForestRegressor):
    """The mean of regression trees grown on bootstrap samples."""


@parameters
class ExtraTreesClassifier(_ForestClassifier):
    """A forest for classes whose trees try one random cut for each feature drawn."""

    bootstrap: bool = param(False, BOOLEAN)
    _splitter = "random"


@parameters
class ExtraTreesRegressor(_ForestRegressor):
    """A forest for numbers whose trees try one random cut for each feature drawn."""

    bootstrap: bool = param(False, BOOLEAN)
    _splitter = "random"
