"""Fits a finished model's leaves to other rows. Each of its boosters is run again, with its splits given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aranya.boosting.assembly import widened
from aranya.boosting.booster import train_booster
from aranya.boosting.devices import coder_for
from aranya.boosting.fold import Fold
from aranya.boosting.forecast import possible_trends, trend_of, without_stray_times
from aranya.boosting.forecast_terms import with_forecast_terms
from aranya.boosting.leak_free import features_that_saw_targets, leak_free_features
from aranya.boosting.level_trees import LEVEL_RATE, LEVEL_ROUNDS
from aranya.boosting.params import BoosterParams
from aranya.boosting.preparation import prepare, with_split_strategy
from aranya.boosting.problem import Problem
from aranya.boosting.refit import Splits
from aranya.boosting.settings import Settings
from aranya.boosting.split_bins import bins_of_splits
from aranya.data.table import select_columns
from aranya.losses import Loss
from aranya.losses.log_link import on_log_link
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS_OF_FORECASTS
from aranya.model.model import Model
from aranya.model.stack import TreeStack
from aranya.model.terms import GroupIntercept, Offset, Trend
from aranya.tuning import constants
from aranya.tuning.calibration import with_corrected_intercept, with_subject_intercepts


class _Part(NamedTuple):
    """The trees of one booster in a model."""

    trees: np.ndarray  # their places in the ensemble
    params: BoosterParams
    weight: float  # of its predictions
    refitted_rounds: int = 0  # the first of its rounds, which have a lower learning rate


def refit_leaves(problem: Problem, settings: Settings) -> Model:
    """Return `problem.previous` with the leaves, intercept, terms and output that the problem's rows give."""
    model = problem.previous
    assert model is not None and model.ensemble is not None
    problem = _prepared(problem, settings, model)
    loss = on_log_link(problem.loss) if trend_of(model) == "multiplicative" else problem.loss
    links = LINKS_OF_FORECASTS.get(loss.link, ()) if trend_of(model) else ()
    if model.link not in (loss.link, *links) or model.ensemble.n_outputs != loss.n_outputs:
        raise ValueError("refit_leaves needs the kind of loss that the model was fitted with. Set loss back, or fit.")
    ensemble = _with_new_leaves(replace(model.ensemble, terms=(), link=loss.link), problem, settings, loss)

    # The rest is as at the end of a new fit.
    problem = replace(problem, previous=None)
    schema = model.schema
    if settings.is_frozen or (settings.is_search and (model.history.choices or {})["early_stopping"]):
        ensemble = with_corrected_intercept(problem, settings, schema, ensemble, loss)
    ensemble = with_subject_intercepts(problem, settings, schema, ensemble, loss)
    if trend_of(model):
        ensemble = with_forecast_terms(ensemble, schema, problem, problem.rows, loss, settings)
    threads = settings.shared_params.threads
    output = model.output.fitted(problem.rows, lambda: problem.raw_scores(schema, ensemble, problem.rows, threads))
    ensemble = replace(ensemble, terms=(*problem.terms, *ensemble.terms))
    return replace(model, ensemble=ensemble, output=output, needs_offset=problem.needs_offset)


def _prepared(problem: Problem, settings: Settings, model: Model) -> Problem:
    """Return the problem with the model's offsets in its rows, and with the model's time and subjects."""
    assert model.ensemble is not None
    trend = trend_of(model)
    if model.needs_offset and problem.rows.offset is None:
        raise ValueError("This model was fitted with offset=, so refit_leaves needs one too.")
    if trend == "multiplicative" and trend not in possible_trends(problem, settings):
        raise ValueError(
            "This forecast has a multiplicative trend, which takes no offset and needs y above 0, or for the squared "
            "error mostly so and never negative. Fit a new model to these rows."
        )
    # The trees were fitted on top of these terms, and the others after the trees.
    first_terms = tuple(term for term in model.terms if isinstance(term, Offset | Trend))
    previous = replace(model, ensemble=replace(model.ensemble, terms=first_terms))
    problem = prepare(replace(problem, previous=previous), settings)
    rows = problem.rows
    terms = [
        replace(term, mean=float(rows.as_one_leaf().mean(term.compute(rows.features))[0]))
        if isinstance(term, Offset)
        else term
        for term in first_terms
    ]
    problem = replace(problem, terms=tuple(terms))

    subjects = [term.column for term in model.terms if isinstance(term, GroupIntercept) and term.last is None]
    if not (trend or subjects or features_that_saw_targets(model.schema, model.ensemble.trees.feature)):
        return problem
    problem = with_split_strategy(problem, settings)
    assert problem.strategy is not None
    times = [term.column for term in model.terms if not isinstance(term, Offset) and term.column not in subjects]
    if model.history.time_column in model.schema.names:
        times.append(model.schema.names.index(model.history.time_column))
    strategy = replace(problem.strategy, time=next(iter(times), None), subject=next(iter(subjects), None))
    return without_stray_times(replace(problem, strategy=strategy))


def _with_new_leaves(ensemble: Ensemble, problem: Problem, settings: Settings, loss: Loss) -> Ensemble:
    """Return the ensemble with new leaves and a new baseline. Its splits, gains and trees' weights stay."""
    assert problem.previous is not None
    params = settings.shared_params
    rows = problem.rows
    schema = problem.schema
    listed = schema.columns if schema.has_ordered_categories else ()
    coded = bins_of_splits(ensemble.trees, [index for index, column in enumerate(listed) if column.ordered])
    table = select_columns(leak_free_features(problem, settings, coded.features), coded.features)
    binned = coder_for(params.device)(table, coded.bins, params.threads)
    rows = replace(rows, features=table)
    fold = Fold(loss, loss.penalty_unit(rows.truth, rows.as_one_leaf()), rows, binned, classes=problem.classes)
    given = replace(ensemble, trees=coded.trees, n_features=binned.n_features)
    directions = params.monotone and (*params.monotone, *[0] * len(schema.derived))
    monotone = directions and tuple(directions[feature] for feature in coded.features)
    params = BoosterParams(monotone=monotone, seed=params.seed, threads=params.threads, device=params.device)

    parts = []
    refitted = []
    if n_level_trees := _count_level_trees(problem.previous):
        parts.append(_Part(np.arange(n_level_trees), replace(params, learning_rate=LEVEL_RATE), ensemble.weights[0]))
        refitted.append(_refitted(parts[0], given, fold))
        fold = replace(fold, rows=rows.with_offset(refitted[0].raw(table, params.threads)))
    baseline = refitted[0].baseline if refitted else np.zeros(loss.n_outputs)
    for part in _members(problem.previous, n_level_trees, params):
        parts.append(part)
        refitted.append(_refitted(part, given, fold))
        baseline = baseline + part.weight * refitted[-1].baseline

    order = np.concatenate([part.trees for part in parts]).argsort()
    new = Ensemble.concatenate([widened(booster, ensemble.trees.width) for booster in refitted]).take(order)
    factors = (new.weights / ensemble.weights).repeat(new.trees.sizes // 2 + 1)
    return replace(ensemble, trees=_with_leaves_of(ensemble.trees, new.trees, factors), baseline=baseline)


def _refitted(part: _Part, given: Ensemble, fold: Fold) -> Ensemble:
    """Boost again with a part's splits. The new trees have the part's weight."""
    trees_a_round = 1 if part.params.vector_leaves else given.n_outputs
    splits = replace(given.take(part.trees), outputs=np.arange(len(part.trees)) % trees_a_round)
    rate = part.params.learning_rate
    by_rate = np.split(np.arange(len(part.trees)), [part.refitted_rounds * trees_a_round])
    booster = None
    for trees, part_rate in zip(by_rate, (rate / constants.TRIAL_RATE_FACTOR, rate), strict=True):
        if len(trees):
            params = replace(part.params, n_estimators=len(trees) // trees_a_round)
            part_splits = Splits(splits.take(trees), part_rate)
            added = train_booster(replace(fold, init_model=booster), params, splits=part_splits).ensemble
            booster = Ensemble.concatenate([booster, added]) if booster else added
    assert booster is not None
    return replace(booster, weights=booster.weights * part.weight)


def _count_level_trees(model: Model) -> int:
    """A forecast's first round starts with them, unless it is of format 2."""
    assert model.ensemble is not None
    count = LEVEL_ROUNDS * model.ensemble.n_outputs
    is_of_format_2 = any(isinstance(term, Trend) for term in model.terms) or (model.ensemble.rounds == 0).sum() <= count
    return count if trend_of(model) and not is_of_format_2 else 0


def _members(model: Model, first: int, shared: BoosterParams) -> list[_Part]:
    """Tell the boosters' trees apart, from the `first` on."""
    assert model.ensemble is not None and model.history.choices is not None
    members = model.history.choices["members"]
    has_vector_leaves = model.ensemble.trees.width > 1
    trees_a_round = 1 if has_vector_leaves else model.ensemble.n_outputs
    weights = model.ensemble.weights[first:]
    owners = _owners(weights[::trees_a_round], members).repeat(trees_a_round)
    parts = []
    for number, member in enumerate(members):
        trees = np.flatnonzero(owners == number)
        params = replace(
            shared,
            learning_rate=member["learning_rate"],
            l1_regularization=member.get("l1_regularization", 0.0),
            l2_regularization=member["l2_regularization"],
            vector_leaves=has_vector_leaves,
        )
        if len(members) > 1:
            parts.append(_Part(first + trees, params, member["share"], member.get("refitted_rounds", 0)))
        else:
            # Only the last fit of a warm start is recorded. It may have gone on from a blend, whose trees weigh less.
            params = replace(params, learning_rate=params.learning_rate * weights.mean())
            parts.append(_Part(first + trees, params, 1.0, member.get("refitted_rounds", 0)))
    return parts


def _owners(weights: np.ndarray, members: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the member of each round. Its weight is the member's share, and equal ones lie as the blend put them."""
    if len(members) == 1:
        return np.zeros(len(weights), np.intp)
    counts = [member["n_estimators"] for member in members]
    blended_rounds = np.concatenate([np.arange(count) * counts[0] // count for count in counts])
    in_turn = np.arange(len(members)).repeat(counts)[blended_rounds.argsort(kind="stable")]
    # A blend that was cut short no longer tells its members' full lengths, so the weights have the last word.
    shares = np.array([member["share"] for member in members])
    owners = np.empty_like(in_turn)
    owners[weights.argsort(kind="stable")] = in_turn[shares[in_turn].argsort(kind="stable")]
    return owners


def _with_leaves_of(trees: TreeStack, new: TreeStack, factors: np.ndarray) -> TreeStack:
    value = new.value * factors[:, None]
    cover = new.with_positive_covers().cover
    return replace(trees, value=value, cover=cover, rows=new.rows, impurity=new.impurity, inner_value=value[:0])
