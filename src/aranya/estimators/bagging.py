"""Bagging of any estimator. Our own trees share one coded table and one stack."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from aranya.data.schema import Schema
from aranya.data.targets import read_weights
from aranya.estimators.bagged import Bagged
from aranya.estimators.base import Classifier, Fitted, Regressor, read_targets
from aranya.estimators.ensembles import with_member_kind
from aranya.estimators.parameters import BOOLEAN, SEEDS, estimator_with, param, parameters, share, whole
from aranya.estimators.tree_parameters import plan_tree, tree_class_weights
from aranya.estimators.tree_view import cached_view
from aranya.forests.bag import Bag
from aranya.forests.bagging import PendingFit
from aranya.forests.cart import code_table
from aranya.growth.draws import member_seed
from aranya.growth.limits import count_features
from aranya.model.members import UserTable
from aranya.model.stack import TreeStack
from aranya.threads import thread_count


@parameters
class Bagging(Bagged):
    """The mean of estimators that are each fitted to a sample of the rows and of the features."""

    estimator: Any = param(None, estimator_with("fit", "predict"), None, kw_only=False)
    n_estimators: int = param(10, whole(1), kw_only=False)
    max_samples: float | None = param(None, whole(1), share(), None)
    max_features: float = param(1.0, whole(1), share())
    bootstrap_features: bool = param(False, BOOLEAN)
    random_state: Any = param(None, *SEEDS)

    estimators_features_ = Fitted(
        lambda model: [sampling.features(member) for member, sampling in enumerate(model.history.sampling_by_member)],
        "The columns that each member takes.",
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit. With scikit-learn's metadata routing on, `fit_params` go to the members."""
        fit_params = self._routed("fit", "fit", fit_params)
        pending = self.prepare_fit(X, y, sample_weight)
        if self.grows_trees_directly:
            return self._grow(pending)
        table = UserTable.read(X, pending.features, pending.model.schema)
        return self._adopt(pending.with_others(self._template(), table, fit_params, self.n_jobs, self.verbose))

    @property
    def grows_trees_directly(self) -> bool:
        """Whether the members are Aranya's trees, which share one coded table."""
        return self._our_tree() is not None

    def prepare_fit(self, X: Any, y: Any, sample_weight: Any = None) -> PendingFit:
        tree = self._our_tree()
        model, features = self._read_table(X, tree and tree.categorical_features, y=y, sample_weight=sample_weight)
        several = isinstance(self, Regressor) and np.asarray(y).shape[1:] not in ((), (1,))
        model, y = read_targets(with_member_kind(model, tree), y, features.shape[0], several)
        weights = read_weights(sample_weight, len(y))
        width = count_features(self.max_features, features.shape[1])
        if isinstance(self.max_features, Integral) and width > features.shape[1]:
            raise ValueError(f"max_features is {width}, but X has {features.shape[1]} features.")
        pending = self._pending(model, features, y, self.n_estimators, weights, width, bool(self.bootstrap_features))
        if tree is None or not pending.members:
            return pending
        plan = plan_tree(tree, model, y, weights, width)
        class_weights = tree_class_weights(tree, model.classes, y, weights)
        data = code_table(features, model.schema.categorical, weights, thread_count(self.n_jobs))
        return replace(pending, bag=Bag(data, y, plan, pending.sampling, class_weights))

    def get_metadata_routing(self) -> MetadataRouter:
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="decision_function", callee="decision_function")
        for caller in ("predict", "predict_proba", "predict_log_proba"):
            mapping.add(caller=caller, callee=self._member_method)
        return MetadataRouter(owner=self).add_self_request(self).add(estimator=self._template(), method_mapping=mapping)

    @property
    def _member_method(self) -> str:
        has_probabilities = isinstance(self, Classifier) and hasattr(self._template(), "predict_proba")
        return "predict_proba" if has_probabilities else "predict"

    def _routed(self, caller: str, callee: str, params: dict[str, Any]) -> dict[str, Any]:
        if not params:
            return {}
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(f"{caller} got {sorted(params)}, which is only supported if enable_metadata_routing=True.")
        return dict(process_routing(self, caller, **params)["estimator"][callee])

    def _raw(self, X: Any, caller: str, params: dict[str, Any]) -> np.ndarray:
        return self.model_.raw(X, None, self.n_jobs, params and self._routed(caller, self._member_method, params))

    def _template(self) -> Any:
        return self._tree_class() if self.estimator is None else self.estimator

    def _view_tree(self, index: int, tree: TreeStack, params: Mapping[str, Any]) -> Any:
        """As in scikit-learn, a member takes only its own columns, and predicts indices into `classes_`."""
        model = self.model_
        schema = self.model_.schema
        sampling = cached_view(model, "samplings", lambda: model.history.sampling_by_member)[index]
        if (columns := sampling.columns(index)) is not None:
            tree = replace(tree, feature=columns.searchsorted(tree.feature))
            named = schema.named and len(set(columns)) == len(columns)
            schema = Schema(tuple(schema.columns[column] for column in columns), named)
        indices = tuple(np.arange(len(labels)) for labels in model.classes)
        seed = member_seed(sampling.seed, index)
        return self._tree_class.from_tree(tree, schema, indices, **params, random_state=seed)


def _members_decide(bagging: Bagging) -> bool:
    members = bagging.model_.members if bagging.__sklearn_is_fitted__() else None
    return hasattr(members.estimators[0] if members else bagging.estimator, "decision_function")


@parameters
class BaggingClassifier(Classifier, Bagging, stored_as="bagging classifier"):
    """Bagging for classes: the members' mean probabilities, or their votes if they give none."""

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        return self.model_.predictions_of(self._raw(X, "predict", params)) if params else super().predict(X)

    def predict_proba(self, X: Any, **params: Any) -> np.ndarray:
        return self._raw(X, "predict_proba", params) if params else super().predict_proba(X)

    def predict_log_proba(self, X: Any, **params: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._raw(X, "predict_log_proba", params))

    @available_if(_members_decide)
    def decision_function(self, X: Any, **params: Any) -> np.ndarray:
        """Return the mean of the members' decision functions."""
        model = self.model_
        params = self._routed("decision_function", "decision_function", params)
        table = UserTable.read(X, model.encode(X), model.schema)
        members = model.members
        assert members is not None and members.columns is not None
        if any(len(member.classes_) < self.n_classes_ for member in members.estimators):
            raise ValueError("Some members' samples lack a class, so their decisions don't line up. Use predict_proba.")
        pairs = zip(members.estimators, members.columns, strict=True)
        return np.divide(
            sum(member.decision_function(table.take(None, columns), **params) for member, columns in pairs),
            members.divisor,
        )


@parameters
class BaggingRegressor(Regressor, Bagging, stored_as="bagging regressor"):
    """Bagging for numbers: the mean of estimators that are each fitted to a sample of the rows."""

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        return self.model_.predictions_of(self._raw(X, "predict", params)) if params else super().predict(X)
