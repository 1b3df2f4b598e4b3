"""One small tree that imitates any fitted model."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from aranya.data.decoding import Decoder
from aranya.data.derived import CalendarPart
from aranya.data.table import Matrix, Table
from aranya.data.targets import encode_classes, match_classes, read_labels, read_values
from aranya.estimators.base import Estimator, atomic_fit
from aranya.estimators.classic_base import Classic, ClassicClassifier, ClassicRegressor
from aranya.estimators.forest import RandomForestClassifier, RandomForestRegressor
from aranya.estimators.parameters import N_JOBS, SEEDS, SEQUENCE, Rule, param, parameters, real, whole
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.estimators.tree_view import TreeView, mean_gain_shares
from aranya.explain.models import at_unit_exposure
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.training.distill import distill
from aranya.training.holdout import divide, hold_out
from aranya.training.limits import Limits
from aranya.training.rows import Rows
from aranya.training.smear import manufacture

_TEACHER = Rule("a model with predict", lambda value: hasattr(value, "predict") and not isinstance(value, type))
_MAX_REAL_ROWS, _MAX_CELLS = 100_000, 20_000_000


@parameters
class BornAgainTree(Classic):
    """`estimator` is the teacher. It labels `n_samples` rows, made by swapping cells with `swap_probability`.

    `fidelity_` is measured on the `validation_fraction` of `X` that is kept aside. `min_samples_leaf` counts
    manufactured rows. A teacher that is not fitted, or by default a random forest, is first fitted to `y`.
    """

    estimator: Any = param(None, _TEACHER, None, kw_only=False)
    max_leaf_nodes: int = param(32, whole(2))
    max_depth: int | None = param(None, whole(1), None)
    min_samples_leaf: int = param(20, whole(1))
    n_samples: int | str = param("auto", whole(1), "auto")
    swap_probability: float = param(0.5, real(0, 1, "[]"))
    validation_fraction: float = param(0.15, real(0, 1))
    categorical_features: Any = param(None, SEQUENCE, None)
    n_jobs: int | None = param(None, N_JOBS, None)
    random_state: Any = param(None, *SEEDS)

    criterion: ClassVar[str]

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Imitate the teacher on rows like those of `X`. `y` is read only if the teacher has yet to be fitted."""
        random = np.random.RandomState(self._draw_seed())
        if not _is_fitted(self.estimator):
            self.estimator_ = self._fit_teacher(X, y, random.randint(2**31 - 1))
        inputs = self._read_inputs(X)
        schema, decode, n_rows = self.schema_, Decoder(X, self.schema_, inputs).decode, inputs.shape[0]
        division, rows = divide(Rows(inputs, np.zeros(n_rows)), schema)
        fraction, seed = self.validation_fraction, random.randint(2**31 - 1)
        splits = hold_out(rows, fraction, 1, seed, classes=False) if fraction else []
        aside = np.flatnonzero(splits[0].held_out) if splits else np.arange(0)

        self._learn(inputs[random.permutation(np.setdiff1d(np.arange(n_rows), aside))[:_MAX_REAL_ROWS]], decode, random)
        self.n_validation_rows_ = len(aside)
        self.fidelity_ = self.fidelity(decode(inputs[aside])) if len(aside) > 1 else np.nan
        if splits and division.method != "random":  # or the tree would know nothing of a period, or of some subjects
            self._learn(inputs[random.permutation(n_rows)[:_MAX_REAL_ROWS]], decode, random)
        return self

    def _learn(self, real_rows: Matrix, decode: Callable[[Matrix], Any], random: np.random.RandomState) -> None:
        schema, categorical, threads = self.schema_, self.schema_.categorical, self._threads()
        targets = self._ask_teacher(decode(real_rows))
        count, chance = self._rows_to_make(real_rows), self.swap_probability
        made = manufacture(real_rows, categorical[: real_rows.shape[1]], targets, count, chance, random, threads)
        targets = self._ask_teacher(decode(made))
        limits = Limits(self.max_leaf_nodes, self.max_depth, self.min_samples_leaf)
        made, real_rows = schema.derive(made), schema.derive(real_rows)
        tree = distill(made, targets, real_rows, categorical, is_classifier(self), limits, threads)
        self.ensemble_ = Ensemble.average(TreeStack.of([tree]), schema.n_features)
        self.n_outputs_, self.n_samples_ = 1 if is_classifier(self) else targets.shape[1], count

    def fidelity(self, X: Any) -> float:
        """Return the share of rows that get the teacher's class, or for numbers the R² against its predictions."""
        own = self.predict(X)
        if not _is_fitted(self._teacher):
            raise ValueError("This tree was saved without its teacher. Give it back with set_params(estimator=...).")
        theirs = np.asarray(self._teacher.predict(X, **at_unit_exposure(self._teacher))).reshape(own.shape)
        return float(np.mean(own == theirs) if is_classifier(self) else r2_score(theirs, own))

    @property
    def tree_(self) -> TreeView:
        return self._as_decision_tree().tree_

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in impurity."""
        self._check_fitted()
        return self.schema_.by_column(mean_gain_shares(self.ensemble_.trees, self.schema_.n_features))

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> np.ndarray:
        """Return the node at which each row ends."""
        return self._as_decision_tree().apply(X)

    def decision_path(self, X: Any) -> Any:
        """Return a sparse matrix that marks the nodes that each row passes."""
        return self._as_decision_tree().decision_path(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file. A teacher that a model file can't hold is left out."""
        try:
            super().save(path)
        except TypeError:
            alone = copy.copy(self).set_params(estimator=None)
            alone.__dict__.pop("estimator_", None)
            Estimator.save(alone, path)

    def __sklearn_clone__(self) -> Self:
        """Keep a fitted teacher, which is this estimator's data."""
        teacher = self.estimator if self.estimator is None or _is_fitted(self.estimator) else clone(self.estimator)
        others = {
            name: clone(value, safe=False) for name, value in self.get_params(False).items() if name != "estimator"
        }
        return type(self)(teacher, **others)

    @property
    def _teacher(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    def _as_decision_tree(self) -> Any:
        self._check_fitted()
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        return kind.from_tree(self.ensemble_.trees, self.schema_, getattr(self, "classes_", None))

    def _fit_teacher(self, X: Any, y: Any, seed: int) -> Any:
        if y is None:
            raise ValueError("With no fitted teacher, fit requires y to be passed, but the target y is None.")
        if self.estimator is not None:
            return clone(self.estimator).fit(X, y)
        kind = RandomForestClassifier if is_classifier(self) else RandomForestRegressor
        y = (read_labels if is_classifier(self) else read_values)(y, Table(X).shape[0])
        return kind(categorical_features=self.categorical_features, n_jobs=self.n_jobs, random_state=seed).fit(X, y)

    def _read_inputs(self, X: Any) -> Matrix:
        """Read the columns as a teacher of ours does. Its calendar parts are kept, since they make plain rules."""
        if isinstance(self._teacher, Estimator) and self.categorical_features is None:
            schema = self._teacher.schema_
            self.schema_ = replace(
                schema, derived=tuple(own for own in schema.derived if isinstance(own, CalendarPart))
            )
        return self._learn_schema(X)

    def _rows_to_make(self, real_rows: Matrix) -> int:
        if not isinstance(self.n_samples, str):
            return int(self.n_samples)
        n_rows = real_rows.shape[0]
        wanted = max(min(100 * n_rows, 32_000), min(3 * n_rows, _MAX_REAL_ROWS))
        return min(wanted, max(5000, _MAX_CELLS * n_rows // max(1, real_rows.size)))

    def _ask_teacher(self, table: Any) -> np.ndarray:
        """Return a row of values or class shares for each row."""
        raise NotImplementedError


@parameters
class BornAgainTreeClassifier(ClassicClassifier, BornAgainTree):
    """A small tree that imitates a classifier: its probabilities if it has them, and otherwise its labels."""

    criterion = "gini"

    def _ask_teacher(self, table: Any) -> np.ndarray:
        teacher, labels = self._teacher, np.asarray(self._teacher.predict(table, **at_unit_exposure(self._teacher)))
        if labels.size != len(labels) or (labels.dtype.kind == "f" and (labels % 1).any()):
            raise ValueError(
                "The teacher must predict one class for each row. For numbers, use BornAgainTreeRegressor."
            )
        labels = read_labels(labels.ravel(), len(labels), "the teacher's prediction")
        if hasattr(teacher, "classes_"):
            self.classes_ = np.array(teacher.classes_)
        else:
            self.classes_ = encode_classes(np.concatenate([getattr(self, "classes_", labels), labels]))[0]
        codes = match_classes(labels, self.classes_, "The teacher's prediction").astype(np.intp)
        if hasattr(teacher, "predict_proba") and hasattr(teacher, "classes_"):
            shares = teacher.predict_proba(table, **at_unit_exposure(teacher))
            shares = read_values(shares, len(codes), "the teacher's probabilities", several=True)
            # With a threshold of its own, a teacher's most likely class is not the one to imitate.
            if (shares[np.arange(len(codes)), codes] >= shares.max(axis=1) - 1e-6).all():
                return shares / shares.sum(axis=1, keepdims=True)
        return (codes[:, None] == np.arange(len(self.classes_))).astype(np.float64)


@parameters
class BornAgainTreeRegressor(ClassicRegressor, BornAgainTree):
    """A small tree that imitates a regressor or a ranker, with one output or several."""

    criterion = "squared_error"

    def _ask_teacher(self, table: Any) -> np.ndarray:
        if isinstance(self._teacher, BaseEstimator) and is_classifier(self._teacher):
            raise ValueError("The teacher is a classifier. Use BornAgainTreeClassifier.")
        values = np.asarray(self._teacher.predict(table, **at_unit_exposure(self._teacher)))
        return read_values(values, len(values), "the teacher's prediction", several=True)


def _is_fitted(teacher: Any) -> bool:
    """A model that doesn't follow scikit-learn's conventions is taken to be ready."""
    if not (isinstance(teacher, BaseEstimator) and hasattr(teacher, "fit")):
        return teacher is not None
    try:
        check_is_fitted(teacher)
    except NotFittedError:
        return False
    return True
