"""The learner of second-order boosting: a histogram tree whose leaves take a penalised Newton step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya import _core
from aranya.data.binned import BinnedData
from aranya.data.team import ALONE, Team
from aranya.losses import Leaves
from aranya.model.tree import Tree
from aranya.training.boost import Scores, Step
from aranya.training.limits import Limits
from aranya.training.monotone import enforce_monotone
from aranya.training.splittable import Splittable

ROWS_TO_SHARE_A_TREE = 100_000  # under this, threads do better with a booster or an output each
_CELLS_A_THREAD = 200_000  # with less work in a tree, one more thread costs more in waiting than it saves
_CELLS_A_BIN = 60  # what searching a bin in every node costs, against adding up the cells
_MOST_BINS_TO_COPY = 2**15  # trees that are grown at once each need their own histograms


@dataclass(frozen=True)
class NewtonSettings:
    limits: Limits
    learning_rate: float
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


class NewtonLearner:
    """Fits one tree per step. Its draws depend on the seed, the round and `row_ids` alone."""

    def __init__(
        self,
        data: BinnedData,
        weight: np.ndarray | None,
        validation: BinnedData | None,
        settings: NewtonSettings,
        seed: int,
        outputs: int = 1,
        threads: int = 1,
        team: Team = ALONE,
        row_ids: np.ndarray | None = None,
    ) -> None:
        self._settings, self._seed, self._team, self._row_ids = settings, seed, team, row_ids
        self._kept = kept = Splittable.of_codes(data, settings.limits.min_rows, team)
        if not kept.is_all:
            data, validation = data.of_features(kept.features), validation and validation.of_features(kept.features)
            settings = _for_features(settings, kept)
        copies, self._threads = _share_threads(data, outputs if team.size == 1 else 1, threads)
        shared_with = team if team.size > 1 else None
        self._grower = _core.HistogramGrower(
            data, validation, weight, row_ids, settings, shared_with, copies, self._threads
        )
        n_rows = data.n_rows + (validation.n_rows if validation else 0)
        self._leaves = np.empty((outputs if copies > 1 else 1, n_rows), np.int32)  # for each tree of a call

    def fit(self, steps: Sequence[Step], train: Scores, validation: Scores | None) -> list[Tree]:
        round_seed, trees = _mix(self._seed, steps[0].round), []
        sample_seed, n_rows = round_seed >> 32, len(train.y)
        for first in range(0, len(steps), len(self._leaves)):
            batch = steps[first : first + len(self._leaves)]
            gradients, seeds = [step.gradient for step in batch], [_mix(round_seed, step.output) for step in batch]
            hessians = [step.hessian for step in batch if step.hessian is not None]
            grown = self._grower.grow(gradients, hessians, seeds, sample_seed, self._leaves)
            for step, fields, leaves in zip(batch, grown, self._leaves, strict=True):
                trees.append(self._with_steps(fields, step, train, leaves[:n_rows], sample_seed))
                values = trees[-1].value[:, 0]
                _core.add_leaf_values(train.raw[step.output], leaves[:n_rows], values, self._threads)
                if validation:
                    _core.add_leaf_values(validation.raw[step.output], leaves[n_rows:], values, self._threads)
        return trees

    def _with_steps(
        self, fields: dict[str, Any], step: Step, train: Scores, leaves: np.ndarray, sample_seed: int
    ) -> Tree:
        """Make a tree whose leaves hold their shrunken steps, where the core left their sums of derivatives."""
        settings, (gradient, hessian) = self._settings, fields["value"].T
        if step.loss.newton_leaves:
            values = self._newton_steps(gradient, hessian, step.loss.max_step)
        else:
            values = self._searched_steps(step, train, leaves, fields["cover"], sample_seed)
        values *= settings.learning_rate
        fields["value"] = values[:, None]
        tree = Tree(**fields)
        self._kept.restore(tree.feature)
        if settings.limits.monotone:
            values[:] = enforce_monotone(tree, settings.limits.monotone)
        return tree

    def _newton_steps(self, gradient: np.ndarray, hessian: np.ndarray, max_step: float) -> np.ndarray:
        """Return -T(G) / (H + l2), where T draws G towards 0 by l1."""
        l1, l2 = self._settings.l1, self._settings.l2
        if l1:
            gradient = gradient - np.clip(gradient, -l1, l1)
        steps = gradient / -np.maximum(hessian + l2, 1e-150)
        return steps if max_step == np.inf else np.minimum(np.maximum(steps, -max_step), max_step)

    def _searched_steps(
        self, step: Step, train: Scores, leaves: np.ndarray, cover: np.ndarray, sample_seed: int
    ) -> np.ndarray:
        """Return the loss's own best steps on the sampled rows, shrunk as the penalties shrink Newton's."""
        settings, spare = self._settings, len(cover)
        if settings.subsample < 1:
            ids = np.arange(len(leaves), dtype=np.uint32) if self._row_ids is None else self._row_ids
            leaves = np.where(_core.hash_rows(sample_seed, ids) < settings.subsample * 2.0**32, leaves, spare)
        groups = Leaves(leaves, spare + 1, train.weight, self._team)
        steps = step.loss.steps(train.y, train.for_loss, groups, step.output)[:spare]
        if settings.l1:
            steps *= np.maximum(0, 1 - settings.l1 / np.maximum(np.abs(groups.sum(step.gradient)[:spare]), 1e-150))
        return steps * (cover / np.maximum(cover + settings.l2, 1e-150))


def _for_features(settings: NewtonSettings, kept: Splittable) -> NewtonSettings:
    sources = settings.feature_sources
    return replace(
        settings,
        limits=kept.limits(settings.limits),
        interaction_groups=tuple(tuple(kept.places(group)) for group in settings.interaction_groups),
        feature_sources=sources and [sources[feature] for feature in kept.features.tolist()],
    )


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
