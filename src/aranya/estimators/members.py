"""Ensembles as sequences of members, which are our trees in one stack or else any estimators."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_into_dataframe
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from aranya.data.schema import Schema
from aranya.data.table import Matrix, Table, framed
from aranya.estimators.classic_base import Classic
from aranya.estimators.parameters import Rule, check_parameters
from aranya.estimators.tree import is_our_tree
from aranya.estimators.tree_view import cached_view
from aranya.model.stack import TreeStack


def estimator_with(*methods: str) -> Rule:
    return Rule(
        f"an estimator with {' and '.join(methods)}",
        lambda value: not isinstance(value, type) and all(hasattr(value, name) for name in methods),
    )


class MemberEnsemble(Classic):
    """Keeps our trees once, in `_stack`, or else the fitted estimators in `members_`."""

    members_: list[Any]
    templates_: list[tuple[int, Any]]  # for each fit of our trees, its first tree's index and the unfitted tree

    @property
    def estimator_(self) -> Any:
        """The unfitted estimator that the members are copies of."""
        self._check_fitted()
        return self._template()

    @property
    def estimators_(self) -> Any:
        """The fitted members. Those that are our trees share the model's memory."""
        self._check_fitted()
        if not self._has_our_trees:
            return tuple(self.members_)
        return cached_view(self._stack, "estimators_", self._view_trees)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(given := getattr(self, "estimator", None), "__sklearn_tags__"):
            inputs = get_tags(given).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inputs.allow_nan, inputs.sparse
        return tags

    def _template(self) -> Any:
        raise NotImplementedError

    def _view_tree(self, index: int, tree: TreeStack, kind: Any, params: dict[str, Any]) -> Any:
        """Return one of our trees as a fitted estimator of class `kind`."""
        raise NotImplementedError

    def _view_trees(self) -> Any:
        stack, views = self._stack, []
        ends = [first for first, _ in self.templates_[1:]] + [len(stack)]
        for (first, template), end in zip(self.templates_, ends, strict=True):
            kind, params = type(template), template.get_params()
            views += [
                self._view_tree(index, stack.between(index, index + 1), kind, params) for index in range(first, end)
            ]
        return tuple(views)

    @property
    def _has_our_trees(self) -> bool:
        return "members_" not in vars(self)

    @property
    def _stack(self) -> TreeStack:
        return self.ensemble_.trees

    def _why_not_a_sum(self) -> str:
        return f"its members are {type(self.members_[0]).__name__} estimators, not Aranya's trees"

    def _takes_fast_path(self, template: Any) -> bool:
        """Decide whether to take the fast path. If so, check the parameters of the tree."""
        ours = is_our_tree(template) and self._suits_fast_path(template)
        if self.__sklearn_is_fitted__() and ours != self._has_our_trees:
            raise ValueError("warm_start can't mix Aranya's trees with other estimators.")
        if ours:
            check_parameters(template)
            self._note_template(template)
        return ours

    def _note_template(self, tree: Any) -> None:
        """Keep the parameters that the next trees are grown with, so that their views show the right ones."""
        earlier = getattr(self, "templates_", [])
        self.templates_ = [*earlier, (len(self._stack) if earlier else 0, clone(tree).set_params(random_state=None))]

    def _suits_fast_path(self, tree: Any) -> bool:
        return is_classifier(tree) == is_classifier(self)

    def _learn_schema_for(self, X: Any, template: Any) -> Matrix:
        """As `_learn_schema`, with the categories that the ensemble or its tree names."""
        table = Table(X)
        if not self.__sklearn_is_fitted__():
            named = getattr(self, "categorical_features", None)
            self.schema_ = Schema.infer(
                table, template.categorical_features if named is None and is_our_tree(template) else named
            )
        return self.schema_.encode_inputs(table, type(self).__name__)

    def _changed(self, *names: str) -> list[str]:
        """Return those of the parameters that aren't at their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return [name for name in names if getattr(self, name) != defaults[name]]

    def _warn_if_unused(self, reason: str, *names: str) -> None:
        """Scikit-learn accepts such settings, so code that searches over them has to keep working."""
        for name in self._changed(*names):
            warnings.warn(f"{name} has no effect {reason}.", stacklevel=5)

    def _user_table(self, X: Any) -> "UserTable":
        return UserTable.read(X, self._encode(X), self.schema_)


@dataclass(frozen=True, eq=False)
class UserTable:
    """A table as other libraries' estimators take it: the user's own frame or array, in the order of the fit."""

    cells: Any  # a narwhals frame, an array or a sparse matrix

    @classmethod
    def read(cls, X: Any, encoded: Matrix, schema: Schema) -> "UserTable":
        X = framed(X)
        if not is_into_dataframe(X):
            has_numbers = scipy.sparse.issparse(X) or np.asarray(X).dtype.kind in "fiub"
            return cls(_numbers(X, encoded) if has_numbers else np.asarray(X, dtype=object))
        frame = nw.from_native(X, eager_only=True)
        if not schema.named:
            return cls(frame.to_numpy())
        places = {str(name): place for place, name in enumerate(frame.columns)}
        return cls(frame[:, [places[name] for name in schema.names]])

    @classmethod
    def of(cls, taken: Any) -> "UserTable":
        """Wrap what `take` returned."""
        return cls(nw.from_native(taken, eager_only=True, pass_through=True))

    def take(self, rows: np.ndarray | None = None, columns: Sequence[int] | np.ndarray | None = None) -> Any:
        cells = self.cells if rows is None else self.cells[rows]
        if columns is not None:
            if isinstance(cells, nw.DataFrame) and len(set(columns)) < len(columns):
                cells = cells.to_numpy()  # a frame can't hold a column twice
            cells = cells[:, columns]
        return cells.to_native() if isinstance(cells, nw.DataFrame) else cells


def _numbers(X: Any, encoded: Matrix) -> Any:
    """Keep the user's own number type, since some estimators need ints."""
    if scipy.sparse.issparse(X):
        return X if X.format == "csc" else X.tocsr()
    return encoded if np.ma.isMaskedArray(X) else np.asarray(X)


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state`, however deeply nested, follows from `seed`."""
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    names = sorted(name for name in copy.get_params() if name.rpartition("__")[2] == "random_state")
    return copy.set_params(**{name: seed ^ place for place, name in enumerate(names)}) if names else copy


def class_shares(classifier: Any, X: Any, n_classes: int, **params: Any) -> np.ndarray:
    """Return the probabilities, or else the votes, of a classifier fitted on class indices, some perhaps absent."""
    if not hasattr(classifier, "predict_proba"):
        return np.eye(n_classes)[np.asarray(classifier.predict(X, **params), np.intp)]
    own = np.asarray(classifier.predict_proba(X, **params), np.float64)
    if own.shape[1] == n_classes:
        return own
    shares = np.zeros((len(own), n_classes))
    shares[:, np.asarray(classifier.classes_, np.intp)] = own
    return shares


def require_weights(estimator: Any, reason: str) -> None:
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{type(estimator).__name__} doesn't support sample_weight, which {reason}.")
