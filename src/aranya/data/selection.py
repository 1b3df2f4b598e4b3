"""Reads the parameters that pick columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def forced_categories(categorical_features: Any, names: Sequence[str]) -> list[int]:
    """Resolve `categorical_features`. scikit-learn's "from_dtype" adds none, as those columns are categories anyway."""
    if is_from_dtype(categorical_features):
        return []
    return column_indices(categorical_features, names, "categorical_features")


def is_from_dtype(categorical_features: Any) -> bool:
    return isinstance(categorical_features, str) and categorical_features == "from_dtype"


def column_indices(selection: Any, names: Sequence[str], parameter: str) -> list[int]:
    """Resolve names, indices or a boolean mask."""
    items = [] if selection is None else [selection] if isinstance(selection, str) else list(selection)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise ValueError(f"{parameter} is a mask of {len(items)} entries, but X has {len(names)} columns.")
        return [index for index, chosen in enumerate(items) if chosen]
    places: dict[Any, int] = {key: index for index, name in enumerate(names) for key in (name, index)}
    for item in items:
        if not isinstance(item, str | int | np.integer) or item not in places:
            raise ValueError(f"{parameter} names {item!r}, which is not a column of X.")
    return [places[item] for item in items]
