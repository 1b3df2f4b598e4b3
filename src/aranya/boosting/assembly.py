"""From trained boosters to a model: their blend, the rounds of a warm start, and the record of the fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from aranya.boosting.booster import Booster
from aranya.boosting.fold import Fold
from aranya.boosting.params import HYPERPARAMETERS
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.data.calendar import CALENDAR_PARTS
from aranya.data.feature import Derived
from aranya.data.schema import Schema
from aranya.losses.several import SeveralTargets
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.intervals import Intervals
from aranya.model.model import Model, Task, output_for
from aranya.model.outputs.base import Output
from aranya.model.outputs.classification import Labels
from aranya.model.terms import columns_read
from aranya.model.used_levels import trim_levels, without_unused_features
from aranya.transforms.specs import column_labels


@dataclass(frozen=True, eq=False)
class Member:
    """One booster of a blend."""

    spec: MemberSpec
    fold: Fold
    booster: Booster

    def cut_to(self, share: float) -> "Member":
        """Record that the blend was ended after this share of its rounds."""
        return replace(self, booster=replace(self.booster, n_rounds=math.ceil(self.booster.n_rounds * share - 1e-9)))


def join_members(problem: Problem, members: Sequence[Member]) -> tuple[Schema, Ensemble]:
    """Return the schema with all members' derived features, and the weighted mean of the members as one ensemble.

    It starts with the trees that the members started from, and has no terms.
    """
    derived = tuple({id(feature): feature for member in members for feature in member.fold.derived}.values())
    parts = [_renumbered(member.booster.ensemble, member.fold.derived, derived) for member in members]
    ensemble = Ensemble.blend(parts, [member.spec.share for member in members])
    fold = members[0].fold
    if fold.level_trees:
        joined = Ensemble.concatenate([widened(fold.level_trees, ensemble.trees.width), ensemble])
        ensemble = replace(joined, n_features=ensemble.n_features, baseline=joined.baseline + ensemble.baseline)
    if fold.init_model:
        continued = replace(Ensemble.concatenate([fold.init_model, ensemble]), link=ensemble.link)
        return replace(problem.schema, derived=derived), continued
    return problem.schema.with_derived(derived), ensemble


def build_model(
    problem: Problem,
    settings: Settings,
    members: Sequence[Member],
    schema: Schema,
    ensemble: Ensemble,
    *,
    curves: Booster,
    intervals: Intervals | None,
    choices: Mapping[str, Any],
) -> Model:
    """Wrap the final ensemble. `curves` has the learning curves, and `choices` what a search adds to `choices_`."""
    trend = members[0].fold.trend
    shared = _shared_choices(problem, settings, trend)
    history = replace(
        _history_of(curves, problem),
        seed=settings.shared_params.seed,
        choices={
            "members": [_member_choices(member, problem.schema, shared) for member in members],
            "early_stopping": False,
            "validation": None if problem.user_validation is None else "given",
            "time_column": schema.columns[problem.time].name if trend and problem.time is not None else None,
            "validation_reason": "no rows were held out" if problem.user_validation is None else "X_val was given",
            "validation_fraction": None,
            "refitted_on_all_rows": False,
            "trend": trend,
            "derived_features": schema.feature_names[len(schema.columns) :] if schema.derived else [],
            **choices,
        },
    )
    link = problem.previous.link if problem.previous else ensemble.link
    terms = (*problem.terms, *ensemble.terms)
    in_use = {*chain(*map(columns_read, terms), *(feature.sources for feature in schema.derived))}
    model = Model(
        schema if problem.previous else schema.ignoring((settings.ignored or frozenset()) - in_use),
        _output_of(problem, settings, schema, ensemble),
        replace(ensemble, terms=terms, link=link),
        needs_offset=problem.needs_offset,
        history=history,
    )
    model = model.with_intervals(intervals)
    if settings.derived_features is None:  # so the tuner chose them
        model = without_unused_features(model)
    if schema.of_kind("category"):
        model = trim_levels(model, keeps_idle_features=settings.warm_start)
    return model


def _renumbered(ensemble: Ensemble, derived: Sequence[Derived], all_derived: Sequence[Derived]) -> Ensemble:
    """Number a member's derived features by their places among those of all members."""
    if [id(feature) for feature in derived] == [id(feature) for feature in all_derived]:
        return ensemble
    n_inputs = ensemble.n_features - len(derived)
    places = {id(feature): place for place, feature in enumerate(all_derived, n_inputs)}
    numbers = np.array([*range(n_inputs), *(places[id(feature)] for feature in derived)])
    return replace(ensemble, trees=ensemble.trees.with_features(numbers), n_features=n_inputs + len(all_derived))


def widened(ensemble: Ensemble, width: int) -> Ensemble:
    """Give trees of one output each the vector leaves that the rest of the model has."""
    if ensemble.trees.width == width:
        return ensemble
    trees = ensemble.trees
    values = np.zeros((len(trees.value), width))
    values[np.arange(len(values)), ensemble.outputs.repeat(trees.sizes // 2 + 1)] = trees.value[:, 0]
    trees = replace(trees, value=values, inner_value=values[:0])
    return replace(ensemble, trees=trees, outputs=np.zeros_like(ensemble.outputs))


def _history_of(booster: Booster, problem: Problem) -> History:
    """Return the learning curves, after those of the rounds that a warm start kept."""
    earlier = problem.previous.history if problem.previous else History()
    n_earlier = problem.fitted_rounds

    def continued(before: np.ndarray | None, curve: np.ndarray) -> np.ndarray:
        return curve if before is None else np.append(before[:n_earlier], curve)

    earlier_scores = earlier.validation_scores or {}
    scores = {name: continued(earlier_scores.get(name), curve) for name, curve in booster.score_curves.items()}
    return History(
        training_curve=continued(earlier.training_curve, booster.train_curve),
        validation_curve=continued(earlier.validation_curve, booster.validation_curve),
        validation_scores=scores or None,
    )


def _shared_choices(problem: Problem, settings: Settings, trend: str | None) -> dict[str, Any]:
    """Return the estimator's parameters that all members have in common."""
    schema = problem.schema
    target_statistics = settings.target_statistics
    shared: dict[str, Any] = {
        "early_stopping": False,
        "target_statistics": "auto" if target_statistics is None else target_statistics,
    }
    if trend:
        shared["trend"] = trend
    if settings.calendar_parts != CALENDAR_PARTS:
        shared["calendar_parts"] = list(settings.calendar_parts)
    read_as_text = [column for column in problem.text_columns if schema.columns[column].vocabulary]
    if ignored := (settings.ignored or frozenset()) | settings.row_numbers | problem.free_text.difference(read_as_text):
        shared["ignored_features"] = column_labels(sorted(ignored), schema)
    if problem.text_columns or settings.text is not None:
        shared["text_features"] = column_labels(read_as_text, schema)
    return shared


def _member_choices(member: Member, schema: Schema, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Less its share, this is the parameters that fit the member again."""
    return {
        **{name: getattr(member.spec.params, name) for name in HYPERPARAMETERS},
        "derived_features": [feature_spec.written(schema) for feature_spec in member.spec.derived_features],
        **shared,
        "n_estimators": member.booster.n_rounds,
        "refitted_rounds": min(member.spec.refitted_rounds, member.booster.n_rounds),
        "share": member.spec.share,
    }


def _output_of(problem: Problem, settings: Settings, schema: Schema, ensemble: Ensemble) -> Output:
    n_outputs = problem.loss.n_outputs
    if problem.task is Task.classification and ensemble.link == "sigmoid":
        return Labels.of(n_outputs)
    classes = () if problem.classes is None else (problem.classes,)
    output = output_for(problem.task, classes, n_outputs if isinstance(problem.loss, SeveralTargets) else 1)
    rows = problem.rows
    threads = settings.shared_params.threads
    return output.fitted(rows, lambda: problem.raw_scores(schema, ensemble, rows, threads))
