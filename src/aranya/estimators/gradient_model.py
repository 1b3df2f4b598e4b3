"""A fitted GradientBoosting model: its attributes and its raw scores."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from aranya.data.table import Matrix
from aranya.estimators.foreign import (
    UserTable,
    class_shares,
)
from aranya.estimators.members import MemberEnsemble
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS
from aranya.model.stack import TreeStack
from aranya.training import friedman
from aranya.training.draws import member_seed


class GradientModel(MemberEnsemble):
    """Our trees are in `ensemble_`, or in `stages_` if they start from an `init` estimator."""

    init: Any
    init_estimator_: Any
    baseline_: np.ndarray
    link_: str
    seed_: int
    train_score_: np.ndarray
    estimator_weights_: np.ndarray  # the steps of members that are not our trees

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
            return trees.gain_shares(self.n_features_in_, 1 / covers)
        gains = np.sum([member.feature_importances_ for member in self.members_], axis=0)
        return gains / (gains.sum() or 1.0)

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree, as rows × rounds × outputs."""
        features = self._encode(X)
        if not self._has_our_trees:
            raise TypeError(f"This model has no leaves to give: {self._why_not_a_sum()}.")
        leaves = self._sum.apply(features, self._threads(features)).astype(np.intp)
        return leaves.reshape(len(leaves), self.n_estimators_, -1)

    def _dummy(self, constant: np.ndarray) -> Any:
        """Return a fitted scikit-learn estimator that always predicts this row."""
        raise NotImplementedError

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
