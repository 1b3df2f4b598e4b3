"""HistGradientBoosting's fit: one booster with scikit-learn's early stopping, which keeps every round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.boosting.assembly import Member, build_model, join_members
from aranya.boosting.backend import Scores
from aranya.boosting.booster import train_booster
from aranya.boosting.callbacks import Callback, Progress, Round
from aranya.boosting.fold import Fold
from aranya.boosting.fold_builder import FoldBuilder
from aranya.boosting.metrics import Metrics
from aranya.boosting.plain import plain_params
from aranya.boosting.preparation import has_rounds_to_add, plan_target_encoding, prepare
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.data.rows import Rows
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model

_SCORED_TRAINING_ROWS = 10_000


@dataclass(frozen=True)
class HistEarlyStopping:
    """Stop once none of the last `patience` rounds beats the round before them by more than the tolerance."""

    patience: int
    tolerance: float
    scoring: Any  # "loss", or a scorer or its name

    def has_stalled(self, losses: Sequence[float]) -> bool:
        if len(losses) <= self.patience:
            return False
        return not min(losses[-self.patience :]) < losses[-self.patience - 1] - self.tolerance


def fit_rounds(
    problem: Problem, settings: Settings, stopping: HistEarlyStopping | None, callbacks: Sequence[Callback]
) -> Model:
    """Fit up to `n_estimators` rounds. It stops by the validation rows, or by the training rows if there are none.

    With `stopping`, the history's `eval_scores` has the "score" of "train" and "validation", from round 0 on.
    """
    if problem.previous and not has_rounds_to_add(problem.previous, problem, settings):
        return problem.previous
    problem = prepare(problem if stopping else replace(problem, user_validation=None), settings)
    fold = FoldBuilder(problem, settings, plan_target_encoding(problem, settings)).whole()
    params = replace(plain_params(problem, settings), category_cost=0.0, few_levels=0)  # as in scikit-learn
    if stopping:
        sample = fold.rows.drawn(_SCORED_TRAINING_ROWS)
        if fold.validation_rows is None:
            fold = replace(fold, validation_rows=fold.rows.take(sample), validation_binned=fold.binned.take(sample))
        assert fold.validation_rows is not None
        params = replace(params, scoring={"score": stopping.scoring})
        losses = _losses(fold, fold.validation_rows, fold.init_model, stopping.scoring, params.threads)
        callbacks = [*callbacks, _StopWhenStalled(stopping, losses)]

    booster = train_booster(fold, params, callbacks)
    members = [Member(MemberSpec(params), fold, booster)]
    schema, ensemble = join_members(problem, members)
    scores = None
    if stopping:
        curves = {"train": losses}
        if problem.user_validation is not None:
            of_training = _losses(fold, fold.rows.take(sample), ensemble, stopping.scoring, params.threads)
            curves = {"train": of_training, "validation": losses}
        scores = {name: {"score": -np.array(curve)} for name, curve in curves.items()}
    if problem.user_validation is None:
        booster = replace(booster, validation_curve=np.empty(0), score_curves={})
    model = build_model(problem, settings, members, schema, ensemble, curves=booster, intervals=None, choices={})
    return model.noting(choices=None, eval_scores=scores)


def _losses(fold: Fold, rows: Rows, ensemble: Ensemble | None, scoring: Any, threads: int) -> list[float]:
    """Return the rows' negated score before any tree, and after each of the ensemble's rounds."""
    start = Scores(rows.truth, rows.weight, rows.start_scores(_baseline(fold, ensemble)))
    metrics = Metrics({"score": scoring}, fold.loss, fold.classes, start, rows.communicator)
    by_round = ensemble.staged_raw(rows.features, threads) if ensemble else ()
    return [metrics.loss(start), *(metrics.loss(replace(start, raw=np.ascontiguousarray(raw.T))) for raw in by_round)]


def _baseline(fold: Fold, ensemble: Ensemble | None) -> np.ndarray:
    return ensemble.baseline if ensemble else fold.loss.best_constant(fold.rows)


@dataclass(frozen=True)
class _StopWhenStalled(Callback):
    stopping: HistEarlyStopping
    losses: list[float]  # which it adds to

    may_stop = True

    def after_round(self, latest: Round, progress: Progress) -> bool:
        self.losses.append(latest.validation_loss)
        return self.stopping.has_stalled(self.losses)
