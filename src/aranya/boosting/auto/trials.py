"""Tries tree shapes on held-out rows, and gives each its share of the blend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.auto.recipe import PROBE_ROUNDS, PROBE_STOPPING, Plan, blend_shares
from aranya.boosting.backend import Scores
from aranya.boosting.loop import Job, Run, Runner
from aranya.boosting.metrics import Metrics, curves_of
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stager
from aranya.data.schema import Schema
from aranya.holdout.division import Split
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble

_GREEDY_CANDIDATES, _GREEDY_STEPS = 16, 12
_LEAST_SHARE = 0.1  # that is worth a fit on all rows


@dataclass(frozen=True, eq=False)
class Trial:
    shape: Shape  # for the fit on all rows, like the next
    rounds: int
    runs: Sequence[Run]  # one for each stage
    share: float = 1.0

    @property
    def loss(self) -> float:
        return float(np.mean([run.validation_curve.min() for run in self.runs]))

    @property
    def held_out_raw(self) -> np.ndarray:
        return np.concatenate([run.validation_raw for run in self.runs if run.validation_raw is not None], axis=1)


class Arena:
    """The sets of held-out rows on which shapes compete. With no splits, it has one stage that fits every row."""

    def __init__(self, runner: Runner, stager: Stager, splits: Sequence[Split], plan: Plan, settings: Settings) -> None:
        self.runner, self.stager, self.splits, self.plan, self.settings = runner, stager, splits, plan, settings
        self.stages, self.refits = stager.stages(splits), bool(splits) and settings.refit is not False

    def try_shapes(self, shapes: Sequence[Shape], deadline: float = np.inf) -> list[Trial]:
        plan, stages = self.plan, self.stages
        done = stages[0].first_round if self.settings.n_estimators else 0
        jobs = [
            Job(
                self.stager.with_features(stage, shape.derived_features),
                replace(shape, learning_rate=shape.learning_rate * plan.trial_rate_factor),
                plan.most_rounds(shape) - done,
            )
            for shape in shapes
            for stage in stages
        ]
        phase = "Finding the best round" if self.refits else "Boosting"
        flat = self.runner.run_all(phase, jobs, plan.stopping, deadline)
        runs = [flat[start : start + len(stages)] for start in range(0, len(flat), len(stages))]
        return [
            Trial(shape, round(np.mean([run.rounds for run in own]) * plan.round_growth), own)
            for shape, own in zip(shapes, runs, strict=True)
        ]

    def probe(self, shapes: Sequence[Shape], deadline: float = np.inf) -> list[Trial]:
        """Run quick boosters on the first stage."""
        jobs = [
            Job(self.stager.with_features(self.stages[0], own.derived_features), own, PROBE_ROUNDS) for own in shapes
        ]
        runs = self.runner.run_all("Looking for features", jobs, PROBE_STOPPING, deadline)
        return [Trial(shape, run.rounds, [run]) for shape, run in zip(shapes, runs, strict=True)]

    def judges(self, trial: Trial) -> float:
        """How many independent rows, queries or events a trial was judged by."""
        sets, loss = [own.held_out for own in self.stages[: len(trial.runs)] if own.held_out], self.stages[0].loss
        count = sum(loss.for_queries(rows.truth, rows.groups).total_weight(rows.truth, None) for rows in sets)
        return int(self.stages[0].rows.team.sum(round(count))) / self.plan.rows_a_judge

    def blend(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the trials that earn a share, the best first."""
        if len(trials) == 1:
            return list(trials)
        losses = np.array([trial.loss for trial in trials])
        shares = blend_shares(losses, self.judges(trials[0]), self.plan.loss_unit)
        if len(trials) > len(self.plan.shapes):  # among a few, it does no better
            shares = (shares + self._greedy_shares(trials, losses)) / 2
        shares[shares < min(_LEAST_SHARE, 0.6 / len(trials))] = 0
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return [replace(trials[index], share=float(shares[index] / shares.sum())) for index in order]

    def _greedy_shares(self, trials: Sequence[Trial], losses: np.ndarray) -> np.ndarray:
        """Add again and again whichever trial most helps the blend. That favours those whose errors differ."""
        sets, counts = [], np.zeros(len(trials))
        for number, stage in enumerate(self.stages):
            rows = stage.held_out
            assert rows is not None
            raws = [trial.runs[number].validation_raw for trial in trials]
            scores = Scores(rows.truth, rows.weight, np.zeros_like(raws[0]), rows.groups)
            metrics = Metrics(self.settings.scoring, stage.loss, stage.classes, scores, rows.team)
            sets.append((metrics.loss, scores, raws))

        def loss_with(index: int) -> float:
            return sum(
                metric(replace(own, raw=(own.raw + raws[index]) / (counts.sum() + 1))) for metric, own, raws in sets
            )

        for _ in range(_GREEDY_STEPS):
            best = min(losses.argsort(kind="stable")[:_GREEDY_CANDIDATES].tolist(), key=loss_with)
            counts[best] += 1
            for _, own, raws in sets:
                own.raw += raws[best]
        return counts / counts.sum()


def stop_blend(
    ensemble: Ensemble, schema: Schema, loss: Loss, problem: Problem, settings: Settings
) -> tuple[Ensemble, np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """End the blend at its best round on the user's validation rows. Also return its curves, and its raw scores."""
    rows = problem.held_out
    assert rows is not None
    scores = Scores(rows.truth, rows.weight, rows.start_scores(ensemble.baseline), rows.groups)
    features, metrics = (
        problem.derive(schema, rows),
        Metrics(settings.scoring, loss, problem.classes, scores, rows.team),
    )
    by_round: list[Mapping[str, float]] = []
    for raw in ensemble.staged_raw(features, settings.threads, rows.offset):
        scores.raw[:] = raw.T
        by_round.append(metrics.scores(scores))
    curve = np.array([metrics.loss_among(own) for own in by_round])
    ensemble = ensemble.first_rounds(int(np.argmin(curve)) + 1)
    return ensemble, curve, curves_of(by_round), ensemble.raw(features, settings.threads, rows.offset).T
