"""Prediction on the GPU: for a table that is there, and for a large one on the host if the model's device is "cuda".

What the GPU can't do exactly as the CPU does is left to the CPU, so the results and the errors are the same.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

from aranya.cuda.arrays import DeviceArray
from aranya.cuda.errors import DeviceError, DeviceMemoryError
from aranya.cuda.exchange import borrow, in_kind_of, is_on_device
from aranya.cuda.gpu import trusted_gpu
from aranya.data.device_features import DeviceFeatures
from aranya.data.device_program import NeedsHostError, Program
from aranya.model.device_check import predicts_as_the_cpu
from aranya.model.device_outputs import Answer, DeviceOutput
from aranya.model.device_scores import raw_scores, sum_trees

# Under these, the copies and the calls of the driver cost more than the CPU's whole prediction.
_FEWEST_HOST_ROWS = 10_000
_FEWEST_ROWS_TIMES_TREES = 5 * 10**7
_CELLS_AT_ONCE = 2**27  # of features and scores, which bounds the memory beside the table and the result
_CHECKED_ROWS = 1000


def predicts_on_gpu(model: Any, X: Any) -> bool:
    """Whether to hand this table to `GpuPredictor`. `model` is a `Model`."""
    if type(X) is not np.ndarray and is_on_device(X):  # the second test would show in the time of a single row
        return True
    if model.device == "cpu" or model.tree_sum is None or scipy.sparse.issparse(X):
        return False
    n_rows = next(iter(getattr(X, "shape", ())), 0)
    is_large = isinstance(n_rows, int) and n_rows >= _FEWEST_HOST_ROWS
    return is_large and n_rows * len(model.tree_sum.trees) >= _FEWEST_ROWS_TIMES_TREES and _has_gpu(os.getpid())


@cache
def _has_gpu(process: int) -> bool:
    """A model that was fitted on a GPU predicts on a machine that has none."""
    try:
        trusted_gpu(predicts_as_the_cpu)
    except (DeviceError, ImportError):
        return False
    return True


def on_host(value: Any) -> Any:
    """Return an array that is on the GPU as NumPy's, and anything else as it is."""
    return borrow(trusted_gpu(predicts_as_the_cpu), value).to_host() if is_on_device(value) else value


class GpuPredictor:
    """Gives one of a `Model`'s answers."""

    def __init__(self, model: Any, answer: Answer, n_jobs: int | None) -> None:
        self._model = replace(model, device="cpu", n_jobs=model.n_jobs if n_jobs is None else n_jobs)
        self._answer = answer
        self._threads = self._model.threads()
        self._gpu = trusted_gpu(predicts_as_the_cpu)

    def __call__(self, X: Any, offset: Any) -> Any:
        offset = on_host(offset)
        return self._for_device_table(X, offset) if is_on_device(X) else self._for_host_table(X, offset)

    def _for_host_table(self, X: Any, offset: Any) -> Any:
        model = self._model
        try:
            if model.schema.text_features or model.schema.hashed_columns:
                raise NeedsHostError
            result = self._result(model.encode_inputs(X), offset, is_encoded=True)
            return _each(result, self._copied_to_host)
        except (NeedsHostError, DeviceMemoryError):
            pass
        return self._of_raw(model.raw(X, offset))

    def _for_device_table(self, X: Any, offset: Any) -> Any:
        model = self._model
        table = borrow(self._gpu, X)
        first_rows = table[:_CHECKED_ROWS] if table.ndim else table
        model.encode_inputs(first_rows.to_host())  # for the host's errors and warnings
        try:
            result = self._result(table, offset, is_encoded=False)
        except NeedsHostError:
            result = self._of_raw(model.raw(table.to_host(self._threads), offset))
        return _each(result, lambda part: self._in_kind_of(X, part))

    def _copied_to_host(self, part: np.ndarray | DeviceArray) -> np.ndarray:
        return part.to_host(self._threads) if isinstance(part, DeviceArray) else part

    def _in_kind_of(self, X: Any, part: np.ndarray | DeviceArray) -> Any:
        """A GPU has no arrays of text, so such labels stay on the host."""
        if isinstance(part, np.ndarray) and part.dtype.kind not in "fiub":
            return part
        return in_kind_of(X, part if isinstance(part, DeviceArray) else DeviceArray.of(self._gpu, part, self._threads))

    def _of_raw(self, raw: np.ndarray) -> Any:
        model = self._model
        if self._answer == "decisions":
            return model.decisions_of(raw)
        return (model.predictions_of if self._answer == "predictions" else model.probabilities_of)(raw, None)

    def _result(self, table: np.ndarray | DeviceArray, offset: Any, is_encoded: bool) -> Any:
        """Return the answer on the GPU, or on the host if only the raw scores can be had there."""
        model = self._model
        ensemble = model.tree_sum
        if ensemble is None:
            raise NeedsHostError
        first_scores = model.first_scores(None, table, offset)
        example = self._of_raw(np.zeros((1, ensemble.n_outputs)))
        parts = example if isinstance(example, list) else [example]
        is_finished = self._can_finish(parts[0].dtype)
        width = sum(part.size for part in parts) if is_finished else ensemble.n_outputs
        result = DeviceArray.empty(self._gpu, (len(table), width), parts[0].dtype if is_finished else np.float64)

        step = max(1, _CELLS_AT_ONCE // (model.schema.n_features + ensemble.n_outputs))
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            offsets = None if first_scores is None else first_scores.reshape(len(table), -1)[rows]
            sums = self._sums(table[rows], offsets, is_encoded)
            program = Program(self._gpu, sums.shape[1])
            values = raw_scores(program, ensemble, sums)
            for place, value in enumerate(self._finished(program, values, result.dtype) if is_finished else values):
                program.store(value, result[rows, place])
            program.run()

        if not is_finished:
            return self._of_raw(result.to_host(self._threads))
        if not isinstance(example, list):
            return result[:, 0] if example.ndim == 1 else result
        ends = np.cumsum([part.size for part in parts]).tolist()
        return [result[:, end - part.size : end].gathered() for end, part in zip(ends, parts, strict=True)]

    def _sums(self, block: np.ndarray | DeviceArray, offsets: np.ndarray | None, is_encoded: bool) -> DeviceArray:
        gpu = self._gpu
        table = block if isinstance(block, DeviceArray) else DeviceArray.of(gpu, block, self._threads)
        program = Program(gpu, len(table))
        features = DeviceFeatures(program, self._model.schema, table, is_encoded)
        offset = None if offsets is None else DeviceArray.of(gpu, offsets, self._threads)
        return sum_trees(program, self._model.ensemble, features, offset)

    def _finished(self, program: Program, raw: Any, dtype: np.dtype) -> Any:
        model = self._model
        output = DeviceOutput(program, model.output, model.link, raw)
        if self._answer == "decisions":
            return output.decisions(model.decision_scale)
        return output.predictions(dtype) if self._answer == "predictions" else output.probabilities()

    def _can_finish(self, dtype: np.dtype) -> bool:
        """Whether the GPU has the link, and can write the answer's type."""
        if dtype not in (np.float32, np.float64) and dtype.kind not in "iub":
            return False
        trial = Program(self._gpu, 0)
        try:
            self._finished(trial, [trial.constant(0.0)] * self._model.ensemble.n_outputs, dtype)
        except NeedsHostError:
            return False
        return True


def _each(result: Any, change: Callable[[Any], Any]) -> Any:
    """A forest of several targets gives a list of arrays."""
    return [change(part) for part in result] if isinstance(result, list) else change(result)
