"""What the scikit-learn drop-ins share: reading and predicting targets, of one output or several."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from aranya.data.targets import encode_classes, match_classes, read_labels, read_values
from aranya.estimators.base import Estimator, flat


class Classic(Estimator):
    """A drop-in. Its targets are floats with a column per output, and class indices for a classifier."""

    n_outputs_: int

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        raise NotImplementedError

    @property
    def _classes(self) -> list[np.ndarray]:
        """Each output's classes, or nothing for a regressor."""
        return []

    def _set_outputs(self, count: int) -> None:
        if getattr(self, "n_outputs_", count) != count:
            raise ValueError(f"y has {count} outputs, but warm_start continues a model with {self.n_outputs_}.")
        self.n_outputs_ = count

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the predicted values, or each output's class probabilities side by side."""
        features = self._encode(X)
        return self.ensemble_.predict(features, self._threads(features))

    def _declare_several_outputs(self, tags: Tags) -> Tags:
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags


class ClassicClassifier(ClassifierMixin, Classic):
    classes_: Any  # an array, or a list of them for several outputs

    @property
    def n_classes_(self) -> Any:
        return len(self.classes_) if self.n_outputs_ == 1 else np.array([len(own) for own in self.classes_])

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._outputs(X))

    def predict_proba(self, X: Any) -> Any:
        """Return a column per class, or for several outputs a list of such arrays."""
        return self._unwrapped(self._by_output(self._outputs(X)))

    def predict_log_proba(self, X: Any) -> Any:
        with np.errstate(divide="ignore"):
            return self._unwrapped(self._by_output(np.log(self._outputs(X))))

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        columns = read_labels(y, rows, several=several).reshape(rows, -1).T
        self._set_outputs(len(columns))
        if hasattr(self, "classes_"):
            return np.column_stack([match_classes(*pair, "y") for pair in zip(columns, self._classes, strict=True)])
        classes, codes = zip(*map(encode_classes, columns), strict=True)
        self.classes_ = self._unwrapped(list(classes))
        return np.column_stack(codes)

    def _by_output(self, shares: np.ndarray) -> list[np.ndarray]:
        return [shares] if self.n_outputs_ == 1 else np.split(shares, self.n_classes_.cumsum()[:-1], axis=1)

    def _labels(self, shares: np.ndarray) -> np.ndarray:
        labels = [
            own.take(part.argmax(axis=1)) for own, part in zip(self._classes, self._by_output(shares), strict=True)
        ]
        return labels[0] if self.n_outputs_ == 1 else np.column_stack(labels)

    def _unwrapped(self, per_output: list[np.ndarray]) -> Any:
        return per_output[0] if self.n_outputs_ == 1 else per_output


class ClassicRegressor(RegressorMixin, Classic):
    def predict(self, X: Any) -> np.ndarray:
        return flat(self._outputs(X))

    def _read_targets(self, y: Any, rows: int, several: bool = True) -> np.ndarray:
        values = read_values(y, rows, several=several).reshape(rows, -1)
        self._set_outputs(values.shape[1])
        return values
