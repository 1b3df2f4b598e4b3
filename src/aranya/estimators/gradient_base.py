"""The parameters and the fit that the two GradientBoosting estimators share."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from aranya.data.table import Matrix
from aranya.data.targets import read_weights, repeat_counts
from aranya.estimators.base import atomic_fit
from aranya.estimators.foreign import UserTable, estimator_with, fit_weighted, seeded_clone
from aranya.estimators.gradient_model import GradientModel
from aranya.estimators.parameters import BOOLEAN, VERBOSE, param, parameters, real, whole
from aranya.estimators.progress import ProgressBar
from aranya.estimators.tree import DecisionTreeRegressor
from aranya.estimators.tree_parameters import TreeShape, plan_tree
from aranya.losses import Leaves, Loss
from aranya.model.ensemble import Ensemble
from aranya.training import friedman
from aranya.training.boost import Learner, Scores
from aranya.training.cart import CartGrower, code_table
from aranya.training.holdout import hold_out
from aranya.training.limits import count_features
from aranya.training.rows import Rows

_SHAPE = [field.name for field in fields(TreeShape) if field.name not in ("random_state", "categorical_features")]


@parameters
class GradientBoosting(GradientModel, TreeShape):
    """Friedman's boosting."""

    loss: Any = param(None)
    init: Any = param(None)
    learning_rate: float = param(0.1, real(0))
    n_estimators: int = param(100, whole(1))
    subsample: float = param(1.0, real(0, 1, "(]"))
    max_depth: int | None = param(3, whole(1), None)
    estimator: Any = param(None, estimator_with("fit", "predict"), None)
    validation_fraction: float = param(0.1, real(0, 1, "()"))
    n_iter_no_change: int | None = param(None, whole(1), None)
    tol: float = param(1e-4, real(0))
    warm_start: bool = param(False, BOOLEAN)
    verbose: int = param(0, *VERBOSE)

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, monitor: Callable[..., Any] | None = None) -> Self:
        """Fit. After each round `monitor(round, model, state)` is called, and a true result ends the fit."""
        if self.estimator is not None and (unused := self._changed(*_SHAPE)):
            raise ValueError(f"{unused[0]} has no effect when estimator is given. Set it on the estimator.")
        ours, is_warm = self._takes_fast_path(), self.__sklearn_is_fitted__()
        template = self._note_template() if ours else self._template()
        features = self._learn_schema(X)
        y = self._read_targets(y, features.shape[0], several=False)[:, 0]
        weights, loss = read_weights(sample_weight, len(y)), self._make_loss()
        loss.check(y)
        needs_table = not ours or hasattr(self, "init_estimator_") or hasattr(self.init, "fit")
        table = UserTable.read(X, features, self.schema_) if needs_table else None
        if not is_warm:
            self.seed_ = self._draw_seed()
        parts = self._split(Rows(features, y, weights, repeat_counts(weights)))
        tables = [table and table.take(part.ids) for part in parts]
        if not is_warm:
            self._start(loss, parts[0], tables[0], ours)
        elif (self.link_, self.n_trees_per_iteration_) != (loss.link, loss.n_outputs):
            raise ValueError("warm_start can't continue a model with a loss of another kind.")
        elif self.n_estimators < self.n_estimators_:
            raise ValueError(f"With warm_start, n_estimators must be at least the {self.n_estimators_} already fitted.")

        subsample = friedman.Subsample(self.seed_, self.subsample, len(parts[0]))
        learner = self._tree_learner(template, loss, parts, subsample) if ours else self._learner(tables, subsample)
        scores = [
            Scores(part.y, part.weight, self._replay(part.features, own))
            for part, own in zip(parts, tables, strict=True)
        ]
        self._boost(loss, learner, scores, subsample, monitor, parts[0].features)
        return self

    def _make_loss(self) -> Loss:
        raise NotImplementedError

    def _template(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        return DecisionTreeRegressor(**{name: getattr(self, name) for name in _SHAPE})

    def _suits_fast_path(self, tree: Any) -> bool:
        return not is_classifier(tree) and tree.criterion == "squared_error"

    def _split(self, rows: Rows) -> list[Rows]:
        """Return the training rows, and the validation rows if there are any. Rows of weight 0 are in neither."""
        if rows.weight is not None and not rows.weight.all():
            rows = rows.take(np.flatnonzero(rows.weight))
        if self.n_iter_no_change is None:
            self._warn_if_unused("without n_iter_no_change", "validation_fraction", "tol")
            return [rows]
        splits = hold_out(replace(rows, ids=None), self.validation_fraction, 1, self.seed_, is_classifier(self))
        return [rows.take(np.flatnonzero(mask)) for mask in splits[0]] if splits else [rows]

    def _start(self, loss: Loss, rows: Rows, table: Any, ours: bool) -> None:
        """Set up a model of no rounds."""
        self.link_, self.train_score_ = loss.link, np.empty(0)
        self.baseline_ = friedman.best_constant(loss, rows) if self.init is None else np.zeros(loss.n_outputs)
        self.max_features_ = count_features(self.max_features, self.n_features_in_)
        if not ours:
            self.members_, self.estimator_weights_ = [], np.empty((0, loss.n_outputs))
        if hasattr(self.init, "fit"):
            self.init_estimator_ = clone(self.init, safe=False)
            fit_weighted(self.init_estimator_, table, rows.y, rows.weight)

    def _tree_learner(self, tree: Any, loss: Loss, parts: list[Rows], subsample: friedman.Subsample) -> Learner[Any]:
        rows, threads = parts[0], self._threads()
        plan = plan_tree(tree, self.schema_, rows.y[:, None], None, [], self.n_features_in_)
        if plan.limits.monotone and loss.link == "softmax" and loss.n_outputs > 1:
            raise ValueError("monotonic_cst is not supported with multiclass classification: it needs two classes.")
        grower = CartGrower(code_table(rows.features, self.schema_.categorical, rows.weight, threads), plan)
        max_step = loss.max_step if isinstance(self.loss, Loss) else np.inf  # scikit-learn's steps have no bound
        held_out = parts[1].features if parts[1:] else None
        return friedman.TreeBoost(grower, rows.features, held_out, subsample, self.learning_rate, max_step, threads)

    def _learner(self, tables: list[Any], subsample: friedman.Subsample) -> Learner[Any]:
        def fit(seed: int, target: np.ndarray, weights: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray | None]:
            member, table = seeded_clone(self.estimator, seed), tables[0]
            if weights is not None and not weights.all():
                rows = np.flatnonzero(weights)
                table, target, weights = UserTable.of(table).take(rows), target[rows], weights[rows]
            fit_weighted(member, table, target, weights)
            predictions = [np.asarray(member.predict(own), np.float64).ravel() for own in tables]
            return member, predictions[0], predictions[1] if tables[1:] else None

        return friedman.LineSearchBoost(fit, subsample, self.learning_rate)

    def _boost(
        self,
        loss: Loss,
        learner: Learner[Any],
        scores: list[Scores],
        subsample: friedman.Subsample,
        monitor: Callable[..., Any] | None,
        features: Matrix,
    ) -> None:
        train, validation = scores[0], scores[1] if scores[1:] else None
        rounds, curve = range(self.n_estimators_, self.n_estimators), list(getattr(self, "validation_score_", []))
        if (in_bag := subsample.in_bag(rounds.start)) is not None and not hasattr(self, "oob_score_"):
            adapted = loss.adapted(train.y, train.for_loss, Leaves.single(len(train.y), train.weight))
            self.oob_score_ = friedman.mean_losses(adapted, train, 1 - in_bag)[0]
            self.oob_scores_ = self.oob_improvement_ = np.zeros(rounds.start)
        pending: list[friedman.Stage] = []
        stages = friedman.stages(loss, learner, train, validation, subsample, rounds, self._threads())
        with ProgressBar(self.verbose) as progress:
            for number, stage in zip(rounds, stages, strict=True):
                pending.append(stage)
                progress(f"Training loss {stage.in_bag_loss:.4g}", (number + 1) / self.n_estimators)
                if monitor:
                    self._append([pending.pop()], validation is not None)
                    state = {"X": features, "y": train.y, "sample_weight": train.weight, "raw_predictions": train.raw.T}
                    if monitor(number, self, state):
                        break
                if validation and self.n_iter_no_change:
                    curve.append(stage.validation_loss)
                    if friedman.has_stalled(curve, self.n_iter_no_change, self.tol):
                        break
        if pending:
            self._append(pending, validation is not None)

    def _append(self, stages: list[friedman.Stage], validated: bool) -> None:
        members, width = [member for stage in stages for member in stage.members], self.n_trees_per_iteration_
        if self._has_our_trees:
            added = Ensemble.of_rounds(
                members, self.baseline_, self.n_features_in_, self.link_, self.n_estimators_, self.learning_rate
            )
            joined = Ensemble.concatenate([self._sum, added]) if self.n_estimators_ else added
            setattr(self, "stages_" if hasattr(self, "init_estimator_") else "ensemble_", joined)
        else:
            self.members_ = self.members_ + [member for member, _ in members]
            sizes = np.reshape([size for _, size in members], (-1, width))
            self.estimator_weights_ = np.concatenate([self.estimator_weights_, sizes])
        self.train_score_ = np.append(self.train_score_, [stage.in_bag_loss for stage in stages])
        if validated:
            earlier = getattr(self, "validation_score_", [])
            self.validation_score_ = np.append(earlier, [stage.validation_loss for stage in stages])
        if hasattr(self, "oob_score_"):
            losses = [stage.out_of_bag_loss for stage in stages]
            self.oob_improvement_ = np.append(self.oob_improvement_, -np.diff([self.oob_score_, *losses]))
            self.oob_scores_, self.oob_score_ = np.append(self.oob_scores_, losses), losses[-1]
