"""Samples of rows that go by the rows' ids alone, and so are the same however a table is cut into parts."""

import numpy as np

from aranya import _core


def drawn_rows(seed: int, n_rows: int, ids: np.ndarray | None, share: float) -> np.ndarray:
    """Return the places of about `share` of the rows. A smaller share gives a part of a larger one's rows."""
    return np.arange(n_rows) if share >= 1 else _core.draw_rows(seed, n_rows, ids, int(2.0**32 * share))
