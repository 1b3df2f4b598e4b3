"""The self-tuning defaults of BoostedTrees: every choice that the user leaves open is made here.

No one tree shape suits every table. So several are tried on held-out rows, each until it stops improving. Those
that do well are fitted again on all rows, and their raw scores are averaged. Small tables get the most shapes,
because there the blend is cheap and gains the most.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.boosting.settings import Settings, Shape
from aranya.growth.stopping import Stopping
from aranya.model.links import exp

FEWEST_TO_HOLD_OUT, TINY_TABLE = 10, 50
LARGE_TABLE = 100_000
_LIGHT_WORK, _HEAVY_WORK = 3e6, 15e6
_MANY_OUTPUTS = 8
_ROWS_TO_HURRY, ROUNDS_AT_HALF_RATE = 300, 2.25
_CELLS_A_SECOND = 1e6  # that the full preparations get through, on a slow machine
PROBE_ROUNDS, PROBE_STOPPING = 200, Stopping(15, relative_tolerance=2e-3)
MANY_LEVELS = 32  # from here, a category also gets target statistics

_PLAIN = Shape(learning_rate=0.1, max_leaf_nodes=31, min_samples_leaf=20, l2_regularization=1.0)
_PROBE = Shape(
    learning_rate=0.2, max_leaf_nodes=24, min_samples_leaf=5, l2_regularization=1.0, subsample=0.8, max_features=0.8
)
# Finds exact thresholds.
_SHARP = Shape(learning_rate=0.07, max_leaf_nodes=16, min_samples_leaf=2, l2_regularization=0.0, max_features=0.6)
# Random cuts average into smooth effects.
_SMOOTH = Shape(
    learning_rate=0.08, max_leaf_nodes=31, min_samples_leaf=1, l2_regularization=5.0, subsample=0.8, splitter="random"
)
# For local structure.
_DEEP = Shape(
    learning_rate=0.07,
    max_leaf_nodes=96,
    min_samples_leaf=2,
    l2_regularization=1.0,
    subsample=0.8,
    max_features=0.6,
    splitter="random",
)
# For noisy, nearly additive targets.
_SHALLOW = Shape(
    learning_rate=0.06, max_leaf_nodes=8, min_samples_leaf=3, l2_regularization=2.0, subsample=0.6, max_features=0.2
)


@dataclass(frozen=True)
class TableSize:
    rows: int
    columns: int
    outputs: int = 1
    newton_leaves: bool = True  # otherwise leaves are quantiles or searched for, which needs more rows and time
    has_validation: bool = False
    has_classes: bool = False
    ranks: bool = False
    several_targets: bool = False
    is_censored: bool = False
    is_dense: bool = False  # enough for derived features
    division: str = "random"  # how rows are held out

    @property
    def work(self) -> int:
        """The rough cost of a round. Scanning the histograms costs about as much as 5,000 rows."""
        return (self.rows + 5000) * self.columns * self.outputs * (1 if self.newton_leaves else 3)

    @property
    def of_one_tree(self) -> "TableSize":
        """The size that costs as much with one output, as this does with vector leaves."""
        return replace(self, outputs=1, columns=self.columns + 4 * self.outputs * self.rows // (self.rows + 5000))


@dataclass(frozen=True)
class Plan:
    """Tree shapes to try, and how to judge them."""

    size: TableSize
    settings: Settings
    shapes: tuple[Shape, ...]
    target_statistics: bool | None  # None for only where trees would lose levels that matter
    max_statistic_pairs: int
    stopping: Stopping | None = None
    validation_fraction: float = 0.0
    folds: int = 1
    trial_rate_factor: float = 1.0  # the trials' learning rate over the final one
    round_growth: float = 1.0  # the final number of rounds over the trials' best
    probe: Shape | None = None  # a quick shape, to choose a trend by
    rows_a_judge: int = 1  # how many held-out rows tell as much as one that is drawn at random
    loss_unit: float | None = None  # what differences in the loss are measured against, if not the loss itself
    balances: bool = False  # whether the level is set last, so that predictions add up to the targets
    doubts_vector_leaves: bool = False  # whether a probe is to say if a tree for each output does better
    is_rushed: bool = False  # whether the time limit leaves no room for costly preparations

    def most_rounds(self, shape: Shape) -> int:
        """Bound the time spent on targets with so little noise that the held-out score never stops falling."""
        size = self.size.of_one_tree if shape.vector_leaves else self.size
        if self.settings.n_estimators or not self.stopping:
            return self.settings.n_estimators or 100
        if (
            size.rows < TINY_TABLE and size.has_classes
        ):  # a few rows part cleanly by luck, which is no ground for certainty
            return 2 * size.rows
        effort = 100 if size.work < _HEAVY_WORK else 800 / np.sqrt(shape.max_leaf_nodes or 255)
        if shape.vector_leaves and self.size.outputs >= _MANY_OUTPUTS and not self.settings.time_limit:
            effort = 48
        return int(np.clip(effort / (self.trial_rate_factor * shape.learning_rate), 150, 10_000))


def with_vector_leaves(plan: Plan, vector_leaves: bool) -> Plan:
    """Return the plan that would have been made had the user chosen so."""
    if not plan.doubts_vector_leaves:
        return plan
    return make_plan(replace(plan.settings, shape={**plan.settings.shape, "vector_leaves": vector_leaves}), plan.size)


def make_plan(settings: Settings, size: TableSize) -> Plan:
    open_ended, stops = settings.n_estimators is None, settings.early_stopping
    if stops is None:
        asked = size.has_validation or settings.validation_fraction is not None or settings.patience is not None
        stops = asked or (open_ended and size.rows >= FEWEST_TO_HOLD_OUT)
    is_rushed = bool(settings.time_limit and settings.time_limit < size.rows * size.columns / _CELLS_A_SECOND)
    statistics = (
        ((stops and not is_rushed) or None) if settings.target_statistics is None else settings.target_statistics
    )
    pairs = 21 if size.rows < LARGE_TABLE else 4

    tunes = stops and open_ended and not settings.resumable
    vectors = settings.shape.get("vector_leaves", tunes and size.outputs > 1)
    shapes = (_vector_candidates(size) if vectors else _candidates(size)) if tunes else [_plain_shape(size)]
    shapes = [replace(shape, **settings.shape) for shape in shapes]
    distinct = tuple(shape for index, shape in enumerate(shapes) if shape not in shapes[:index])
    if not stops:
        return Plan(size, settings, distinct, statistics, pairs)

    # Past some 30,000 rows, a larger validation set tells little more.
    fraction = settings.validation_fraction or min(0.25 if size.rows < 5000 else 0.2, max(0.01, 30_000 / size.rows))
    folds = _folds(size) if tunes and not settings.validation_fraction and settings.refit is not False else 1
    are_alike = size.division in ("latest", "blocks")  # however many its rows, a stretch is a few days or subjects
    if are_alike and not settings.validation_fraction:
        fraction = max(fraction, 0.1)
    # A trial at a high rate tells how many rounds a lower rate will need.
    fewest_rows = _ROWS_TO_HURRY if size.newton_leaves and not are_alike else LARGE_TABLE
    refits = not size.has_validation and settings.refit is not False
    hurries = tunes and size.rows >= fewest_rows and refits and "learning_rate" not in settings.shape
    rate_factor = 2.0 if hurries else 1.0
    rate = rate_factor * min(shape.learning_rate for shape in distinct)
    # On separable classes the log loss would fall for ever, to no purpose.
    patience = max(15, 2.4 / rate) if hurries else max(25, 3 / rate)
    own_stopping = Stopping(int(min(patience, 200)), 5e-5 if size.has_classes else 0.0, 2e-4 * rate_factor)
    may_be_unlike = size.outputs < _MANY_OUTPUTS or size.several_targets
    if size.is_censored:  # most of Cox's loss is the logarithm of the rows at risk, which no model can lower
        own_stopping = replace(own_stopping, tolerance=1e-4, relative_tolerance=0.0)
    return Plan(
        size,
        settings,
        shapes=distinct,
        target_statistics=statistics,
        max_statistic_pairs=pairs,
        stopping=Stopping(settings.patience) if settings.patience else own_stopping,
        validation_fraction=fraction,
        folds=folds,
        trial_rate_factor=rate_factor,
        # More rows bear more rounds, and half the rate bears over twice as many.
        round_growth=(ROUNDS_AT_HALF_RATE if hurries else 1.0) * (1 + 0.75 * fraction) if open_ended else 1.0,
        probe=replace(_PROBE, **{"vector_leaves": vectors, **settings.shape}) if tunes else None,
        rows_a_judge=9 if are_alike else 1,
        loss_unit=1.0 if size.is_censored else None,
        balances=tunes and not is_rushed,
        doubts_vector_leaves=vectors and may_be_unlike and "vector_leaves" not in settings.shape,
        is_rushed=is_rushed,
    )


def _folds(size: TableSize) -> int:
    """Hold out several sets in turn where one is too few rows to judge by, or to calibrate intervals on."""
    if size.division == "latest":  # an earlier set judges a fit on fewer rows
        return 2 if size.rows < 8000 else 1
    if size.division == "blocks" and size.rows < 8000:
        return 3
    if size.rows < TINY_TABLE:
        return 4
    if size.rows < 300:
        return 3
    return 1 if size.has_classes or not 2500 <= size.rows < 8000 else 3 if size.rows < 5000 else 2


def _plain_shape(size: TableSize) -> Shape:
    if size.rows < TINY_TABLE:
        return replace(_PLAIN, max_leaf_nodes=6, min_samples_leaf=1)
    l2 = 0.1 if size.ranks else 1.0  # most rows of a query are far from its top, and have tiny Hessians
    return replace(_PLAIN, min_samples_leaf=int(np.clip(size.rows // 50, 2, 20)), l2_regularization=l2)


def _candidates(size: TableSize) -> list[Shape]:
    """Return fewer, larger and faster-learning shapes as the table grows."""
    if size.work < _LIGHT_WORK:
        shapes, speed = [_SHARP, _SMOOTH, _DEEP, _SHALLOW], 1.0
    else:
        greedy = replace(_SHARP, max_leaf_nodes=24, l2_regularization=max(1.0, size.rows / 10_000))
        shapes, speed = ([_SMOOTH, greedy], 1.25) if size.work < _HEAVY_WORK else ([greedy], 1.75)
    speed = min(2.5, speed * max(1.0, size.outputs / 4))  # a round makes a tree for each class
    growth = np.sqrt(np.clip(size.rows / 20_000, 1, 64))
    fewest_rows = 1 if size.newton_leaves else min(10, size.rows // 20 + 1)
    return [
        replace(
            shape,
            learning_rate=round(shape.learning_rate * speed, 3),
            max_leaf_nodes=min(255, int((shape.max_leaf_nodes or 255) * growth)),
            l2_regularization=max(shape.l2_regularization, float(size.has_classes and size.rows < TINY_TABLE)),
            min_samples_leaf=max(fewest_rows, int(shape.min_samples_leaf * growth)),
        )
        for shape in shapes
    ]


def _vector_candidates(size: TableSize) -> list[Shape]:
    """A tree that serves many outputs needs more leaves, and costs little beside their derivatives."""
    shapes = [replace(shape, vector_leaves=True) for shape in _candidates(size.of_one_tree)]
    if size.outputs < _MANY_OUTPUTS or size.several_targets or size.rows * size.outputs < 50_000:
        return shapes
    rate, leaves = 0.15, int(np.clip(4 * size.outputs, 31, 255))
    common: dict[str, Any] = {"learning_rate": rate, "l2_regularization": 0.3, "vector_leaves": True, "subsample": 1.0}
    return [
        replace(_DEEP, max_leaf_nodes=leaves, min_samples_leaf=1, **common),
        replace(_SHARP, max_leaf_nodes=leaves // 2, max_features=0.3, **common),
    ]


def blend_shares(scores: np.ndarray, judges: float, unit: float | None = None) -> np.ndarray:
    """Weigh the shapes by their held-out scores, the more decisively the more rows or queries judged them."""
    gaps = (scores - scores.min()) / (unit or max(abs(scores.min()), 1e-300))
    shares = exp(-0.6 * np.sqrt(judges) * np.nan_to_num(gaps))
    return shares / shares.sum()
