"""What an estimator is given to fit, and which rows are held out to score it."""

from typing import Any

import numpy as np

from aranya.cli.dataset import Dataset
from aranya.cli.models import takes


def fit_arguments(estimator: Any, rows: Dataset, validation: Dataset | None) -> dict[str, Any]:
    """Name the parts as `fit` does. `validation` is for early stopping."""
    arguments: dict[str, Any] = {}
    for suffix, own in (("", rows), ("_val", validation)):
        if own is not None:
            groups = own.group if takes(estimator.fit, "groups" + suffix) else None
            parts = {"X": own.X, "y": own.y, "sample_weight": own.weight, "offset": own.offset, "groups": groups}
            arguments |= {name + suffix: part for name, part in parts.items() if part is not None}
    return arguments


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
