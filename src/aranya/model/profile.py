"""How the training rows were spread over each column, so that later rows can be compared with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from aranya.data.schema import Schema
from aranya.data.table import Matrix

SAMPLED_ROWS = 1000
MOST_COLUMNS = 2000
MOST_LEVELS = 20
CUTS = np.arange(1, 10) / 10
_FEWEST_ROWS = 100
_FEWEST_OF_A_LEVEL = 20


@dataclass(frozen=True, eq=False)
class Profile:
    """Shares of a sample of the rows, for the first columns. It holds no row's cells: the edges are round numbers,
    and only common categories are named."""

    n_rows: int
    missing: np.ndarray  # per column
    edges: np.ndarray  # a row for each column, near the deciles of the numbers and dates, and otherwise NaN
    under: np.ndarray  # the share of all rows at or under each edge
    levels: Mapping[int, Mapping[Any, float]]  # for each category column, the shares of its commonest levels

    @classmethod
    def of(cls, schema: Schema, inputs: Matrix) -> "Profile | None":
        """A sparse table has none, and nor has one so small that shares would tell of single rows."""
        if scipy.sparse.issparse(inputs) or len(inputs) < _FEWEST_ROWS:
            return None
        cells = np.sort(sampled(inputs), axis=1)
        levels = {}
        known = np.count_nonzero(cells == cells, axis=1)
        edges = _rounded(np.take_along_axis(cells, (known[:, None] * CUTS).astype(np.intp), axis=1), cells[:, 0])
        for index in (at for at in schema.of_kind("category") if at < len(cells)):
            codes, counts = np.unique(cells[index, : known[index]].astype(np.intp), return_counts=True)
            common = [at for at in np.argsort(-counts)[:MOST_LEVELS] if counts[at] >= _FEWEST_OF_A_LEVEL]
            names = schema.columns[index].levels
            levels[index] = {names[codes[at]]: float(counts[at] / cells.shape[1]) for at in sorted(common)}
        edges[[*levels, *np.flatnonzero(known < _FEWEST_OF_A_LEVEL)]] = np.nan
        return cls(len(inputs), 1 - known / cells.shape[1], edges, shares_under(cells, edges), levels)

    def describes(self, schema: Schema, inputs: np.ndarray) -> bool:
        """Whether a sample of these rows has just these shares. A model may have dropped some of the levels."""
        cells = sampled(inputs)[: len(self.missing)]
        differences = [np.abs(shares_under(cells, self.edges) - self.under).max()]
        for index, shares in self.levels.items():
            codes = schema.columns[index].matcher.codes
            differences += [
                abs(np.mean(cells[index] == codes[level]) - shares[level]) for level in shares if level in codes
            ]
        return bool(max(differences) < 1e-9)


def sampled(inputs: np.ndarray, count: int = SAMPLED_ROWS) -> np.ndarray:
    """Return a row for each column. Steps of the golden ratio cover the table evenly, and fall in with no cycle."""
    places = (np.arange(count) * 0.6180339887498949 % 1 * len(inputs)).astype(np.intp)
    return inputs[places if len(inputs) > count else slice(None), :MOST_COLUMNS].T.astype(np.float64, order="C")


def shares_under(cells: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.count_nonzero(cells[:, None] <= edges[..., None], axis=2) / cells.shape[1]


def _rounded(quantiles: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """Round up to a power of ten that is between a 200th and a 20th of the spread."""
    with np.errstate(all="ignore"):
        spread = np.ptp(quantiles, axis=1, keepdims=True)
        spread = np.where(spread > 0, spread, np.abs(quantiles[:, :1]) + (quantiles[:, :1] == 0))
        step = 10.0 ** np.floor(np.log10(spread / 20))
        edges = np.ceil(quantiles / step) * step
        # A common value is kept apart from those under it, or a fall to them would stay in its bin.
        is_common = (lowest < quantiles[:, 0]) & (quantiles[:, 0] == quantiles[:, 1])
        edges[is_common, 0] -= step[is_common, 0]
        return np.where(np.isfinite(edges), edges, np.nan)
