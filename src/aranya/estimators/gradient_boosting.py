"""Friedman's gradient boosting for classes and numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aranya import losses
from aranya.estimators.base import flat
from aranya.estimators.classic_base import ClassicClassifier, ClassicRegressor
from aranya.estimators.foreign import estimator_with
from aranya.estimators.gradient_base import GradientBoosting
from aranya.estimators.parameters import LOSS, param, parameters, real
from aranya.losses import Loss
from aranya.losses.classification import checked_for_classes
from aranya.model.links import LINKS
from aranya.training.friedman import TwoSidedAbsoluteError


@parameters
class GradientBoostingClassifier(ClassicClassifier, GradientBoosting):
    """TreeBoost on the log loss, the exponential loss or one of your own. `estimator` may be any regressor."""

    loss: str | Loss = param("log_loss", "log_loss", "exponential", LOSS)
    init: Any = param(None, estimator_with("fit", "predict_proba"), "zero", None)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the raw scores: one for two classes, and otherwise a column per class."""
        return flat(self._raw(X))

    def predict(self, X: Any) -> np.ndarray:
        return self._winners(self._raw(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the raw scores after each round. As in scikit-learn, they are a column even for two classes."""
        return self._staged_raw(X)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return (LINKS[self.link_](raw) for raw in self._staged_raw(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._winners, self._staged_raw(X))

    def _winners(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(raw.argmax(axis=1) if self.link_ == "softmax" else raw[:, 0] >= 0)

    def _make_loss(self) -> Loss:
        count = self.n_classes_
        if isinstance(self.loss, Loss):
            return checked_for_classes(self.loss, count)
        if self.loss == "exponential" and count > 2:
            raise ValueError(f"loss='exponential' is only suitable for two classes, but y has {count}. Use 'log_loss'.")
        if count != 2:
            return losses.SoftmaxLoss(count)
        return losses.LogLoss() if self.loss == "log_loss" else losses.ExponentialLoss()

    def _dummy(self, constant: np.ndarray) -> Any:
        from sklearn.dummy import DummyClassifier

        indices = np.arange(self.n_classes_, dtype=np.float64)
        return DummyClassifier().fit(np.zeros((len(indices), self.n_features_in_)), indices, constant[0])


@parameters
class GradientBoostingRegressor(ClassicRegressor, GradientBoosting):
    """TreeBoost on squared, absolute, Huber or quantile loss or one of your own. `estimator` may be any regressor."""

    loss: str | Loss = param("squared_error", "squared_error", "absolute_error", "huber", "quantile", LOSS)
    init: Any = param(None, estimator_with("fit", "predict"), "zero", None)
    alpha: float = param(0.9, real(0, 1, "()"))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return (flat(LINKS[self.link_](raw)) for raw in self._staged_raw(X))

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree."""
        leaves = super().apply(X)
        return leaves.reshape(len(leaves), -1)

    def _make_loss(self) -> Loss:
        if self.loss == "huber":
            return losses.Huber(self.alpha)
        if self.loss == "quantile":
            return losses.Quantile((self.alpha,))
        self._warn_if_unused("unless loss is 'huber' or 'quantile'", "alpha")
        if isinstance(self.loss, Loss):
            return self.loss
        return losses.SquaredError() if self.loss == "squared_error" else TwoSidedAbsoluteError()

    def _dummy(self, constant: np.ndarray) -> Any:
        from sklearn.dummy import DummyRegressor

        level = self.alpha if self.loss == "quantile" else 0.5 if self.loss in ("absolute_error", "huber") else None
        dummy = DummyRegressor(strategy="mean" if level is None else "quantile", quantile=level)
        return dummy.fit(np.zeros((1, self.n_features_in_)), flat(constant))
