"""Runs histogram boosters, one or several at a time, and blends their ensembles."""

import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree
from aranya.threads import map_in_threads
from aranya.training.boost import Booster, Metric, Scores, Stopping
from aranya.training.newton import NewtonLearner, NewtonSettings
from aranya.training.recipe import Shape
from aranya.training.resume import Round, replay
from aranya.training.staging import Stage

_SEEDING = ("random_cuts", "max_leaf_nodes")
_ROWS_TO_SHARE_A_TREE = 100_000  # under this, threads do better with a booster each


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
    metric_of: Callable[[Scores], Metric]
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
        side_by_side = len(jobs) > 1 and rows.team.size == 1 and len(rows) < _ROWS_TO_SHARE_A_TREE
        done, checkpoints = [0.0] * len(jobs), [rows.team.next_checkpoint() for _ in jobs]

        def run(index: int) -> Run:
            def report(share: float) -> None:
                done[index] = share
                self.progress(label, sum(done) / len(done))
                rows.team.report(label, sum(done) / len(done))

            return self._run(*jobs[index], stopping, 1 if side_by_side else self.threads, report, checkpoints[index])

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
        threads: int,
        report: Callable[[float], None],
        checkpoint: list[Round],
    ) -> Run:
        rows, held_out, previous = stage.rows, stage.held_out, self.previous
        loss = self.loss.for_queries(rows.y, rows.groups)
        if previous:
            baseline = previous.baseline
        else:
            offset = rows.start_scores(np.zeros(loss.n_outputs))
            offset = offset[0] if len(offset) == 1 else offset
            baseline = np.array(loss.baseline(rows.y, offset, rows.as_one_leaf()), np.float64, ndmin=1)
            del offset
        train, validation = stage.scores(baseline, previous, threads)
        # Shapes draw apart, so that their errors differ.
        seed = self.seed + (zlib.crc32(repr([str(shape.get(name)) for name in _SEEDING]).encode()) << 32)
        learner = NewtonLearner(
            stage.data, rows.weight, stage.held_out_data, self.settings_of(shape), seed, threads, rows.team, rows.ids
        )
        first_round = previous.n_rounds if previous else 0
        metric = self.metric_of(validation) if validation and held_out is not None else None
        best_raw, best_rounds = None, checkpoint[-1].best_rounds if checkpoint else 0
        replay(checkpoint, stage.data, train.raw, threads)
        if validation and stage.held_out_data:
            replay(checkpoint[:best_rounds], stage.held_out_data, validation.raw, threads)
            best_raw = validation.raw.copy()
            replay(checkpoint[best_rounds:], stage.held_out_data, validation.raw, threads)
        booster: Booster[Tree] = Booster(loss, learner, train, validation, metric, first_round, threads, rows.team)
        booster.best_rounds = best_rounds
        for earlier in checkpoint:
            booster.members += earlier.trees
            booster.train_curve.append(earlier.train_loss)
            booster.validation_curve += earlier.validation_loss

        def after_round() -> bool:
            done = len(booster.train_curve)
            if validation and best_raw is not None and booster.best_rounds == done:
                best_raw[:] = validation.raw
            trees = booster.members[-loss.n_outputs :]
            checkpoint.append(Round(trees, booster.train_curve[-1], booster.validation_curve[-1:], booster.best_rounds))
            # With early stopping the end is unknown, so the bar only nears it.
            report(max(done / rounds, done / (done + 6 * stopping.patience)) if stopping else done / rounds)
            return self._cancelled.is_set()

        booster.run(rounds, stopping, after_round)
        trees = booster.members[: booster.best_rounds * loss.n_outputs]
        numbers, outputs = np.divmod(np.arange(len(trees), dtype=np.int32), loss.n_outputs)
        n_features = len(stage.data.bins.code_counts)
        ensemble = Ensemble(
            TreeStack.of(trees), np.ones(len(trees)), outputs, numbers + first_round, baseline, n_features, loss.link
        )
        return Run(ensemble, np.array(booster.train_curve), np.array(booster.validation_curve), best_raw)


def blend(ensembles: Sequence[Ensemble], shares: Sequence[float]) -> Ensemble:
    """Return the weighted mean of the raw scores as one sum of trees, in the first ensemble's rounds."""
    if len(ensembles) == 1:
        return ensembles[0]
    n_rounds = ensembles[0].n_rounds
    parts = [
        replace(part, weights=part.weights * share, rounds=part.rounds.astype(np.int64) * n_rounds // part.n_rounds)
        for part, share in zip(ensembles, shares, strict=True)
    ]
    joined = Ensemble.concatenate(parts)
    order = joined.rounds.argsort(kind="stable")
    return replace(
        joined,
        trees=joined.trees.take(order),
        weights=joined.weights[order],
        outputs=joined.outputs[order],
        rounds=joined.rounds[order].astype(np.int32),
        baseline=np.sum([share * part.baseline for part, share in zip(ensembles, shares, strict=True)], axis=0),
    )
