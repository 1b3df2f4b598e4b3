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

    def around(self, centres: np.ndarray, inputs: Matrix, coverage: float, threads: int) -> np.ndarray:
        rank = self.shares.searchsorted(coverage * (1 - 1e-12))
        if rank == len(self.ratios):
            raise ValueError(
                f"The {len(self.ratios)} held-out rows can calibrate a coverage of at most {self.shares[-1]:.4f}."
            )
        reach = self.ratios[rank] * self.spread.predict(with_last_column(inputs, centres), threads)[:, 0]
        return np.column_stack([np.maximum(centres - reach, np.minimum(self.floor, centres)), centres + reach])


def with_last_column(table: Matrix, column: np.ndarray) -> Matrix:
    if scipy.sparse.issparse(table):
        return scipy.sparse.hstack([table, scipy.sparse.csr_array(column[:, None])], format="csr")
    return joined_columns([table, column[:, None]])
