"""The binned rows that a booster is trained on, and those that it is validated on."""

from dataclasses import dataclass, replace

import numpy as np

from aranya.data.binned import BinnedData
from aranya.data.feature import Derived
from aranya.data.rows import Rows
from aranya.losses import Loss
from aranya.model.ensemble import Ensemble
from aranya.validation.splits import Split

_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set and, optionally, a validation set with the same bins."""

    loss: Loss
    penalty_unit: float
    rows: Rows
    binned: BinnedData
    validation_rows: Rows | None = None
    validation_binned: BinnedData | None = None
    classes: np.ndarray | None = None
    derived: tuple[Derived, ...] = ()  # the features after the input columns
    init_model: Ensemble | None = None  # of a warm start; the raw scores start from its predictions
    trend: str | None = None  # of a forecast: "additive" or "multiplicative"
    level_trees: Ensemble | None = None  # of a forecast; both sets' offsets include their predictions
    kept_apart: tuple[frozenset[int], ...] = ()  # two sets of features that no path may both split on
    split: Split | None = None  # that took it from the whole table

    @property
    def first_round(self) -> int:
        return self.init_model.n_rounds if self.init_model else 0

    def divided(self, split: Split, *, features: bool, threads: int = 1) -> "Fold":
        """Split the training set in two. Without `features`, only the binned values are copied."""
        training = np.flatnonzero(split.is_training)
        validation = np.flatnonzero(split.is_validation)
        return replace(
            self,
            rows=self.rows.take(training, features=features, threads=threads),
            binned=self.binned.take(training, threads),
            validation_rows=self.rows.take(validation, features=features, threads=threads),
            validation_binned=self.binned.take(validation, threads),
            split=split,
        )


def add_predictions(ensemble: Ensemble, data: BinnedData, raw: np.ndarray, threads: int) -> np.ndarray:
    """Add the raw predictions for binned rows to `raw`, which has a row per output, and return it."""
    step = _CELLS_AT_ONCE // data.n_features + 1 if data.entries is None else data.n_rows + 1
    for start in range(0, data.n_rows, step):
        block = slice(start, start + step)
        raw[:, block] = ensemble.raw(data.decoded(block), threads, raw[:, block].T).T
    return raw
