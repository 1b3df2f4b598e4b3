"""How much a model's score falls when a column is shuffled."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import check_random_state

from aranya.data.table import column_of
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_groups, read_values, read_weights
from aranya.evaluation.metrics import pinball_loss
from aranya.explain.importance import Importances
from aranya.explain.models import WhatIf, ensemble_of, some_rows, with_column
from aranya.losses.ranking import ndcg_scorer
from aranya.losses.survival import concordance
from aranya.model.as_estimator import AsEstimator, AsZeroOrOne
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task, model_of
from aranya.model.terms import Offset, columns_read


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
    """Shuffle each column in turn, and return the falls in the score.

    Parameters
    ----------
    model : fitted estimator or Model
    X, y : table and array
        Best rows that the model hasn't seen.
    scoring : str or callable, optional
        A scikit-learn scorer. By default, the model's score, or for several quantiles their pinball loss.
    n_repeats : int, optional
        Shuffles of each column: 5 by default, or 1 with `oob`.
    oob : bool, default False
        Score each of a forest's trees on the rows that it never saw. `X` and `y` are then the training rows.
    sample_weight, groups, offset : arrays of shape (rows,), optional
        A ranker needs `groups`.
    max_rows : int, optional
        Use a sample of this many rows.
    random_state : int, optional
        Seeds the draws.

    Returns
    -------
    Importances

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.permutation_importance(model, X, y, random_state=0).to_dict()["pay"]
    0.0
    """
    source = model
    model = model_of(source)
    what_if = WhatIf(model, X, as_given=callable(scoring))
    random = check_random_state(random_state)
    n_rows = what_if.inputs.shape[0]
    if n_repeats is not None and n_repeats < 1:
        raise ValueError(f"n_repeats must be at least 1. Got {n_repeats!r} instead.")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError("scoring must be one scorer or its name.")
    scorer = _default_score if scoring is None else get_scorer(scoring)
    y = model.output.read_targets(in_fitted_order(y, model.history.targets), n_rows)
    y = y[:, 0] if y.shape[1] == 1 else y
    is_recoded = isinstance(scoring, str) and model.is_binary and not model.decision_rule.is_default
    if is_recoded:
        y = (y == model.classes[0][model.positive_class]).astype(np.intp)
    extras = {"sample_weight": read_weights(sample_weight, n_rows)}
    extras["groups"] = None if groups is None else read_groups(groups, n_rows)
    offset = np.full(n_rows, offset) if np.isscalar(offset) else offset
    offset = None if offset is None else read_values(offset, n_rows, "offset", several=True)

    def falls_on(part: Model, rows: np.ndarray, repeats: int) -> np.ndarray:
        """Return a row per column and an entry per shuffle."""
        rows = rows[some_rows(len(rows), max_rows, random)]
        truth = y[rows]
        given = {name: values[rows] for name, values in extras.items() if values is not None}
        # A function of the user's gets their own estimator, where that can stand for the model.
        is_as_given = callable(scoring) and offset is None and part is model and not isinstance(source, Model)
        scored = source if is_as_given else AsEstimator(part, None if offset is None else offset[rows])
        scored = AsZeroOrOne(scored) if is_recoded else scored
        inputs = what_if.inputs[rows].astype(np.float64)
        best = scorer(scored, what_if.table(inputs), truth, **given)
        falls = np.zeros((inputs.shape[1], repeats))
        for column in used_columns(part, np.arange(inputs.shape[1])):
            cells = column_of(inputs, column)
            for repeat in range(repeats):
                shuffled = with_column(inputs, column, random.permutation(cells))
                falls[column, repeat] = best - scorer(scored, what_if.table(shuffled), truth, **given)
            inputs = with_column(inputs, column, cells)
        return falls

    if oob:
        trees = _trees_and_unseen_rows(what_if.model, n_rows, extras["sample_weight"])
        falls = np.hstack([falls_on(tree, rows, n_repeats or 1) for tree, rows in trees])
    else:
        falls = falls_on(what_if.model, np.arange(n_rows), n_repeats or 5)
    return Importances(model.schema.names, falls, _title(model, scoring) + " (out of bag)" * oob)


def _title(model: Model, scoring: Any) -> str:
    if scoring is not None:
        return f"Fall in {scoring if isinstance(scoring, str) else 'the score'} when shuffled"
    if len(model.quantiles) > 1:
        return "Rise in pinball loss when shuffled"
    return f"Fall in {model.output.default_metric} when shuffled"


def _default_score(scored: AsEstimator, X: Any, y: np.ndarray, sample_weight: Any = None, groups: Any = None) -> float:
    model = scored.model
    if model.task.is_censored:
        return concordance(y, scored.predict(X), sample_weight)
    if model.task is Task.ranking:
        if groups is None:
            raise ValueError("Ranking needs groups=, with each row's query.")
        return ndcg_scorer(y, groups, sample_weight)(scored.predict(X))
    if len(model.quantiles) > 1:
        return -pinball_loss(list(model.quantiles), y, scored.predict(X), sample_weight)
    return scored.score(X, y, sample_weight)


def used_columns(model: Model, columns: np.ndarray) -> np.ndarray:
    """Keep those that a split or a trend reads."""
    if (ensemble := model.tree_sum) is None:
        return columns
    splits = np.bincount(ensemble.trees.feature, minlength=model.schema.n_features)
    splits[[column for term in ensemble.terms if not isinstance(term, Offset) for column in columns_read(term)]] += 1
    return columns[model.schema.by_column(splits)[columns] > 0]


def _trees_and_unseen_rows(
    forest: Model, n_rows: int, weights: np.ndarray | None
) -> Iterator[tuple[Model, np.ndarray]]:
    """Yield each tree as a forest of one, with the rows that it wasn't grown on."""
    if not (samplings := forest.history.sampling_by_member):
        raise ValueError(f"oob=True needs a forest or bagging, and a {forest.name} has no out-of-bag rows.")
    ensemble = ensemble_of(forest, "oob=True")
    found = False
    if any(sampling.n_rows != n_rows for sampling in samplings):
        raise ValueError(
            f"oob=True needs the training rows in their order, but X has another number of rows: {n_rows}."
        )
    for index, sampling in enumerate(samplings):
        unseen = sampling.counts(index) == 0
        rows = np.flatnonzero(unseen if weights is None else unseen & (weights > 0))
        if len(rows) > 1:
            found = True
            tree = Ensemble.average(ensemble.trees.between(index, index + 1), ensemble.n_features)
            yield replace(forest, ensemble=tree), rows
    if not found:
        raise ValueError("oob=True needs rows that the trees never saw, and there are none. Fit with bootstrap=True.")
