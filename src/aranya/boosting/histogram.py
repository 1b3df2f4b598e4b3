"""What the CPU and GPU back ends share: the core grows a histogram tree, and its leaves take a penalised step."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aranya import _core
from aranya.boosting.backend import HostBackend, Scores
from aranya.boosting.fold import Fold, add_predictions
from aranya.boosting.fused import LoopSettings
from aranya.boosting.growth import Growth
from aranya.boosting.metrics import Metrics
from aranya.boosting.params import BoosterParams
from aranya.boosting.rounds import Rounds
from aranya.boosting.vector_leaves import Sketcher
from aranya.data.rows import Rows
from aranya.growth.splittable import Splittable
from aranya.losses import Leaves
from aranya.model.ensemble import Ensemble
from aranya.model.monotone import enforce_monotone
from aranya.model.tree import Tree


class HistogramBackend(HostBackend):
    """Its draws depend on the seed, the round and the rows' ids alone."""

    def __init__(self, fold: Fold, params: BoosterParams) -> None:
        rows = fold.rows
        init_model = fold.init_model
        loss = fold.loss.for_queries(rows.truth, rows.groups)
        self.baseline = init_model.baseline if init_model else loss.best_constant(rows)

        def start(rows: Rows) -> Scores:
            if init_model is None:
                return Scores(rows.truth, rows.weight, self._first_scores(rows), rows.groups)
            raw = init_model.raw(rows.features, params.threads, rows.offset)
            return Scores(rows.truth, rows.weight, np.ascontiguousarray(raw.T), rows.groups)

        validation = None if fold.validation_rows is None else start(fold.validation_rows)
        super().__init__(loss, start(rows), validation, params.threads, rows.communicator)
        self._fold = fold
        self._learning_rate = params.learning_rate
        self._starting_rate = params.learning_rate
        self._starting_rounds = 0
        self._rate = params.learning_rate  # of the current round
        self._growth = Growth.of(fold, params)
        self._subsample = self._growth.subsample  # of the current round
        self._metrics = validation and Metrics(params.scoring, fold.loss, fold.classes, validation, rows.communicator)
        self._scores: Mapping[str, float] = {}
        # Boosters that sample differently also draw apart, so that the errors of a blend's members differ. No limit
        # on the trees goes into the seed: one that doesn't bind must not change the model.
        sampling = repr((params.splitter, float(params.subsample)))
        self._seed = params.seed + (zlib.crc32(sampling.encode()) << 32)
        self._tree_threads = params.threads
        self._kept = Splittable.of_codes(fold.binned, params.min_samples_leaf, rows.communicator)
        self._best: np.ndarray | None = None
        self._sketcher = Sketcher(rows, loss) if params.vector_leaves else None
        self._trees_a_round = 1 if params.vector_leaves else loss.n_outputs

    def start_at_rate(self, learning_rate: float, n_trees: int) -> None:
        """Give the first trees a learning rate of their own. Call it before any round."""
        self._starting_rate = learning_rate
        self._starting_rounds = n_trees // self._trees_a_round

    def use_rate(self, learning_rate: float) -> None:
        """Give all later rounds of `grow` this learning rate."""
        self._learning_rate = learning_rate
        self._starting_rate = learning_rate

    @property
    def latest_rate(self) -> float:
        return self._rate

    def grow(self, number: int) -> list[Tree]:
        self._rate = self._rate_of(number)
        seeds, sample_seed = self._seeds(number)
        if self._sketcher:
            return [self._grow_for_all(self._sketcher, seeds[0], sample_seed)]
        grown = self._grow_trees(self.gradient, self.hessian, seeds, sample_seed)
        return [self._take(fields, output, leaves, sample_seed) for output, (fields, leaves) in enumerate(grown)]

    def fused_rounds(self) -> Rounds | None:
        """Return a loop that gives the same rounds as the calls of this class, many at a time, if there is one."""
        return None

    def use_threads(self, threads: int) -> None:
        self.threads = threads

    def evaluate(self) -> float:
        if not (self._metrics and self.validation):
            return np.nan
        self._scores = self._metrics.scores(self.validation)
        return self._metrics.loss_among(self._scores)

    def latest_scores(self) -> Mapping[str, float]:
        return self._scores

    def mark_best(self) -> None:
        """Remember the held-out rows' raw scores as they are now."""
        self._best = self.validation.raw.copy() if self.validation else None

    def best_validation_scores(self) -> np.ndarray | None:
        return self._best

    def add(self, trees: Sequence[Tree]) -> None:
        """Add ready trees to the raw scores, one after another as they were added when they were grown."""
        for scores, data in ((self.train, self._fold.binned), (self.validation, self._fold.validation_binned)):
            if trees and scores and data:
                ensemble = Ensemble.of_rounds(trees, np.zeros(len(scores.raw)), data.n_features)
                add_predictions(ensemble, data, scores.raw, self.threads)

    @abstractmethod
    def _grow_trees(
        self, gradients: np.ndarray, hessians: np.ndarray | None, seeds: list[int], sample_seed: int
    ) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Yield a tree's fields for each row of derivatives, and the training and then the held-out rows' leaves."""

    def _grow_for_all(self, sketcher: Sketcher, seed: int, sample_seed: int) -> Tree:
        gradient, hessian = sketcher.sketch(self.gradient, self.hessian, seed, self.threads)
        fields, leaves = next(self._grow_trees(gradient, hessian, [seed], sample_seed))
        train_leaves = leaves[: len(self.train.y)]
        held_out = leaves[len(self.train.y) :]
        sampled = self._sampled(train_leaves, len(fields["cover"]), sample_seed)
        sums = sketcher.leaf_sums(self.gradient, self.hessian, sampled, fields["cover"], self.threads)
        tree = self._with_steps(fields, (steps := self._newton_steps(*sums)).T)
        steps *= self._rate
        _core.add_leaf_vectors(self.train.raw, train_leaves, steps, self.threads)
        if self.validation:
            _core.add_leaf_vectors(self.validation.raw, held_out, steps, self.threads)
        return tree

    def _sampled(self, leaves: np.ndarray, spare: int, sample_seed: int) -> np.ndarray:
        """Label the rows that the tree wasn't grown on as `spare`."""
        if (share := self._subsample) == 1:
            return leaves
        return np.where(_core.hash_rows(sample_seed, self._fold.rows.row_ids) < share * 2.0**32, leaves, spare)

    def _first_scores(self, rows: Rows) -> np.ndarray:
        return rows.start_scores(self.baseline)

    def _rate_of(self, number: int) -> float:
        is_starting = number < self._fold.first_round + self._starting_rounds
        return self._starting_rate if is_starting else self._learning_rate

    def _loop_settings(self, params: BoosterParams) -> LoopSettings:
        return LoopSettings(
            seed=self._seed % 2**64,
            first_round=self._fold.first_round,
            learning_rate=params.learning_rate,
            starting_rate=self._starting_rate,
            starting_rounds=self._starting_rounds,
            l1=self._growth.l1,
            l2=self._growth.l2,
            max_step=self.loss.max_step,
            monotone=self._kept.limits(self._growth.limits).monotone,
            stopping=params.early_stopping,
            sketcher=self._sketcher,
        )

    def _seeds(self, number: int) -> tuple[list[int], int]:
        """Return a round's seed for each tree, and that of its sample of rows."""
        round_seed = _mix(self._seed, number)
        return [_mix(round_seed, output) for output in range(self._trees_a_round)], round_seed >> 32

    def _take(self, fields: dict[str, Any], output: int, leaves: np.ndarray, sample_seed: int) -> Tree:
        """Finish one output's tree, and add it to the raw scores."""
        n_rows = len(self.train.y)
        threads = self._tree_threads
        if self.loss.newton_leaves:
            steps = self._newton_steps(*fields["value"].T)
        else:
            steps = self._searched_steps(output, leaves[:n_rows], fields["cover"], sample_seed)
        tree = self._with_steps(fields, steps)
        _core.add_leaf_values(self.train.raw[output], leaves[:n_rows], tree.value[:, 0], threads)
        if self.validation:
            _core.add_leaf_values(self.validation.raw[output], leaves[n_rows:], tree.value[:, 0], threads)
        return tree

    def _with_steps(self, fields: dict[str, Any], steps: np.ndarray) -> Tree:
        """Make a tree whose leaves hold their shrunken steps, where the core left their sums of derivatives."""
        fields["value"] = values = np.multiply(steps.reshape(len(steps), -1), self._rate, order="C")
        tree = Tree(**fields)
        self._kept.restore(tree.feature)
        if directions := self._growth.limits.monotone:
            values[:, 0] = enforce_monotone(tree, directions)
        return tree

    def _newton_steps(self, gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Return -T(G) / (H + l2), where T draws G towards 0 by l1."""
        l1 = self._growth.l1
        l2 = self._growth.l2
        max_step = self.loss.max_step
        if l1:
            gradient = gradient - np.clip(gradient, -l1, l1)
        steps = gradient / -np.maximum(hessian + l2, 1e-150)
        return steps if max_step == np.inf else np.minimum(np.maximum(steps, -max_step), max_step)

    def _searched_steps(self, output: int, leaves: np.ndarray, cover: np.ndarray, sample_seed: int) -> np.ndarray:
        """Return the loss's own best steps on the sampled rows, shrunk as the penalties shrink Newton's."""
        growth = self._growth
        train = self.train
        spare = len(cover)
        groups = Leaves(self._sampled(leaves, spare, sample_seed), spare + 1, train.weight, self.communicator)
        steps = self.loss.steps(train.y, train.for_loss, groups, output)[:spare]
        if growth.l1:
            steps *= np.maximum(
                0, 1 - growth.l1 / np.maximum(np.abs(groups.sum(self.gradient[output])[:spare]), 1e-150)
            )
        return steps * (cover / np.maximum(cover + growth.l2, 1e-150))


def _mix(seed: int, item: int) -> int:
    """Derive a 64-bit seed."""
    value = (seed + (item + 1) * 0x9E3779B97F4A7C15) % 2**64
    return (value ^ value >> 31) * 0xD6E8FEB86659FD93 % 2**64
