"""The boosting loop, and running several histogram boosters through it at a time."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from aranya.boosting import clock
from aranya.boosting.backend import Backend
from aranya.boosting.callbacks import Callback, Progress, Round
from aranya.boosting.cpu import ROWS_TO_SHARE_A_TREE
from aranya.boosting.devices import make_backend
from aranya.boosting.metrics import curves_of
from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stage
from aranya.data.rows import Rows
from aranya.data.team import ALONE, Team
from aranya.growth.stopping import Stopping, Watch
from aranya.model.ensemble import Ensemble
from aranya.threads import map_in_threads


def boost(backend: Backend, numbers: range, watch: Watch) -> Iterator[Round]:
    """Yield each of these rounds, until the validation loss has stalled."""
    backend.differentiate()
    for number in numbers:
        latest = Round(backend.grow(number), backend.differentiate(), backend.evaluate(), backend.latest_scores())
        watch.add(latest.validation_loss)
        yield latest
        if watch.has_stalled:
            return


class Job(NamedTuple):
    stage: Stage
    shape: Shape
    rounds: int  # at most

    def effort(self, stops_early: bool) -> float:
        """A guess at its time, against that of the others. Trees that see few features take more rounds to stop."""
        seen = self.shape.max_features if stops_early and isinstance(self.shape.max_features, float) else 1.0
        return self.rounds * math.sqrt(self.shape.max_leaf_nodes or 1) / seen


@dataclass(frozen=True, eq=False)
class Run:
    """One booster's result."""

    ensemble: Ensemble
    rounds: int  # that were added and kept
    train_curve: np.ndarray
    validation_curve: np.ndarray  # empty with no held-out rows
    score_curves: dict[str, np.ndarray]
    validation_raw: np.ndarray | None  # at the last round kept
    seconds: float
    was_cut: bool  # by the deadline


class StoppedError(Exception):
    """A callback has ended the fit. This carries the booster that had done best."""

    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run = job, run


class Runner:
    """Runs the boosters of one fit."""

    def __init__(self, settings: Settings, callbacks: Sequence[Callback] = (), crew: Team = ALONE) -> None:
        self._settings, self._callbacks, self._crew = settings, callbacks, crew
        self._numbers, self._cancelled = count(), threading.Event()
        self._best: tuple[Job, Run] | None = None  # kept, with its copy of the table, only if a callback may stop

    def at_once(self, rows: Rows) -> int:
        """How many boosters run side by side."""
        return self._settings.threads if rows.team.size == 1 and len(rows) < ROWS_TO_SHARE_A_TREE else 1

    def run_all(
        self, phase: str, jobs: Sequence[Job], stopping: Stopping | None = None, deadline: float = np.inf
    ) -> list[Run]:
        """Each gets at least one round, whatever the deadline."""
        threads, rows = self._settings.threads, jobs[0].stage.rows
        has_threads_to_spare = rows.team.size == 1 and len(rows) < threads * ROWS_TO_SHARE_A_TREE / 2
        side_by_side = self.at_once(rows) > 1 or (has_threads_to_spare and deadline == np.inf)
        # The slowest start first, so that the threads end together. Under a deadline, those that matter most do.
        efforts = [job.effort(stopping is not None) for job in jobs]
        order = sorted(range(len(jobs)), key=lambda index: -efforts[index] if deadline == np.inf else index)
        order = self._own_share(order, efforts)
        numbers, done, unfinished = [next(self._numbers) for _ in jobs], dict.fromkeys(order, 0.0), list(order)

        def free_threads(index: int) -> int:
            return _threads_for(index, unfinished.copy(), threads) if side_by_side else threads

        def run(index: int) -> Run | None:
            if self._cancelled.is_set():
                return None

            def report(latest: Round, rounds: int) -> None:
                # With early stopping the end is unknown, so the share done only nears it.
                done[index] = rounds / min(jobs[index].rounds, rounds + 6 * stopping.patience if stopping else np.inf)
                number, share = jobs[index].stage.first_round + rounds, sum(done.values()) / len(done)
                progress = Progress(phase, numbers[index], number, *latest[1:], share)
                for callback in self._callbacks:
                    if callback.after_round(latest, progress):
                        self._cancelled.set()

            earlier = [own for callback in self._callbacks for own in callback.earlier_rounds(numbers[index])]
            result = self._run(jobs[index], stopping, earlier, partial(free_threads, index), report, deadline)
            unfinished.remove(index)
            return result

        runs = map_in_threads(run, order, threads if side_by_side else 1, self._cancelled.set)
        by_index = dict(chain(*self._crew.gather(list(zip(order, runs, strict=True)))))
        ran = [(job, own) for index, job in enumerate(jobs) if (own := by_index[index])]
        if any(callback.may_stop for callback in self._callbacks):
            self._best = min(
                [*filter(None, [self._best]), *ran], key=lambda own: own[1].validation_curve.min(initial=np.inf)
            )
            if self._cancelled.is_set():
                raise StoppedError(*self._best)
        return [own for _, own in ran]

    def _own_share(self, order: list[int], efforts: list[float]) -> list[int]:
        """Give each job in turn to the worker with the least so far, and return this worker's."""
        loads, own = [0.0] * self._crew.size, []
        for index in order:
            worker = loads.index(min(loads))
            loads[worker] += efforts[index]
            own += [index] * (worker == self._crew.rank)
        return own

    def _run(
        self,
        job: Job,
        stopping: Stopping | None,
        rounds: list[Round],
        free_threads: Callable[[], int],
        report: Callable[[Round, int], None],
        deadline: float,
    ) -> Run:
        started, was_cut = clock.now(), False
        stage, backend = job.stage, make_backend(job.stage, job.shape, self._settings, free_threads())
        first, watch = stage.first_round, Watch(stopping, (own.validation_loss for own in rounds))
        backend.add([tree for own in rounds[: watch.best_rounds] for tree in own.members])
        backend.mark_best()
        backend.add([tree for own in rounds[watch.best_rounds :] for tree in own.members])
        for latest in (
            () if watch.has_stalled else boost(backend, range(first + len(rounds), first + job.rounds), watch)
        ):
            rounds.append(latest)
            if watch.best_rounds == len(rounds):
                backend.mark_best()
            report(latest, len(rounds))
            if self._cancelled.is_set() or (was_cut := clock.now() > deadline):
                break
            backend.use_threads(free_threads())  # more, once the other boosters have finished
        trees = [tree for own in rounds[: watch.best_rounds] for tree in own.members]
        ensemble = Ensemble.of_rounds(trees, backend.baseline, stage.data.n_features, stage.loss.link, first)
        best_raw = backend.best_held_out_scores()
        curves = np.array([own.train_loss for own in rounds]), np.array([] if best_raw is None else watch.curve)
        scores = curves_of([own.scores for own in rounds])
        return Run(ensemble, watch.best_rounds, *curves, scores, best_raw, clock.now() - started, was_cut)


def _threads_for(index: int, unfinished: list[int], threads: int) -> int:
    """Share the threads evenly, with the odd ones for the first."""
    return max(1, threads // len(unfinished) + (unfinished.index(index) < threads % len(unfinished)))
