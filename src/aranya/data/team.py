"""The seam for clusters: totals over every worker's rows."""

from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


class Team:
    """The workers that share a fit. This base class is a team of one.

    Every worker must make the same calls in the same order, whether or not it has rows.
    """

    size = 1
    nodes_per_exchange = 1

    def gather(self, item: Item) -> list[Item]:
        """Return each worker's item, in the same order on all of them."""
        return [item]

    def sum_in_place(self, values: np.ndarray) -> None:
        values[...] = sum(self.gather(values.copy()))

    def max_in_place(self, values: np.ndarray) -> None:
        values[...] = np.maximum.reduce(self.gather(values.copy()))

    def sum(self, values: np.ndarray | np.number | float) -> np.ndarray:
        totals = np.array(values, ndmin=1)
        if self.size > 1:
            self.sum_in_place(totals)
        return totals.reshape(np.shape(values))


ALONE = Team()
