"""Other libraries' estimators as members of our ensembles: the tables that they take, and their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_into_dataframe
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from aranya.data.schema import Schema
from aranya.data.table import Matrix, framed
from aranya.estimators.parameters import Rule


def estimator_with(*methods: str) -> Rule:
    return Rule(
        f"an estimator with {' and '.join(methods)}",
        lambda value: not isinstance(value, type) and all(hasattr(value, name) for name in methods),
    )


@dataclass(frozen=True, eq=False)
class UserTable:
    """A table as other libraries' estimators take it: the user's own frame or array, in the order of the fit."""

    cells: Any  # a narwhals frame, an array or a sparse matrix

    @classmethod
    def read(cls, X: Any, encoded: Matrix, schema: Schema) -> "UserTable":
        X = framed(X)
        if not is_into_dataframe(X):
            has_numbers = scipy.sparse.issparse(X) or np.asarray(X).dtype.kind in "fiub"
            return cls(_numbers(X, encoded) if has_numbers else np.asarray(X, dtype=object))
        frame = nw.from_native(X, eager_only=True)
        if not schema.named:
            return cls(frame.to_numpy())
        places = {str(name): place for place, name in enumerate(frame.columns)}
        return cls(frame[:, [places[name] for name in schema.names]])

    @classmethod
    def of(cls, taken: Any) -> "UserTable":
        """Wrap what `take` returned."""
        return cls(nw.from_native(taken, eager_only=True, pass_through=True))

    def take(self, rows: np.ndarray | None = None, columns: Sequence[int] | np.ndarray | None = None) -> Any:
        cells = self.cells if rows is None else self.cells[rows]
        if columns is not None:
            if isinstance(cells, nw.DataFrame) and len(set(columns)) < len(columns):
                cells = cells.to_numpy()  # a frame can't hold a column twice
            cells = cells[:, columns]
        return cells.to_native() if isinstance(cells, nw.DataFrame) else cells


def _numbers(X: Any, encoded: Matrix) -> Any:
    """Keep the user's own number type, since some estimators need ints."""
    if scipy.sparse.issparse(X):
        return X if X.format == "csc" else X.tocsr()
    return encoded if np.ma.isMaskedArray(X) else np.asarray(X)


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state`, however deeply nested, follows from `seed`."""
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    names = sorted(name for name in copy.get_params() if name.rpartition("__")[2] == "random_state")
    return copy.set_params(**{name: seed ^ place for place, name in enumerate(names)}) if names else copy


def class_shares(classifier: Any, X: Any, n_classes: int, **params: Any) -> np.ndarray:
    """Return the probabilities, or else the votes, of a classifier fitted on class indices, some perhaps absent."""
    if not hasattr(classifier, "predict_proba"):
        return np.eye(n_classes)[np.asarray(classifier.predict(X, **params), np.intp)]
    own = np.asarray(classifier.predict_proba(X, **params), np.float64)
    if own.shape[1] == n_classes:
        return own
    shares = np.zeros((len(own), n_classes))
    shares[:, np.asarray(classifier.classes_, np.intp)] = own
    return shares


def require_weights(estimator: Any, reason: str) -> None:
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{type(estimator).__name__} doesn't support sample_weight, which {reason}.")


def fit_weighted(estimator: Any, table: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    if weights is None or (weights == 1).all():
        estimator.fit(table, y)
    else:
        require_weights(estimator, "a fit with weights needs")
        estimator.fit(table, y, sample_weight=weights)
