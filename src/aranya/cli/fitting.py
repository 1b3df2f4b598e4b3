"""What an estimator is given to fit, and which rows are held out to score it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from aranya.cli.file_rows import FileRows
from aranya.cli.models import takes
from aranya.data.dataset import ARGUMENTS, Dataset
from aranya.data.rows import Rows
from aranya.data.selection import column_indices
from aranya.validation.splits import Split, choose_split_strategy, hold_out


def fit_arguments(estimator: Any, rows: FileRows, validation: FileRows | None) -> dict[str, Any]:
    """Name the parts as `fit` does. `validation` is for early stopping."""
    arguments: dict[str, Any] = {}
    for suffix, part in (("", rows), ("_val", validation)):
        if part is not None:
            groups = part.group if takes(estimator.fit, "groups" + suffix) else None
            values = (part.X, part.y, part.weight, part.offset, groups, part.event)
            named = zip(ARGUMENTS, values, strict=True)
            arguments |= {name + suffix: value for name, value in named if value is not None}
    return arguments


def stops_early(estimator: Any) -> bool:
    """Whether it is a BoostedTrees that holds out validation rows."""
    asked = ("validation_fraction", "n_iter_no_change")
    if not hasattr(estimator, "time_column"):
        return False
    return stops_on_validation(estimator) or any(getattr(estimator, name) != "auto" for name in asked)


def stops_on_validation(estimator: Any) -> bool:
    """Whether a validation file would choose the number of rounds. One that the user set is left alone."""
    if not takes(estimator.fit, "X_val") or getattr(estimator, "validation_fraction", "auto") != "auto":
        return False
    return estimator.early_stopping is True or (estimator.early_stopping, estimator.n_estimators) == ("auto", "auto")


@dataclass(frozen=True)
class HoldOutRule:
    """Which rows `train` scores on. They are split as BoostedTrees splits them, on one machine or on a cluster."""

    has_classes: bool
    method: str  # the estimator's `validation`
    time: str | None
    folds: int | None
    share: float  # of the rows to hold out, if there are no folds
    seed: int

    @classmethod
    def of(cls, estimator: Any, time: str | None, folds: int | None, share: float, seed: int) -> "HoldOutRule":
        time = getattr(estimator, "time_column", None) if time is None else time
        return cls(is_classifier(estimator), getattr(estimator, "validation", "auto"), time, folds, share, seed)

    def split(self, dataset: Dataset) -> tuple[dict[str, Any], list[Split]]:
        """Return what was chosen, as `choices_` has it, and each fold's masks of this worker's rows."""
        schema = dataset.infer_schema()
        column = None if self.time is None else column_indices([self.time], schema.names, "--time")[0]
        if column is not None and (kind := schema.columns[column].kind) not in ("datetime", "number"):
            raise ValueError(f"--time needs dates or numbers, but {self.time!r} is a {kind} column.")
        y = dataset.labels()[1] if self.has_classes else dataset.stack(lambda part: np.asarray(part.y, float))
        groups = dataset.groups()
        rows = Rows(dataset.encode(schema), y, groups=groups, ids=dataset.row_ids(), communicator=dataset.communicator)
        strategy, rows = choose_split_strategy(rows, schema, self.method, column)
        share = self.share
        if self.folds:  # rolling origins cover the later half of the rows
            share = (0.5 if strategy.method == "latest" else 1.0) / self.folds
        splits = hold_out(rows, share, self.folds or 1, self.seed, self.has_classes)
        if self.folds and len(splits) < self.folds:
            units = {"groups": "groups", "latest": "periods", "blocks": "runs of rows"}.get(strategy.method, "rows")
            raise ValueError(f"--cv is {self.folds}, but only {len(splits)} {units} can be held out in turn.")
        return strategy.record(schema), splits
