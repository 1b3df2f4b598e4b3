"""The CPU back end: the core grows a histogram tree, and its leaves take a penalised Newton step."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya import _core
from aranya.boosting.backend import HostBackend, Scores
from aranya.boosting.metrics import metric_of
from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stage
from aranya.data.binned import BinnedData
from aranya.data.rows import Rows
from aranya.growth.limits import Limits, count_features
from aranya.growth.splittable import Splittable
from aranya.losses import Leaves
from aranya.model.ensemble import Ensemble
from aranya.model.monotone import enforce_monotone
from aranya.model.tree import Tree

ROWS_TO_SHARE_A_TREE = 100_000  # under this, threads do better with a booster or an output each
_CELLS_A_THREAD = 200_000  # with less work in a tree, one more thread costs more in waiting than it saves
_CELLS_A_BIN = 60  # what searching a bin in every node costs, against adding up the cells
_MOST_BINS_TO_COPY = 2**15  # trees that are grown at once each need their own histograms
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Growth:
    """What the core reads to grow a tree."""

    limits: Limits
    l1: float = 0.0
    l2: float = 1.0
    min_gain: float = 0.0
    min_hessian: float = 1e-3
    subsample: float = 1.0
    interaction_groups: tuple[tuple[int, ...], ...] = ()
    features_per_path: int | None = None  # the highest order of interaction
    columns_per_path: int | None = None  # the same, but counting the input columns that the features come from
    feature_sources: Sequence[tuple[int, ...]] = ()  # needed only for that
    category_smoothing: float = 10.0  # in rows: draws a level towards its node's mean when levels are ordered
    category_cost: float = 0.5  # charged per level, in units of what a split gains from noise alone

    @classmethod
    def of(cls, stage: Stage, shape: Shape, settings: Settings) -> "Growth":
        """Carry the constraints over from the input columns to all features."""
        n_features, derived, unit = stage.data.n_features, [own.sources for own in stage.derived], stage.penalty_unit
        is_limited = settings.interaction_groups or settings.columns_per_path
        sources = [*zip(range(n_features - len(derived))), *derived] if is_limited else []
        limits = Limits(
            max_leaves=shape.max_leaf_nodes,
            max_depth=shape.max_depth,
            min_rows=shape.min_samples_leaf,
            features_per_split=count_features(shape.max_features, n_features),
            random_cuts=shape.splitter == "random",
            monotone=settings.monotone and (*settings.monotone, *[0] * len(derived)),
        )
        return cls(
            limits,
            l1=unit * shape.l1_regularization,
            l2=unit * shape.l2_regularization,
            min_gain=unit * shape.min_split_gain,
            min_hessian=unit * cls.min_hessian,
            subsample=shape.subsample,
            interaction_groups=tuple(
                tuple(feature for feature, own in enumerate(sources) if set(own) <= set(group))
                for group in settings.interaction_groups
            ),
            features_per_path=shape.features_per_path,
            columns_per_path=settings.columns_per_path,
            feature_sources=sources if settings.columns_per_path else (),
            category_cost=settings.category_cost,
        )

    def for_features(self, kept: Splittable) -> "Growth":
        return replace(
            self,
            limits=kept.limits(self.limits),
            interaction_groups=tuple(tuple(kept.places(group)) for group in self.interaction_groups),
            feature_sources=self.feature_sources and [self.feature_sources[own] for own in kept.features.tolist()],
        )


class CpuBackend(HostBackend):
    """Its draws depend on the seed, the round and the rows' ids alone."""

    def __init__(self, stage: Stage, shape: Shape, settings: Settings, threads: int) -> None:
        rows, previous, loss = stage.rows, stage.previous, stage.loss.for_queries(stage.rows.y, stage.rows.groups)
        self.baseline = previous.baseline if previous else loss.best_constant(rows)

        def start(rows: Rows) -> Scores:
            if previous is None:
                return Scores(rows.y, rows.weight, rows.start_scores(self.baseline), rows.groups)
            raw = previous.raw(rows.features, threads, rows.offset)
            return Scores(rows.y, rows.weight, np.ascontiguousarray(raw.T), rows.groups)

        super().__init__(loss, start(rows), None if stage.held_out is None else start(stage.held_out), 0, rows.team)
        self._stage, self._rate, self._growth = stage, shape.learning_rate, Growth.of(stage, shape, settings)
        self._metric = self.validation and metric_of(
            settings.scoring, stage.loss, stage.classes, self.validation, rows.team
        )
        # Shapes draw apart, so that their errors differ.
        mark = repr([str(shape.splitter == "random"), str(shape.max_leaf_nodes)])
        self._seed = settings.seed + (zlib.crc32(mark.encode()) << 32)
        self._kept = Splittable.of_codes(stage.data, shape.min_samples_leaf, rows.team)
        self.use_threads(threads)

    def use_threads(self, threads: int) -> None:
        if threads == self.threads:
            return
        stage, growth, kept, outputs = self._stage, self._growth, self._kept, self.loss.n_outputs
        data, held_out, team = stage.data, stage.held_out_data, self.team if self.team.size > 1 else None
        if not kept.is_all:
            data, held_out = data.of_features(kept.features), held_out and held_out.of_features(kept.features)
            growth = growth.for_features(kept)
        self.threads, (copies, self._tree_threads) = threads, _share_threads(data, 1 if team else outputs, threads)
        self._grower = _core.HistogramGrower(
            data, held_out, stage.rows.weight, stage.rows.ids, growth, team, copies, self._tree_threads
        )
        n_rows = data.n_rows + (held_out.n_rows if held_out else 0)
        self._leaves = np.empty((outputs if copies > 1 else 1, n_rows), np.int32)  # for each tree of a call

    def grow(self, number: int) -> list[Tree]:
        round_seed, trees = _mix(self._seed, number), []
        sample_seed, n_rows = round_seed >> 32, len(self.train.y)
        for first in range(0, len(self.gradient), len(self._leaves)):
            outputs = range(first, first + len(self._leaves))
            gradients, seeds = [self.gradient[own] for own in outputs], [_mix(round_seed, own) for own in outputs]
            hessians = [] if self.hessian is None else [self.hessian[own] for own in outputs]
            grown = self._grower.grow(gradients, hessians, seeds, sample_seed, self._leaves)
            for output, fields, leaves in zip(outputs, grown, self._leaves, strict=True):
                trees.append(self._with_steps(fields, output, leaves[:n_rows], sample_seed))
                values = trees[-1].value[:, 0]
                _core.add_leaf_values(self.train.raw[output], leaves[:n_rows], values, self._tree_threads)
                if self.validation:
                    _core.add_leaf_values(self.validation.raw[output], leaves[n_rows:], values, self._tree_threads)
        return trees

    def evaluate(self) -> float:
        return self._metric(self.validation) if self._metric and self.validation else np.nan

    def held_out_scores(self) -> np.ndarray | None:
        return self.validation.raw.copy() if self.validation else None

    def add(self, trees: Sequence[Tree]) -> None:
        """Add ready trees to the raw scores, one after another as they were added when they were grown."""
        for scores, data in ((self.train, self._stage.data), (self.validation, self._stage.held_out_data)):
            if trees and scores and data:
                ensemble, raw = Ensemble.of_rounds(trees, np.zeros(len(scores.raw)), data.n_features), scores.raw
                step = _CELLS_AT_ONCE // data.n_features + 1 if data.entries is None else data.n_rows + 1
                for rows in (slice(start, start + step) for start in range(0, data.n_rows, step)):
                    raw[:, rows] = ensemble.raw(data.decoded(rows), self.threads, raw[:, rows].T).T

    def _with_steps(self, fields: dict[str, Any], output: int, leaves: np.ndarray, sample_seed: int) -> Tree:
        """Make a tree whose leaves hold their shrunken steps, where the core left their sums of derivatives."""
        if self.loss.newton_leaves:
            values = self._newton_steps(*fields["value"].T)
        else:
            values = self._searched_steps(output, leaves, fields["cover"], sample_seed)
        values *= self._rate
        fields["value"] = values[:, None]
        tree = Tree(**fields)
        self._kept.restore(tree.feature)
        if directions := self._growth.limits.monotone:
            values[:] = enforce_monotone(tree, directions)
        return tree

    def _newton_steps(self, gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Return -T(G) / (H + l2), where T draws G towards 0 by l1."""
        l1, l2, max_step = self._growth.l1, self._growth.l2, self.loss.max_step
        if l1:
            gradient = gradient - np.clip(gradient, -l1, l1)
        steps = gradient / -np.maximum(hessian + l2, 1e-150)
        return steps if max_step == np.inf else np.minimum(np.maximum(steps, -max_step), max_step)

    def _searched_steps(self, output: int, leaves: np.ndarray, cover: np.ndarray, sample_seed: int) -> np.ndarray:
        """Return the loss's own best steps on the sampled rows, shrunk as the penalties shrink Newton's."""
        growth, train, spare = self._growth, self.train, len(cover)
        if growth.subsample < 1:
            leaves = np.where(
                _core.hash_rows(sample_seed, self._stage.rows.row_ids) < growth.subsample * 2.0**32, leaves, spare
            )
        groups = Leaves(leaves, spare + 1, train.weight, self.team)
        steps = self.loss.steps(train.y, train.for_loss, groups, output)[:spare]
        if growth.l1:
            steps *= np.maximum(
                0, 1 - growth.l1 / np.maximum(np.abs(groups.sum(self.gradient[output])[:spare]), 1e-150)
            )
        return steps * (cover / np.maximum(cover + growth.l2, 1e-150))


def _share_threads(data: BinnedData, outputs: int, threads: int) -> tuple[int, int]:
    """Return how many of a round's trees to grow at once, and the threads for each."""
    bins = len(data.bins.edges)
    within_a_tree = min(threads, 1 + (data.codes.size + _CELLS_A_BIN * bins) // _CELLS_A_THREAD)
    at_once = min(threads, outputs) if data.n_rows < ROWS_TO_SHARE_A_TREE and bins <= _MOST_BINS_TO_COPY else 1
    # Threads that share a tree wait for each other for about a fifth of the time.
    return (at_once, 1) if outputs / -(-outputs // at_once) > max(1, 0.8 * within_a_tree) else (1, within_a_tree)


def _mix(seed: int, item: int) -> int:
    """Derive a 64-bit seed."""
    value = (seed + (item + 1) * 0x9E3779B97F4A7C15) % 2**64
    return (value ^ value >> 31) * 0xD6E8FEB86659FD93 % 2**64
