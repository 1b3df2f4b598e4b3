"""Boosts the bags of an additive model side by side. Each holds out one fold of the rows, to stop early on."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from aranya.boosting.booster import train_booster
from aranya.boosting.callbacks import Callback, Progress, Round
from aranya.boosting.fold import Fold, add_predictions
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.growth.draws import member_seed
from aranya.growth.stopping import StoppingRule
from aranya.model.ensemble import Ensemble
from aranya.threads import map_in_threads
from aranya.validation.splits import hold_out

# Random cuts are what makes the curves smooth: each step falls at another place.
_PARAMS: dict[str, Any] = {
    "learning_rate": 0.15,
    "splitter": "random",
    "max_features": 0.7,
    "min_samples_leaf": 2,
    "l2_regularization": 0.1,
}
_STOPPING = StoppingRule(patience=100, relative_tolerance=5e-5)
# A booster that is still improving after one phase goes on with larger trees: its rounds, and a factor on its leaves.
_PHASES = ((1000, 1), (3000, 4))
_ROUNDS_WITHOUT_VALIDATION = 100
_FEWEST_DISTINCT_ROWS = 100  # to hold duplicates out together. With fewer, a bag would miss whole cells of a table
_FEW_LEVELS = 32
_CATEGORY_COST = 0.2  # if a column has more, since the best split of many levels gains a lot even on noise
_MOST_OUTPUTS_APART = 5  # more share their trees


class Fitted(NamedTuple):
    """One bag's model."""

    ensemble: Ensemble
    validation_raw: np.ndarray  # with a row per output


class Bags(Callback):
    """As a callback, it ends the other threads' boosters once one has failed or Ctrl-C was pressed."""

    needs_every_round = False

    def __init__(self, problem: Problem, settings: Settings, n_bags: int, show: Callable[[str, float], None]) -> None:
        self._rows = problem.rows
        self._settings = settings
        self._show = show
        self._cancelled = threading.Event()
        seed = settings.shared_params.seed
        rows = problem.rows
        if rows.groups is None and rows.units is not None and len(np.unique(rows.units)) < _FEWEST_DISTINCT_ROWS:
            rows = replace(rows, units=None)
        # A fold with no case of a rare class, or with no claim, would never tell its bag to stop.
        for n_folds in range(n_bags, 1, -1):
            self._splits = hold_out(rows, 1 / n_folds, n_folds, seed, bool(problem.n_classes))
            if all(np.ptp(rows.y[split.is_validation]) > 0 for split in self._splits):
                break
        else:
            self._splits = []
        self.bag_of_row = np.full(len(problem.rows), -1)  # the one that holds it out, if any does
        for bag, split in enumerate(self._splits):
            self.bag_of_row[split.is_validation] = bag

    def boost(
        self, phase: str, whole: Fold, start: tuple[Sequence[Ensemble], Fold] | None, **params: Any
    ) -> list[Fitted]:
        """`start` has an ensemble for each bag to go on from, and the table with the bins that those were grown on."""
        n_bags = max(1, len(self._splits))
        threads = self._settings.shared_params.threads
        bins = whole.binned.bins
        has_many_levels = (bins.code_counts[bins.categorical] > _FEW_LEVELS).any()
        params |= _PARAMS | {"category_cost": _CATEGORY_COST * has_many_levels, "threads": max(1, threads // n_bags)}
        may_share_trees = whole.loss.newton_leaves and not self._settings.shared_params.monotone
        params["vector_leaves"] = may_share_trees and whole.loss.n_outputs > _MOST_OUTPUTS_APART
        done = count(1)

        def fit(bag: int) -> Fitted:
            parts = [start[0][bag]] if start else []
            fold = _starting_from(whole, parts[0], start[1]) if start else whole
            fitted = self._boost_bag(bag, fold, parts, params)
            self._show(phase, next(done) / n_bags)
            return fitted

        return map_in_threads(fit, range(n_bags), threads, self._cancelled.set)

    def out_of_bag_scores(self, fitted: Sequence[Fitted]) -> np.ndarray:
        """Return each row's raw scores by the bag that held it out, with a row per output."""
        raw = self._rows.start_scores(fitted[0].ensemble.baseline)
        for split, bag in zip(self._splits, fitted, strict=False):
            raw[:, split.is_validation] = bag.validation_raw
        return raw

    def after_round(self, latest: Round, progress: Progress) -> bool:
        return self._cancelled.is_set()

    def _boost_bag(self, bag: int, whole: Fold, parts: list[Ensemble], defaults: dict[str, Any]) -> Fitted:
        for phase, (n_rounds, growth) in enumerate(_PHASES):
            params = self._settings.booster_params(
                **defaults | {"max_leaf_nodes": defaults["max_leaf_nodes"] * growth},
                n_estimators=n_rounds if self._splits else _ROUNDS_WITHOUT_VALIDATION,
                early_stopping=_STOPPING if self._splits else None,
                seed=member_seed(self._settings.shared_params.seed, bag, len(parts), phase),
            )
            fold = whole.divided(self._splits[bag], features=False) if self._splits else whole
            booster = train_booster(fold, params, [self])
            parts = [*parts, booster.ensemble]
            if len(booster.train_curve) < n_rounds:
                break
            whole = _starting_from(whole, booster.ensemble, whole)
        baseline = np.sum([part.baseline for part in parts], axis=0)
        return Fitted(replace(Ensemble.concatenate(parts), baseline=baseline), booster.validation_raw)


def _starting_from(fold: Fold, ensemble: Ensemble, grown_on: Fold) -> Fold:
    """Add an ensemble's raw scores to the rows' offset."""
    raw = add_predictions(ensemble, grown_on.binned, np.zeros((ensemble.n_outputs, len(fold.rows))), 1)
    return replace(fold, rows=fold.rows.with_offset(raw.T))
