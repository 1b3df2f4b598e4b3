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
    """Fit a BoostedTrees, forest or bagging estimator to Dask arrays or data frames.

    Parameters
    ----------
    estimator : estimator
        It gets the model that one machine would give it.
    X, y, sample_weight, **more
        The arguments of its own `fit`. They are matched row by row, however each is partitioned.
    client : distributed.Client, optional
        By default the current one, or else a `LocalCluster` for the length of the call.
    wait : float
        Give up once partitions have waited this many seconds with no worker to build them.

    Returns
    -------
    estimator
        The same one, fitted.

    Examples
    --------
    >>> import aranya
    >>> import dask.array as da
    >>> X = da.random.default_rng(0).normal(size=(1000, 3), chunks=(500, 3))
    >>> aranya.dask.fit(aranya.BoostedTreesRegressor(n_estimators=5), X, X[:, 0]).n_estimators_
    5
    """
    require("distributed", "dask")
    from aranya.dask.fitting import fit_on_cluster

    fit_on_cluster(estimator, {"X": X, "y": y, "sample_weight": sample_weight, **more}, client, wait)
    return estimator


def predict(model: Any, X: Any, *, offset: Any = None) -> Any:
    """Predict lazily, partition by partition.

    Parameters
    ----------
    model : estimator or Model
        A fitted one.
    X : Dask array or data frame
        The rows.
    offset : array-like, optional
        For a model that was fitted with one.

    Returns
    -------
    Dask collection
        An array for an array, and a series or frame with its index for a data frame.

    Examples
    --------
    >>> import aranya
    >>> import dask.array as da
    >>> model = aranya.DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
    >>> aranya.dask.predict(model, da.ones((1, 1))).compute().tolist()
    ['yes']
    """
    require("dask.array", "dask")
    from aranya.dask.prediction import predict_lazily

    return predict_lazily(model, "predict", X, offset)


def predict_proba(model: Any, X: Any, *, offset: Any = None) -> Any:
    """Predict probabilities lazily, partition by partition.

    Parameters
    ----------
    model : estimator or Model
        A fitted one.
    X : Dask array or data frame
        The rows.
    offset : array-like, optional
        For a model that was fitted with one.

    Returns
    -------
    Dask collection
        With a column for each class. A forest of several targets gives a list of them.

    Examples
    --------
    >>> import aranya
    >>> import dask.array as da
    >>> model = aranya.DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
    >>> aranya.dask.predict_proba(model, da.ones((1, 1))).compute().tolist()
    [[0.0, 1.0]]
    """
    require("dask.array", "dask")
    from aranya.dask.prediction import predict_lazily

    return predict_lazily(model, "predict_proba", X, offset)
