"""The two ways in which a kind of derived feature enters a fit: it proposes itself, or a `FeatureSpec` names it."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from aranya.data.column import Column
from aranya.data.feature import KINDS, Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.transforms.target_encoder import TargetEncoder


class Proposed(Derived):
    """A kind that every fit gets without asking. It must not see the target."""

    acts_as_column = True

    @classmethod
    @abstractmethod
    def propose(
        cls, rows: Rows, schema: Schema, excluded: Collection[int], calendar_parts: Sequence[str]
    ) -> Iterator[Self]:
        """Yield the features that suit this table, and that read no excluded column."""


class Specified(Derived):
    """A kind that is made from a `FeatureSpec`, which `derived_features` or the tuner gives."""

    spec_kinds: ClassVar[tuple[str, ...]]  # the values of `FeatureSpec.kind` that it serves
    columns_needed: ClassVar[str]  # in words, for the error if `accepts` doesn't

    @classmethod
    @abstractmethod
    def accepts(cls, columns: Sequence[Column]) -> bool:
        """Whether it can be made from these columns."""

    @classmethod
    @abstractmethod
    def fit(
        cls, kind: str, sources: tuple[int, ...], rows: Rows, encoder: TargetEncoder
    ) -> Iterator[tuple[Self, np.ndarray]]:
        """Yield a spec's features, each with its values for `rows`. `encoder` has the schema, targets and folds."""

    @classmethod
    def entry_for(cls, feature_name: str, schema: Schema) -> list[str | int] | None:
        """Return the entry of `derived_features` that makes the feature so described, if it is of this kind."""
        return None


def proposed_features(
    rows: Rows, schema: Schema, excluded: Collection[int], calendar_parts: Sequence[str]
) -> list[Derived]:
    kinds = [kind for kind in KINDS if issubclass(kind, Proposed)]
    return [feature for kind in kinds for feature in kind.propose(rows, schema, excluded, calendar_parts)]


def columns_around(sign: str, feature_name: str, names: Sequence[str]) -> tuple[int, int] | None:
    """Return the two columns of a name such as "price / area", whose sign is " / "."""
    for first, name in enumerate(names):
        if feature_name.startswith(name + sign) and (second := feature_name.removeprefix(name + sign)) in names:
            return first, names.index(second)
    return None
