"""The first trees of a forecast, which take the large changes over time."""

from dataclasses import replace

import numpy as np

from aranya.boosting.booster import train_booster
from aranya.boosting.fold import Fold, add_predictions
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.binned import BinnedData
from aranya.data.leaves import ratio
from aranya.data.rows import Rows
from aranya.losses.log_link import on_log_link

LEVEL_ROUNDS = 10  # with this rate, enough to learn 99% of a large effect, and too few to memorise single days
LEVEL_RATE = 0.4
_LEVEL_LEAVES = 8
_LEVEL_MIN_ROWS = 20  # LightGBM's
_MAX_LEAF_SHARE = 0.01  # of a short series of numbers
# Where the time has little of their gain, they count for less: the boosters fit the other columns more finely.
_LEAST_LEVEL_WEIGHT = 0.4
_TIME_SHARE_FOR_FULL_WEIGHT = 0.03


def with_level_trees(fold: Fold, trend: str, problem: Problem, settings: Settings) -> Fold:
    """Return the fold ready for a forecast.

    A multiplicative trend puts its loss on a log link. The time and its seasons may no longer share a path. And its
    boosters start from a few small trees that try every split.

    Random cuts and samples of the features would spread a change of level over the time and the calendar parts. Its
    share in the day of the year would then be lost, or come round again, in the next year.
    """
    time = problem.time
    if trend == "multiplicative":
        loss = on_log_link(fold.loss)
        fold = replace(fold, loss=loss, penalty_unit=loss.penalty_unit(fold.rows.truth, fold.rows.as_one_leaf()))
    fold = replace(fold, trend=trend, kept_apart=_time_and_seasons(fold, time))
    if fold.init_model:
        return fold
    # A few rows of one class make a leaf far too sure. A short series of numbers needs small steps.
    min_rows = _LEVEL_MIN_ROWS
    if fold.classes is None:
        min_rows = min(min_rows, int(_MAX_LEAF_SHARE * problem.rows.total_rows) + 2)
    given = settings.hyperparameters
    params = replace(
        settings.shared_params,
        n_estimators=LEVEL_ROUNDS,
        learning_rate=LEVEL_RATE,
        max_leaf_nodes=min(_LEVEL_LEAVES, given.get("max_leaf_nodes") or _LEVEL_LEAVES),
        min_samples_leaf=max(min_rows, given.get("min_samples_leaf", 1)),
        max_depth=given.get("max_depth"),
        features_per_path=given.get("features_per_path"),
    )
    trees = train_booster(replace(fold, validation_rows=None, validation_binned=None), params).ensemble
    gains = np.bincount(trees.trees.feature, trees.trees.gain, fold.binned.n_features)
    time_share = 0.0 if time is None else float(ratio(gains[time], gains.sum()))
    weight = round(float(np.interp(time_share, [0, _TIME_SHARE_FOR_FULL_WEIGHT], [_LEAST_LEVEL_WEIGHT, 1])), 2)
    # They count as a part of the first round.
    trees = replace(trees, weights=weight * trees.weights, rounds=np.zeros_like(trees.rounds))

    def started(rows: Rows, data: BinnedData | None) -> Rows:
        assert data is not None
        raw = add_predictions(trees, data, np.zeros((trees.n_outputs, len(rows))), params.threads)
        return rows.with_offset(raw.T)

    validation = None if fold.validation_rows is None else started(fold.validation_rows, fold.validation_binned)
    return replace(fold, rows=started(fold.rows, fold.binned), validation_rows=validation, level_trees=trees)


def _time_and_seasons(fold: Fold, time: int | None) -> tuple[frozenset[int], ...]:
    """Return the time and its slow calendar parts, which must not share a path.

    Below a split on the time, the day of the year is only a finer time. A change of level that it marked would be
    undone in the next January.
    """
    n_inputs = fold.binned.n_features - len(fold.derived)
    seasons = frozenset(
        number
        for number, feature in enumerate(fold.derived, n_inputs)
        if time is not None and feature.is_season_of(time)
    )
    return (frozenset([time]), seasons) if seasons and time is not None else ()
