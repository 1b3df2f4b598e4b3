"""Lazy predictions, partition by partition."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np

from aranya.cuda.exchange import refuse_device_array
from aranya.dask.partitions import in_whole_rows, is_dask_frame
from aranya.model.model import Model, model_of
from aranya.model.outputs.anomaly import Anomaly

_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts a partition, and knows the shape of the result beforehand, which is also that of an empty one."""

    model: Model
    method: str
    dtype: np.dtype
    columns: list[Any] | None  # None for a vector
    output: int | None = None  # whose probabilities to give, of several

    @classmethod
    def of(cls, model: Model, method: str) -> "Predictor":
        if model.classes and method == "predict":
            dtype = np.result_type(*model.classes) if model.classes[1:] else model.classes[0].dtype
            return cls(model, method, dtype, list(range(model.n_targets)) if model.classes[1:] else None)
        if model.classes:
            columns = list(range(model.n_targets)) if model.has_labels else model.classes[0].tolist()
            return cls(model, method, _FLOAT, columns)
        if isinstance(model.output, Anomaly):
            return cls(model, method, np.dtype(np.int64), None)
        if model.output.keeps_columns:
            return cls(model, method, _FLOAT, list(model.quantiles))
        shape = model.predict_a_blank_row().shape[1:]
        return cls(model, method, _FLOAT, list(range(shape[0])) if shape else None)

    def empty(self) -> np.ndarray:
        return np.empty((0,) if self.columns is None else (0, len(self.columns)), self.dtype)

    def of_block(self, block: Any, offset: Any = None) -> np.ndarray:
        if not block.shape[0]:
            return self.empty()
        result = getattr(self.model, self.method)(block, offset)
        if isinstance(self.model.output, Anomaly):  # as the estimator predicts
            return self.model.output.labels(result)
        return result if self.output is None else result[self.output]

    def of_frame(self, frame: Any, offset: Any = None) -> Any:
        import pandas as pd

        values = self.of_block(frame, offset)
        dtype = object if self.dtype.kind in "OU" else self.dtype
        if self.columns is None:
            return pd.Series(values, frame.index, dtype, name="prediction")
        return pd.DataFrame(values, frame.index, self.columns, dtype)


def predict_lazily(model: Any, method: str, X: Any, offset: Any) -> Any:
    refuse_device_array(getattr(X, "_meta", X))
    model = model_of(model)
    if method == "predict_proba" and not model.classes:
        raise TypeError(f"{model.name} has no {method}.")
    if not (is_dask_frame(X) or isinstance(X, dask.array.Array)) or X.ndim != 2:
        raise TypeError(f"X must be a Dask data frame or 2-D array. For a table in memory, call model.{method}.")
    if offset is not None and not (is_dask_frame(offset) if is_dask_frame(X) else isinstance(offset, dask.array.Array)):
        raise TypeError("offset must be a Dask series or frame if X is a data frame, and otherwise a Dask array.")
    if method == "predict_proba" and model.classes[1:] and not model.has_labels:
        predictors = [Predictor(model, method, _FLOAT, labels.tolist(), at) for at, labels in enumerate(model.classes)]
        return [_mapped(predictor, X, offset) for predictor in predictors]
    return _mapped(Predictor.of(model, method), X, offset)


def _mapped(predictor: Predictor, X: Any, offset: Any) -> Any:
    # As a task of its own, the model goes to each worker once rather than with every partition.
    shared = dask.delayed(predictor, traverse=False)
    if is_dask_frame(X):
        from dask.dataframe.dispatch import make_meta

        meta = predictor.of_frame(make_meta(X))
        return X.map_partitions(_of_frame, shared, offset, meta=meta, enforce_metadata=False)
    X = in_whole_rows(X, "X")
    empty = predictor.empty()
    offsets = (None, None) if offset is None else (in_whole_rows(offset, "offset"), "ik"[: offset.ndim])
    return dask.array.blockwise(
        Predictor.of_block,
        "io"[: empty.ndim],
        *(shared, None, X, "ij", *offsets),
        new_axes=dict(zip("o", empty.shape[1:], strict=False)),
        concatenate=True,
        meta=empty,
    )


def _of_frame(frame: Any, predictor: Predictor, offset: Any) -> Any:
    return predictor.of_frame(frame, offset)
