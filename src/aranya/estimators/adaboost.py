"""AdaBoost for classes and numbers."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from aranya.classic import adaboost
from aranya.classic.weak_learners import other_learner, tree_learner
from aranya.data.targets import read_weights
from aranya.estimators.base import IMPORTANCES, Classifier, Fitted, Regressor, read_targets, staged
from aranya.estimators.ensembles import MemberEnsemble, with_member_kind
from aranya.estimators.parameters import BOOLEAN, SEEDS, estimator_with, param, parameters, real, whole
from aranya.estimators.tree_parameters import plan_tree, tree_class_weights
from aranya.forests.cart import CartGrower, code_table
from aranya.growth.stopping import StoppingRule
from aranya.model.members import UserTable
from aranya.threads import thread_count


@parameters
class AdaBoost(MemberEnsemble):
    estimator: Any = param(None, estimator_with("fit", "predict"), None, kw_only=False)
    n_estimators: int = param(50, whole(1))
    learning_rate: float = param(1.0, real(0, 1e100, "(]"))
    n_iter_no_change: int | None = param(None, whole(1), None)
    validation_fraction: float = param(0.1, real(0, 1, "()"))
    tol: float = param(0.0, real(0))
    record_weights: bool = param(False, BOOLEAN)
    random_state: Any = param(None, *SEEDS)

    feature_importances_ = IMPORTANCES
    n_estimators_ = Fitted(lambda model: len(model.member_weights))
    validation_score_ = Fitted(lambda model: model.history.validation_curve)
    sample_weights_ = Fitted(lambda model: model.history.row_weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        tree = self._our_tree()
        model, features = self._read_table(X, tree and tree.categorical_features, y=y, sample_weight=sample_weight)
        model, columns = read_targets(with_member_kind(model, tree), y, features.shape[0], several=False)
        y = columns[:, 0]
        given = read_weights(sample_weight, len(columns))
        seed = model.history.seed
        validation = None
        weights = np.ones(len(y)) if given is None else given
        if self.n_iter_no_change is None:
            self._warn_if_unused("without n_iter_no_change", "validation_fraction", "tol")
        else:
            stopping = StoppingRule(self.n_iter_no_change, self.tol)
            weights, validation = adaboost.held_out(model, features, y, weights, self.validation_fraction, stopping)
        if tree is None:
            table = UserTable.read(X, features, model.schema)
            classes = model.classes[0] if model.classes else None
            learner = other_learner(self._template(), table, y, classes, seed)
        else:
            plan = plan_tree(tree, model, columns, weights)
            threads = thread_count(None)
            grower = CartGrower(code_table(features, model.schema.categorical, weights, threads), plan)
            class_weights = tree_class_weights(tree, model.classes, columns, weights)
            learner = tree_learner(grower, features, y, class_weights, seed, threads)
        if isinstance(self, AdaBoostRegressor):
            rounds = adaboost.r2(learner, y, weights, self.loss, self.learning_rate)
        else:
            rounds = adaboost.samme(learner, y, weights, len(model.classes[0]), self.learning_rate)
        model = adaboost.with_rounds(model, islice(rounds, self.n_estimators), validation, self.record_weights)
        return self._adopt(model.noting(validation_is_loss=validation is None))

    @property
    def estimator_weights_(self) -> np.ndarray:
        return np.pad(self.model_.member_weights, (0, max(0, self.n_estimators - self.n_estimators_)))

    @property
    def estimator_errors_(self) -> np.ndarray:
        errors: Any = self.model_.history.training_curve
        return np.pad(errors, (0, max(0, self.n_estimators - self.n_estimators_)), constant_values=1)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.predictions_of)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy, or for a regressor R², after each round."""
        score = accuracy_score if self.model_.classes else r2_score
        return (score(y, predictions, sample_weight=sample_weight) for predictions in self.staged_predict(X))

    def _template(self) -> Any:
        depth = 1 if isinstance(self, Classifier) else 3
        return self._tree_class(max_depth=depth) if self.estimator is None else self.estimator


@parameters
class AdaBoostClassifier(Classifier, AdaBoost, stored_as="ada boost classifier"):
    """Discrete AdaBoost (SAMME) on stumps, or on any classifier that takes weights."""

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the mean ballot for each class, or with two classes the second's less the first's."""
        return self.model_.raw(X) if self.n_classes_ == 1 else self.model_.decision_function(X)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self._decisions)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.probabilities_of)

    def _decisions(self, raw: np.ndarray) -> np.ndarray:
        return raw if self.n_classes_ == 1 else self.model_.decisions_of(raw)


@parameters
class AdaBoostRegressor(Regressor, AdaBoost, stored_as="ada boost regressor"):
    """AdaBoost.R2: the weighted median of regressors that are fitted to weighted bootstrap samples."""

    loss: str = param("linear", *adaboost.R2_LOSSES)
