"""Fitting and predicting on a Dask cluster. Dask itself is imported on use."""

from typing import Any, TypeVar

from aranya.estimators.base import Estimator
from aranya.extras import require

__all__ = ["ClusterError", "fit", "predict", "predict_proba"]

Fitted = TypeVar("Fitted", bound=Estimator)


class ClusterError(RuntimeError):
    """The cluster lost workers or partitions that the fit can't do without."""


def fit(
    estimator: Fitted, X: Any, y: Any, sample_weight: Any = None, *, client: Any = None, wait: float = 30.0, **more: Any
) -> Fitted:
    """Fit a BoostedTrees, forest or bagging estimator to Dask arrays or data frames, and return it.

    The arguments are those of its own `fit`, and are matched row by row however each is partitioned. With no
    `client`, the current one serves, or else a `LocalCluster` for the length of the call. The fit gives up once the
    partitions that it needs have waited `wait` seconds with no worker to build them.
    """
    require("distributed", "dask")
    from aranya.dask.fitting import fit_on_cluster

    fit_on_cluster(estimator, {"X": X, "y": y, "sample_weight": sample_weight, **more}, client, wait)
    return estimator


def predict(model: Any, X: Any, *, offset: Any = None) -> Any:
    """Return lazy predictions: an array for a Dask array, and a series or frame with its index for a data frame."""
    require("dask.array", "dask")
    from aranya.dask.prediction import predict_lazily

    return predict_lazily(model, "predict", X, offset)


def predict_proba(model: Any, X: Any, *, offset: Any = None) -> Any:
    """Return lazy probabilities with a column per class, or for several outputs a list of such collections."""
    require("dask.array", "dask")
    from aranya.dask.prediction import predict_lazily

    return predict_lazily(model, "predict_proba", X, offset)
