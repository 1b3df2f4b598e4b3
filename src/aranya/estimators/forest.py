"""Random forests and extremely randomised trees."""

from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from aranya.data.binned import MAX_BINS
from aranya.data.targets import read_weights
from aranya.estimators.bagged import Bagged
from aranya.estimators.base import IMPORTANCES, Classifier, Regressor, read_targets, with_several_outputs
from aranya.estimators.ensembles import with_member_kind
from aranya.estimators.parameters import BOOLEAN, MAPPING, SEQUENCE, Allowed, param, parameters, whole
from aranya.estimators.tree_parameters import (
    CLASS_CRITERIA,
    CLASS_WEIGHTS,
    MAX_FEATURES,
    VALUE_CRITERIA,
    TreeShape,
    class_weights_by_row,
    plan_tree,
)
from aranya.estimators.tree_view import decision_path
from aranya.forests.bag import Bag
from aranya.forests.bagging import PendingFit
from aranya.forests.cart import code_table, times
from aranya.threads import map_in_threads, thread_count


@parameters
class Forest(Bagged, TreeShape):
    """The mean of trees that each draw features at every split. With `max_bins`, they split between bins."""

    n_estimators: int = param(100, whole(1), kw_only=False)
    criterion: str = param("squared_error", *VALUE_CRITERIA)
    max_features: float | str | None = param(1.0, *MAX_FEATURES)
    oob_score: Any = param(False, BOOLEAN, Allowed("a function", callable))
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)
    max_bins: int | None = param(None, whole(2, MAX_BINS), None)

    feature_importances_ = IMPORTANCES
    _splitter: ClassVar[str] = "best"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._grow(self.prepare_fit(X, y, sample_weight))

    def prepare_fit(self, X: Any, y: Any, sample_weight: Any = None) -> PendingFit:
        model, features = self._read_table(X, self.categorical_features, y=y, sample_weight=sample_weight)
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError("max_samples cannot be set if bootstrap=False. Use bootstrap=True or max_samples=None.")
        template = self._template()
        class_weight = self.get_params(False).get("class_weight")
        model = with_member_kind(model, template).noting(importance="gain per tree")
        model, y = read_targets(model, y, features.shape[0])
        given = weights = read_weights(sample_weight, len(y))
        reweights_classes = bool(self.bootstrap) and class_weight == "balanced_subsample"
        if not reweights_classes:
            weights = read_weights(times(given, class_weights_by_row(class_weight, model.classes, y, given)), len(y))
        plan = plan_tree(template, model, y, weights)
        pending = self._pending(model, features, y, self.n_estimators, weights, features.shape[1])
        if not pending.members:
            return pending
        data = code_table(features, model.schema.categorical, given, thread_count(self.n_jobs), self.max_bins)
        return replace(pending, bag=Bag(data, y, plan, pending.sampling, None, reweights_classes))

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree."""
        return self.model_.apply(X, self.n_jobs).astype(np.intp)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return a sparse matrix of the nodes that each row passes, and the column at which each tree starts."""
        features = self.model_.encode(X)
        trees = self.model_.member_trees
        threads = self.model_.threads(features.shape[0], self.n_jobs)
        paths = map_in_threads(lambda index: decision_path(trees[index], features, 1), range(len(trees)), threads)
        return scipy.sparse.hstack(paths, "csr"), np.concatenate([[0], trees.sizes.cumsum(dtype=np.intp)])

    def __sklearn_tags__(self) -> Tags:
        return with_several_outputs(super().__sklearn_tags__())

    def _template(self) -> Any:
        names = {field.name for field in fields(TreeShape)} - {"random_state"} | {"criterion", "monotonic_cst"}
        return self._tree_class(splitter=self._splitter, **{name: getattr(self, name) for name in names})

    def _member_classes(self) -> tuple[np.ndarray, ...]:
        """As in scikit-learn, a forest's trees predict indices into its `classes_`."""
        return tuple(np.arange(len(labels), dtype=np.float64) for labels in self.model_.classes)


@parameters
class RandomForestClassifier(Classifier, Forest, stored_as="random forest classifier"):
    """A random forest for classes: the mean class shares of trees that are grown on bootstrap samples."""

    criterion: str = param("gini", *CLASS_CRITERIA)
    max_features: float | str | None = param("sqrt", *MAX_FEATURES)
    class_weight: Any = param(None, "balanced_subsample", *CLASS_WEIGHTS)


@parameters
class RandomForestRegressor(Regressor, Forest, stored_as="random forest regressor"):
    """A random forest for numbers: the mean of trees that are grown on bootstrap samples."""


@parameters
class ExtraTreesClassifier(Classifier, Forest, stored_as="extra trees classifier"):
    """Extremely randomised trees for classes: a forest that tries one random cut for each feature drawn."""

    criterion: str = param("gini", *CLASS_CRITERIA)
    max_features: float | str | None = param("sqrt", *MAX_FEATURES)
    class_weight: Any = param(None, "balanced_subsample", *CLASS_WEIGHTS)
    bootstrap: bool = param(False, BOOLEAN)
    _splitter = "random"


@parameters
class ExtraTreesRegressor(Regressor, Forest, stored_as="extra trees regressor"):
    """Extremely randomised trees for numbers: a forest that tries one random cut for each feature drawn."""

    bootstrap: bool = param(False, BOOLEAN)
    _splitter = "random"
