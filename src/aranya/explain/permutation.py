"""How much a model's score falls when a column is shuffled."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state

from aranya.data.table import Matrix
from aranya.data.targets import read_groups, read_labels, read_values, read_weights
from aranya.explain.importance import Importances
from aranya.explain.models import Probe, column_of, ensemble_of, some_rows, with_column
from aranya.model.ensemble import Ensemble


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    n_repeats: int | None = None,
    oob: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    random_state: Any = None,
) -> Importances:
    """Shuffle each column in turn, `n_repeats` times (5 by default), and return the falls in the score.

    The score is the model's own, or a scikit-learn scorer or its name. A ranker's needs `groups`. With `oob`,
    `X` and `y` are a forest's training rows, and each tree is scored on those it never saw, once by default.
    """
    probe, random = Probe(model, X, as_given=callable(scoring)), check_random_state(random_state)
    n_rows = probe.inputs.shape[0]
    if n_repeats is not None and n_repeats < 1:
        raise ValueError(f"n_repeats must be at least 1. Got {n_repeats!r} instead.")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError("scoring must be one scorer or its name.")
    scorer = (
        (lambda own, *data, **extras: own.score(*data, **extras)) if scoring is None else check_scoring(model, scoring)
    )
    y = (read_labels if is_classifier(model) else read_values)(y, n_rows, several=True)
    y = y[:, 0] if y.shape[1] == 1 else y
    extras = {"sample_weight": read_weights(sample_weight, n_rows)}
    extras["groups"] = None if groups is None else read_groups(groups, n_rows)
    offset = np.full(n_rows, offset) if np.isscalar(offset) else offset
    offset = None if offset is None else read_values(offset, n_rows, "offset", several=True)

    def falls_on(own: Any, rows: np.ndarray, repeats: int) -> np.ndarray:
        rows = rows[some_rows(len(rows), max_rows, random)]
        truth, given = y[rows], {name: values[rows] for name, values in extras.items() if values is not None}
        scored = own if offset is None else _with_offset(own, offset[rows])
        return score_falls(
            own, lambda inputs: scorer(scored, probe.table(inputs), truth, **given), probe.inputs[rows], repeats, random
        )

    if oob:
        trees = _trees_and_unseen_rows(probe.model, n_rows, extras["sample_weight"])
        falls = np.hstack([falls_on(tree, rows, n_repeats or 1) for tree, rows in trees])
    else:
        falls = falls_on(probe.model, np.arange(n_rows), n_repeats or 5)
    own_score = "accuracy" if is_classifier(model) else "R²" if is_regressor(model) else "NDCG@10"
    name = own_score if scoring is None else scoring if isinstance(scoring, str) else "the score"
    return Importances(model.schema_.names, falls, f"Fall in {name} when shuffled" + " (out of bag)" * oob)


def _with_offset(model: Any, offset: np.ndarray) -> Any:
    """Return a copy that predicts with this offset, since scorers have no way to pass one."""
    if not hasattr(model, "offset_column"):
        raise ValueError(f"A {type(model).__name__} takes no offset.")
    bound = copy.copy(model)
    for name in filter(partial(hasattr, model), ("predict", "predict_proba", "decision_function")):
        method = getattr(model, name)
        setattr(bound, name, wraps(method)(lambda X, _=None, method=method: method(X, offset)))
    return bound


def score_falls(
    model: Any,
    score: Callable[[Matrix], float],
    inputs: Matrix,
    repeats: int,
    random: np.random.RandomState,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """Return a row per column and an entry per shuffle. Only `columns` that a split or a trend reads are shuffled."""
    inputs, columns = inputs.astype(np.float64), np.arange(inputs.shape[1]) if columns is None else columns
    if hasattr(model, "ensemble_"):
        splits = np.bincount(model.ensemble_.trees.feature, minlength=model.schema_.n_features)
        splits[[term.column for term in model.ensemble_.terms if term.gain]] += 1
        columns = columns[model.schema_.by_column(splits)[columns] > 0]
    falls, best = np.zeros((inputs.shape[1], repeats)), score(inputs)
    for column in columns:
        values = column_of(inputs, column)
        for repeat in range(repeats):
            falls[column, repeat] = best - score(with_column(inputs, column, random.permutation(values)))
        inputs = with_column(inputs, column, values)
    return falls


def _trees_and_unseen_rows(forest: Any, n_rows: int, weights: np.ndarray | None) -> Any:
    """Yield each tree as a forest of one, with the rows that it wasn't grown on."""
    if not hasattr(forest, "estimators_samples_"):
        raise ValueError(f"oob=True needs a forest or bagging, and a {type(forest).__name__} has no out-of-bag rows.")
    ensemble, found = ensemble_of(forest, "oob=True"), False
    if any(sampling["n_rows"] != n_rows for _, sampling in forest.samplings_):
        raise ValueError(
            f"oob=True needs the training rows in their order, but X has another number of rows: {n_rows}."
        )
    for index, sample in enumerate(forest.estimators_samples_):
        unseen = np.bincount(sample, minlength=n_rows) == 0
        rows = np.flatnonzero(unseen if weights is None else unseen & (weights > 0))
        if len(rows) > 1:
            tree, found = copy.copy(forest), True
            tree.ensemble_ = Ensemble.average(ensemble.trees.between(index, index + 1), ensemble.n_features)
            yield tree, rows
    if not found:
        raise ValueError("oob=True needs rows that the trees never saw, and there are none. Fit with bootstrap=True.")
