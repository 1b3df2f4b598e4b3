"""Chooses where a fit's table is binned and its boosters run. A GPU must first give the CPU's results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.boosting.cpu import CpuBackend
from aranya.boosting.cuda import bytes_needed, cuda_backend
from aranya.boosting.fold import Fold
from aranya.boosting.histogram import HistogramBackend
from aranya.boosting.params import BoosterParams
from aranya.boosting.problem import Problem
from aranya.boosting.refit import RefitBackend
from aranya.boosting.settings import Settings
from aranya.cuda.errors import DeviceError, DeviceMemoryError
from aranya.cuda.exchange import borrow, is_on_device
from aranya.cuda.gpu import trusted_gpu
from aranya.data.binned import BinnedData, Bins
from aranya.data.binning import apply_bins, bin_table
from aranya.data.device_binning import apply_bins_on_gpu
from aranya.data.device_matrix import DeviceMatrix
from aranya.data.rows import Rows
from aranya.data.table import Matrix
from aranya.losses import LogLoss, Loss, Poisson, SoftmaxLoss
from aranya.model.ensemble import Ensemble
from aranya.threads import thread_count
from aranya.validation.splits import Split

_MOST_BOOSTERS_AT_ONCE = 32


def training_gpu() -> _core.Device:
    return trusted_gpu(_trains_as_the_cpu)


def from_device(arguments: Mapping[str, Any], device: str, n_jobs: int | None, suffix: str = "") -> Mapping[str, Any]:
    """Take in those of a fit's arguments that are on the GPU. The training table stays there, and the rest are copied.

    With device="cpu" they are left for their readers to refuse.
    """
    if device == "cpu":
        return arguments
    threads = thread_count(n_jobs)

    def taken(name: str, value: Any) -> Any:
        array = borrow(training_gpu(), value, name)
        return DeviceMatrix(array, array.dtype, threads) if name == "X" and array.ndim == 2 else array.to_host(threads)

    return {name: taken(name + suffix, value) if is_on_device(value) else value for name, value in arguments.items()}


def ready_for_device(problem: Problem, settings: Settings) -> Problem:
    """Refuse a fit that the device can't do. Copy a table from the GPU if more than binning is to read it."""
    if settings.shared_params.device == "cpu":
        return problem
    if any(
        rows is not None and scipy.sparse.issparse(rows.features) for rows in (problem.rows, problem.user_validation)
    ):
        raise ValueError("device='cuda' doesn't take sparse tables. Use device='cpu', or pass X.toarray().")
    training_gpu()
    table = problem.rows.features
    if not isinstance(table, DeviceMatrix) or _only_bins(problem, settings):
        return problem
    return replace(problem, rows=replace(problem.rows, features=np.asarray(table)))


def _only_bins(problem: Problem, settings: Settings) -> bool:
    derives_features = settings.derived_features or settings.target_statistics or settings.text
    reads_columns = settings.offsets or settings.ignored or settings.trend not in ("auto", None)
    predicts_its_rows = problem.previous or problem.task.is_censored
    return not (settings.needs_tuner or derives_features or reads_columns or predicts_its_rows)


def coder_for(device: str) -> Callable[[Matrix, Bins, int], BinnedData]:
    """Return the `apply_bins` that leaves a table's codes where its boosters will read them."""
    return apply_bins if device == "cpu" else partial(apply_bins_on_gpu, training_gpu())


def make_backend(fold: Fold, params: BoosterParams, splits: Ensemble | None = None) -> HistogramBackend:
    if params.device == "cpu":
        return CpuBackend(fold, params) if splits is None else RefitBackend(fold, params, splits)
    gpu = training_gpu()
    try:
        return cuda_backend(fold, params, gpu, splits)
    except DeviceMemoryError:
        pass  # raised below, so that the traceback doesn't hold on to what was allocated
    raise DeviceError(
        f"device='cuda' needs up to {bytes_needed(fold, gpu) // 10**6 + 1:,} MB of GPU memory for {len(fold.rows):,} "
        f"rows of {fold.binned.n_features:,} features, and less is free. device='cpu' fits the same model."
    )


def boosters_on_gpu_at_once(folds: Sequence[Fold]) -> int:
    """Return how many of these folds' boosters to run side by side, each on a thread, to share their round trips.

    The threads mostly sleep, so the cores don't matter. The boosters get half of the memory that is free.
    """
    gpu = training_gpu()
    affordable = gpu.free_bytes() // 2 // max(bytes_needed(fold, gpu) for fold in folds)
    return max(1, min(len(folds), affordable, _MOST_BOOSTERS_AT_ONCE))


def _trains_as_the_cpu(gpu: _core.Device) -> bool:
    """These reach every kernel that a fit uses. Only the first table is large enough for coarse gradients."""
    plain = BoosterParams(learning_rate=0.5, max_leaf_nodes=8, min_samples_leaf=5)
    cases = [
        (LogLoss(), 45_000, plain),
        (Poisson(), 900, replace(plain, subsample=0.7)),
        (SoftmaxLoss(3), 900, replace(plain, max_features=0.7)),
        (SoftmaxLoss(3), 900, replace(plain, subsample=0.7, vector_leaves=True)),
    ]
    for loss, n_rows, params in cases:
        whole = _tiny(loss, n_rows)
        is_held_out = np.arange(n_rows) % 5 == 0
        fold = whole.divided(Split(~is_held_out, is_held_out), features=False)
        codes = apply_bins_on_gpu(gpu, whole.rows.features, whole.binned.bins, 1).codes
        coded_on_gpu = replace(fold.binned, codes=codes.take(np.flatnonzero(~is_held_out), axis=1))
        on_gpu = cuda_backend(replace(fold, binned=coded_on_gpu), params, gpu)
        if _two_rounds(on_gpu) != _two_rounds(CpuBackend(fold, params)):
            return False
    return True


def _tiny(loss: Loss, n_rows: int) -> Fold:
    """A number, one with missing values and a category."""
    draws = np.random.default_rng(0).random((n_rows, 4))
    table = np.column_stack([draws[:, 0], np.where(draws[:, 1] < 0.9, draws[:, 1], np.nan), draws[:, 2] // 0.05])
    signal = draws[:, 0] * draws[:, 1] + table[:, 2] % 3 / 4 - draws[:, 3]
    rows = Rows(table, 1.0 * np.digitize(signal, [0, 0.3] if loss.n_outputs > 1 else [0]))
    return Fold(loss, 1.0, rows, bin_table(table, np.array([False, False, True]), 255, None, 1))


def _two_rounds(backend: HistogramBackend) -> list[object]:
    results: list[object] = [backend.differentiate()]
    for number in range(2):
        for tree in backend.grow(number):
            results += [tree.gain.tobytes(), tree.value[tree.is_leaf].tobytes()]
        results += [backend.differentiate(), backend.evaluate()]
    return results
