"""AdditiveTrees: a curve for each column and a table for a few pairs, as the mean of several boosters.

1. Each bag boosts trees that read one column, and stops early on the rows that it holds out.
2. Pairs are ranked by what the curves leave unexplained, and the bags boost trees on the best.
3. The pairs whose tables lower the held-out loss are kept, and boosted again on finer bins.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aranya.boosting.bags import Bags, Fitted
from aranya.boosting.fold import Fold
from aranya.boosting.fold_builder import FoldBuilder
from aranya.boosting.pairs import Pair, rank_pairs
from aranya.boosting.preparation import plan_target_encoding, prepare, with_split_strategy
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.table_trees import cells_of, mean_of_bags, tables_by_bag
from aranya.data.schema import Schema
from aranya.growth.splittable import Splittable
from aranya.model.history import History
from aranya.model.model import Model, output_for
from aranya.model.stack import TreeStack
from aranya.model.tables import CELL_VARIANCE
from aranya.model.used_levels import trim_levels

_CURVE_LEAVES = 3
_PAIR_LEAVES = 8
_CURVE_SHARE = 0.3  # that the pairs start from. The rest is learned again beside them, since curves absorb pairs
_RANKED_COLUMNS = 80  # those with the strongest curves
_CANDIDATES_A_COLUMN = 4
_MOST_CANDIDATES = 128
_MOST_PAIRS = 64
_LEAST_Z_SCORE = 1.0  # of the fall in the held-out loss, by one pair or by all of them
_PAIR_CELLS = 250_000  # in all tables of pairs, which bounds the size of the model
_PAIR_BINS = (16, 128)


@dataclass(frozen=True)
class AdditivePlan:
    """What an additive model is asked for, beside the `Settings` of its boosters. None leaves a choice open."""

    n_bags: int
    n_pairs: int | None
    pairs: tuple[Pair, ...] | None
    max_pair_bins: int | None


def fit_additive(problem: Problem, settings: Settings, plan: AdditivePlan, show: Callable[[str, float], None]) -> Model:
    """Return a model with a tree for each table. `show` gets each phase's name and the share of it that is done."""
    problem = with_split_strategy(prepare(problem, settings), settings)
    encoding = plan_target_encoding(problem, settings)
    whole = FoldBuilder(problem, settings, encoding).whole()
    bags = Bags(problem, settings, plan.n_bags, show)
    curves = bags.boost("Fitting the curves", whole, None, max_leaf_nodes=_CURVE_LEAVES, features_per_path=1)
    columns = _columns_by_gain(curves)
    start = [replace(bag.ensemble, weights=bag.ensemble.weights * _CURVE_SHARE) for bag in curves]

    def with_pairs(phase: str, pairs: Sequence[Pair]) -> list[Fitted]:
        if not pairs:
            return curves
        n_bins = np.clip(math.isqrt(_PAIR_CELLS // (len(pairs) * problem.loss.n_outputs)), *_PAIR_BINS)
        coarse = replace(settings, max_bins=plan.max_pair_bins or min(int(n_bins), settings.max_bins))
        fold = FoldBuilder(problem, coarse, encoding).whole()
        groups = (*pairs, *zip(columns))
        return bags.boost(phase, fold, (start, whole), max_leaf_nodes=_PAIR_LEAVES, interaction_groups=groups)

    pairs = plan.pairs
    if pairs is None and plan.n_pairs != 0:
        ranked = _columns_to_rank(whole, columns)
        n_candidates = max(plan.n_pairs or 0, min(_CANDIDATES_A_COLUMN * len(ranked), _MOST_CANDIDATES))
        pairs = tuple(rank_pairs(whole, bags.out_of_bag_scores(curves), ranked)[:n_candidates])
        if plan.n_pairs is None or plan.n_pairs < len(pairs):
            z_scores = _z_scores(whole, bags, with_pairs("Trying pairs", pairs), problem.schema)
            best = sorted(z_scores, key=z_scores.__getitem__, reverse=True)[: plan.n_pairs or _MOST_PAIRS]
            pairs = tuple(pair for pair in best if plan.n_pairs or z_scores[pair] > _LEAST_Z_SCORE)
    fitted = with_pairs("Fitting the pairs", pairs or ())
    if plan.pairs is None and plan.n_pairs is None:
        rise = _z_score(whole, bags, bags.out_of_bag_scores(fitted), bags.out_of_bag_scores(curves))
        fitted = fitted if rise > _LEAST_Z_SCORE else curves

    tables = tables_by_bag([bag.ensemble for bag in fitted], problem.schema, problem.rows)
    ensemble = mean_of_bags(tables, len(fitted), problem.rows, problem.loss.link)
    of_pairs = [table.features for table in tables if len(table.axes) == 2]
    choices = {"pairs": [[problem.schema.columns[column].name for column in pair] for pair in of_pairs]}
    criterion = CELL_VARIANCE if len(fitted) > 1 else History.criterion  # one bag tells no variance
    model = Model(
        problem.schema.ignoring((settings.ignored or frozenset()) - {term.column for term in settings.offsets}),
        output_for(problem.task, () if problem.classes is None else (problem.classes,)),
        replace(ensemble, terms=problem.terms),
        needs_offset=problem.needs_offset,
        history=History(seed=settings.shared_params.seed, criterion=criterion, choices=choices),
    )
    return trim_levels(model)


def _columns_by_gain(curves: Sequence[Fitted]) -> list[int]:
    """Return the columns that have a curve, strongest first."""
    trees = TreeStack.concatenate([bag.ensemble.trees for bag in curves])
    columns, places = np.unique(trees.feature, return_inverse=True)
    return columns[np.argsort(-np.bincount(places, trees.gain), kind="stable")].tolist()


def _columns_to_rank(whole: Fold, with_curves: list[int]) -> list[int]:
    """A column with no curve may still matter in a pair, so those that can be split fill any places that are left."""
    others = Splittable.of_codes(whole.binned, 2, whole.rows.communicator).features[: 2 * _RANKED_COLUMNS]
    return list(dict.fromkeys([*with_curves, *others.tolist()]))[:_RANKED_COLUMNS]


def _z_scores(whole: Fold, bags: Bags, fitted: Sequence[Fitted], schema: Schema) -> dict[Pair, float]:
    """Return for each pair the rise in the out-of-bag loss without its table."""
    raw = bags.out_of_bag_scores(fitted)
    z_scores = {}
    for table in tables_by_bag([bag.ensemble for bag in fitted], schema, whole.rows):
        if len(table.axes) == 2:
            by_bag = table.values.reshape(-1, len(fitted), len(raw))
            first, second = table.features
            of_pair = by_bag[cells_of(table.axes, whole.rows), bags.bag_of_row].T
            z_scores[first, second] = _z_score(whole, bags, raw, raw - of_pair)
    return z_scores


def _z_score(whole: Fold, bags: Bags, before: np.ndarray, after: np.ndarray) -> float:
    """Return the rise in the held-out rows' loss from some raw scores to others, in standard errors."""
    rows = whole.rows
    if len(before) == 1:
        before = before[0]
        after = after[0]
    loss = whole.loss.adapted(rows.y, before, rows.as_one_leaf())
    rises = (loss.value(rows.y, after) - loss.value(rows.y, before)) * (bags.bag_of_row >= 0)
    rises *= (1.0 if rows.weight is None else rows.weight) / (np.abs(rises).max() or 1.0)
    return float(rises.mean() * math.sqrt(len(rises)) / (rises.std() or np.inf))
