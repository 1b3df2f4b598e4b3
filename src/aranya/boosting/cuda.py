"""The GPU back ends. Their models are the CPU's, bit for bit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya import _core, losses
from aranya.boosting.backend import Scores
from aranya.boosting.cuda_rows import DeviceRows, grouped_width, shared_copy
from aranya.boosting.fold import Fold
from aranya.boosting.fused import FusedRounds
from aranya.boosting.histogram import HistogramBackend
from aranya.boosting.params import BY_LOSS, BoosterParams
from aranya.boosting.refit import given_trees
from aranya.boosting.rounds import Rounds
from aranya.caching import cached_property
from aranya.cuda.arrays import DeviceArray
from aranya.data.rows import Rows
from aranya.losses import Loss
from aranya.losses.classification import ShareLoss
from aranya.model.ensemble import Ensemble
from aranya.model.tree import Tree

# By exact type, since a subclass may override anything.
_DEVICE_LOSSES: dict[type[Loss], _core.DeviceLoss] = {
    losses.SquaredError: _core.DeviceLoss.squared_error,
    losses.LogLoss: _core.DeviceLoss.logistic,
    ShareLoss: _core.DeviceLoss.logistic,
    losses.SoftmaxLoss: _core.DeviceLoss.softmax,
    **dict.fromkeys((losses.Poisson, losses.Gamma, losses.Tweedie), _core.DeviceLoss.tweedie),
}


def cuda_backend(
    fold: Fold, params: BoosterParams, gpu: _core.Device, splits: Ensemble | None = None
) -> HistogramBackend:
    """Return the back end that keeps the most on the GPU. `splits` are as `train_booster` takes them."""
    loss = type(fold.loss)
    is_resident = loss is losses.SoftmaxLoss or (loss in _DEVICE_LOSSES and not params.vector_leaves)
    return (ResidentCudaBackend if is_resident else CudaBackend)(fold, params, gpu, splits)


class _DeviceGrowing(HistogramBackend):
    def __init__(self, fold: Fold, params: BoosterParams, gpu: _core.Device, splits: Ensemble | None) -> None:
        super().__init__(fold, params)
        given = None
        if splits is not None:
            self._kept, given = given_trees(splits, self._kept, self._trees_a_round)
        self._given_rounds = 0 if given is None else len(given) // self._trees_a_round
        self._gpu = gpu
        rows = DeviceRows.of(gpu, fold, self._kept, params.threads)
        growth = self._growth if self._kept.is_all else self._growth.for_features(self._kept)
        self._grower = _core.DeviceGrower(gpu, rows, fold.rows.weight, growth, self._trees_a_round, given)

    def add(self, trees: Sequence[Tree]) -> None:
        assert not trees, "only a cluster resumes from ready trees"


class CudaBackend(_DeviceGrowing):
    """Grows trees on the GPU for any loss. The scores stay on the host, so derivatives and leaves travel."""

    def __init__(self, fold: Fold, params: BoosterParams, gpu: _core.Device, splits: Ensemble | None) -> None:
        super().__init__(fold, params, gpu, splits)
        shape = (self._trees_a_round, len(fold.rows))
        self._gradients = DeviceArray.empty(gpu, shape)
        self._hessians = None if self.hessian is None else DeviceArray.empty(gpu, shape)
        n_held_out = len(self.validation.y) if self.validation else 0
        self._leaves = np.empty((self._trees_a_round, len(fold.rows) + n_held_out), np.int32)
        self._round = 0

    def grow(self, number: int) -> list[Tree]:
        self._round = number - self._fold.first_round
        self._subsample = 1.0 if self._round < self._given_rounds else self._growth.subsample
        return super().grow(number)

    def _grow_trees(
        self, gradients: np.ndarray, hessians: np.ndarray | None, seeds: list[int], sample_seed: int
    ) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        self._gradients.write(gradients, self.threads)
        if self._hessians is not None and hessians is not None:
            self._hessians.write(hessians, self.threads)
        grown = self._grower.grow(
            self._gradients, self._hessians, self._round, seeds, sample_seed, self._leaves, self.threads
        )
        return zip(grown, self._leaves, strict=True)


@dataclass(frozen=True, eq=False)
class DeviceScores:
    """A copy of some `Scores` on the GPU, in the form that the core reads. Held-out rows have no derivatives."""

    kind: _core.DeviceLoss
    power: float
    y: DeviceArray | None
    weight: DeviceArray | None
    total_weight: float
    raw: DeviceArray
    gradient: DeviceArray | None = None
    hessian: DeviceArray | None = None

    @classmethod
    def of(cls, gpu: _core.Device, loss: Loss, scores: Scores, threads: int) -> "DeviceScores":
        return cls(
            kind=_DEVICE_LOSSES[type(loss)],
            power=getattr(loss, "power", 0.0),
            y=shared_copy(gpu, scores.y, np.float64, threads),
            weight=shared_copy(gpu, scores.weight, np.float64, threads),
            total_weight=loss.total_weight(scores.y, scores.weight) or 1.0,
            raw=DeviceArray.of(gpu, scores.raw, threads).contiguous(),
        )


class ResidentCudaBackend(_DeviceGrowing):
    """For the losses that the GPU has. The scores stay there, and only sums and trees travel."""

    def __init__(self, fold: Fold, params: BoosterParams, gpu: _core.Device, splits: Ensemble | None) -> None:
        super().__init__(fold, params, gpu, splits)
        self._params = params
        shape = self.train.raw.shape
        self._train = replace(
            DeviceScores.of(gpu, self.loss, self.train, params.threads),
            gradient=DeviceArray.empty(gpu, shape),
            hessian=DeviceArray.empty(gpu, shape) if self.loss.has_hessian else None,
        )
        self._held_out = DeviceScores.of(gpu, self.loss, self.validation, params.threads) if self.validation else None
        self._best_raw = DeviceArray.empty(gpu, self._held_out.raw.shape) if self._held_out else None

    def fused_rounds(self) -> Rounds | None:
        if self._held_out and self._params.scoring != BY_LOSS:
            return None
        settings = self._loop_settings(self._params)
        loop = _core.DeviceLoop(self._grower, self._train, self._held_out, self._best_raw, settings)
        shape = self._held_out.raw.shape if self._held_out else None
        return FusedRounds(loop, lambda loop, numbers, seconds: loop.run(len(numbers), seconds), self._kept, shape)

    @cached_property
    def _single_rounds(self) -> _core.DeviceLoop:
        """For a caller that does its own early stopping."""
        settings = replace(self._loop_settings(self._params), stopping=None)
        return _core.DeviceLoop(self._grower, self._train, self._held_out, None, settings)

    def differentiate(self) -> float:
        train_loss, _ = self._single_rounds.run(0, 0)
        return train_loss

    def grow(self, number: int) -> list[Tree]:
        self._rate = self._rate_of(number)
        self._single_rounds.use_rate(self._rate)
        self._single_rounds.run(1, 0)
        trees = [Tree(**fields) for fields in self._single_rounds.latest_trees()]
        for tree in trees:
            self._kept.restore(tree.feature)
        return trees

    def evaluate(self) -> float:
        if self._held_out and self._params.scoring == BY_LOSS:
            _, validation_loss = self._single_rounds.run(0, 0)
            self._scores = {"loss": validation_loss}
            return validation_loss
        if self._held_out and self.validation:
            self.validation.raw = self._held_out.raw.to_host(self.threads)
        return super().evaluate()

    def mark_best(self) -> None:
        if self._held_out and self._best_raw is not None:
            self._best_raw.assign(self._held_out.raw)

    def best_validation_scores(self) -> np.ndarray | None:
        return None if self._best_raw is None else self._best_raw.to_host(self.threads)

    def _grow_trees(self, *arguments: Any) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        raise NotImplementedError("the core's loop grows them")

    def _first_scores(self, rows: Rows) -> np.ndarray:
        if rows.offset is not None:
            return super()._first_scores(rows)
        return np.broadcast_to(self.baseline[:, None], (len(self.baseline), len(rows)))  # the host needs no copy


def bytes_needed(fold: Fold, gpu: _core.Device) -> int:
    """An upper estimate of the GPU memory that one booster takes, with its codes."""
    features = fold.binned.n_features
    outputs = fold.loss.n_outputs
    row = 2 * features + grouped_width(features) + 72 + 28 * outputs  # the codes in two layouts, lists and scores
    held_out_row = 2 * features + 16 + 20 * outputs
    histograms = gpu.histogram_bytes * 9 // 8 + 4 * 4096 * features
    return len(fold.rows) * row + (len(fold.validation_rows) if fold.validation_rows else 0) * held_out_row + histograms
