"""Which columns of text have their words read."""

import warnings
from dataclasses import replace

import numpy as np

from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.transforms.target_encoder import TargetEncoder
from aranya.transforms.target_encoding import combine_levels
from aranya.transforms.text_scores import MAX_TEXTS, MOST_ROWS_OF_A_RARE_TEXT, LearntText, TextLearner

_TEXTS_TO_SCREEN = 5000
_RARE_ROWS = 0.01  # with fewer of its rows in rare levels, a category has nothing to gain from its spelling
_LETTERS_A_SECOND = 1e6  # a slow machine's
_TIME_FOR_PROSE = 0.8  # of what is left of a time limit
_TIME_FOR_A_CATEGORY = 0.2


def learn_texts(
    problem: Problem, settings: Settings, target_encoding: TargetEncoder, *, tries_categories: bool
) -> tuple[Problem, list[LearntText]]:
    """Return the problem with the vocabularies in its schema, and the features of each text.

    Prose is always tried, and the spelling of other categories only on request. Those that the user names are kept.
    """
    is_named = settings.text is not None or problem.previous is not None
    texts = []
    for place, column in enumerate(problem.text_columns):
        is_wanted = is_named or tries_categories or column in problem.prose
        if is_wanted and column not in (settings.ignored or ()):
            texts.append(_learn_text(problem, settings, target_encoding, place, is_named))
    learnt = [text for text in texts if text]
    if not learnt:
        return problem, learnt
    columns = list(problem.schema.columns)
    for text in learnt:
        columns[text.source] = replace(columns[text.source], vocabulary=text.vocabulary)
    return replace(problem, schema=replace(problem.schema, columns=tuple(columns))), learnt


def _learn_text(
    problem: Problem, settings: Settings, target_encoding: TargetEncoder, place: int, is_named: bool
) -> LearntText | None:
    rows = problem.rows
    assert rows.texts is not None
    column = problem.text_columns[place]
    cells = rows.texts[:, place]
    threads = settings.shared_params.threads
    if is_named:
        return TextLearner(target_encoding, rows, column, cells, MAX_TEXTS).learn(threads, needs_evidence=False)

    is_prose = column in problem.prose
    if not is_prose and _has_only_common_levels(problem, column):
        return None
    distinct = set(cells) - {None}
    seconds = sum(map(len, distinct)) / _LETTERS_A_SECOND
    if seconds > settings.time_left * (_TIME_FOR_PROSE if is_prose else _TIME_FOR_A_CATEGORY):
        if is_prose:
            name = problem.schema.columns[column].name
            warnings.warn(f"time_limit is too short to read the text of {name!r}, so it is left out.", stacklevel=2)
        return None
    learner = TextLearner(target_encoding, rows, column, cells, MAX_TEXTS)
    if learner.rare_share < _RARE_ROWS:
        return None
    if len(set().union(*rows.communicator.gather(distinct))) > 3 * _TEXTS_TO_SCREEN:
        screen = TextLearner(target_encoding, rows, column, cells, _TEXTS_TO_SCREEN)
        if not screen.learn(threads, needs_evidence=True):
            return None
    return learner.learn(threads, needs_evidence=True)


def _has_only_common_levels(problem: Problem, column: int) -> bool:
    """Whether next to no row is in a rare level. The column's codes tell that far sooner than its texts."""
    n_levels = len(problem.schema.columns[column].levels)
    codes = combine_levels(problem.rows.features, (column,), (n_levels,))
    counts = problem.rows.communicator.sum(np.bincount(codes, minlength=n_levels + 1))[:-1]
    return bool(counts[counts <= MOST_ROWS_OF_A_RARE_TEXT].sum() < _RARE_ROWS * counts.sum())
