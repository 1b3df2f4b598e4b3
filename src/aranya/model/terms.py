"""What a model adds to its raw scores straight from one input column, beside its trees."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from aranya.data.rows import Rows
from aranya.data.table import Matrix, column_of
from aranya.model.links import log


@dataclass(frozen=True)
class Offset:
    """A column that is added as it is, or for an exposure by its logarithm."""

    column: int
    name: str
    is_exposure: bool
    output: int | None = None  # None for all
    mean: float = 0.0  # over the training rows
    gain: ClassVar[float] = 0.0  # nothing was learned from it

    @property
    def role(self) -> str:
        return "exposure" if self.is_exposure else "offset"

    def compute(self, features: Matrix) -> np.ndarray:
        values = column_of(features, self.column)
        if (wrong := ~np.isfinite(values) | (self.is_exposure & (values < 0))).any():
            needs, row = "a number of at least 0" if self.is_exposure else "a finite number", wrong.argmax()
            found = "a missing value" if np.isnan(values[row]) else f"{values[row]:g}"
            raise ValueError(f"The {self.role} column {self.name!r} needs {needs}, but row {row} has {found}.")
        return log(values) if self.is_exposure else values


@dataclass(frozen=True)
class Trend:
    """A straight line in time, which flattens outside the times that it was fitted on. A missing time adds 0."""

    column: int
    first: float
    last: float
    centre: float  # the training rows' mean time, where the line is 0
    slope: float
    reach: float  # however far away a row is, it counts as less than this far past either end
    gain: float = 0.0  # on the scale of a split's
    output: ClassVar[None] = None
    mean: ClassVar[float] = 0.0

    def compute(self, features: Matrix) -> np.ndarray:
        times = column_of(features, self.column)
        times = np.where(np.isnan(times), self.centre, times)
        inside = np.minimum(np.maximum(times, self.first), self.last)
        beyond = times - inside
        damped = np.sign(beyond) * (self.reach - self.reach / (1 + np.abs(beyond) / self.reach))
        return self.slope * (inside - self.centre + damped)


Term: TypeAlias = Offset | Trend


def add_terms(terms: tuple[Term, ...], features: Matrix, raw: np.ndarray) -> np.ndarray:
    """Add the terms to raw scores that have a column per output."""
    for term in terms:
        raw[:, slice(None) if term.output is None else [term.output]] += term.compute(features)[:, None]
    return raw


def with_terms(rows: Rows, terms: tuple[Term, ...], outputs: int = 1) -> Rows:
    """Add the terms to the rows' offset."""
    return rows.with_offset(add_terms(terms, rows.features, np.zeros((len(rows), outputs)))) if terms else rows
