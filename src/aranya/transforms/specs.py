"""Derived features as `derived_features` names them: a kind, and then its columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aranya.data.feature import KINDS, Derived
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.selection import column_indices
from aranya.transforms.fitting import Specified
from aranya.transforms.target_encoder import TargetEncoder

_CLASSES = {kind: cls for cls in KINDS if issubclass(cls, Specified) for kind in cls.spec_kinds}


class FeatureSpec(NamedTuple):
    kind: str
    columns: tuple[int, ...]

    @classmethod
    def read(cls, given: Any, schema: Schema) -> "FeatureSpec":
        """Check one entry of `derived_features`, and find its columns."""
        kind, *names = given if isinstance(given, list | tuple) and given else [None]
        if not isinstance(kind, str) or kind not in _CLASSES:
            raise ValueError(
                f"Each of derived_features is a kind and its columns, such as ['ratio', 'price', 'area']. "
                f"The kinds are {', '.join(_CLASSES)}. Got {given!r}."
            )
        columns = tuple(column_indices(names, schema.names, "derived_features"))
        if not _CLASSES[kind].accepts([schema.columns[index] for index in columns]):
            raise ValueError(f"In derived_features, {kind!r} takes {_CLASSES[kind].columns_needed}. Got {given!r}.")
        if len(set(columns)) < len(columns):
            raise ValueError(f"In derived_features, {kind!r} takes different columns. Got {given!r}.")
        return cls(kind, columns)

    @property
    def sees_target(self) -> bool:
        return _CLASSES[self.kind].sees_target

    def written(self, schema: Schema) -> list[Any]:
        """Return it as an entry of `derived_features`."""
        return [self.kind, *column_labels(self.columns, schema)]

    def fit(self, encoder: TargetEncoder, rows: Rows) -> Iterator[tuple[Derived, np.ndarray]]:
        """Yield its features, each with its values for `rows`."""
        return _CLASSES[self.kind].fit(self.kind, self.columns, rows, encoder)


def read_feature_specs(given: Iterable[Any], schema: Schema) -> tuple[FeatureSpec, ...]:
    """Read `derived_features`. An entry may also be a feature's name, as `choices_["derived_features"]` has it."""
    entries = [entry for item in given for entry in (_named(item, schema) if isinstance(item, str) else [item])]
    return tuple(dict.fromkeys(FeatureSpec.read(entry, schema) for entry in entries))


def _named(name: str, schema: Schema) -> list[Any]:
    """Return the entry that makes the feature of this name, or none if another parameter does."""
    for cls in dict.fromkeys(_CLASSES.values()):
        if entry := cls.entry_for(name, schema):
            return [entry]
    # Calendar parts, target encodings and the features of text are made by default, and have their column's name.
    sources = [schema.columns[index].name for index in (*schema.of_kind("datetime"), *schema.of_kind("category"))]
    return [] if any(name.endswith(f" {source}") or name.startswith(f"{source} ") for source in sources) else [name]


def column_labels(columns: Sequence[int], schema: Schema) -> list[Any]:
    """As parameters take them: by name where the table had names."""
    return [schema.columns[index].name if schema.named else index for index in columns]
