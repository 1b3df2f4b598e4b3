"""Fits an estimator to a dataset, and scores it on rows that it didn't see."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from aranya.cli.dataset import Dataset
from aranya.cli.models import Task, takes, task_of
from aranya.cli.scores import Scores, mean_over_folds, offset_of, score


def fit(estimator: Any, rows: Dataset, validation: Dataset | None = None) -> Any:
    """Return a fitted clone. `validation` is for early stopping."""
    model, arguments = clone(estimator), _beside_the_table(estimator, rows, "")
    if validation is not None:
        arguments |= {"X_val": validation.X, "y_val": validation.y, **_beside_the_table(estimator, validation, "_val")}
    return model.fit(rows.X, rows.y, **arguments)


def _beside_the_table(estimator: Any, rows: Dataset, suffix: str) -> dict[str, np.ndarray]:
    arguments = offset_of(rows) | ({} if rows.weight is None else {"sample_weight": rows.weight})
    if rows.group is not None and takes(estimator.fit, "groups" + suffix):
        arguments["groups"] = rows.group
    return {name + suffix: values for name, values in arguments.items()}


def stops_on_validation(estimator: Any) -> bool:
    """Whether a validation file would choose the number of rounds. One that the user set is left alone."""
    if not takes(estimator.fit, "X_val") or getattr(estimator, "validation_fraction", "auto") != "auto":
        return False
    return estimator.early_stopping is True or (estimator.early_stopping, estimator.n_estimators) == ("auto", "auto")


def held_out_sets(rows: Dataset, folds: int | None, share: float, seed: int) -> list[np.ndarray]:
    """Return a mask for each fold, or one of about `share` of the rows, or none if too few can be spared.

    Groups stay whole. Otherwise each set mirrors the spread of the targets.
    """
    random = np.random.default_rng(seed)
    if rows.group is not None:
        groups, members = np.unique(rows.group, return_inverse=True)
        units, ranks = len(groups), random.permutation(len(groups))[members]
    else:
        units, ranks = len(rows), np.lexsort((random.random(len(rows)), _sortable(rows.y))).argsort()
    if folds is not None:
        if units < folds:
            raise ValueError(f"--cv is {folds}, but there are {units} {'rows' if rows.group is None else 'groups'}.")
        # Each run of ranks is turned at random, or one fold would always get the lowest of them.
        places = (ranks + random.integers(folds, size=units // folds + 1)[ranks // folds]) % folds
        return [places == fold for fold in range(folds)]
    count = round(share * units)
    if not 0 < count < units:
        return []
    edges = np.linspace(0, units, count + 1).astype(np.intp)
    return [np.isin(ranks, random.integers(edges[:-1], edges[1:]))]


def _sortable(y: np.ndarray) -> np.ndarray:
    if y.dtype != object:
        return y
    places: dict[Any, int] = {}
    return np.array([places.setdefault(label, len(places)) for label in y.tolist()])


def score_held_out(estimator: Any, rows: Dataset, sets: list[np.ndarray], progress: Callable[[str], None]) -> Scores:
    folds = []
    for number, mask in enumerate(sets, 1):
        training, held_out = rows.take(np.flatnonzero(~mask)), rows.take(np.flatnonzero(mask))
        fold = f"Fold {number} of {len(sets)}: fitting" if sets[1:] else "Fitting"
        progress(f"{fold} on {len(training):,} rows, to score on the other {len(held_out):,}")
        folds.append(score(fit(estimator, training), held_out, training))
    return mean_over_folds(folds)


def with_known_classes(rows: Dataset, model: Any) -> Dataset:
    """Leave out the rows of classes that the model can't predict, on which it can't stop either."""
    if task_of(model) is not Task.classification:
        return rows
    classes = set(model.classes_.tolist())
    rows = rows.take(np.flatnonzero([label in classes for label in rows.y.tolist()]))
    return Dataset(**{**vars(rows), "y": rows.y.astype(model.classes_.dtype)})
