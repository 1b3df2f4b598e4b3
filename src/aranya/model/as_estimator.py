"""A model in the shape that scikit-learn's scorers, and other callers of `predict`, expect."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from aranya.data.target_names import in_fitted_order
from aranya.model.model import Model, Task


class AsEstimator(BaseEstimator):
    """Every prediction is made with `offset`, which scorers have no way to pass."""

    def __init__(self, model: Model, offset: Any = None) -> None:
        self.model = self.model_ = model
        self.offset = offset
        if model.classes:
            self.classes_ = model.classes[0] if model.n_targets == 1 else list(model.classes)

    @classmethod
    def at_unit_exposure(cls, model: Model) -> "AsEstimator":
        """Predict from the columns alone, even if the model was fitted with an offset."""
        return cls(model, 0 if model.needs_offset else None)

    def fit(self, X: Any, y: Any) -> None:
        raise TypeError("A Model is fitted already.")

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X, self.offset)

    @available_if(lambda self: self.model.classes)
    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(X, self.offset)

    @available_if(lambda self: self.model.classes and self.model.link != "identity")
    def decision_function(self, X: Any) -> np.ndarray:
        return self.model.decision_function(X, self.offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        score = accuracy_score if self.model.classes else r2_score
        return score(in_fitted_order(y, self.model.history.targets), self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.model.task is Task.classification:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        elif self.model.task is Task.regression:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags


class AsZeroOrOne(ClassifierMixin, BaseEstimator):
    """An estimator of two classes that calls its positive class 1, as scikit-learn's named scorers expect."""

    def __init__(self, estimator: AsEstimator) -> None:
        self.estimator = estimator
        self.classes_ = np.arange(2)

    def predict(self, X: Any) -> np.ndarray:
        model = self.estimator.model
        return (self.estimator.predict(X) == model.classes[0][model.positive_class]).astype(np.intp)

    def predict_proba(self, X: Any) -> np.ndarray:
        positive = self.estimator.model.positive_class
        return self.estimator.predict_proba(X)[:, [1 - positive, positive]]
