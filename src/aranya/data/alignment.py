"""Rows are paired by position. This notices when pandas indexes show that they were meant to pair otherwise."""

import warnings
from collections.abc import Mapping
from typing import Any

from narwhals.stable.v2.dependencies import is_pandas_dataframe, is_pandas_series

_BY_ROW = ("y", "sample_weight", "offset", "groups")


def warn_if_reordered(arguments: Mapping[str, Any]) -> None:
    """Check the arguments of a `fit`, by name."""
    for suffix in ("", "_val"):
        table = "X" + suffix
        for name in (name + suffix for name in _BY_ROW):
            if _is_reordered(arguments.get(table), arguments.get(name)):
                warnings.warn(
                    f"{table} and {name} have the same index labels in another order, but rows are paired by position. "
                    f"To pair them by label, pass {name}.loc[{table}.index].",
                    stacklevel=3,
                )


def _is_reordered(first: Any, second: Any) -> bool:
    if not all(is_pandas_dataframe(part) or is_pandas_series(part) for part in (first, second)):
        return False
    one, other = first.index, second.index
    if len(one) != len(other) or one.nlevels != other.nlevels or one.equals(other):
        return False
    return bool(one.isin(other).all() and other.isin(one).all() and (one.to_numpy() != other.to_numpy()).any())
