"""The learner of second-order boosting: a histogram tree whose leaves take a penalised Newton step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from aranya import _core
from aranya.data.binning import BinnedData
from aranya.data.team import ALONE, Team
from aranya.losses import Leaves
from aranya.model.tree import Tree
from aranya.threads import map_in_threads
from aranya.training.boost import Scores, Step
from aranya.training.limits import Limits
from aranya.training.monotone import enforce_monotone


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
        threads: int = 1,
        team: Team = ALONE,
        row_ids: np.ndarray | None = None,
    ) -> None:
        self._settings, self._seed, self._threads, self._team, self._row_ids = settings, seed, threads, team, row_ids
        self._grower = _core.HistogramGrower(data, weight, row_ids, settings, team if team.size > 1 else None, threads)
        self._leaves = np.empty(data.n_rows, np.int32)
        self._validation = None if validation is None else _core.BinnedView(validation)
        self._validation_leaves = np.empty(0 if validation is None else validation.n_rows, np.int32)

    def fit(self, steps: Iterable[Step], train: Scores, validation: Scores | None) -> list[Tree]:
        return [self._fit_one(step, train, validation) for step in steps]

    def _fit_one(self, step: Step, train: Scores, validation: Scores | None) -> Tree:
        settings = self._settings
        round_seed = _mix(self._seed, step.round)
        sample_seed = round_seed >> 32
        fields = self._grower.grow(
            step.gradient, step.hessian, _mix(round_seed, step.output), sample_seed, self._leaves
        )
        gradient, hessian = fields["value"].T
        if step.loss.newton_leaves:
            values = self._newton_steps(gradient, hessian, step.loss.max_step)
        else:
            values = self._searched_steps(step, train, fields["cover"], sample_seed)
        values *= settings.learning_rate
        fields["value"] = values[:, None]
        tree = Tree(**fields)
        if settings.limits.monotone:
            values[:] = enforce_monotone(tree, settings.limits.monotone)

        _core.add_leaf_values(train.raw[step.output], self._leaves, values, self._threads)
        if validation and self._validation:
            self._grower.route(self._validation, self._validation_leaves)
            _core.add_leaf_values(validation.raw[step.output], self._validation_leaves, values, self._threads)
        return tree

    def _newton_steps(self, gradient: np.ndarray, hessian: np.ndarray, max_step: float) -> np.ndarray:
        """Return -T(G) / (H + l2), where T draws G towards 0 by l1."""
        l1, l2 = self._settings.l1, self._settings.l2
        if l1:
            gradient = gradient - np.clip(gradient, -l1, l1)
        steps = gradient / -np.maximum(hessian + l2, 1e-150)
        return steps if max_step == np.inf else np.minimum(np.maximum(steps, -max_step), max_step)

    def _searched_steps(self, step: Step, train: Scores, cover: np.ndarray, sample_seed: int) -> np.ndarray:
        """Return the loss's own best steps on the sampled rows, shrunk as the penalties shrink Newton's."""
        settings, leaves, spare = self._settings, self._leaves, len(cover)
        if settings.subsample < 1:
            ids = np.arange(len(leaves), dtype=np.uint32) if self._row_ids is None else self._row_ids
            leaves = np.where(_core.hash_rows(sample_seed, ids) < settings.subsample * 2.0**32, leaves, spare)
        groups = Leaves(leaves, spare + 1, train.weight, self._team)
        steps = step.loss.steps(train.y, train.for_loss, groups, step.output)[:spare]
        if settings.l1:
            steps *= np.maximum(0, 1 - settings.l1 / np.maximum(np.abs(groups.sum(step.gradient)[:spare]), 1e-150))
        return steps * (cover / np.maximum(cover + settings.l2, 1e-150))


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Shares a round's outputs among learners, with a thread each. No output's step may read another's scores."""

    learners: Sequence[NewtonLearner]

    def fit(self, steps: Sequence[Step], train: Scores, validation: Scores | None) -> list[Tree]:
        count = len(self.learners)
        shares = map_in_threads(lambda k: self.learners[k].fit(steps[k::count], train, validation), range(count), count)
        return [shares[output % count][output // count] for output in range(len(steps))]


def _mix(seed: int, item: int) -> int:
    """Derive a 64-bit seed."""
    value = (seed + (item + 1) * 0x9E3779B97F4A7C15) % 2**64
    return (value ^ value >> 31) * 0xD6E8FEB86659FD93 % 2**64
