"""Tries tree shapes on held-out rows, and gives each its share of the blend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.auto.recipe import Plan, blend_shares
from aranya.boosting.backend import Scores
from aranya.boosting.loop import Job, Run, Runner
from aranya.boosting.metrics import metric_of
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stage
from aranya.data.schema import Schema
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Trial:
    shape: Shape
    runs: Sequence[Run]  # one for each stage
    share: float

    @property
    def best_rounds(self) -> float:
        return float(np.mean([run.rounds for run in self.runs]))

    @property
    def held_out_raw(self) -> np.ndarray:
        return np.concatenate([run.validation_raw for run in self.runs if run.validation_raw is not None], axis=1)


def try_shapes(runner: Runner, phase: str, plan: Plan, stages: Sequence[Stage], settings: Settings) -> list[Trial]:
    """Boost each shape on each stage. Return those that earn a share of the blend, the best first."""
    done = stages[0].first_round if settings.n_estimators else 0
    quicker = [replace(shape, learning_rate=shape.learning_rate * plan.trial_rate_factor) for shape in plan.shapes]
    jobs = [
        Job(stage, shape, rounds - done)
        for shape, rounds in zip(quicker, plan.max_rounds, strict=True)
        for stage in stages
    ]
    flat = runner.run_all(phase, jobs, plan.stopping)
    runs = [flat[start : start + len(stages)] for start in range(0, len(flat), len(stages))]
    shares = np.ones(1)
    if len(runs) > 1:
        judges = [stage.held_out for stage in stages if stage.held_out is not None]
        count = sum(stages[0].loss.for_queries(rows.y, rows.groups).total_weight(rows.y, None) for rows in judges)
        scores = np.array([np.mean([run.validation_curve.min() for run in own]) for own in runs])
        shares = blend_shares(scores, int(judges[0].team.sum(round(count))) / plan.rows_a_judge)
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    return [Trial(plan.shapes[index], runs[index], float(shares[index])) for index in order]


def stop_blend(
    ensemble: Ensemble, schema: Schema, loss: Loss, problem: Problem, settings: Settings
) -> tuple[Ensemble, np.ndarray, np.ndarray]:
    """End the blend at its best round on the user's validation rows. Also return its curve and its scores there."""
    rows, curve = problem.held_out, []
    assert rows is not None
    scores, features = (
        Scores(rows.y, rows.weight, rows.start_scores(ensemble.baseline), rows.groups),
        schema.derive(rows.features),
    )
    metric = metric_of(settings.scoring, loss, problem.classes, scores, rows.team)
    for raw in ensemble.staged_raw(features, settings.threads, rows.offset):
        scores.raw[:] = raw.T
        curve.append(metric(scores))
    ensemble = ensemble.first_rounds(int(np.argmin(curve)) + 1)
    return ensemble, np.array(curve), ensemble.raw(features, settings.threads, rows.offset).T
