"""The self-tuning defaults of BoostedTrees: every choice that the user leaves open is made here.

No one tree shape suits every table. So several are tried on held-out rows, each until it stops improving. Those
that do well are fitted again on all rows, and their raw scores are averaged. Small tables get the most shapes,
because there the blend is cheap and gains the most.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from aranya.model.links import exp
from aranya.training.boost import Stopping

Shape: TypeAlias = Mapping[str, Any]  # by the estimator's parameter names, and "random_cuts"

TINY_TABLE = 50  # under this many rows, held-out scores are mostly noise
MANY_LEVELS = 32  # from here, a category also gets target statistics


def _shape(rate: float, leaves: int, rows: int, l2: float, subsample: float, features: float, random: bool) -> Shape:
    names = ("learning_rate", "max_leaf_nodes", "min_samples_leaf", "l2_regularization", "subsample", "max_features")
    return dict(zip((*names, "random_cuts"), (rate, leaves, rows, l2, subsample, features, random), strict=True))


_PLAIN = _shape(0.1, 31, 20, 1.0, 1.0, 1.0, False)
_SHARP = _shape(0.07, 16, 2, 0.0, 1.0, 0.6, False)  # finds exact thresholds
_SMOOTH = _shape(0.08, 31, 1, 5.0, 0.8, 1.0, True)  # random cuts average into smooth effects
_DEEP = _shape(0.07, 96, 2, 1.0, 0.8, 0.6, True)  # for local structure
_SHALLOW = _shape(0.06, 8, 3, 2.0, 0.6, 0.2, False)  # for noisy, nearly additive targets


@dataclass(frozen=True)
class Request:
    """What the user asked for. None, or a missing key in `shape`, leaves the choice to the recipe."""

    shape: Shape = field(default_factory=dict)
    n_estimators: int | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    target_statistics: bool | None = None
    resumable: bool = False  # later fits may add rounds, so one plain sequence of trees is needed


@dataclass(frozen=True)
class TableSize:
    rows: int
    columns: int
    outputs: int = 1
    newton_leaves: bool = True  # otherwise leaves are quantiles or searched for, which needs more rows and time
    has_validation: bool = False
    has_classes: bool = False

    @property
    def work(self) -> int:
        """The rough cost of a round. Scanning the histograms costs about as much as 5,000 rows."""
        return (self.rows + 5000) * self.columns * self.outputs * (1 if self.newton_leaves else 3)


@dataclass(frozen=True)
class Plan:
    """Tree shapes to try, and how to judge them."""

    shapes: tuple[Shape, ...]
    max_rounds: int
    target_statistics: bool
    max_statistic_pairs: int
    stopping: Stopping | None = None
    validation_fraction: float = 0.0
    folds: int = 1
    trial_haste: float = 1.0  # the trials' learning rate over the final one
    round_growth: float = 1.0  # the final number of rounds over the trials' best


def make_plan(request: Request, size: TableSize) -> Plan:
    open_ended, stops = request.n_estimators is None, request.early_stopping
    if stops is None:
        asked = size.has_validation or request.validation_fraction is not None or request.patience is not None
        stops = asked or (open_ended and size.rows >= TINY_TABLE)
    statistics = stops if request.target_statistics is None else request.target_statistics
    pairs = 21 if size.rows < 100_000 else 4

    tunes = stops and open_ended and not request.resumable
    shapes = [{**shape, **request.shape} for shape in (_candidates(size) if tunes else [_plain_shape(size)])]
    distinct = tuple(shape for index, shape in enumerate(shapes) if shape not in shapes[:index])
    if not stops:
        return Plan(distinct, request.n_estimators or 100, statistics, pairs)

    # Past some 30,000 rows, a larger validation set tells little more.
    fraction = request.validation_fraction or min(0.25 if size.rows < 5000 else 0.2, max(0.01, 30_000 / size.rows))
    folds = 3 if tunes and size.rows < 300 and not request.validation_fraction else 1
    # On a large table, a trial at a high rate tells how many rounds a lower rate will need.
    hurries = tunes and size.rows >= 100_000 and not size.has_validation and "learning_rate" not in request.shape
    haste = 2.0 if hurries else 1.0
    rate = haste * min(shape["learning_rate"] for shape in distinct)
    # On separable classes the log loss would fall for ever, to no purpose.
    own_stopping = Stopping(int(np.clip(3 / rate, 15, 200)), 5e-5 if size.has_classes else 0.0, 2e-4)
    return Plan(
        shapes=distinct,
        max_rounds=request.n_estimators or int(np.clip(100 / rate, 300, 10_000)),
        target_statistics=statistics,
        max_statistic_pairs=pairs,
        stopping=Stopping(request.patience) if request.patience else own_stopping,
        validation_fraction=fraction,
        folds=folds,
        trial_haste=haste,
        round_growth=haste * (1 + 0.75 * fraction) if open_ended else 1.0,  # more rows bear more rounds
    )


def _plain_shape(size: TableSize) -> Shape:
    if size.rows < TINY_TABLE:
        return {**_PLAIN, "max_leaf_nodes": 6, "min_samples_leaf": 1}
    return {**_PLAIN, "min_samples_leaf": int(np.clip(size.rows // 50, 2, 20))}


def _candidates(size: TableSize) -> list[Shape]:
    """Return fewer, larger and faster-learning shapes as the table grows."""
    if size.work < 3e6:
        shapes, speed = [_SHARP, _SMOOTH, _DEEP, _SHALLOW], 1.0
    else:
        greedy = {**_SHARP, "max_leaf_nodes": 24, "l2_regularization": 1.0}
        shapes, speed = [_SMOOTH, greedy] if size.work < 15e6 else [greedy], 1.25
    speed *= min(2.0, max(1.0, size.outputs / 4))  # a round makes a tree for each class
    growth = np.sqrt(np.clip(size.rows / 20_000, 1, 64))
    fewest_rows = 1 if size.newton_leaves else min(10, size.rows // 20 + 1)
    return [
        {
            **shape,
            "learning_rate": round(shape["learning_rate"] * speed, 3),
            "max_leaf_nodes": min(255, int(shape["max_leaf_nodes"] * growth)),
            "min_samples_leaf": max(fewest_rows, int(shape["min_samples_leaf"] * growth)),
        }
        for shape in shapes
    ]


def blend_shares(scores: np.ndarray, judges: int) -> np.ndarray:
    """Weigh the shapes by their held-out scores, the more decisively the more rows or queries judged them.

    A shape that would get under a tenth isn't worth fitting again.
    """
    gaps = (scores - scores.min()) / max(abs(scores.min()), 1e-300)
    shares = exp(-0.6 * np.sqrt(judges) * np.nan_to_num(gaps))
    shares[shares < 0.1 * shares.sum()] = 0
    return shares / shares.sum()
