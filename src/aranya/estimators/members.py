"""Ensembles as sequences of members, which are our trees in one stack or else any estimators."""

import warnings
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.utils import Tags, get_tags

from aranya.estimators.classic_base import Classic
from aranya.estimators.foreign import UserTable
from aranya.estimators.parameters import check_parameters
from aranya.estimators.tree import is_our_tree
from aranya.estimators.tree_view import cached_view
from aranya.model.stack import TreeStack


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

    def _takes_fast_path(self) -> bool:
        """Whether the members are trees that we can grow on one coded table, and keep in one stack."""
        template = self._template()
        ours = is_our_tree(template) and self._suits_fast_path(template)
        if self.__sklearn_is_fitted__() and ours != self._has_our_trees:
            raise ValueError("warm_start can't mix Aranya's trees with other estimators.")
        return ours

    def _note_template(self) -> Any:
        """Return the tree to grow, checked. It is kept, so that the new trees' views show its parameters."""
        tree, earlier = self._template(), getattr(self, "templates_", [])
        check_parameters(tree)
        self.templates_ = [*earlier, (len(self._stack) if earlier else 0, clone(tree).set_params(random_state=None))]
        return tree

    def _suits_fast_path(self, tree: Any) -> bool:
        return is_classifier(tree) == is_classifier(self)

    def _named_categories(self) -> Any:
        """Those that the ensemble names, or else its tree."""
        named, template = super()._named_categories(), self._template()
        return template.categorical_features if named is None and is_our_tree(template) else named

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
