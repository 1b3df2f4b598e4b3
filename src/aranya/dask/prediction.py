"""Lazy predictions, partition by partition."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from aranya.dask.partitions import in_whole_rows, is_dask_frame

_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts a partition, and knows the shape of the result beforehand, which is also that of an empty one."""

    model: Any
    method: str
    dtype: np.dtype
    columns: list[Any] | None  # None for a vector
    output: int | None = None  # whose probabilities to give, of several

    @classmethod
    def of(cls, model: Any, method: str) -> "Predictor":
        outputs = getattr(model, "n_outputs_", 1)
        if is_classifier(model) and method == "predict":
            dtype = np.result_type(*model.classes_) if outputs > 1 else model.classes_.dtype
            return cls(model, method, dtype, list(range(outputs)) if outputs > 1 else None)
        if is_classifier(model):
            return cls(model, method, _FLOAT, model.classes_.tolist())
        if np.ndim(getattr(model, "quantile", 0.5)):
            return cls(model, method, _FLOAT, list(model.quantile))
        outputs = model.ensemble_.n_outputs if hasattr(model, "ensemble_") else outputs
        return cls(model, method, _FLOAT, list(range(outputs)) if outputs > 1 else None)

    @classmethod
    def of_output(cls, model: Any, output: int) -> "Predictor":
        return cls(model, "predict_proba", _FLOAT, model.classes_[output].tolist(), output)

    def empty(self) -> np.ndarray:
        return np.empty((0,) if self.columns is None else (0, len(self.columns)), self.dtype)

    def of_block(self, block: Any, offset: Any = None) -> np.ndarray:
        if not block.shape[0]:
            return self.empty()
        result = getattr(self.model, self.method)(block, **({} if offset is None else {"offset": offset}))
        return result if self.output is None else result[self.output]

    def of_frame(self, frame: Any, offset: Any = None) -> Any:
        import pandas as pd

        values, dtype = self.of_block(frame, offset), object if self.dtype.kind in "OU" else self.dtype
        if self.columns is None:
            return pd.Series(values, frame.index, dtype, name="prediction")
        return pd.DataFrame(values, frame.index, self.columns, dtype)


def predict_lazily(model: Any, method: str, X: Any, offset: Any) -> Any:
    check_is_fitted(model)
    if not hasattr(model, method):
        raise TypeError(f"{type(model).__name__} has no {method}.")
    if not (is_dask_frame(X) or isinstance(X, dask.array.Array)) or X.ndim != 2:
        raise TypeError(f"X must be a Dask data frame or 2-D array. For a table in memory, call model.{method}.")
    if offset is not None and not (is_dask_frame(offset) if is_dask_frame(X) else isinstance(offset, dask.array.Array)):
        raise TypeError("offset must be a Dask series or frame if X is a data frame, and otherwise a Dask array.")
    if method == "predict_proba" and isinstance(model.classes_, list):
        return [_mapped(Predictor.of_output(model, output), X, offset) for output in range(len(model.classes_))]
    return _mapped(Predictor.of(model, method), X, offset)


def _mapped(predictor: Predictor, X: Any, offset: Any) -> Any:
    # As a task of its own, the model goes to each worker once rather than with every partition.
    shared = dask.delayed(predictor, traverse=False)
    if is_dask_frame(X):
        meta = predictor.of_frame(X._meta)
        return X.map_partitions(_of_frame, shared, offset, meta=meta, enforce_metadata=False)
    X, empty = in_whole_rows(X, "X"), predictor.empty()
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
