"""One small tree that imitates any fitted model."""

import copy
import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from aranya.classic.born_again import Lesson, fidelity, imitate, probability_fidelity, schema_like
from aranya.data.dataset import warn_if_reordered
from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.data.targets import read_labels, read_values
from aranya.estimators.base import Classifier, Estimator, Fitted, Regressor, draw_seed
from aranya.estimators.forest import RandomForestClassifier, RandomForestRegressor
from aranya.estimators.parameters import (
    N_JOBS,
    SEEDS,
    SEQUENCE,
    Allowed,
    check_parameters,
    param,
    parameters,
    real,
    whole,
)
from aranya.estimators.tree_view import OneTree
from aranya.growth.limits import Limits
from aranya.model.as_estimator import AsEstimator
from aranya.model.model import Model, Task, model_of
from aranya.model.used_levels import restore_levels
from aranya.threads import thread_count

_TEACHER = Allowed("a model with predict", lambda value: hasattr(value, "predict") and not isinstance(value, type))


@parameters
class BornAgainTree(OneTree, Estimator):
    estimator: Any = param(None, _TEACHER, None, kw_only=False)
    max_leaf_nodes: int = param(32, whole(2))
    max_depth: int | None = param(None, whole(1), None)
    min_samples_leaf: int = param(20, whole(1))
    n_samples: int | str = param("auto", whole(1), "auto")
    swap_probability: float = param(0.5, real(0, 1, "[]"))
    validation_fraction: float = param(0.15, real(0, 1))
    categorical_features: Any = param(None, SEQUENCE, "from_dtype", None)
    n_jobs: int | None = param(None, N_JOBS, None)
    random_state: Any = param(None, *SEEDS)

    estimator_ = Fitted(lambda model: model.history.teacher, "The teacher, if `fit` had to fit it.")
    fidelity_ = Fitted(lambda model: model.history.fidelity)
    n_samples_ = Fitted(lambda model: model.history.rows_made)
    n_validation_rows_ = Fitted(lambda model: model.history.rows_kept_aside)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Imitate the teacher on rows like those of `X`. `y` is read only if the teacher has yet to be fitted."""
        check_parameters(self)
        random = np.random.RandomState(draw_seed(self))
        table = Table(X)
        fitted = None if _is_fitted(self.estimator) else self._fit_teacher(X, y, random.randint(2**31 - 1))
        teacher = self.estimator if fitted is None else fitted
        if isinstance(teacher, Estimator | Model) and not SEQUENCE.accepts(self.categorical_features):
            schema = schema_like(restore_levels(model_of(teacher), [table]))
        else:
            schema = Schema.infer(table, self.categorical_features)
        lesson = Lesson(
            Task.classification if isinstance(self, Classifier) else Task.regression,
            Limits(self.max_leaf_nodes, self.max_depth, self.min_samples_leaf),
            None if isinstance(self.n_samples, str) else int(self.n_samples),
            self.swap_probability,
            self.validation_fraction,
            thread_count(self.n_jobs),
        )
        inputs = schema.encode_inputs(table, type(self).__name__)
        model = imitate(_askable(teacher), X, schema, inputs, lesson, random).noting(teacher=fitted)
        if isinstance(teacher, Estimator | Model):
            model = _about_the_same(model, model_of(teacher))
        return self._adopt(model)

    def fidelity(self, X: Any) -> float:
        """Return the share of rows that get the teacher's class, or for numbers the R² against its predictions."""
        return fidelity(self.model_, self._teacher(), X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file. A teacher that a model file can't hold is left out."""
        try:
            super().save(path)
        except TypeError:
            alone = copy.copy(self).set_params(estimator=None)
            alone.model_ = self.model_.noting(teacher=None)
            Estimator.save(alone, path)

    def __sklearn_clone__(self) -> Self:
        """Keep a fitted teacher, which is this estimator's data."""
        teacher = self.estimator if self.estimator is None or _is_fitted(self.estimator) else clone(self.estimator)
        others = {
            name: clone(value, safe=False) for name, value in self.get_params(False).items() if name != "estimator"
        }
        return type(self)(teacher, **others)

    def _teacher(self) -> Any:
        teacher = self.estimator if self.model_.history.teacher is None else self.model_.history.teacher
        if not _is_fitted(teacher):
            raise ValueError("This tree was saved without its teacher. Give it back with set_params(estimator=...).")
        return _askable(teacher)

    def _fit_teacher(self, X: Any, y: Any, seed: int) -> Any:
        if y is None:
            raise ValueError("With no fitted teacher, fit requires y to be passed, but the target y is None.")
        if self.estimator is not None:
            return clone(self.estimator).fit(X, y)
        is_classifier = isinstance(self, Classifier)
        warn_if_reordered({"X": X, "y": y})
        y = (read_labels if is_classifier else read_values)(y, Table(X).shape[0])
        forest = RandomForestClassifier if is_classifier else RandomForestRegressor
        return forest(categorical_features=self.categorical_features, n_jobs=self.n_jobs, random_state=seed).fit(X, y)


@parameters
class BornAgainTreeClassifier(Classifier, BornAgainTree, stored_as="born again tree classifier"):
    """One small tree that imitates any classifier (a surrogate model).

    It learns the teacher's probabilities if it has them, and otherwise its labels.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = aranya.RandomForestClassifier(random_state=0).fit(X, y)
    >>> tree = aranya.BornAgainTreeClassifier(forest, max_leaf_nodes=8, n_samples=2000, random_state=0).fit(X)
    >>> tree.get_n_leaves()
    8
    """

    probability_fidelity_ = Fitted(
        lambda model: model.history.probability_fidelity, "`probability_fidelity` on the rows that were kept aside."
    )

    def probability_fidelity(self, X: Any) -> float:
        """Say how closely the tree follows its teacher's probabilities. With a rare class, trust this over `fidelity`.

        Parameters
        ----------
        X : table
            Rows to ask both about, best ones that the tree wasn't taught on.

        Returns
        -------
        float
            The R² against the teacher's probabilities: 1 for a perfect copy, and 0 for a constant.

        Examples
        --------
        >>> import aranya
        >>> X, y = [[row] for row in range(40)], [row > 19 for row in range(40)]
        >>> teacher = aranya.DecisionTreeClassifier().fit(X, y)
        >>> aranya.BornAgainTreeClassifier(teacher, random_state=0).fit(X).probability_fidelity([[3], [30]])
        1.0
        """
        return probability_fidelity(self.model_, self._teacher(), X)


@parameters
class BornAgainTreeRegressor(Regressor, BornAgainTree, stored_as="born again tree regressor"):
    """One small tree that imitates any regressor or ranker (a surrogate model), with one target or several.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = aranya.RandomForestRegressor(random_state=0).fit(X, y)
    >>> tree = aranya.BornAgainTreeRegressor(forest, max_leaf_nodes=8, n_samples=2000, random_state=0).fit(X)
    >>> tree.get_n_leaves()
    8
    """


def _about_the_same(student: Model, teacher: Model) -> Model:
    """Pass on the targets' names and the positive class. A threshold is in the labels that the student has learnt."""
    student = student.with_rule(replace(teacher.decision_rule, threshold=None))
    return student.noting(targets=teacher.history.targets) if teacher.n_targets > 1 else student


def _askable(teacher: Any) -> Any:
    is_ours = isinstance(teacher, Model) or (isinstance(teacher, Estimator) and teacher.model_.needs_offset)
    return AsEstimator.at_unit_exposure(model_of(teacher)) if is_ours else teacher


def _is_fitted(teacher: Any) -> bool:
    """A model that doesn't follow scikit-learn's conventions is taken to be ready."""
    if not (isinstance(teacher, BaseEstimator) and hasattr(teacher, "fit")):
        return teacher is not None
    try:
        check_is_fitted(teacher)
    except NotFittedError:
        return False
    return True
