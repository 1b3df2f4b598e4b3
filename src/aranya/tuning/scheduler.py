"""Runs the boosters of one fit: side by side on threads, shared among a cluster's workers, and under its callbacks."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from aranya.boosting.assembly import Member
from aranya.boosting.booster import Booster, train_booster
from aranya.boosting.callbacks import Callback, Progress, Round
from aranya.boosting.cpu import ROWS_TO_SHARE_A_TREE
from aranya.boosting.devices import boosters_on_gpu_at_once
from aranya.boosting.fold import Fold
from aranya.boosting.refit import Splits
from aranya.boosting.settings import MemberSpec
from aranya.data.communicator import Communicator
from aranya.data.rows import Rows
from aranya.threads import map_in_threads
from aranya.tuning import constants


class Job(NamedTuple):
    spec: MemberSpec
    fold: Fold
    splits: Splits | None = None  # for its first rounds


class StoppedError(Exception):
    """A callback has ended the fit. This carries the booster that had done best."""

    def __init__(self, best: Member) -> None:
        self.best = best


class Scheduler:
    """Each of `workers` has all the rows, and trains its share of the boosters."""

    def __init__(self, threads: int, callbacks: Sequence[Callback], workers: Communicator) -> None:
        self._threads = threads
        self._callbacks = callbacks
        self._workers = workers
        self._numbers = count()
        self._cancelled = threading.Event()
        self._best: Member | None = None  # kept, with its copy of the table, only if a callback may stop the fit

    def at_once(self, rows: Rows) -> int:
        """Return how many boosters run side by side."""
        return self._threads if rows.communicator.size == 1 and len(rows) < ROWS_TO_SHARE_A_TREE else 1

    def train_all(self, phase: str, jobs: Sequence[Job], deadline: float = math.inf) -> list[Booster]:
        """Return a booster for each job. Each gets at least one round, whatever the deadline."""
        rows = jobs[0].fold.rows
        has_spare_threads = rows.communicator.size == 1 and len(rows) < self._threads * ROWS_TO_SHARE_A_TREE / 2
        side_by_side = self.at_once(rows) > 1 or (has_spare_threads and deadline == math.inf)
        at_once = self._threads if side_by_side else 1
        if jobs[0].spec.params.device == "cuda" and deadline == math.inf:
            at_once = boosters_on_gpu_at_once([job.fold for job in jobs])
            side_by_side = at_once > 1
        # The slowest start first, so that the threads end together. Under a deadline, those that matter most do.
        costs = [_cost(job.spec) for job in jobs]
        order = sorted(range(len(jobs)), key=lambda index: -costs[index] if deadline == math.inf else index)
        order = self._share_of_this_worker(order, costs)
        numbers = [next(self._numbers) for _ in jobs]
        batch = _Batch(phase, self._callbacks, self._cancelled, self._threads, side_by_side, list(order))
        batch.done = dict.fromkeys(order, 0.0)

        def train(index: int) -> Booster | None:
            if self._cancelled.is_set():
                return None
            spec, fold, splits = jobs[index]
            relay = _Relay(batch, index, numbers[index])
            params = replace(spec.params, threads=relay.free_threads(), deadline=deadline)
            booster = train_booster(fold, params, [relay], splits)
            batch.unfinished.remove(index)
            return booster

        boosters = map_in_threads(train, order, at_once, self._cancelled.set)
        by_index = dict(chain(*self._workers.gather(list(zip(order, boosters, strict=True)))))
        members = [
            Member(job.spec, job.fold, booster) for index, job in enumerate(jobs) if (booster := by_index[index])
        ]
        if any(callback.may_stop for callback in self._callbacks):
            so_far = [self._best, *members] if self._best else members
            self._best = min(so_far, key=lambda member: member.booster.validation_curve.min(initial=np.inf))
            if self._cancelled.is_set():
                raise StoppedError(self._best)
        return [member.booster for member in members]

    def _share_of_this_worker(self, order: list[int], costs: list[float]) -> list[int]:
        """Give each job in turn to the worker with the least so far."""
        loads = [0.0] * self._workers.size
        share = []
        for index in order:
            worker = loads.index(min(loads))
            loads[worker] += costs[index]
            if worker == self._workers.rank:
                share.append(index)
        return share


@dataclass(eq=False)
class _Batch:
    """The boosters of one call of `train_all`, by their indices."""

    phase: str
    callbacks: Sequence[Callback]
    cancelled: threading.Event
    threads: int
    side_by_side: bool
    unfinished: list[int]
    done: dict[int, float] = field(default_factory=dict)


class _Relay(Callback):
    """Passes one booster's rounds on to the fit's callbacks, with its phase and number."""

    def __init__(self, batch: _Batch, index: int, number: int) -> None:
        self._batch = batch
        self._index = index
        self._number = number
        self.needs_every_round = any(callback.needs_every_round for callback in batch.callbacks)

    def earlier_rounds(self, booster: int) -> Sequence[Round]:
        return [earlier for callback in self._batch.callbacks for earlier in callback.earlier_rounds(self._number)]

    def after_round(self, latest: Round, progress: Progress) -> bool:
        batch = self._batch
        batch.done[self._index] = progress.done
        done = sum(batch.done.values()) / len(batch.done)
        progress = replace(progress, phase=batch.phase, booster=self._number, done=done)
        for callback in batch.callbacks:
            if callback.after_round(latest, progress):
                batch.cancelled.set()
        return batch.cancelled.is_set()

    def free_threads(self) -> int:
        """Share the threads evenly, with the odd ones for the first. There are more as other boosters finish."""
        batch = self._batch
        if not batch.side_by_side:
            return batch.threads
        unfinished = batch.unfinished.copy()
        each, odd = divmod(batch.threads, len(unfinished))
        return max(1, each + (unfinished.index(self._index) < odd))


def rounds_of_work(spec: MemberSpec) -> float:
    """Return how many grown rounds take as long as all of a member's."""
    return spec.params.n_estimators - (1 - constants.REFIT_COST) * spec.refitted_rounds


def _cost(spec: MemberSpec) -> float:
    """Guess a booster's time, against that of others. Trees that see few features take more rounds to stop."""
    params = spec.params
    seen = params.max_features if params.early_stopping and isinstance(params.max_features, float) else 1.0
    return rounds_of_work(spec) * math.sqrt(params.max_leaf_nodes or 1) / seen
