"""What is done to a problem before any booster: its checks, its offsets, and the plan of its target encoding."""

from collections.abc import Sequence
from dataclasses import replace

import scipy.sparse

from aranya.boosting.devices import ready_for_device
from aranya.boosting.forecast import trend_of
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.rows import Rows
from aranya.losses.several import SeveralTargets
from aranya.model.links import LINKS_OF_FORECASTS
from aranya.model.model import Model
from aranya.model.terms import Offset, with_terms
from aranya.transforms.target_encoder import Sources, TargetEncoder, choose_statistics, columns_past_the_bins
from aranya.validation.splits import choose_split_strategy


def has_rounds_to_add(previous: Model, problem: Problem, settings: Settings) -> bool:
    """Whether a warm start has anything to do. One that can't go on from its model is refused."""
    ensemble = previous.ensemble
    assert ensemble is not None
    links = LINKS_OF_FORECASTS.get(problem.loss.link, ()) if trend_of(previous) else ()
    if ensemble.n_outputs != problem.loss.n_outputs or ensemble.link not in (problem.loss.link, *links):
        raise ValueError("warm_start can't continue a model with a loss of another kind.")
    if not set(previous.schema.ignored) <= (settings.ignored or set()):
        raise ValueError("warm_start can't take a column out of ignored_features.")
    if previous.needs_offset and problem.rows.offset is None:
        raise ValueError("With warm_start, a model that was fitted with offset= needs one again.")
    if list(settings.offsets) != [replace(term, mean=0.0) for term in ensemble.terms if isinstance(term, Offset)]:
        raise ValueError("warm_start can't change exposure or offset_column.")
    if settings.n_estimators and settings.n_estimators < ensemble.n_rounds:
        raise ValueError(f"With warm_start, n_estimators must be at least the {ensemble.n_rounds} already fitted.")
    return settings.n_estimators != ensemble.n_rounds


def prepare(problem: Problem, settings: Settings) -> Problem:
    """Check the targets and the device. Return the problem with its offset columns or earlier terms in its offsets."""
    problem = ready_for_device(problem, settings)
    if settings.refit and problem.user_validation is not None:
        problem = problem.with_user_validation_among_rows()
    rows = problem.rows
    problem.loss.check(rows.truth)
    if problem.user_validation is not None:
        problem.loss.check(problem.user_validation.truth)

    terms = problem.previous.terms if problem.previous else tuple(_with_mean(term, rows) for term in settings.offsets)
    problem = replace(problem, terms=terms, needs_offset=rows.offset is not None)
    if terms:
        problem = problem.map_rows(lambda part: with_terms(part, terms, problem.loss.n_outputs))
    if isinstance(problem.loss, SeveralTargets):
        problem = replace(problem, loss=problem.loss.scaled_for(problem.rows))
    has_derived_features = settings.derived_features or any(member.derived_features for member in settings.members)
    return made_dense(problem) if has_derived_features else problem


def made_dense(problem: Problem) -> Problem:
    """Derived features need a dense table."""
    return problem.map_rows(
        lambda rows: replace(rows, features=rows.features.toarray()) if scipy.sparse.issparse(rows.features) else rows
    )


def with_split_strategy(problem: Problem, settings: Settings) -> Problem:
    """Find out which rows belong together, and mark them for validation splits and out-of-fold features."""
    not_features = frozenset(offset.column for offset in settings.offsets) | (settings.ignored or frozenset())
    strategy, rows = choose_split_strategy(
        problem.rows,
        problem.schema,
        settings.split_method,
        settings.time,
        not_features,
        settings.finds_time,
        settings.shared_params.threads,
    )
    if strategy.time in not_features and settings.trend in ("auto", None):  # it only orders the validation splits
        strategy = replace(strategy, time=None)
    return replace(problem, rows=rows, strategy=strategy)


def plan_target_encoding(problem: Problem, settings: Settings) -> TargetEncoder:
    """Choose the columns to encode. Unless it is turned on or off, only those whose levels the trees would lose."""
    schema = problem.schema
    plan = replace(
        TargetEncoder.empty(
            problem.rows, schema, problem.n_classes, problem.loss.link == "exp", settings.shared_params.seed
        ),
        n_targets=problem.loss.n_outputs if isinstance(problem.loss, SeveralTargets) else 1,
        threads=settings.shared_params.threads,
        hidden=problem.free_text | (settings.ignored or frozenset()),
    )
    if problem.previous:
        encoded = [feature.sources for feature in schema.derived if feature.is_fitted_per_fold]
        return replace(plan, sources=tuple(dict.fromkeys(encoded)))
    sources: Sequence[Sources] = ()
    if settings.target_statistics:
        sources = choose_statistics(plan, problem.rows)
    elif settings.target_statistics is None:
        sources = columns_past_the_bins(plan, problem.rows)
    return replace(plan, sources=tuple(columns for columns in sources if settings.shared_params.may_interact(columns)))


def _with_mean(offset: Offset, rows: Rows) -> Offset:
    return replace(offset, mean=float(rows.as_one_leaf().mean(offset.compute(rows.features))[0]))
