"""The CPU back end, and how it shares a round's trees among threads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aranya import _core
from aranya.boosting.fold import Fold
from aranya.boosting.fused import FusedRounds, FusedScores
from aranya.boosting.growth import Growth
from aranya.boosting.histogram import HistogramBackend
from aranya.boosting.params import BY_LOSS, BoosterParams
from aranya.boosting.rounds import Rounds
from aranya.data.binned import BinnedData
from aranya.model.tree import Tree

ROWS_TO_SHARE_A_TREE = 100_000  # under this, threads do better with a booster or an output each
_CELLS_A_THREAD = 200_000  # with less work in a tree, one more thread costs more in waiting than it saves
_CELLS_A_BIN = 60  # what searching a bin in every node costs, against adding up the cells
_MOST_BINS_TO_COPY = 2**15  # trees that are grown at once each need their own histograms


class CpuBackend(HistogramBackend):
    def __init__(self, fold: Fold, params: BoosterParams) -> None:
        super().__init__(fold, params)
        self._params = params
        self._source: _core.TreeSource | None = None  # made when a round needs it
        self._leaves = np.empty((0, 0), np.int32)  # for each tree of a call
        self._next_tree = 0

    def fused_rounds(self) -> Rounds | None:
        fold = self._fold
        params = self._params
        if self.communicator.size > 1 or (self.validation and params.scoring != BY_LOSS):
            return None
        train = FusedScores.of(self.loss, self.train)
        if train is None:
            return None
        validation = None
        if self.validation:
            validation_loss = fold.loss.for_queries(self.validation.y, self.validation.queries)
            validation = FusedScores.of(validation_loss, self.validation)
        loop = _core.BoostingLoop(train, validation, self.gradient, self.hessian, self._loop_settings(params))
        return FusedRounds(loop, self._run, self._kept, validation and validation.raw.shape)

    def grow(self, number: int) -> list[Tree]:
        self._prepare(range(number, number + 1))
        self._next_tree = (number - self._fold.first_round) * self._trees_a_round
        return super().grow(number)

    def use_threads(self, threads: int) -> None:
        if threads != self.threads:
            super().use_threads(threads)
            self._source = None

    def _run(self, loop: _core.BoostingLoop, numbers: range, seconds: float) -> tuple[float, float]:
        source, n_rounds = self._prepare(numbers)
        return loop.run(source, n_rounds, seconds, self.threads)

    def _prepare(self, numbers: range) -> tuple[_core.TreeSource, int]:
        """Return the source of the first round's trees, and how many of the rounds it serves."""
        if self._source is None:
            data, held_out, growth = self._splittable()
            communicator = self.communicator if self.communicator.size > 1 else None
            outputs = self._trees_a_round
            trees_at_once, self._tree_threads = _share_threads(data, 1 if communicator else outputs, self.threads)
            rows = self._fold.rows
            kind, plan = self._source_of_trees(growth)
            self._source = kind(
                data, held_out, rows.weight, rows.ids, plan, communicator, trees_at_once, self._tree_threads
            )
            n_rows = data.n_rows + (held_out.n_rows if held_out else 0)
            self._leaves = np.empty((outputs if trees_at_once > 1 else 1, n_rows), np.int32)
        return self._source, len(numbers)

    def _source_of_trees(self, growth: Growth) -> tuple[Callable[..., _core.TreeSource], Any]:
        """Return a class of the core, and what it makes its trees from."""
        return _core.HistogramGrower, growth

    def _grow_trees(
        self, gradients: np.ndarray, hessians: np.ndarray | None, seeds: list[int], sample_seed: int
    ) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        assert self._source is not None
        for first in range(0, len(seeds), len(self._leaves)):
            batch = slice(first, first + len(self._leaves))
            batch_hessians = [] if hessians is None else list(hessians[batch])
            grown = self._source.grow(
                list(gradients[batch]), batch_hessians, seeds[batch], sample_seed, self._leaves, self._next_tree + first
            )
            yield from zip(grown, self._leaves, strict=True)


def _share_threads(data: BinnedData, outputs: int, threads: int) -> tuple[int, int]:
    """Return how many of a round's trees to grow at once, and the threads for each."""
    bins = len(data.bins.edges)
    within_a_tree = min(threads, 1 + (data.codes.size + _CELLS_A_BIN * bins) // _CELLS_A_THREAD)
    at_once = min(threads, outputs) if data.n_rows < ROWS_TO_SHARE_A_TREE and bins <= _MOST_BINS_TO_COPY else 1
    # Threads that share a tree wait for each other for about a fifth of the time.
    return (at_once, 1) if outputs / -(-outputs // at_once) > max(1, 0.8 * within_a_tree) else (1, within_a_tree)
