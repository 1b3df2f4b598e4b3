"""`fit(eval_sets=)`: more tables to score after each round of the fitted model. They steer nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.boosting.backend import Scores
from aranya.boosting.booster import curves_of
from aranya.boosting.metrics import Metrics
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.communicator import SINGLE_WORKER
from aranya.data.dataset import Dataset, warn_if_reordered
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import (
    match_classes,
    read_groups,
    read_labels,
    read_offset,
    read_outcomes,
    read_values,
    read_weights,
)
from aranya.estimators.boosted_problem import require_groups
from aranya.losses.several import SeveralTargets
from aranya.model.links import LINKS
from aranya.model.model import Model

_PARTS = ("X", "y", "sample_weight", "offset", "groups", "event")


@dataclass(frozen=True, eq=False)
class EvalSet:
    X: Any
    offset: np.ndarray | None
    order: np.ndarray  # which puts each query's rows together
    scores: Scores  # in that order, with room for the raw scores
    metrics: Metrics


def read_eval_sets(given: Any, problem: Problem, settings: Settings, targets: tuple[str, ...]) -> dict[str, EvalSet]:
    """Check the sets before the fit, so that a mistake in one costs no time. `targets` are the fit's names."""
    if isinstance(given, list | tuple):
        given = {f"valid_{place}": entry for place, entry in enumerate(given)}
    if not isinstance(given, Mapping):
        raise TypeError("eval_sets must be a list of (X, y), or a dict of those by name.")
    sets = {}
    for name, entry in given.items():
        parts = dict(zip(_PARTS, entry, strict=False)) if isinstance(entry, list | tuple) and len(entry) < 4 else entry
        if not (isinstance(parts, Mapping) and {"X", "y"} <= set(parts) <= set(_PARTS)):
            raise TypeError(
                f"The set {name!r} of eval_sets must be (X, y), (X, y, sample_weight), or a dict with X and y and any "
                f"of {', '.join(_PARTS[2:])}."
            )
        try:
            sets[str(name)] = _read(parts, problem, settings, targets)
        except ValueError as error:
            raise ValueError(f"In the set {name!r} of eval_sets: {error}") from error
    return sets


def _read(parts: Mapping[str, Any], problem: Problem, settings: Settings, targets: tuple[str, ...]) -> EvalSet:
    warn_if_reordered(parts)
    X, y, weight, offset, groups, event = map(parts.get, _PARTS)
    n_rows = Dataset.of({"X": X}).encode(problem.schema, "the model").shape[0]
    loss = problem.loss.scaled_for(problem.rows) if isinstance(problem.loss, SeveralTargets) else problem.loss
    require_groups(problem.task, groups, "groups")
    if (offset is None) != (problem.rows.offset is None):
        raise ValueError("Give an offset both to fit and to each set, or to neither.")

    y = in_fitted_order(y, targets)
    if problem.task.is_censored:
        truth = read_outcomes(y, event, n_rows)
    elif problem.classes is not None:
        truth = match_classes(read_labels(y, n_rows), problem.classes, "y")
    else:
        truth = read_values(y, n_rows, several=problem.rows.truth.ndim > 1)
        if truth.shape[1:] != problem.rows.truth.shape[1:]:
            raise ValueError("y must have as many columns as in the fit.")
    loss.check(truth)
    queries = np.zeros(n_rows, np.intp) if groups is None else read_groups(groups, n_rows)
    order = queries.argsort(kind="stable")
    weight = read_weights(weight, n_rows)
    raw = np.empty((loss.n_outputs, n_rows))
    scores = Scores(truth[order], None if weight is None else weight[order], raw, queries[order])
    metrics = Metrics(settings.shared_params.scoring, loss, problem.classes, scores, SINGLE_WORKER)
    return EvalSet(X, None if offset is None else read_offset(offset, n_rows, loss.n_outputs), order, scores, metrics)


def with_eval_scores(model: Model, sets: Mapping[str, EvalSet], link: str, n_jobs: int | None) -> Model:
    """Note each set's curve of each metric. `link` is the loss's."""
    curves = {}
    for name, rows in sets.items():
        by_round: list[Mapping[str, float]] = []
        for raw in model.staged_raw(rows.X, rows.offset, n_jobs):
            for_loss = raw if model.link == link else LINKS[model.link](raw)  # a forecast may have a link of its own
            rows.scores.raw[:] = for_loss[rows.order].T
            by_round.append(rows.metrics.scores(rows.scores))
        curves[name] = curves_of(by_round)
    return model.noting(eval_scores=curves or None)
