"""AdaBoost for classes and numbers."""

import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from aranya.data.table import Matrix
from aranya.data.targets import match_classes, read_weights
from aranya.estimators.base import atomic_fit, flat
from aranya.estimators.classic_base import ClassicClassifier, ClassicRegressor
from aranya.estimators.foreign import UserTable, estimator_with, require_weights, seeded_clone
from aranya.estimators.members import MemberEnsemble
from aranya.estimators.parameters import BOOLEAN, SEEDS, param, parameters, real, whole
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.estimators.tree_parameters import plan_tree
from aranya.estimators.tree_view import cached_view, mean_gain_shares
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS
from aranya.model.stack import TreeStack
from aranya.training import adaboost
from aranya.training.adaboost import Round, WeakLearner
from aranya.training.bag import Sampling
from aranya.training.boost import Stopping
from aranya.training.cart import CartGrower, code_table, times
from aranya.training.draws import member_seed
from aranya.training.holdout import divide, hold_out
from aranya.training.rows import Rows


@parameters
class AdaBoost(MemberEnsemble):
    """`record_weights` keeps each round's row weights in `sample_weights_`. `n_iter_no_change` stops early."""

    estimator: Any = param(None, estimator_with("fit", "predict"), None, kw_only=False)
    n_estimators: int = param(50, whole(1))
    learning_rate: float = param(1.0, real(0, 1e100, "(]"))
    n_iter_no_change: int | None = param(None, whole(1), None)
    validation_fraction: float = param(0.1, real(0, 1, "()"))
    tol: float = param(0.0, real(0))
    record_weights: bool = param(False, BOOLEAN)
    random_state: Any = param(None, *SEEDS)

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        ours = self._takes_fast_path()
        template = self._note_template() if ours else self._template()
        features = self._learn_schema(X)
        y = self._read_targets(y, features.shape[0], several=False)[:, 0]
        self.seed_ = self._draw_seed()
        weights, validation = self._hold_out(features, y, read_weights(sample_weight, len(y)))
        if ours:
            learner = self._tree_learner(template, features, y, weights)
        else:
            learner = self._other_learner(template, UserTable.read(X, features, self.schema_), y)
        rounds: Iterator[Round] = islice(self._rounds(learner, y, weights), self.n_estimators)
        if validation and self.n_iter_no_change:
            rounds = validation.watch(rounds, Stopping(self.n_iter_no_change, self.tol))
        kept = [(one.member, one.vote, one.error, one.weights if self.record_weights else None) for one in rounds]
        if validation:
            kept, self.validation_score_ = kept[: validation.best_rounds], np.array(validation.curve)

        members, votes, errors, row_weights = map(list, zip(*kept, strict=True))
        self.n_estimators_, unused = len(kept), (0, self.n_estimators - len(kept))
        self.estimator_weights_ = np.pad(votes, unused)
        self.estimator_errors_ = np.pad(errors, unused, constant_values=1)
        if self.record_weights:
            self.sample_weights_ = np.array(row_weights)
        if ours:
            self._keep_trees(TreeStack.of(members))
        else:
            self.members_ = members
        if votes == [0]:
            warnings.warn("Nothing was boosted: the first estimator is no better than chance.", stacklevel=3)
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """The members' importances, averaged by the size of their votes."""
        self._check_fitted()
        sizes = np.abs(self._votes) if self._votes.any() else np.ones(1)
        if self._has_our_trees:
            return mean_gain_shares(self._stack, self.n_features_in_, sizes)
        return np.average([member.feature_importances_ for member in self.members_], axis=0, weights=sizes)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy, or for a regressor R², after each round."""
        score = accuracy_score if is_classifier(self) else r2_score
        return (score(y, predictions, sample_weight=sample_weight) for predictions in self.staged_predict(X))

    @property
    def _votes(self) -> np.ndarray:
        return self.estimator_weights_[: self.n_estimators_]

    def _hold_out(
        self, features: Matrix, y: np.ndarray, given: np.ndarray | None
    ) -> tuple[np.ndarray, adaboost.Validation | None]:
        """Return the training weights, which are 0 for any held-out rows."""
        weights = np.ones(len(y)) if given is None else given
        if self.n_iter_no_change is None:
            self._warn_if_unused("without n_iter_no_change", "validation_fraction", "tol")
            return weights, None
        rows = np.flatnonzero(weights)
        _, marked = divide(Rows(features[rows], y[rows]), self.schema_)
        splits = hold_out(marked, self.validation_fraction, 1, self.seed_, is_classifier(self))
        if not splits:
            return weights, None
        training = weights.copy()
        training[rows[splits[0].held_out]] = 0
        return training, adaboost.Validation(rows[splits[0].held_out], y, weights, sum(map(len, self._classes)))

    def _tree_grower(self, template: Any, features: Matrix, y: np.ndarray, weights: np.ndarray) -> CartGrower:
        plan = plan_tree(template, self.schema_, y[:, None], weights, self._classes, self.n_features_in_)
        return CartGrower(code_table(features, self.schema_.categorical, weights, self._threads()), plan)

    def _view_tree(self, index: int, tree: TreeStack, kind: Any, params: dict[str, Any]) -> Any:
        params = params | {"random_state": member_seed(self.seed_, index)}
        return kind.from_tree(tree, self.schema_, getattr(self, "classes_", None), **params)

    def _tree_learner(self, template: Any, features: Matrix, y: np.ndarray, weights: np.ndarray) -> WeakLearner:
        raise NotImplementedError

    def _other_learner(self, template: Any, table: UserTable, y: np.ndarray) -> WeakLearner:
        raise NotImplementedError

    def _rounds(self, learner: WeakLearner, y: np.ndarray, weights: np.ndarray) -> Iterator[Round]:
        raise NotImplementedError

    def _keep_trees(self, trees: TreeStack) -> None:
        raise NotImplementedError


@parameters
class AdaBoostClassifier(ClassicClassifier, AdaBoost):
    """Discrete AdaBoost (SAMME) on stumps, or on any classifier that takes weights."""

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the mean ballot for each class, or with two classes the second's less the first's."""
        return self._decision(self._raw(X))

    def predict(self, X: Any) -> np.ndarray:
        return self._winners(self._raw(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._decision, self._staged_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._probabilities, self._staged_raw(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._winners, self._staged_raw(X))

    def _outputs(self, X: Any) -> np.ndarray:
        return self._probabilities(self._raw(X))

    def _decision(self, raw: np.ndarray) -> np.ndarray:
        return raw if self.n_classes_ == 1 else flat(raw * (self.n_classes_ - 1))

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return LINKS[self._link](raw)

    def _winners(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(adaboost.winners(raw))

    @property
    def _link(self) -> str:
        return "logistic" if self.n_classes_ == 2 else "softmax"

    @property
    def _divisors(self) -> np.ndarray:
        """What the summed ballots are divided by after each round, to give the scores before the link."""
        totals = np.abs(self._votes).cumsum() * max(1, self.n_classes_ - 1)
        return np.where(totals > 0, totals, 1.0)

    def _raw(self, X: Any) -> np.ndarray:
        if self._has_our_trees:
            features = self._encode(X)
            return self.ensemble_.raw(features, self._threads(features))
        return deque(self._staged_raw(X), maxlen=1)[0]

    def _staged_raw(self, X: Any) -> Iterator[np.ndarray]:
        if self._has_our_trees:
            features = self._encode(X)
            totals = replace(self.ensemble_, divisor=1.0).staged_raw(features, self._threads(features))
        else:
            table, ballots = self._user_table(X).take(), adaboost.ballots(self.n_classes_)
            members = zip(self.members_, self._votes, strict=True)
            totals = accumulate(vote * ballots[self._indices(member, table)] for member, vote in members)
        return map(np.divide, totals, self._divisors)

    def _indices(self, member: Any, table: Any) -> np.ndarray:
        return match_classes(np.asarray(member.predict(table)), self.classes_, "A prediction").astype(np.intp)

    def _template(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator

    def _rounds(self, learner: WeakLearner, y: np.ndarray, weights: np.ndarray) -> Iterator[Round]:
        return adaboost.samme(learner, y, weights, self.n_classes_, self.learning_rate)

    def _tree_learner(self, template: Any, features: Matrix, y: np.ndarray, weights: np.ndarray) -> WeakLearner:
        grower, threads = self._tree_grower(template, features, y, weights), self._threads()
        class_weights = template._class_weights(self._classes, y[:, None], weights)

        def fit(number: int, weights: np.ndarray) -> tuple[Any, np.ndarray]:
            tree = grower.grow(y, times(weights, class_weights), member_seed(self.seed_, number), threads)
            return tree, tree.value.argmax(axis=1).take(tree.apply(features, threads))

        return fit

    def _other_learner(self, template: Any, table: UserTable, y: np.ndarray) -> WeakLearner:
        require_weights(template, "AdaBoostClassifier needs")
        X, labels = table.take(), self.classes_.take(y.astype(np.intp))

        def fit(number: int, weights: np.ndarray) -> tuple[Any, np.ndarray]:
            member = seeded_clone(template, member_seed(self.seed_, number))
            member.fit(X, labels, sample_weight=weights.copy())
            return member, self._indices(member, X)

        return fit

    def _keep_trees(self, trees: TreeStack) -> None:
        """Put each leaf's ballot in the ensemble, and keep its class shares aside for `estimators_`."""
        self.leaf_shares_ = trees.value
        ballots = adaboost.ballots(self.n_classes_)[trees.value.argmax(axis=1)]
        voters = Ensemble.average(replace(trees, value=ballots, inner_value=ballots[:0]), self.n_features_in_)
        self.ensemble_ = replace(voters, weights=self._votes.copy(), link=self._link, divisor=float(self._divisors[-1]))

    @property
    def _stack(self) -> TreeStack:
        shares = self.leaf_shares_
        return cached_view(
            self.ensemble_, "shares", lambda: replace(self.ensemble_.trees, value=shares, inner_value=shares[:0])
        )


@parameters
class AdaBoostRegressor(ClassicRegressor, AdaBoost):
    """AdaBoost.R2: the weighted median of regressors that are fitted to weighted bootstrap samples."""

    loss: str = param("linear", *adaboost.R2_LOSSES)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        predictions = self._predictions(X)
        ends = range(1, self.n_estimators_ + 1)
        return (adaboost.weighted_median(predictions[:, :end], self._votes[:end]) for end in ends)

    def _outputs(self, X: Any) -> np.ndarray:
        return adaboost.weighted_median(self._predictions(X), self._votes)[:, None]

    def _predictions(self, X: Any) -> np.ndarray:
        """Return a column per member."""
        if self._has_our_trees:
            features = self._encode(X)
            return self.stages_.raw(features, self._threads(features))
        table = self._user_table(X).take()
        return np.column_stack([member.predict(table) for member in self.members_])

    def _why_not_a_sum(self) -> str:
        return "it predicts the weighted median of its members, not their sum"

    def _template(self) -> Any:
        return DecisionTreeRegressor(max_depth=3) if self.estimator is None else self.estimator

    def _rounds(self, learner: WeakLearner, y: np.ndarray, weights: np.ndarray) -> Iterator[Round]:
        return adaboost.r2(learner, y, weights, self.loss, self.learning_rate)

    def _sampling(self, weights: np.ndarray) -> Sampling:
        width = self.n_features_in_
        return Sampling(self.seed_, len(weights), int(np.count_nonzero(weights)), True, weights, width, width)

    def _tree_learner(self, template: Any, features: Matrix, y: np.ndarray, weights: np.ndarray) -> WeakLearner:
        grower, threads = self._tree_grower(template, features, y, weights), self._threads()
        limits = grower.plan.limits
        counts_rows = limits.min_rows > 1 or limits.min_rows_to_split > 2

        def fit(number: int, weights: np.ndarray) -> tuple[Any, np.ndarray]:
            sampling, seed = self._sampling(weights), member_seed(self.seed_, number)
            if counts_rows:  # a row that is drawn twice counts twice towards the limits
                rows = sampling.rows(number)
                tree = CartGrower(grower.data.take(rows), grower.plan).grow(y[rows], None, seed, threads)
            else:
                tree = grower.grow(y, sampling.counts(number), seed, threads)
            return tree, tree.value[:, 0].take(tree.apply(features, threads))

        return fit

    def _other_learner(self, template: Any, table: UserTable, y: np.ndarray) -> WeakLearner:
        def fit(number: int, weights: np.ndarray) -> tuple[Any, np.ndarray]:
            member, rows = seeded_clone(template, member_seed(self.seed_, number)), self._sampling(weights).rows(number)
            member.fit(table.take(rows), y[rows])
            return member, np.ravel(member.predict(table.take()))

        return fit

    def _keep_trees(self, trees: TreeStack) -> None:
        """Give each tree an output of its own, so that one pass predicts with them all."""
        order = np.arange(len(trees), dtype=np.int32)
        self.stages_ = Ensemble(trees, np.ones(len(trees)), order, order, np.zeros(len(trees)), self.n_features_in_)

    @property
    def _stack(self) -> TreeStack:
        return self.stages_.trees
