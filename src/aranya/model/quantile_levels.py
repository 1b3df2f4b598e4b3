"""Reads the quantiles that a user asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np


def at_levels(quantiles: Any, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Call `predict` with the levels in rising order, and return its columns in the user's. A number gives a vector."""
    asked = np.asarray(quantiles)
    if asked.dtype.kind not in "iuf" or asked.ndim > 1 or not asked.size or not ((asked >= 0) & (asked <= 1)).all():
        raise ValueError(f"quantiles must be a number from 0 to 1, or a list of them. Got {quantiles!r} instead.")
    levels = np.unique(asked).astype(np.float64)
    return predict(levels)[:, levels.searchsorted(asked)]
