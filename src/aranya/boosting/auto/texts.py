"""Which columns of text have their words read."""

import warnings

from aranya.boosting.auto.planning import Layout
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.features.text_scores import MAX_TEXTS, LearntText, TextLearner

_TEXTS_TO_SCREEN = 5000
_RARE_ROWS = 0.01  # with fewer of its rows in rare levels, a category has nothing to gain from its spelling
_LETTERS_A_SECOND = 1e6  # a slow machine's


def learn_texts(problem: Problem, settings: Settings, layout: Layout) -> list[LearntText]:
    """Free text is always tried, and messy categories by the full defaults. Those that the user names are kept."""
    learnt, rows, is_settled = [], problem.rows, settings.text is not None or problem.previous is not None
    for place, source in enumerate(problem.text_columns):
        is_free, levels = source in problem.free_text, problem.schema.columns[source].levels
        is_tried = is_free or (layout.plan.probe and not layout.plan.is_rushed)
        if source in (settings.ignored or ()) or not (is_settled or is_tried):
            continue
        seconds = sum(len(str(own)) for own in levels) / _LETTERS_A_SECOND if settings.time_limit else 0
        if not is_settled and seconds > settings.time_left * (0.8 if is_free else 0.2):
            if is_free:
                name = problem.schema.columns[source].name
                warnings.warn(f"time_limit is too short to read the text of {name!r}, so it is left out.", stacklevel=2)
            continue
        assert rows.texts is not None
        learner = TextLearner(layout.statistics, rows, source, rows.texts[:, place], MAX_TEXTS)
        if not is_settled and learner.rare_share < _RARE_ROWS:
            continue
        if not is_settled and len(levels) > 3 * _TEXTS_TO_SCREEN:
            screen = TextLearner(layout.statistics, rows, source, rows.texts[:, place], _TEXTS_TO_SCREEN)
            if not screen.learn(settings.threads, needs_evidence=True):
                continue
        if found := learner.learn(settings.threads, needs_evidence=not is_settled):
            learnt.append(found)
    return learnt
