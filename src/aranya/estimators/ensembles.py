"""Ensembles as sequences of members, which are our trees in one stack or else any estimators."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.utils import Tags, get_tags

from aranya.estimators.base import Classifier, Estimator
from aranya.estimators.parameters import changed_parameters, check_parameters
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.estimators.tree_view import cached_view
from aranya.growth.draws import member_seed
from aranya.growth.sampling import Sampling
from aranya.model.model import Model
from aranya.model.stack import TreeStack


class MemberEnsemble(Estimator):
    @property
    def estimator_(self) -> Any:
        """The unfitted estimator that the members are copies of."""
        return self.model_ and self._template()

    @property
    def estimators_(self) -> Any:
        """The fitted members. Those that are our trees share the model's memory."""
        model = self.model_
        return model.members.estimators if model.members else cached_view(model, "estimators_", self._view_trees)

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
        if hasattr(template := self._template(), "__sklearn_tags__"):
            inputs = get_tags(template).input_tags
            tags.input_tags.allow_nan = inputs.allow_nan
            tags.input_tags.sparse = inputs.sparse
        return tags

    def _template(self) -> Any:
        raise NotImplementedError

    def _view_tree(self, index: int, tree: TreeStack, params: Mapping[str, Any]) -> Any:
        """Return one of our trees as a fitted estimator."""
        model = self.model_
        seed = member_seed(model.history.seed, index)
        return self._tree_class.from_tree(tree, model.schema, self._member_classes(), **params, random_state=seed)

    def _member_classes(self) -> tuple[np.ndarray, ...]:
        return self.model_.classes

    @property
    def _tree_class(self) -> Any:
        return DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor

    def _our_tree(self) -> Any:
        """Return the template if the ensemble can grow its trees itself. A subclass may have a `fit` of its own."""
        template = self._template()
        return template if type(template) is self._tree_class else None

    def _view_trees(self) -> tuple[Any, ...]:
        trees = self.model_.member_trees
        fits = self.model_.history.tree_parameters
        ends = [first for first, _ in fits[1:]] + [len(trees)]
        return tuple(
            self._view_tree(index, trees.between(index, index + 1), params)
            for (first, params), end in zip(fits, ends, strict=True)
            for index in range(first, end)
        )

    def _warn_if_unused(self, reason: str, *names: str) -> None:
        """Scikit-learn accepts such settings, so code that searches over them has to keep working."""
        for name in filter(changed_parameters(self).__contains__, names):
            warnings.warn(f"{name} has no effect {reason}.", stacklevel=3)


def with_member_kind(model: Model, tree: Any | None) -> Model:
    """Note the parameters of the trees to come, so that their views show them. None stands for other estimators."""
    if (model.members and tree is not None) or (model.ensemble and tree is None):
        raise ValueError("warm_start can't mix Aranya's trees with other estimators.")
    if tree is None:
        return model
    check_parameters(tree)
    params = {name: value for name, value in changed_parameters(tree).items() if name != "random_state"}
    first = len(model.ensemble.trees) if model.ensemble else 0
    return model.noting(
        tree_parameters=(*model.history.tree_parameters, (first, deepcopy(params))), criterion=tree.criterion
    )


class Samples(Sequence[np.ndarray]):
    """Each member's rows, drawn again when they are asked for."""

    def __init__(self, samplings: list[Sampling]) -> None:
        self._samplings = samplings

    def __len__(self) -> int:
        return len(self._samplings)

    def __getitem__(self, index: Any) -> Any:
        members = range(len(self))[index]
        if isinstance(members, range):
            return [self[member] for member in members]
        return self._samplings[members].rows(members)
