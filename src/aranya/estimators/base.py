"""What every estimator shares: checked parameters, all-or-nothing fits, the schema, and saving."""

import copy
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from aranya.data.alignment import warn_if_reordered
from aranya.data.schema import Schema
from aranya.data.table import Matrix, Table
from aranya.estimators.parameters import check_parameters
from aranya.estimators.used_levels import restore_levels, trim_levels
from aranya.model.ensemble import Ensemble
from aranya.threads import thread_count

Fit = TypeVar("Fit", bound=Callable[..., Any])

_ROWS_WORTH_THREADS = 64


def atomic_fit(fit: Fit) -> Fit:
    """Check the parameters, then fit a copy and adopt its state, so that an error or Ctrl-C changes nothing.

    The copy starts unfitted unless `warm_start` is set. A warm `fit` must replace fitted attributes, never
    change them in place.
    """
    names = list(inspect.signature(fit).parameters)[1:]

    @functools.wraps(fit)
    def fit_a_copy(self: "Estimator", *args: Any, **kwargs: Any) -> "Estimator":
        check_parameters(self)
        warn_if_reordered(dict(zip(names, args, strict=False)) | kwargs)
        draft = copy.copy(self)
        if not getattr(self, "warm_start", False):
            draft.__dict__ = {name: value for name, value in vars(self).items() if not is_fitted_name(name)}
        fit(draft, *args, **kwargs)
        trim_levels(draft)
        self.__dict__ = draft.__dict__
        return self

    return cast(Fit, fit_a_copy)


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


class Estimator(BaseEstimator):
    """The base of Aranya's estimators. All that `fit` learns is in attributes whose names end in "_".

    A fitted one has `schema_`. One that is a sum of our trees also has `ensemble_`, such that
    `ensemble_.predict(schema_.encode(X))` is its `predict_proba`, or for a regressor or ranker its `predict`.
    """

    schema_: Schema
    ensemble_: Ensemble

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `aranya.load` reads. An existing file is replaced atomically."""
        from aranya.estimators.saving import save

        self._check_fitted()
        save(self, path)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.schema_.named:
            raise AttributeError("feature_names_in_ is only set by a fit on a table with column names.")
        return np.array(self.schema_.names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if "schema_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _learn_schema(self, X: Any) -> Matrix:
        """Set `schema_`, unless a warm start has kept it, and return the encoded input columns."""
        table = Table(X)
        if self.__sklearn_is_fitted__():
            restore_levels(self, [table])
        else:
            self.schema_ = Schema.infer(table, self._named_categories())
        return self.schema_.encode_inputs(table, type(self).__name__)

    def _named_categories(self) -> Any:
        return getattr(self, "categorical_features", None)

    def _encode(self, X: Any) -> Matrix:
        """Return the features that the fitted trees read."""
        self._check_fitted()
        return self.schema_.encode(X, type(self).__name__)

    def _threads(self, features: Matrix | None = None) -> int:
        """Return the threads for a fit, or for predicting `features`."""
        if features is not None and features.shape[0] < _ROWS_WORTH_THREADS:
            return 1
        return thread_count(getattr(self, "n_jobs", None))

    def _draw_seed(self) -> int:
        return int(check_random_state(getattr(self, "random_state", None)).randint(2**31 - 1))


def flat(columns: np.ndarray) -> np.ndarray:
    """Return a lone column as a vector."""
    return columns[:, 0] if columns.shape[1] == 1 else columns
