"""Samples of a few rows from a large table, in a time that doesn't depend on the table's size."""

from dataclasses import dataclass

import numpy as np

from aranya import _core
from aranya.growth.draws import random_stream
from aranya.growth.sampling import Sampling


@dataclass(frozen=True, eq=False)
class SmallSampling(Sampling):
    """With or without a bootstrap, rows are drawn in proportion to their weights, and then count alike."""

    def counts(self, member: int) -> np.ndarray:
        return np.bincount(self.rows_of(range(member, member + 1))[0], minlength=self.n_rows).astype(np.float64)

    def rows_of(self, members: range) -> np.ndarray:
        """Return a row of row numbers for each member."""
        candidates = len(self._candidates) if self.weights is not None else self.n_rows
        drawn = np.empty((len(members), self.rows_drawn), np.int64)
        if self._chances is None:
            _core.draw_samples(self.seed, members.start, candidates, self.bootstrap, drawn)
        else:
            for sample, member in zip(drawn, members, strict=True):
                random = random_stream(self.seed, member)
                sample[:] = random.choice(candidates, self.rows_drawn, self.bootstrap, self._chances)
        return drawn if self.weights is None else self._candidates[drawn]
