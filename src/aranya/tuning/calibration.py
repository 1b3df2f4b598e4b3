"""Corrections to the final ensemble: its temperature, its intercept, and each known subject's intercept."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from aranya.boosting.assembly import Member
from aranya.boosting.intercepts import shrunken_intercepts
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.groups import GroupIndex
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.losses import Leaves, LogLoss, Loss, Poisson, SoftmaxLoss, Tweedie
from aranya.model.ensemble import Ensemble
from aranya.model.links import log, softmax
from aranya.model.terms import GroupIntercept
from aranya.tuning import constants
from aranya.tuning.trials import Search


def has_temperature(search: Search) -> bool:
    """Whether the validation rows can tell how bold a classifier should be.

    Rows that are unlike the training rows make every trial look too bold, for want of what the final fit will learn.
    """
    settings = search.settings
    problem = search.problem
    if type(problem.loss) not in (LogLoss, SoftmaxLoss) or problem.rows.offset is not None:
        return False
    is_free = settings.is_search and "learning_rate" not in settings.hyperparameters
    return is_free and bool(search.validation.splits) and not search.validation.is_unlike_training


def temperature_factor(search: Search, rows: Rows, raw: np.ndarray) -> float:
    """Return what to multiply a classifier's raw scores by, given its out-of-fold ones with a row per output.

    The best factor is drawn towards 1, the more so the less evidence there is.
    """
    loss = search.problem.loss
    validation = search.validation
    scores = raw[0] if len(raw) == 1 else raw

    def mean_loss(factor: float) -> float:
        return float(rows.as_one_leaf().mean(loss.value(rows.y, factor * scores))[0])

    bounds = (1 / constants.MAX_TEMPERATURE, constants.MAX_TEMPERATURE)
    best = minimize_scalar(mean_loss, bounds=bounds, method="bounded", options={"xatol": 0.02})
    effective_rows = rows.total_rows / (constants.CORRELATED_ROWS if validation.is_correlated else 1)
    evidence = max(2 * (mean_loss(1.0) - float(best.fun)) * effective_rows, constants.TEMPERATURE_EVIDENCE)
    return round(float(best.x) ** (1 - constants.TEMPERATURE_EVIDENCE / evidence), 2)


def adds_up_already(members: Sequence[Member]) -> bool:
    """Whether to spare a large table the correction: the steps of one unscaled booster of classes aim at the total."""
    fold = members[0].fold
    is_plain = len(members) == 1 and members[0].spec.share == 1 and isinstance(fold.loss, LogLoss | SoftmaxLoss)
    return is_plain and fold.rows.total_rows > constants.MAX_TRIAL_ROWS


def with_corrected_intercept(
    problem: Problem, settings: Settings, schema: Schema, ensemble: Ensemble, loss: Loss
) -> Ensemble:
    """Make the predictions for the training rows add up to their targets.

    Averaging raw scores under a curved link loses some of the total, and gamma and Tweedie fits never aim at it.
    """
    if not isinstance(loss, LogLoss | SoftmaxLoss | Tweedie) or not type(loss).__module__.startswith("aranya."):
        return ensemble
    rows = problem.rows
    raw = problem.raw_scores(schema, ensemble, rows, settings.shared_params.threads)
    if isinstance(loss, SoftmaxLoss):
        shift = _class_shifts(raw, rows)
    elif isinstance(loss, LogLoss):
        shift = loss.line_search(rows.y, raw[:, 0], rows.as_one_leaf())
    else:
        shift = Poisson().baseline(rows.y, raw[:, 0], rows.as_one_leaf())
    return replace(ensemble, baseline=ensemble.baseline + shift)


def with_subject_intercepts(
    problem: Problem, settings: Settings, schema: Schema, ensemble: Ensemble, loss: Loss
) -> Ensemble:
    """Give back to known subjects what validation on new ones kept the trees from learning about them."""
    subject = problem.strategy.subject if problem.strategy else None
    monotone = settings.shared_params.monotone
    if subject is None or problem.task.is_censored or (monotone and monotone[subject]):
        return ensemble
    rows = problem.rows
    index = GroupIndex.of(rows, [subject])
    subjects = Leaves(index.find(rows.features).astype(np.int32), len(index) + 1, rows.weight, rows.communicator)
    raw = np.ascontiguousarray(problem.raw_scores(schema, ensemble, rows, settings.shared_params.threads).T)
    terms = [
        GroupIntercept(subject, index.columns, index.keys, values, None, output, gain)
        for output, (values, gain) in enumerate(shrunken_intercepts(loss, rows.truth, raw, subjects))
        if values.any()
    ]
    return replace(ensemble, terms=(*ensemble.terms, *terms))


def _class_shifts(raw: np.ndarray, rows: Rows) -> np.ndarray:
    """Scale each class's probabilities towards its total, again and again."""
    observed = Leaves(rows.y.astype(np.int32), raw.shape[1], rows.weight, rows.communicator).sum(np.ones(len(rows)))
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    probabilities = softmax(raw)
    factors = np.ones(raw.shape[1])
    for _ in range(constants.INTERCEPT_PASSES):
        row_factors = weight / (probabilities * factors).sum(axis=1)
        expected = rows.communicator.sum(factors * (probabilities * row_factors[:, None]).sum(axis=0))
        factors *= np.where(observed > 0, observed / expected, 1)
    return log(factors)
