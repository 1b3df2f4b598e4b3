"""Runs histogram boosters, one or several at a time."""

import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.threads import map_in_threads
from aranya.training.boost import Booster, Metric, Scores, Stopping
from aranya.training.newton import ROWS_TO_SHARE_A_TREE, NewtonLearner, NewtonSettings
from aranya.training.recipe import Shape
from aranya.training.resume import Round, restore
from aranya.training.staging import Stage

_SEEDING = ("random_cuts", "max_leaf_nodes")


@dataclass(frozen=True, eq=False)
class Run:
    """One booster's result."""

    ensemble: Ensemble
    train_curve: np.ndarray
    validation_curve: np.ndarray
    validation_raw: np.ndarray | None  # at the last round kept


@dataclass(eq=False)
class Runner:
    """Runs boosters for one fit."""

    loss: Loss
    settings_of: Callable[[Shape], NewtonSettings]
    metric_of: Callable[[Loss, Scores], Metric]
    seed: int
    threads: int
    progress: Callable[[str, float], None]
    previous: Ensemble | None = None  # a model to add rounds to
    _cancelled: threading.Event = field(default_factory=threading.Event)

    def run_all(
        self, label: str, jobs: Sequence[tuple[Stage, Shape, int]], stopping: Stopping | None = None
    ) -> list[Run]:
        """Boost each shape on its stage for up to so many rounds."""
        rows = jobs[0][0].rows
        side_by_side = rows.team.size == 1 and len(rows) < ROWS_TO_SHARE_A_TREE
        done, checkpoints = [0.0] * len(jobs), [rows.team.next_checkpoint() for _ in jobs]
        unfinished = set(range(len(jobs)))

        def free_threads() -> int:
            return 1 if side_by_side and len(unfinished) > 1 else self.threads

        def run(index: int) -> Run:
            def report(share: float) -> None:
                done[index] = share
                self.progress(label, sum(done) / len(done))
                rows.team.report(label, sum(done) / len(done))

            result = self._run(*jobs[index], stopping, free_threads, report, checkpoints[index])
            unfinished.remove(index)
            return result

        # The slowest start first, so that the threads end together.
        order = np.argsort([-rounds * np.sqrt(shape.get("max_leaf_nodes") or 1) for _, shape, rounds in jobs]).tolist()
        runs = map_in_threads(run, order, self.threads if side_by_side else 1, self._cancelled.set)
        return [runs[order.index(index)] for index in range(len(jobs))]

    def _run(
        self,
        stage: Stage,
        shape: Shape,
        rounds: int,
        stopping: Stopping | None,
        free_threads: Callable[[], int],
        report: Callable[[float], None],
        checkpoint: list[Round],
    ) -> Run:
        rows, previous, threads = stage.rows, self.previous, free_threads()
        loss = self.loss.for_queries(rows.y, rows.groups)
        baseline = previous.baseline if previous else rows.best_constant(loss)
        train, validation = stage.scores(baseline, previous, threads)
        metric, first_round = (
            self.metric_of(self.loss, validation) if validation else None,
            previous.n_rounds if previous else 0,
        )
        booster = Booster(
            loss, self._learner(stage, shape, threads), train, validation, metric, first_round, threads, rows.team
        )
        restore(booster, checkpoint, stage)

        def after_round() -> bool:
            checkpoint.append(Round.latest_of(booster))
            done = len(checkpoint)
            # With early stopping the end is unknown, so the bar only nears it.
            report(max(done / rounds, done / (done + 6 * stopping.patience)) if stopping else done / rounds)
            if (free := free_threads()) > booster.threads:  # the other boosters have finished
                booster.learner, booster.threads = self._learner(stage, shape, free), free
            return self._cancelled.is_set()

        booster.run(rounds, stopping, after_round)
        trees = booster.members[: booster.best_rounds * loss.n_outputs]
        ensemble = Ensemble.of_rounds(trees, baseline, stage.data.n_features, loss.link, first_round)
        curves = np.array(booster.train_curve), np.array(booster.validation_curve)
        return Run(ensemble, *curves, booster.best_validation_raw)

    def _learner(self, stage: Stage, shape: Shape, threads: int) -> NewtonLearner:
        rows, settings, outputs = stage.rows, self.settings_of(shape), self.loss.n_outputs
        # Shapes draw apart, so that their errors differ.
        seed = self.seed + (zlib.crc32(repr([str(shape.get(name)) for name in _SEEDING]).encode()) << 32)
        return NewtonLearner(
            stage.data, rows.weight, stage.held_out_data, settings, seed, outputs, threads, rows.team, rows.ids
        )
