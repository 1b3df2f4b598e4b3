"""Friedman's gradient boosting for classes and numbers."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np

from aranya import losses
from aranya.boosting.backend import Scores
from aranya.boosting.callbacks import Round
from aranya.classic.friedman import TwoSidedAbsoluteError
from aranya.classic.gradient_boosting import FriedmanSettings, add_rounds, split_rows
from aranya.data.rows import Rows
from aranya.data.targets import read_weights, repeat_counts
from aranya.estimators.base import IMPORTANCES, Classifier, Fitted, Regressor, read_targets, staged
from aranya.estimators.ensembles import MemberEnsemble, with_member_kind
from aranya.estimators.parameters import (
    BOOLEAN,
    LOSS,
    VERBOSE,
    changed_parameters,
    estimator_with,
    param,
    parameters,
    real,
    whole,
)
from aranya.estimators.tree import DecisionTreeRegressor
from aranya.estimators.tree_parameters import TreeShape, plan_tree
from aranya.growth.draws import member_seed
from aranya.growth.limits import count_features
from aranya.growth.stopping import StoppingRule
from aranya.losses import Loss
from aranya.losses.classification import checked_for_classes, checked_for_numbers
from aranya.losses.regression import tweedie_power_of
from aranya.model.links import LINKS
from aranya.model.members import UserTable
from aranya.model.model import Model, flat
from aranya.model.outputs.regression import Quantiles, Regression
from aranya.model.stack import TreeStack
from aranya.progress import ProgressBar
from aranya.threads import thread_count

_SHAPE = [field.name for field in fields(TreeShape) if field.name not in ("random_state", "categorical_features")]


@parameters
class GradientBoosting(MemberEnsemble, TreeShape):
    loss: Any = param(None)
    init: Any = param(None)
    learning_rate: float = param(0.1, real(0))
    n_estimators: int = param(100, whole(1))
    subsample: float = param(1.0, real(0, 1, "(]"))
    max_depth: int | None = param(3, whole(1), None)
    estimator: Any = param(None, estimator_with("fit", "predict"), None)
    validation_fraction: float = param(0.1, real(0, 1, "()"))
    n_iter_no_change: int | None = param(None, whole(1), None)
    tol: float = param(1e-4, real(0))
    warm_start: bool = param(False, BOOLEAN)
    verbose: int = param(0, *VERBOSE)

    feature_importances_ = IMPORTANCES
    n_trees_per_iteration_ = Fitted(lambda model: len(model.baseline))
    n_estimators_ = Fitted(lambda model: len(model.member_weights) // len(model.baseline), "The rounds in the model.")
    estimator_weights_ = Fitted(lambda model: model.members and model.members.weights.reshape(-1, len(model.baseline)))
    train_score_ = Fitted(lambda model: model.history.training_curve)
    validation_score_ = Fitted(lambda model: model.history.validation_curve)
    oob_score_ = Fitted(lambda model: model.history.oob_score)
    oob_scores_ = Fitted(lambda model: model.history.oob_losses)
    oob_improvement_ = Fitted(lambda model: model.history.oob_improvements)
    _tree_class = DecisionTreeRegressor  # for classes too

    def fit(self, X: Any, y: Any, sample_weight: Any = None, monitor: Callable[..., Any] | None = None) -> Self:
        """Fit. After each round `monitor(round, model, state)` is called, and a true result ends the fit."""
        tree = self._our_tree()
        if tree and tree.criterion != "squared_error":
            tree = None
        categorical = self.categorical_features
        if categorical is None and tree:
            categorical = tree.categorical_features
        model, features = self._read_table(X, categorical, y=y, sample_weight=sample_weight)
        if self.estimator is not None and (unused := [name for name in _SHAPE if name in changed_parameters(self)]):
            raise ValueError(f"{unused[0]} has no effect when estimator is given. Set it on the estimator.")
        if self.n_iter_no_change is None:
            self._warn_if_unused("without n_iter_no_change", "validation_fraction", "tol")
        model, y = read_targets(with_member_kind(model, tree), y, features.shape[0], several=False)
        weights = read_weights(sample_weight, len(y))
        loss = self._make_loss(sum(map(len, model.classes)))
        loss.check(y[:, 0])
        rows = Rows(features, y[:, 0], weights, repeat_counts(weights))
        fraction = self.n_iter_no_change and self.validation_fraction
        parts = split_rows(rows, fraction, model.history.seed, bool(model.classes))
        plan = tree and plan_tree(tree, replace(model, output=Regression()), parts[0].y[:, None], None)
        if plan and plan.limits.monotone and loss.link == "softmax" and loss.n_outputs > 1:
            raise ValueError("monotonic_cst is not supported with multiclass classification: it needs two classes.")
        settings = FriedmanSettings(
            member=plan or self._template(),
            init=self.init,
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            subsample=self.subsample,
            stopping=StoppingRule(self.n_iter_no_change, self.tol, windowed=True) if self.n_iter_no_change else None,
            max_step=loss.max_step if isinstance(self.loss, Loss) else np.inf,  # scikit-learn's steps have no bound
            threads=thread_count(None),
        )
        needs_table = tree is None or model.start is not None or hasattr(self.init, "fit")
        table = UserTable.read(X, features, model.schema) if needs_table else None
        if model.classes:
            model = model.with_output(tie_class=1)
        elif isinstance(loss, losses.Quantile):
            model = replace(model, output=Quantiles(quantiles=loss.levels))
        measure = f"Loss ({self.loss})" if isinstance(self.loss, str) else "Loss"
        model = model.noting(importance="gain per row", measure=measure, tweedie_power=tweedie_power_of(loss))

        def on_round(number: int, latest: Round, train: Scores, so_far: Callable[[], Model]) -> bool:
            bar(f"Training loss {latest.train_loss:.4g}", (number + 1) / self.n_estimators)
            if monitor is None:
                return False
            draft = copy.copy(self)
            draft.model_ = so_far()
            state = {
                "X": parts[0].features,
                "y": train.y,
                "sample_weight": train.weight,
                "raw_predictions": train.raw.T,
            }
            return bool(monitor(number, draft, state))

        with ProgressBar(self.verbose) as bar:
            model = add_rounds(model, loss, parts, table, settings, on_round)
        return self._adopt(model)

    @property
    def max_features_(self) -> int:
        return count_features(self.max_features, self.n_features_in_)

    @property
    def init_(self) -> Any:
        """The estimator that gives the first predictions, or "zero"."""
        model = self.model_
        if model.start is not None:
            return model.start
        return "zero" if self.init == "zero" else self._dummy(LINKS[model.link](model.baseline[None]))

    @property
    def estimators_(self) -> np.ndarray:
        """The fitted regressors, with a row per round and a column per output. Steps are before the learning rate."""
        members = super().estimators_
        array = np.fromiter(members, object, len(members)).reshape(-1, self.n_trees_per_iteration_)
        array.flags.writeable = False
        return array

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree, as rows × rounds, and for a classifier × outputs."""
        leaves = self.model_.apply(X).astype(np.intp)
        return leaves.reshape(len(leaves), self.n_estimators_, -1) if self.model_.classes else leaves

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.predictions_of)

    def _make_loss(self, n_classes: int) -> Loss:
        raise NotImplementedError

    def _dummy(self, constant: np.ndarray) -> Any:
        """Return a fitted scikit-learn estimator that always predicts this row."""
        raise NotImplementedError

    def _template(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        return DecisionTreeRegressor(**{name: getattr(self, name) for name in _SHAPE})

    def _view_tree(self, index: int, tree: TreeStack, params: Mapping[str, Any]) -> Any:
        seed = member_seed(self.model_.history.seed, *divmod(index, self.n_trees_per_iteration_))
        return DecisionTreeRegressor.from_tree(tree, self.schema_, **params, random_state=seed)


@parameters
class GradientBoostingClassifier(Classifier, GradientBoosting, stored_as="gradient boosting classifier"):
    """Friedman's gradient boosting for classes, on exact trees.

    `BoostedTreesClassifier` is quicker and needs no tuning.
    """

    loss: str | Loss = param("log_loss", "log_loss", "exponential", LOSS)
    init: Any = param(None, estimator_with("fit", "predict_proba"), "zero", None)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the raw scores: one for two classes, and otherwise a column per class."""
        return self.model_.decision_function(X)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the raw scores after each round. As in scikit-learn, they are a column even for two classes."""
        return self.model_.staged_raw(X)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.probabilities_of)

    def _make_loss(self, n_classes: int) -> Loss:
        if isinstance(self.loss, Loss):
            return checked_for_classes(self.loss, n_classes)
        if self.loss == "exponential" and n_classes > 2:
            raise ValueError(
                f"loss='exponential' is only suitable for two classes, but y has {n_classes}. Use 'log_loss'."
            )
        if n_classes != 2:
            return losses.SoftmaxLoss(n_classes)
        return losses.LogLoss() if self.loss == "log_loss" else losses.ExponentialLoss()

    def _dummy(self, constant: np.ndarray) -> Any:
        from sklearn.dummy import DummyClassifier

        indices = np.arange(self.n_classes_, dtype=np.float64)
        return DummyClassifier().fit(np.zeros((len(indices), self.n_features_in_)), indices, constant[0])


@parameters
class GradientBoostingRegressor(Regressor, GradientBoosting, stored_as="gradient boosting regressor"):
    """Friedman's gradient boosting for numbers, on exact trees.

    `BoostedTreesRegressor` is quicker and needs no tuning.
    """

    loss: str | Loss = param("squared_error", "squared_error", "absolute_error", "huber", "quantile", LOSS)
    init: Any = param(None, estimator_with("fit", "predict"), "zero", None)
    alpha: float = param(0.9, real(0, 1, "()"))

    def _make_loss(self, n_classes: int) -> Loss:
        if self.loss == "huber":
            return losses.Huber(self.alpha)
        if self.loss == "quantile":
            return losses.Quantile((self.alpha,))
        self._warn_if_unused("unless loss is 'huber' or 'quantile'", "alpha")
        if isinstance(self.loss, Loss):
            return checked_for_numbers(self.loss)
        return losses.SquaredError() if self.loss == "squared_error" else TwoSidedAbsoluteError()

    def _dummy(self, constant: np.ndarray) -> Any:
        from sklearn.dummy import DummyRegressor

        level = self.alpha if self.loss == "quantile" else 0.5 if self.loss in ("absolute_error", "huber") else None
        dummy = DummyRegressor(strategy="mean" if level is None else "quantile", quantile=level)
        return dummy.fit(np.zeros((1, self.n_features_in_)), flat(constant))
