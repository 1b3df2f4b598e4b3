"""Screening runs: quick boosters that weigh the kind of trend, derived features and vector leaves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from aranya.boosting import clock
from aranya.boosting.assembly import Member
from aranya.boosting.fold import Fold
from aranya.boosting.forecast import given_trend, possible_trends
from aranya.boosting.level_trees import with_level_trees
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.data.table import take_rows
from aranya.growth.stopping import StoppingRule
from aranya.losses.several import SeveralTargets
from aranya.model.model import Task
from aranya.transforms.specs import FeatureSpec
from aranya.tuning import constants
from aranya.tuning.comparison import Comparison
from aranya.tuning.feature_pairs import find_feature_pairs
from aranya.tuning.out_of_fold import forecast_loss
from aranya.tuning.scheduler import Job
from aranya.tuning.trials import Search, Trial
from aranya.validation.splits import Split

FeatureSet = tuple[FeatureSpec, ...]


@dataclass(frozen=True, eq=False)
class Findings:
    vector_leaves: bool
    feature_weights: dict[FeatureSet, float] = field(default_factory=dict)  # each against having none
    reference_run: Trial | None = None  # the run with none, whose time tells a time limit what it can afford
    pairs: FeatureSet = ()  # far more than any of those sets has, from the best down

    @property
    def overfits_early(self) -> bool:
        """Whether the screening run's small trees soon stopped gaining, so that large ones would be hopeless."""
        return self.reference_run is not None and self.reference_run.boosters[0].n_rounds < constants.EARLY_ROUND


def choose_trend(search: Search) -> str | None:
    """Return "additive" or "multiplicative" for a forecast. The trend's slope is found after the final fit."""
    problem = search.problem
    settings = search.settings
    if settings.trend != "auto" or problem.previous or problem.time is None or not settings.is_search:
        return given_trend(problem, settings)
    kinds = possible_trends(problem, settings)
    if len(kinds) < 2 or is_rushed(problem, settings):
        return kinds[0] if kinds else None
    spec = _screening_spec(search)
    fold = _screening_fold(search)
    folds = [with_level_trees(fold, kind, problem, settings) for kind in kinds]
    boosters = search.scheduler.train_all("Looking ahead", [Job(spec, fold) for fold in folds], _deadline(settings))
    losses = [forecast_loss(search, Member(spec, *run)) for run in zip(folds, boosters, strict=True)]
    additive_weight, _ = Comparison.on(search, [fold]).weights(losses)
    return "additive" if additive_weight > constants.ADDITIVE_WEIGHT else "multiplicative"


def screen(search: Search, first_fold: Fold, trend: str | None) -> Findings:
    """Run the same quick booster with and without each option."""
    problem = search.problem
    settings = search.settings
    reference_spec = _screening_spec(search)
    vector_leaves = reference_spec.params.vector_leaves
    numbers, categories = _columns_for_features(search)
    has_few_outputs = problem.loss.n_outputs < constants.MANY_OUTPUTS or isinstance(problem.loss, SeveralTargets)
    tries_tree_per_output = vector_leaves and has_few_outputs and "vector_leaves" not in settings.hyperparameters
    if not (numbers or tries_tree_per_output or settings.time_limit):
        return Findings(vector_leaves)

    fold = first_fold
    if search.validation.splits and fold.rows.total_rows > constants.SCREENING_ROWS and not settings.time_limit:
        fold = _screening_fold(search)
        fold = with_level_trees(fold, trend, problem, settings) if trend else fold
    comparison = Comparison.on(search, [fold])
    (reference,) = _run(search, fold, [reference_spec])
    if reference.boosters[0].ran_out_of_time:
        return Findings(vector_leaves, reference_run=reference)

    feature_sets: list[FeatureSet] = []
    if 2 <= len(numbers) <= constants.MAX_LINEAR_COLUMNS:
        feature_sets.append((FeatureSpec("linear", tuple(numbers)),))
    pairs: FeatureSet = ()
    if numbers:
        pairs, beats_noise = find_feature_pairs(search, fold, reference.boosters[0].ensemble, numbers, categories)
        if beats_noise:
            feature_sets.append(pairs[: _affordable_pairs(problem, len(numbers))])
    specs = [reference_spec._replace(derived_features=features) for features in feature_sets]
    if tries_tree_per_output:
        specs.append(reference_spec._replace(params=replace(reference_spec.params, vector_leaves=False)))
    runs = _run(search, fold, specs) if specs else []

    def weight(run: Trial, sharpness: float = 1.0) -> float:
        return float(comparison.weights([run.loss, reference.loss], sharpness)[0])

    if tries_tree_per_output:
        vector_leaves = weight(runs.pop()) < constants.PER_OUTPUT_WEIGHT
    weights = {run.spec.derived_features: weight(run, constants.FEATURE_SHARPNESS) for run in runs}
    return Findings(vector_leaves, weights, reference, pairs)


def is_rushed(problem: Problem, settings: Settings) -> bool:
    """Whether a time limit leaves no room for costly preparations."""
    cells = problem.rows.total_rows * len(problem.schema.columns)
    return bool(settings.time_limit and settings.time_limit < cells / constants.CELLS_PER_SECOND)


def can_be_dense(problem: Problem) -> bool:
    """Derived features need a dense table. This goes by the values alone, so a sparse one gets the same model."""
    rows = problem.rows
    table = rows.features
    cells = rows.total_rows * table.shape[1]
    if table.shape[1] <= constants.MAX_LINEAR_COLUMNS / 2 and cells <= constants.MAX_CELLS_TO_DENSIFY:
        return True
    sample = take_rows(table, rows.drawn(constants.DENSITY_ROWS))
    values = sample.data if scipy.sparse.issparse(sample) else sample
    n_filled, n_rows = rows.communicator.sum(np.array([np.count_nonzero(values), sample.shape[0]]))
    return bool(n_filled > n_rows * table.shape[1] / 4)


def _affordable_pairs(problem: Problem, n_numbers: int) -> int:
    most = min(constants.USUAL_PAIRS, constants.PAIRS_PER_COLUMN * n_numbers)
    return max(constants.FEWEST_PAIRS, min(most, constants.KEPT_PAIR_CELLS // problem.effective_rows))


def _screening_spec(search: Search) -> MemberSpec:
    stopping = StoppingRule(constants.MIN_PATIENCE, relative_tolerance=constants.SCREENING_TOLERANCE)
    vector_leaves = search.problem.loss.n_outputs > 1
    params = search.settings.booster_params(**constants.SCREENING, early_stopping=stopping, vector_leaves=vector_leaves)
    return MemberSpec(params, search.settings.derived_features or ())


def _screening_fold(search: Search) -> Fold:
    """Return the first fold, with a sample of its training rows."""
    if not search.validation.splits:
        return search.builder.whole()
    split = search.validation.splits[0]
    rows = search.problem.rows
    is_drawn = np.zeros(len(rows), bool)
    is_drawn[rows.drawn(round(constants.SCREENING_ROWS / (1 - search.validation.fraction)))] = True
    return search.builder.divided(Split(split.is_training & is_drawn, split.is_validation))


def _run(search: Search, fold: Fold, specs: Sequence[MemberSpec]) -> list[Trial]:
    jobs = [Job(spec, search.builder.with_features(fold, spec.derived_features)) for spec in specs]
    boosters = search.scheduler.train_all("Looking for features", jobs, _deadline(search.settings))
    return [Trial(job.spec, [job.fold], [booster]) for job, booster in zip(jobs, boosters, strict=True)]


def _deadline(settings: Settings) -> float:
    return clock.now() + constants.SCREENING_TIME * settings.time_left if settings.time_limit else math.inf


def _columns_for_features(search: Search) -> tuple[list[int], list[int]]:
    """Return the numbers and the categories that features may come from. A constrained column is left as it is."""
    problem = search.problem
    settings = search.settings
    params = settings.booster_params()
    if (
        settings.derived_features is not None
        or params.interaction_groups
        or params.columns_per_path
        or params.features_per_path
        or problem.task is Task.ranking
        or problem.loss.n_outputs > constants.MAX_OUTPUTS_FOR_FEATURES
        or not problem.loss.newton_leaves
        or problem.effective_rows < constants.TINY_TABLE
        or is_rushed(problem, settings)
        or not can_be_dense(problem)
    ):
        return [], []
    schema = problem.schema
    barred = {*search.builder.hidden, problem.time, *np.flatnonzero(params.monotone).tolist()}
    numbers = sorted({*schema.of_kind("number"), *schema.of_kind("boolean")} - barred)
    categories = [column for column in schema.of_kind("category") if schema.columns[column].recurs]
    categories = [column for column in categories if column not in barred]
    return (numbers, categories) if len(numbers) > 1 or (numbers and categories) else ([], [])
