"""The boosters that a model is made of: choosing them, fitting them on all rows, and joining them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.auto.budget import search_within_limit
from aranya.boosting.auto.features import find_features
from aranya.boosting.auto.planning import Layout
from aranya.boosting.auto.trials import Arena, Trial
from aranya.boosting.loop import Job, Run, Runner, StoppedError
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.staging import Stage, Stager
from aranya.data.feature import Derived
from aranya.model.ensemble import Ensemble

_FINISHED_SHARE = 0.6  # of its rounds, against the member that got furthest before the deadline


@dataclass(frozen=True, eq=False)
class Member:
    trial: Trial
    stage: Stage
    run: Run  # on all rows, which is the trial's own if it held none out


def fit_members(
    problem: Problem, layout: Layout, stager: Stager, runner: Runner, settings: Settings
) -> tuple[list[Member], Layout]:
    """Return them with the best first, and the layout that they were judged by."""
    arena, trials = _choose(problem, Arena(runner, stager, layout.splits, layout.plan, settings))
    layout = replace(layout, plan=arena.plan, splits=list(arena.splits), refits=arena.refits)
    whole = None if layout.refits else arena.stages[0]
    del arena  # with its copies of the table
    whole = whole or stager.stages()[0]
    stages = [stager.with_features(whole, trial.shape.derived_features) for trial in trials]
    if not layout.refits:
        return [Member(trial, stage, trial.runs[0]) for trial, stage in zip(trials, stages, strict=True)], layout
    jobs = [Job(stage, trial.shape, trial.rounds) for stage, trial in zip(stages, trials, strict=True)]
    members = list(map(Member, trials, stages, runner.run_all("Boosting on all rows", jobs, None, settings.deadline)))
    furthest = max(own.run.rounds / own.trial.rounds for own in members)
    members = [own for own in members if own.run.rounds / own.trial.rounds >= _FINISHED_SHARE * furthest]
    total = sum(own.trial.share for own in members)
    return [replace(own, trial=replace(own.trial, share=own.trial.share / total)) for own in members], layout


def stopped_at(stop: StoppedError, layout: Layout) -> tuple[list[Member], Layout]:
    """As `fit_members`, for a fit that a callback has ended."""
    stage, shape, _ = stop.job
    member = Member(Trial(shape, stop.run.rounds, [stop.run]), stage, stop.run)
    return [member], replace(layout, splits=[stage.split] if stage.split else [])


def joined(members: Sequence[Member]) -> tuple[Ensemble, tuple[Derived, ...]]:
    """Return the blend, and the derived features of all members."""
    derived = tuple({id(feature): feature for own in members for feature in own.stage.derived}.values())
    parts = [_renumbered(own.run.ensemble, own.stage.derived, derived) for own in members]
    return Ensemble.blend(parts, [own.trial.share for own in members]), derived


def _choose(problem: Problem, arena: Arena) -> tuple[Arena, list[Trial]]:
    if arena.settings.time_limit:
        return search_within_limit(problem, arena)
    if arena.plan.probe:
        arena.plan = find_features(problem, arena).applied(arena.plan)
    return arena, arena.blend(arena.try_shapes(arena.plan.shapes))


def _renumbered(ensemble: Ensemble, own: Sequence[Derived], every: Sequence[Derived]) -> Ensemble:
    """Number a member's derived features by their places among those of all members."""
    first, places = ensemble.n_features - len(own), {id(feature): place for place, feature in enumerate(every)}
    if len(own) == len(every) and all(map(operator.is_, own, every)):
        return ensemble
    numbers = np.array([*range(first), *(first + places[id(feature)] for feature in own)])
    return replace(ensemble, trees=ensemble.trees.with_features(numbers), n_features=first + len(every))
