"""A fit with no search: one booster of a given number of rounds, on all rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aranya.boosting.assembly import Member, build_model, join_members
from aranya.boosting.booster import train_booster
from aranya.boosting.callbacks import Callback
from aranya.boosting.fold_builder import FoldBuilder
from aranya.boosting.forecast import given_trend, without_stray_times
from aranya.boosting.forecast_terms import with_forecast_terms
from aranya.boosting.intervals import fit_intervals
from aranya.boosting.level_trees import with_level_trees
from aranya.boosting.params import BoosterParams
from aranya.boosting.preparation import plan_target_encoding, prepare, with_split_strategy
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.boosting.texts import learn_texts
from aranya.model.model import Model, Task
from aranya.transforms.text_scores import LearntText

_ROWS_PER_LEAF_ROW = 50  # a table of under 1,000 rows can't spare 20 for a leaf
_TINY_TABLE_LEAVES = 6
_RANKING_L2 = 0.1  # most rows of a query are far from its top, and have tiny Hessians


def fit_plain(problem: Problem, settings: Settings, callbacks: Sequence[Callback] = ()) -> Model:
    """Fit `n_estimators` rounds, or add rounds to the model of a warm start."""
    problem = prepare(problem, settings)
    # Finding the split strategy is costly, so it waits until an out-of-fold feature or a trend is known to need it.
    is_out_of_fold = settings.target_statistics or settings.derived_features or settings.text or problem.prose
    target_encoding = None if is_out_of_fold else plan_target_encoding(problem, settings)
    asks_for_trend = settings.trend not in ("auto", None)
    if target_encoding is None or target_encoding.sources or asks_for_trend:
        problem = with_split_strategy(problem, settings)
    trend = given_trend(problem, settings) if asks_for_trend or problem.previous else None
    if trend:
        problem = without_stray_times(problem)
    target_encoding = target_encoding or plan_target_encoding(problem, settings)
    texts: list[LearntText] = []
    if problem.text_columns:
        problem, texts = learn_texts(problem, settings, target_encoding, tries_categories=False)

    builder = FoldBuilder(problem, settings, target_encoding, texts)
    spec = MemberSpec(
        replace(plain_params(problem, settings), deadline=settings.deadline), settings.derived_features or ()
    )
    fold = builder.whole()
    if trend:
        fold = with_level_trees(fold, trend, problem, settings)
    fold = builder.with_features(fold, spec.derived_features)
    booster = train_booster(fold, spec.params, callbacks)

    members = [Member(spec, fold, booster)]
    schema, ensemble = join_members(problem, members)
    if trend:
        ensemble = with_forecast_terms(ensemble, schema, problem, problem.rows, fold.loss, settings)
    intervals = None
    if problem.user_validation is not None:
        intervals = fit_intervals(problem, settings, ensemble, problem.user_validation, booster.validation_raw)
    choices = {"stopped_by_callback": True} if booster.was_stopped else {}
    return build_model(
        problem, settings, members, schema, ensemble, curves=booster, intervals=intervals, choices=choices
    )


def plain_params(problem: Problem, settings: Settings) -> BoosterParams:
    """Return LightGBM's usual parameters, eased for small tables, under those that the user gave."""
    usual = BoosterParams()
    n_rows = problem.effective_rows
    is_tiny = n_rows < _ROWS_PER_LEAF_ROW
    return settings.booster_params(
        n_estimators=settings.n_estimators - problem.fitted_rounds if settings.n_estimators else usual.n_estimators,
        max_leaf_nodes=_TINY_TABLE_LEAVES if is_tiny else usual.max_leaf_nodes,
        min_samples_leaf=1 if is_tiny else int(np.clip(n_rows // _ROWS_PER_LEAF_ROW, 2, usual.min_samples_leaf)),
        l2_regularization=_RANKING_L2 if problem.task is Task.ranking and not is_tiny else usual.l2_regularization,
    )
