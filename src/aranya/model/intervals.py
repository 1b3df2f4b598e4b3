"""Prediction intervals, as they were calibrated."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from aranya.data.table import Matrix, joined_columns
from aranya.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Intervals:
    """An interval is the prediction ± the expected error × a quantile of the held-out errors' ratios to theirs."""

    spread: Ensemble  # the expected absolute error, from the inputs and then the prediction
    ratios: np.ndarray  # sorted
    shares: np.ndarray  # of the held-out weight, up to each ratio, with one more row's left over for a new row
    floor: float  # 0 if no target was negative, and otherwise -inf
    is_under: np.ndarray | None = None  # for each ratio, whether the target was under the prediction; from format 3 on

    def around(self, centres: np.ndarray, inputs: Matrix, coverage: float, threads: int) -> np.ndarray:
        rank = self.shares.searchsorted(coverage * (1 - 1e-12))
        if rank == len(self.ratios):
            raise ValueError(
                f"The {len(self.ratios)} held-out rows can calibrate a coverage of at most {self.shares[-1]:.4f}."
            )
        reach = self.ratios[rank] * self.spread.predict(with_last_column(inputs, centres), threads)[:, 0]
        return np.column_stack([np.maximum(centres - reach, np.minimum(self.floor, centres)), centres + reach])

    def quantiles(self, centres: np.ndarray, inputs: Matrix, levels: np.ndarray, threads: int) -> np.ndarray:
        """Return the prediction + the expected error × each quantile of the ratios, with their signs."""
        if self.is_under is None:
            raise ValueError("This model is from a release that didn't keep the signs of its errors. Fit it again.")
        if max(levels[-1], 1 - levels[0]) * (1 - 1e-12) > self.shares[-1]:
            raise ValueError(
                f"The {len(self.ratios)} held-out rows can calibrate quantiles from {1 - self.shares[-1]:.5f} to "
                f"{self.shares[-1]:.5f}, and no further out."
            )
        signed = np.where(self.is_under, -self.ratios, self.ratios)
        order = signed.argsort(kind="stable")
        weights = np.diff(self.shares, prepend=0)[order]
        # The weight that is left over for a new row goes half to each end.
        places = weights.cumsum() - weights / 2 + (1 - self.shares[-1]) / 2
        spread = self.spread.predict(with_last_column(inputs, centres), threads)
        values = centres[:, None] + spread * np.interp(levels, places, signed[order])
        return np.maximum(values, self.floor)


def with_last_column(table: Matrix, column: np.ndarray) -> Matrix:
    if scipy.sparse.issparse(table):
        return scipy.sparse.hstack([table, scipy.sparse.csr_array(column[:, None])], format="csr")
    return joined_columns([table, column[:, None]])
