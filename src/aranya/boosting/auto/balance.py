"""Moves a model's level so that its predictions add up to what was observed."""

from dataclasses import replace

import numpy as np

from aranya.boosting.problem import Problem
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.losses import Leaves, LogLoss, Loss, Poisson, SoftmaxLoss, Tweedie
from aranya.model.ensemble import Ensemble
from aranya.model.links import log, softmax

_SOFTMAX_PASSES = 10


def balanced(ensemble: Ensemble, schema: Schema, problem: Problem, loss: Loss, threads: int) -> Ensemble:
    """Averaging raw scores under a curved link loses some of the total, and gamma and Tweedie fits never aim at it."""
    if not isinstance(loss, LogLoss | SoftmaxLoss | Tweedie) or not type(loss).__module__.startswith("aranya."):
        return ensemble
    rows = problem.rows
    raw = np.zeros((len(rows), ensemble.n_outputs))
    if len(rows):
        raw = ensemble.raw(problem.derive(schema, rows), threads, rows.offset)
    if isinstance(loss, SoftmaxLoss):
        shift = _class_shifts(raw, rows)
    elif isinstance(loss, LogLoss):
        shift = loss.line_search(rows.y, raw[:, 0], rows.as_one_leaf())
    else:
        shift = Poisson().baseline(rows.y, raw[:, 0], rows.as_one_leaf())
    return replace(ensemble, baseline=ensemble.baseline + shift)


def _class_shifts(raw: np.ndarray, rows: Rows) -> np.ndarray:
    """Scale each class's probabilities towards its total, again and again."""
    observed = Leaves(rows.y.astype(np.int32), raw.shape[1], rows.weight, rows.team).sum(np.ones(len(rows)))
    weight, shares = np.ones(len(rows)) if rows.weight is None else rows.weight, softmax(raw)
    factors = np.ones(raw.shape[1])
    for _ in range(_SOFTMAX_PASSES):
        expected = rows.team.sum(factors * (shares * (weight / (shares * factors).sum(axis=1))[:, None]).sum(axis=0))
        factors *= np.where(observed > 0, observed / expected, 1)
    return log(factors)
