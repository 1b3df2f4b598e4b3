"""Bagging of any estimator. Our own trees share one coded table and one stack."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.data.targets import read_weights
from aranya.estimators.bagged_base import Bagged, Planting
from aranya.estimators.base import atomic_fit, flat
from aranya.estimators.classic_base import ClassicClassifier, ClassicRegressor
from aranya.estimators.foreign import UserTable, class_shares, estimator_with, require_weights, seeded_clone
from aranya.estimators.parameters import BOOLEAN, SEEDS, param, parameters, share, whole
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.estimators.tree_parameters import plan_tree
from aranya.estimators.tree_view import cached_view
from aranya.model.stack import TreeStack
from aranya.training.bag import Bag, Sampling
from aranya.training.cart import code_table
from aranya.training.draws import member_seed
from aranya.training.limits import count_features


@parameters
class Bagging(Bagged):
    """The mean of estimators that are each fitted to a sample of the rows and of the features."""

    estimator: Any = param(None, estimator_with("fit", "predict"), None, kw_only=False)
    n_estimators: int = param(10, whole(1), kw_only=False)
    max_samples: float | None = param(None, whole(1), share(), None)
    max_features: float = param(1.0, whole(1), share())
    bootstrap_features: bool = param(False, BOOLEAN)
    random_state: Any = param(None, *SEEDS)

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit. With scikit-learn's metadata routing on, `fit_params` go to the members."""
        fit_params = self._routed("fit", "fit", fit_params)
        if self._takes_fast_path():
            self._fit_trees(self._prepare(X, y, sample_weight))
        else:
            self._fit_others(X, y, sample_weight, fit_params)
        return self

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The columns that each member takes."""
        self._check_fitted()
        return [sampling.features(member) for member, sampling in enumerate(self._samplings())]

    def get_metadata_routing(self) -> MetadataRouter:
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="decision_function", callee="decision_function")
        for caller in ("predict", "predict_proba", "predict_log_proba"):
            mapping.add(caller=caller, callee=self._member_method)
        return MetadataRouter(owner=self).add_self_request(self).add(estimator=self._template(), method_mapping=mapping)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, np.ndarray, Sampling, range]:
        features = self._learn_schema(X)
        shape = np.asarray(y).shape
        y = self._read_targets(y, features.shape[0], several=not is_classifier(self) and shape[1:] not in ((), (1,)))
        weights, width = read_weights(sample_weight, len(y)), count_features(self.max_features, self.n_features_in_)
        if isinstance(self.max_features, Integral) and width > self.n_features_in_:
            raise ValueError(f"max_features is {width}, but X has {self.n_features_in_} features.")
        return (
            features,
            y,
            *self._plan_members(self.n_estimators, len(y), weights, width, bool(self.bootstrap_features)),
        )

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Planting:
        template = self._note_template()
        features, y, sampling, members = self._read(X, y, sample_weight)
        if not members:
            return Planting(None, members, features, y)
        weights = sampling.weights
        plan = plan_tree(template, self.schema_, y, weights, self._classes, sampling.features_drawn)
        data = code_table(features, self.schema_.categorical, weights, self._threads())
        class_weights = template._class_weights(self._classes, y, weights)
        return Planting(Bag(data, y, plan, sampling, class_weights), members, features, y)

    def _fit_others(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> None:
        features, y, sampling, members = self._read(X, y, sample_weight)
        template, table = self._template(), UserTable.read(X, features, self.schema_)
        if sampling.weights is not None and not sampling.bootstrap:
            require_weights(template, "a fit with weights needs when bootstrap=False")
        target = y[:, 0].astype(np.intp) if is_classifier(self) else flat(y)
        jobs = (delayed(_fit_member)(template, table, target, sampling, member, params) for member in members)
        self.members_ = getattr(self, "members_", []) + Parallel(n_jobs=self.n_jobs, verbose=self.verbose)(jobs)
        self._score_out_of_bag(y, partial(self._member_outputs, table, self._samplings()))

    @property
    def _member_method(self) -> str:
        return "predict_proba" if is_classifier(self) and hasattr(self._template(), "predict_proba") else "predict"

    def _routed(self, caller: str, callee: str, params: dict[str, Any]) -> dict[str, Any]:
        if not params:
            return {}
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(f"{caller} got {sorted(params)}, which is only supported if enable_metadata_routing=True.")
        return dict(process_routing(self, caller, **params)["estimator"][callee])

    def _member_outputs(
        self, table: UserTable, samplings: list[Sampling], member: int, rows: np.ndarray | None, **params: Any
    ) -> np.ndarray:
        X = table.take(rows, _columns(samplings[member], member))
        if is_classifier(self):
            return class_shares(self.members_[member], X, len(self._classes[0]), **params)
        return np.asarray(self.members_[member].predict(X, **params), np.float64).reshape(-1, self.n_outputs_)

    def _mean(self, of_member: Any) -> np.ndarray:
        jobs = (delayed(of_member)(member) for member in range(len(self.members_)))
        total = sum(Parallel(n_jobs=self.n_jobs, require="sharedmem", return_as="generator")(jobs))
        return np.divide(total, len(self.members_))

    def _outputs(self, X: Any, caller: str = "predict", **params: Any) -> np.ndarray:
        params = self._routed(caller, self._member_method, params) if params else params
        if self._has_our_trees:
            return super()._outputs(X)
        return self._mean(partial(self._member_outputs, self._user_table(X), self._samplings(), rows=None, **params))

    def _view_tree(self, index: int, tree: TreeStack, kind: Any, params: dict[str, Any]) -> Any:
        """As in scikit-learn, a member takes only its own columns, and predicts indices into `classes_`."""
        sampling, schema = cached_view(self._stack, "samplings", self._samplings)[index], self.schema_
        if (columns := _columns(sampling, index)) is not None:
            tree = replace(tree, feature=columns.searchsorted(tree.feature))
            named = schema.named and len(set(columns)) == len(columns)
            schema = Schema(tuple(schema.columns[column] for column in columns), named)
        classes = np.arange(len(self._classes[0])) if self._classes else None
        return kind.from_tree(tree, schema, classes, **params | {"random_state": member_seed(sampling.seed, index)})


def _columns(sampling: Sampling, member: int) -> np.ndarray | None:
    return None if sampling.takes_all_features else sampling.features(member)


def _fit_member(
    template: Any, table: UserTable, y: np.ndarray, sampling: Sampling, member: int, params: dict[str, Any]
) -> Any:
    estimator, columns = seeded_clone(template, member_seed(sampling.seed, member)), _columns(sampling, member)
    if has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(table.take(None, columns), y, sample_weight=sampling.row_weights(member), **params)
    else:
        rows = sampling.rows(member)
        by_row = {name: np.asarray(value)[rows] for name, value in params.items() if np.shape(value)[:1] == (len(y),)}
        estimator.fit(table.take(rows, columns), y[rows], **params | by_row)
    return estimator


@parameters
class BaggingClassifier(ClassicClassifier, Bagging):
    """The members' mean class probabilities, or their votes if they give none. By default they are full trees."""

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        return self._labels(self._outputs(X, "predict", **params))

    def predict_proba(self, X: Any, **params: Any) -> np.ndarray:
        return self._outputs(X, "predict_proba", **params)

    def predict_log_proba(self, X: Any, **params: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._outputs(X, "predict_log_proba", **params))

    @available_if(lambda self: hasattr(getattr(self, "members_", [self.estimator])[0], "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> np.ndarray:
        """Return the mean of the members' decision functions."""
        table, samplings = self._user_table(X), self._samplings()
        params = self._routed("decision_function", "decision_function", params)
        if any(len(member.classes_) < self.n_classes_ for member in self.members_):
            raise ValueError("Some members' samples lack a class, so their decisions don't line up. Use predict_proba.")

        def decide(member: int) -> np.ndarray:
            own = table.take(None, _columns(samplings[member], member))
            return self.members_[member].decision_function(own, **params)

        return self._mean(decide)

    def _template(self) -> Any:
        return DecisionTreeClassifier() if self.estimator is None else self.estimator


@parameters
class BaggingRegressor(ClassicRegressor, Bagging):
    """The members' mean prediction. By default they are full trees."""

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        return flat(self._outputs(X, "predict", **params))

    def _template(self) -> Any:
        return DecisionTreeRegressor() if self.estimator is None else self.estimator
