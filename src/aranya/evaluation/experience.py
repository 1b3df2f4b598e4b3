"""Actual against expected totals, in bands of the prediction or of a column."""

from dataclasses import dataclass

import numpy as np

from aranya.data.column import Column
from aranya.data.wording import MISSING, format_cell
from aranya.evaluation.baselines import weighted_quantiles

_BANDS = 10
_MOST_VALUES = 12


@dataclass(frozen=True, eq=False)
class Experience:
    """Each array has an entry per band. Rates are totals over the band's exposure."""

    name: str  # of what the bands are cut from
    labels: list[str]
    is_ordered: np.ndarray  # whether a band is a step on a scale
    shares: np.ndarray  # of the exposure
    actual: np.ndarray
    expected: np.ndarray
    margin: np.ndarray  # half of the width of a 95% interval for the actual rate
    bands: np.ndarray  # each row's

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        predicted: np.ndarray,
        exposure: np.ndarray,
        weights: np.ndarray,
        by: tuple[Column, np.ndarray] | None = None,
    ) -> "Experience":
        """`by` is a column and its encoded cells. Without it, bands are tenths of the exposure by predicted rate."""
        sizes = weights * exposure
        cells = by[1] if by else (predicted / np.maximum(exposure, 1e-300)).astype(np.float32)
        is_category = by is not None and by[0].kind in ("category", "boolean")
        codes = _common_levels(cells, sizes) if is_category else _ranges(cells, sizes, _MOST_VALUES if by else _BANDS)
        kinds, bands = np.unique(np.where(np.isnan(cells), np.inf, codes), return_inverse=True)
        totals = np.maximum(np.bincount(bands, sizes), 1e-300)
        actual, expected = (np.bincount(bands, weights * amounts) / totals for amounts in (y, predicted))
        margin = 1.96 * np.sqrt(np.bincount(bands, (weights * (y - actual[bands] * exposure)) ** 2)) / totals
        labels = [
            _label(by[0], cells[bands == band], is_category) if by else str(band + 1) for band in range(len(kinds))
        ]
        name = by[0].name if by else "Rows by prediction, from the lowest to the highest"
        is_ordered = np.isfinite(kinds) & (not is_category)
        return cls(name, labels, is_ordered, totals / totals.sum(), actual, expected, margin, bands)


def _common_levels(cells: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    levels, places = np.unique(cells, return_inverse=True)
    common = np.argsort(-np.bincount(places, sizes), kind="stable")[:_MOST_VALUES]
    return np.where(np.isin(places, common), places, len(levels))


def _ranges(cells: np.ndarray, sizes: np.ndarray, most_values: int) -> np.ndarray:
    known = ~np.isnan(cells) & (sizes > 0)
    edges = np.unique(cells[known])
    if len(edges) > most_values:
        edges = weighted_quantiles(cells[known], sizes[known], np.arange(1, _BANDS) / _BANDS)
    return edges.searchsorted(cells)


def _label(column: Column, cells: np.ndarray, is_category: bool) -> str:
    low = cells.min()
    high = cells.max()
    if np.isnan(low):
        return f"({MISSING})"
    if low == high:
        return format_cell(column, low, 3)
    return "(others)" if is_category else f"{format_cell(column, low, 3)} to {format_cell(column, high, 3)}"
