"""The parameters and the fit that the two GradientBoosting estimators share."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from aranya.data.table import Matrix
from aranya.data.targets import read_weights, repeat_counts
from aranya.estimators.base import atomic_fit
from aranya.estimators.classic_base import VERBOSE, TreeShape, plan_tree
from aranya.estimators.members import (
    MemberEnsemble,
    UserTable,
    class_shares,
    estimator_with,
    require_weights,
    seeded_clone,
)
from aranya.estimators.parameters import BOOLEAN, param, parameters, real, whole
from aranya.estimators.progress import ProgressBar
from aranya.estimators.tree import DecisionTreeRegressor
from aranya.losses import Leaves, Loss
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS
from aranya.model.stack import TreeStack
from aranya.training import friedman
from aranya.training.boost import Learner, Scores
from aranya.training.cart import TreeMaker, code_table, member_seed
from aranya.training.grow import count_features
from aranya.training.rows import Rows, hold_out

_SHAPE = [field.name for field in fields(TreeShape) if field.name not in ("random_state", "categorical_features")]


@parameters
class GradientBoosting(MemberEnsemble, TreeShape):
    """Friedman's boosting. Our trees are in `ensemble_`, or in `stages_` if they start from an `init` estimator."""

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
        template, is_warm = self._template(), self.__sklearn_is_fitted__()
        ours = self._takes_fast_path(template)
        features = self._learn_schema_for(X, template)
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

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return len(self.train_score_)

    @property
    def n_trees_per_iteration_(self) -> int:
        return len(self.baseline_)

    @property
    def init_(self) -> Any:
        """The estimator that gives the first predictions, or "zero"."""
        self._check_fitted()
        if hasattr(self, "init_estimator_"):
            return self.init_estimator_
        return "zero" if self.init == "zero" else self._dummy(LINKS[self.link_](self.baseline_[None]))

    @property
    def estimators_(self) -> np.ndarray:
        """The fitted regressors, with a row per round and a column per output. Steps are before the learning rate."""
        members = super().estimators_
        array = np.fromiter(members, object, len(members)).reshape(-1, self.n_trees_per_iteration_)
        array.flags.writeable = False
        return array

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in the squared error of the pseudo-residuals."""
        self._check_fitted()
        if self._has_our_trees:
            trees = self._stack
            covers = np.bincount(np.arange(len(trees)).repeat(trees.sizes // 2 + 1), trees.cover)
            gains = np.bincount(trees.feature, trees.gain / covers.repeat(trees.sizes // 2), self.n_features_in_)
        else:
            gains = np.sum([member.feature_importances_ for member in self.members_], axis=0)
        return gains / (gains.sum() or 1.0)

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree, as rows × rounds × outputs."""
        features = self._encode(X)
        if not self._has_our_trees:
            raise TypeError(f"This model has no leaves to give: {self._why_not_a_sum()}.")
        leaves = self._sum.apply(features, self._threads(features)).astype(np.intp)
        return leaves.reshape(len(leaves), self.n_estimators_, -1)

    def _make_loss(self) -> Loss:
        raise NotImplementedError

    def _dummy(self, constant: np.ndarray) -> Any:
        """Return a fitted scikit-learn estimator that always predicts this row."""
        raise NotImplementedError

    def _template(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        return DecisionTreeRegressor(**{name: getattr(self, name) for name in _SHAPE})

    def _suits_fast_path(self, tree: Any) -> bool:
        return not is_classifier(tree) and tree.criterion == "squared_error"

    def _view_tree(self, index: int, tree: TreeStack, kind: Any, params: dict[str, Any]) -> Any:
        seed = member_seed(self.seed_, *divmod(index, self.n_trees_per_iteration_))
        return kind.from_tree(tree, self.schema_, **params | {"random_state": seed})

    def _why_not_a_sum(self) -> str:
        if not self._has_our_trees:
            return super()._why_not_a_sum()
        return f"it starts from the predictions of a {type(self.init_estimator_).__name__}, not from a constant"

    @property
    def _sum(self) -> Ensemble:
        return vars(self).get("stages_") or self.ensemble_

    @property
    def _stack(self) -> TreeStack:
        return self._sum.trees

    def _outputs(self, X: Any) -> np.ndarray:
        raw = self._raw(X)
        return LINKS[self.link_](raw)

    def _raw(self, X: Any) -> np.ndarray:
        if not self._has_our_trees:
            return deque(self._staged_raw(X), maxlen=1)[0]
        features = self._encode(X)
        return self._sum.raw(features, self._threads(features), self._offset(X))

    def _staged_raw(self, X: Any) -> Iterator[np.ndarray]:
        features = self._encode(X)
        if self._has_our_trees:
            return self._sum.staged_raw(features, self._threads(features), self._offset(X))
        table = UserTable.read(X, features, self.schema_).take()
        return self._add_members(self._first_scores(features.shape[0], table), table)

    def _offset(self, X: Any) -> np.ndarray | None:
        return self._init_scores(self._user_table(X).take()) if "init_estimator_" in vars(self) else None

    def _init_scores(self, table: Any) -> np.ndarray:
        if is_classifier(self):
            return friedman.raw_scores_of(class_shares(self.init_estimator_, table, len(self._classes[0])), self.link_)
        values = np.asarray(self.init_estimator_.predict(table), np.float64).reshape(-1, 1)
        return friedman.raw_scores_of(values, self.link_)

    def _first_scores(self, n_rows: int, table: Any) -> np.ndarray:
        raw = np.tile(self.baseline_, (n_rows, 1))
        return raw + self._init_scores(table) if "init_estimator_" in vars(self) else raw

    def _add_members(self, raw: np.ndarray, table: Any) -> Iterator[np.ndarray]:
        """Add other estimators' steps to `raw`, and yield a copy of it after each round."""
        for index, (member, size) in enumerate(zip(self.members_, self.estimator_weights_.ravel(), strict=True)):
            output = index % raw.shape[1]
            raw[:, output] += size * np.ravel(member.predict(table))
            if output == raw.shape[1] - 1:
                yield raw.copy()

    def _replay(self, features: Matrix, table: Any) -> np.ndarray:
        """Return the scores so far with a row per output, added up in the order that training adds them."""
        raw = self._first_scores(features.shape[0], table)
        if not self._has_our_trees:
            deque(self._add_members(raw, table), maxlen=0)
        elif self.n_estimators_:
            for tree, weight, output in zip(self._stack, self._sum.weights, self._sum.outputs, strict=True):
                raw[:, output] += (weight * tree.value[:, 0])[tree.apply(features, self._threads())]
        return np.ascontiguousarray(raw.T)

    def _split(self, rows: Rows) -> list[Rows]:
        """Return the training rows, and the validation rows if there are any. Rows of weight 0 are in neither."""
        if rows.weight is not None and not rows.weight.all():
            rows = rows.take(np.flatnonzero(rows.weight))
        if self.n_iter_no_change is None:
            self._warn_if_unused("without n_iter_no_change", "validation_fraction", "tol")
            return [rows]
        masks = hold_out(replace(rows, ids=None), self.validation_fraction, 1, self.seed_, is_classifier(self))
        return [rows.take(np.flatnonzero(mask)) for mask in (~masks[0], masks[0])] if masks else [rows]

    def _start(self, loss: Loss, rows: Rows, table: Any, ours: bool) -> None:
        """Set up a model of no rounds."""
        self.link_, self.train_score_ = loss.link, np.empty(0)
        self.baseline_ = friedman.best_constant(loss, rows) if self.init is None else np.zeros(loss.n_outputs)
        self.max_features_ = count_features(self.max_features, self.n_features_in_)
        if not ours:
            self.members_, self.estimator_weights_ = [], np.empty((0, loss.n_outputs))
        if hasattr(self.init, "fit"):
            self.init_estimator_ = clone(self.init, safe=False)
            _fit_weighted(self.init_estimator_, table, rows.y, rows.weight)

    def _tree_learner(self, tree: Any, loss: Loss, parts: list[Rows], subsample: friedman.Subsample) -> Learner[Any]:
        rows, threads = parts[0], self._threads()
        plan = plan_tree(tree, self.schema_, rows.y[:, None], None, [], self.n_features_in_)
        if plan.settings.limits.monotone and loss.link == "softmax" and loss.n_outputs > 1:
            raise ValueError("monotonic_cst is not supported with multiclass classification: it needs two classes.")
        maker = TreeMaker(code_table(rows.features, self.schema_.categorical, rows.weight, threads), plan)
        max_step = loss.max_step if isinstance(self.loss, Loss) else np.inf  # scikit-learn's steps have no bound
        held_out = parts[1].features if parts[1:] else None
        return friedman.TreeBoost(maker, rows.features, held_out, subsample, self.learning_rate, max_step, threads)

    def _learner(self, tables: list[Any], subsample: friedman.Subsample) -> Learner[Any]:
        def fit(seed: int, target: np.ndarray, weights: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray | None]:
            member, table = seeded_clone(self.estimator, seed), tables[0]
            if weights is not None and not weights.all():
                rows = np.flatnonzero(weights)
                table, target, weights = UserTable.of(table).take(rows), target[rows], weights[rows]
            _fit_weighted(member, table, target, weights)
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
            rounds, outputs = np.divmod(np.arange(len(members), dtype=np.int32) + self.n_estimators_ * width, width)
            weights = np.full(len(members), float(self.learning_rate))
            added = Ensemble(
                TreeStack.of(members), weights, outputs, rounds, self.baseline_, self.n_features_in_, self.link_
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


def _fit_weighted(estimator: Any, table: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    if weights is None or (weights == 1).all():
        estimator.fit(table, y)
    else:
        require_weights(estimator, "a fit with weights needs")
        estimator.fit(table, y, sample_weight=weights)
