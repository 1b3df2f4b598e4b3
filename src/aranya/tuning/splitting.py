"""The tuner's validation splits: how many, how large, and what they are worth."""

from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.forecast import without_stray_times
from aranya.boosting.preparation import with_split_strategy
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.draws import drawn_rows
from aranya.model.model import Task
from aranya.tuning import constants
from aranya.validation.duplicates import numbered_by_content, spelled_out
from aranya.validation.splits import Split, hold_out

_SAMPLE_SEED = 7  # not that of `Rows.drawn`, so that a sample of these rows is as small as it should be


@dataclass(frozen=True, eq=False)
class Validation:
    """With the user's `X_val` and no refit, there are no splits: the one fold is the training set and that."""

    splits: list[Split]
    fraction: float  # of the rows, in each
    refits: bool  # whether a final fit on all rows follows the trials
    is_correlated: bool  # whether its rows are neighbours, in time or of one subject
    is_unlike_training: bool  # whether it was guessed that the rows to come are later ones, or of new subjects
    spare_splits: tuple[Split, ...] = ()  # for a time limit that can afford more
    sample_share: float = 1.0  # of the other rows, that each split trains on

    @property
    def training_share(self) -> float:
        """The share of all rows that a trial trains on."""
        return (1 - self.fraction) * self.sample_share


def with_marked_rows(problem: Problem, settings: Settings) -> Problem:
    """Return the problem with its split strategy, its rows marked for splitting, and any stray times made missing."""
    rows = problem.rows
    is_tiny = (
        problem.effective_rows < constants.TINY_TABLE and settings.is_search and not problem.first_user_validation_row
    )
    if is_tiny and rows.repeats is not None and rows.communicator.sum(rows.repeats.sum()) < constants.TINY_TABLE:
        rows = spelled_out(rows)  # so that a whole-number weight is the same as repeating the row
    problem = with_split_strategy(replace(problem, rows=rows), settings)
    if is_tiny and problem.strategy and problem.strategy.method == "random":
        by_content = replace(problem, rows=numbered_by_content(rows))
        problem = replace(problem, rows=with_split_strategy(by_content, replace(settings, split_method="random")).rows)
    return without_stray_times(problem)


def choose_validation(problem: Problem, settings: Settings) -> Validation | None:
    """Return None if no rows can be held out."""
    rows = problem.rows
    strategy = problem.strategy
    assert strategy is not None
    is_correlated = strategy.method in ("latest", "blocks")
    if problem.user_validation is not None:
        return Validation([], 0.0, refits=False, is_correlated=is_correlated, is_unlike_training=False)
    if problem.first_user_validation_row:  # the user's validation rows, which the final fit is to have too
        is_training = rows.row_ids < problem.first_user_validation_row
        fraction = 1 - problem.first_user_validation_row / rows.total_rows
        return Validation([Split(is_training, ~is_training)], fraction, True, is_correlated, is_unlike_training=False)

    n_rows = problem.effective_rows
    fraction = min(constants.VALIDATION_FRACTION, constants.MAX_VALIDATION_ROWS / n_rows)
    if is_correlated:
        fraction = max(fraction, constants.MIN_CORRELATED_FRACTION)
    fraction = settings.validation_fraction or fraction
    refits = settings.refit is not False
    n_folds = 1
    max_folds = 1
    if settings.is_search and refits and not settings.validation_fraction:
        wanted_rows = constants.WANTED_VALIDATION_ROWS * (
            constants.CORRELATED_ROWS if is_correlated or problem.task is Task.ranking else 1
        )
        # An earlier stretch of time validates a fit on fewer rows.
        max_folds = constants.MAX_FOLDS // 2 if strategy.method == "latest" else constants.MAX_FOLDS
        n_folds = int(np.clip(round(wanted_rows / (fraction * n_rows)), 1, max_folds))
    n_splits = max_folds if settings.time_limit and n_rows < constants.MAX_VALIDATION_ROWS else n_folds
    splits = hold_out(rows, fraction, n_splits, settings.shared_params.seed, problem.n_classes > 0)
    if not splits and not settings.is_frozen:  # which need none
        return None
    is_unlike_training = strategy.method == "latest" or strategy.subject is not None
    sample_share = 1.0
    if refits and (settings.is_search or settings.is_frozen) and rows.total_rows > constants.MAX_TRIAL_ROWS:
        sample_share = _sample_share(problem)
        is_drawn = np.zeros(len(rows), bool)
        ids = rows.units if problem.task is Task.ranking else rows.ids  # so that queries stay whole
        is_drawn[drawn_rows(_SAMPLE_SEED, len(rows), ids, sample_share)] = True
        splits = [Split(split.is_training & is_drawn, split.is_validation) for split in splits]
    spare_splits = tuple(splits[n_folds:])
    return Validation(splits[:n_folds], fraction, refits, is_correlated, is_unlike_training, spare_splits, sample_share)


def _sample_share(problem: Problem) -> float:
    """Return the share of a large table that the trials need. A rare class or event makes it larger."""
    rows = problem.rows
    if problem.n_classes:
        counts = np.array([np.count_nonzero(rows.y == label) for label in range(problem.n_classes)])
    else:
        counts = np.atleast_1d(np.count_nonzero(rows.truth, axis=0))
    n_rarest = max(1, int(rows.communicator.sum(counts).min()))
    return min(1.0, max(constants.MAX_TRIAL_ROWS / rows.total_rows, constants.MIN_RARE_ROWS / n_rarest))
