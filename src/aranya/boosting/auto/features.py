"""Chooses which shapes get derived features and vector leaves, by quick boosters on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aranya.boosting.auto.recipe import TINY_TABLE, Plan, with_vector_leaves
from aranya.boosting.auto.screening import screen_pairs
from aranya.boosting.auto.trials import Arena, Trial
from aranya.boosting.backend import Scores
from aranya.boosting.problem import Problem
from aranya.features.requests import Request
from aranya.holdout.division import Split
from aranya.model.model import Task

_PROBE_ROWS = 30_000
_MOST_OUTPUTS, _MOST_PROJECTED_COLUMNS = 16, 400
_SIGMAS_TO_TRY = 4.5  # the best of a hundred useless pairs seldom gets there
# A probe's lead over the plain one, as a share of the loss times the root of the judges.
_LEAD_FOR_SOME, _LEAD_FOR_ALL = 0.0, 0.8
_LEAD_FOR_EACH = 1.25  # a tree for each output costs several times as much


class Findings(NamedTuple):
    """Groups of features, each with its lead."""

    leads: dict[tuple[Request, ...], float]
    vector_leaves: bool

    def applied(self, plan: Plan) -> Plan:
        """What is only a little ahead goes to every second shape, so that the blend gets the last word.

        It doesn't where the judges are neighbours, whose word is worth too little.
        """
        plan = with_vector_leaves(plan, self.vector_leaves)

        def for_shape(number: int) -> tuple[Request, ...]:
            least = _LEAD_FOR_ALL if number % 2 or len(plan.shapes) == 1 or plan.rows_a_judge > 1 else _LEAD_FOR_SOME
            return tuple(own for group, lead in self.leads.items() if lead > least for own in group)

        shapes = [
            replace(own, derived_features=own.derived_features or for_shape(at)) for at, own in enumerate(plan.shapes)
        ]
        return replace(plan, shapes=tuple(shapes))


def find_features(problem: Problem, arena: Arena, deadline: float = np.inf) -> Findings:
    probe, settings = arena.plan.probe, arena.settings
    assert probe is not None
    numbers, categories = _usable_columns(problem, arena)
    others = [replace(probe, vector_leaves=False)] * arena.plan.doubts_vector_leaves
    if 2 <= len(numbers) <= _MOST_PROJECTED_COLUMNS:
        others.append(replace(probe, derived_features=(Request("linear", tuple(numbers)),)))
    if not (others or (numbers and categories)):
        return Findings({}, probe.vector_leaves)
    if arena.splits and (rows := arena.stages[0].rows).total_rows > 1.5 * _PROBE_ROWS:
        fitted = np.zeros_like(arena.splits[0].fitted)
        fitted[np.flatnonzero(arena.splits[0].fitted)[rows.drawn(_PROBE_ROWS)]] = True
        arena = Arena(arena.runner, arena.stager, [Split(fitted, arena.splits[0].held_out)], arena.plan, settings)

    plain, *trials = arena.probe([probe, *others], deadline)
    if numbers:
        stage, ensemble = arena.stages[0], plain.runs[0].ensemble
        pairs, sigmas = screen_pairs(problem, stage, ensemble, numbers, categories, arena.stager.statistics)
        if sigmas > _SIGMAS_TO_TRY:
            trials += arena.probe([replace(probe, derived_features=pairs)], deadline)
    leads = {own.shape.derived_features: _lead(own, plain, arena) for own in trials if own.shape.derived_features}
    prefers_each = arena.plan.doubts_vector_leaves and _lead(trials[0], plain, arena) > _LEAD_FOR_EACH
    return Findings(leads, probe.vector_leaves and not prefers_each)


def _lead(trial: Trial, plain: Trial, arena: Arena) -> float:
    """It is at most half the rows' own z-score, since a few lucky rows can move a small loss a long way."""
    stage, (ours, theirs) = arena.stages[0], (own.runs[0] for own in (trial, plain))
    if ours.was_cut or theirs.was_cut:
        return -np.inf
    rows = stage.held_out
    assert rows is not None
    loss, weight = stage.loss.for_queries(rows.truth, rows.groups), 1.0 if rows.weight is None else rows.weight
    before, after = (
        loss.value(rows.truth, Scores(rows.truth, None, own.held_out_raw).for_loss) for own in (plain, trial)
    )
    unit = arena.plan.loss_unit or abs(plain.loss) or 1.0
    gains = weight * (before - after) / (abs(float(rows.as_one_leaf().mean(before)[0])) or 1.0)
    total, squares = rows.team.sum(np.array([gains.sum(), (gains * gains).sum()]))
    sigmas = total / np.sqrt(squares * arena.plan.rows_a_judge + 1e-300)
    return min((plain.loss - trial.loss) / unit * np.sqrt(arena.judges(plain)), sigmas / 2)


def _usable_columns(problem: Problem, arena: Arena) -> tuple[list[int], list[int]]:
    """Return the numbers and the categories that features may come from. A constrained column is left as it is."""
    settings, schema = arena.settings, problem.schema
    is_limited = settings.interaction_groups or settings.columns_per_path or settings.shape.get("features_per_path")
    is_unsuited = problem.task is Task.ranking or problem.loss.n_outputs > _MOST_OUTPUTS or not arena.plan.size.is_dense
    if (
        is_limited
        or is_unsuited
        or arena.plan.size.rows < TINY_TABLE
        or not problem.loss.newton_leaves
        or "derived_features" in settings.shape
    ):
        return [], []
    barred = {*arena.stager.unseen, arena.stager.outlook.time, *np.flatnonzero(settings.monotone).tolist()}
    numbers = sorted({*schema.of_kind("number"), *schema.of_kind("boolean")} - barred)
    return numbers, [own for own in schema.of_kind("category") if own not in barred and schema.columns[own].recurs]
