"""The self-tuning defaults of BoostedTrees: every choice that the user leaves open is made here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

TINY_TABLE = 50  # under this many rows, held-out scores are mostly noise


@dataclass(frozen=True)
class Request:
    """What the user asked for. None, or a missing key in `shape`, leaves the choice to the recipe."""

    shape: Mapping[str, Any] = field(default_factory=dict)  # by the estimator's parameter names
    n_estimators: int | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    target_statistics: bool | None = None
    resumable: bool = False  # later fits may add rounds, so one plain sequence of trees is needed


@dataclass(frozen=True)
class Plan:
    """Tree shapes to try, and how to judge them."""

    shapes: tuple[Mapping[str, Any], ...]
    max_rounds: int
    stops_early: bool = False
    patience: int = 0
    validation_fraction: float = 0.2
    folds: int = 1
    round_growth: float = 1.0  # from the best round count to that of the fit on all rows
    derives_features: bool = False
    min_statistic_levels: int = 32
    max_statistic_pairs: int = 21


PLAIN_SHAPE: Mapping[str, Any] = {
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "l2_regularization": 1.0,
    "subsample": 1.0,
    "max_features": 1.0,
    "random_cuts": False,
}


def make_plan(request: Request, rows: int, features: int, outputs: int, has_validation: bool) -> Plan:
    asks_to_stop = has_validation or request.validation_fraction is not None or request.patience is not None
    open_ended = request.n_estimators is None
    stops = request.early_stopping
    if stops is None:
        stops = asks_to_stop or (open_ended and rows >= TINY_TABLE)
    derives = stops if request.target_statistics is None else request.target_statistics
    plain = {**PLAIN_SHAPE, "min_samples_leaf": 1 if rows < TINY_TABLE else int(np.clip(rows // 50, 2, 20))}
    if not stops:
        return Plan(({**plain, **request.shape},), request.n_estimators or 100, derives_features=derives)

    shapes = [plain]
    if open_ended and not request.resumable:
        shapes = [{**plain, "learning_rate": 0.05, "subsample": 0.8, "max_features": 0.4}]
    fraction = request.validation_fraction or 0.2
    return Plan(
        shapes=tuple({**shape, **request.shape} for shape in shapes),
        max_rounds=request.n_estimators or 5000,
        stops_early=True,
        patience=request.patience or 50,
        validation_fraction=fraction,
        round_growth=1 + 0.75 * fraction if open_ended else 1.0,
        derives_features=derives,
    )
