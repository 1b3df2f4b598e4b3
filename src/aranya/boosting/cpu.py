"""The CPU back end, and how it shares a round's trees among threads."""

import math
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
from aranya.caching import cached_property
from aranya.data.binned import BinnedData
from aranya.model.tree import Tree

ROWS_TO_SHARE_A_TREE = 100_000  # under this, threads do better with a booster each
_CELLS_A_THREAD = 200_000  # with less work in a tree, one more thread costs more in waiting than it saves
_CELLS_A_BIN = 60  # what searching a bin in every node costs, against adding up the cells
_WAITING = 0.05  # the share of their time that each further thread makes those of a tree wait
_MEETING = 1.5  # and what it costs whatever the size of the tree, in units of those cells
_MOST_BINS_TO_COPY = 2**15  # trees that are grown at once each need their own histograms


class CpuBackend(HistogramBackend):
    def __init__(self, fold: Fold, params: BoosterParams) -> None:
        super().__init__(fold, params)
        self._params = params
        self._source: _core.TreeSource | None = None  # made when a round needs it
        self._leaves = np.empty((0, 0), np.int32)  # for each tree of a call
        self._leaves_shape = (0, 0)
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
        return FusedRounds(loop, self._run, self._kept, validation.raw.shape if validation else None)

    def grow(self, number: int) -> list[Tree]:
        self._prepare(range(number, number + 1))
        self._next_tree = (number - self._fold.first_round) * self._trees_a_round
        return super().grow(number)

    def use_threads(self, threads: int) -> None:
        if threads != self.threads:
            sharing = self._sharing()
            super().use_threads(threads)
            if self._sharing() != sharing:
                self._source = None

    def _sharing(self) -> tuple[int, int]:
        trees = self._trees_a_round if self.communicator.size == 1 else 1
        return _share_threads(self._splittable[0], trees, self.threads)

    @cached_property
    def _splittable(self) -> tuple[BinnedData, BinnedData | None, Growth]:
        """Return the training and held-out codes, and the settings, for the features that a grower is given."""
        data = self._fold.binned
        held_out = self._fold.validation_binned
        kept = self._kept
        if kept.is_all:
            return data, held_out, self._growth
        held_out = held_out and held_out.of_features(kept.features)
        return data.of_features(kept.features), held_out, self._growth.for_features(kept)

    def _run(self, loop: _core.BoostingLoop, numbers: range, seconds: float) -> tuple[float, float]:
        source, n_rounds = self._prepare(numbers)
        return loop.run(source, n_rounds, seconds, self.threads)

    def _prepare(self, numbers: range) -> tuple[_core.TreeSource, int]:
        """Return the source of the first round's trees, and how many of the rounds it serves."""
        if self._source is None:
            data, held_out, growth = self._splittable
            communicator = self.communicator if self.communicator.size > 1 else None
            trees_at_once, self._tree_threads = self._sharing()
            rows = self._fold.rows
            kind, plan = self._source_of_trees(growth)
            self._source = kind(
                data, held_out, rows.weight, rows.ids, plan, communicator, trees_at_once, self._tree_threads
            )
            n_rows = data.n_rows + (held_out.n_rows if held_out else 0)
            self._leaves_shape = (self._trees_a_round if trees_at_once > 1 else 1, n_rows)
        return self._source, len(numbers)

    def _source_of_trees(self, growth: Growth) -> tuple[Callable[..., _core.TreeSource], Any]:
        """Return a class of the core, and what it makes its trees from."""
        return _core.HistogramGrower, growth

    def _grow_trees(
        self, gradients: np.ndarray, hessians: np.ndarray | None, seeds: list[int], sample_seed: int
    ) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        assert self._source is not None
        if self._leaves.shape != self._leaves_shape:  # only now, as the core's own loop has no need of them
            self._leaves = np.empty(self._leaves_shape, np.int32)
        for first in range(0, len(seeds), len(self._leaves)):
            batch = slice(first, first + len(self._leaves))
            batch_hessians = [] if hessians is None else list(hessians[batch])
            grown = self._source.grow(
                list(gradients[batch]), batch_hessians, seeds[batch], sample_seed, self._leaves, self._next_tree + first
            )
            yield from zip(grown, self._leaves, strict=True)


def _share_threads(data: BinnedData, outputs: int, threads: int) -> tuple[int, int]:
    """Return how many of a round's trees to grow at once, and the threads for each of those that are left over."""
    bins = len(data.bins.edges)
    work = (data.codes.size + _CELLS_A_BIN * bins) / _CELLS_A_THREAD
    # Each further thread saves less of the work, and adds as much to every meeting.
    within_a_tree = min(threads, 1 + int(min(work, 2 * math.sqrt(work))))
    speed_within = within_a_tree / (1 + (within_a_tree - 1) * (_WAITING + _MEETING / max(work, 1)))
    at_once = min(threads, outputs) if bins <= _MOST_BINS_TO_COPY else 1
    turns, left_over = divmod(outputs, at_once)
    # In units of a tree's time on one thread.
    plans = {
        (1, within_a_tree): outputs / speed_within,
        (at_once, 1): turns + (left_over > 0),
        (at_once, within_a_tree): turns + left_over / speed_within,
    }
    return min(plans, key=plans.__getitem__)
