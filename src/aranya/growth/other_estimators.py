"""Fits other estimators as the members of our ensembles."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state`, however deeply nested, follows from `seed`."""
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    names = sorted(name for name in copy.get_params() if name.rpartition("__")[2] == "random_state")
    return copy.set_params(**{name: seed ^ place for place, name in enumerate(names)}) if names else copy


def require_weights(estimator: Any, reason: str) -> None:
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{type(estimator).__name__} doesn't support sample_weight, which {reason}.")


def fit_weighted(estimator: Any, table: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    if weights is None or (weights == 1).all():
        estimator.fit(table, y)
    else:
        require_weights(estimator, "a fit with weights needs")
        estimator.fit(table, y, sample_weight=weights)
