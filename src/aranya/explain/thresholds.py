"""What acting on the rows with the highest probabilities would bring."""

import numpy as np

from aranya.explain import metrics
from aranya.explain.baselines import weighted_quantiles
from aranya.explain.wording import format_number, format_share

_TOPS, _FEWEST_ROWS = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5), 10


def top_shares(n_rows: int) -> np.ndarray:
    """Return the shares of the rows that someone might act on."""
    return np.array([top for top in _TOPS if top * n_rows >= _FEWEST_ROWS or top == _TOPS[-1]])


def for_class(threshold: float | None, index: int) -> float | None:
    """A user's threshold is for the second class. Return the same cut in the probability of either."""
    return threshold if index or threshold is None else round(1 - threshold, 12)


def threshold_table(
    is_own: np.ndarray, scores: np.ndarray, weights: np.ndarray, chosen: float | None = None
) -> list[dict[str, float]]:
    """Flag the rows that reach each of some round thresholds: 0.5, the `chosen` one, and those of the top shares."""
    cuts = weighted_quantiles(scores, weights, 1 - top_shares(len(scores)))
    thresholds = {0.5, 0.5 if chosen is None else chosen, *(float(format_number(cut, 2 + (cut > 0.9))) for cut in cuts)}
    rows = []
    for threshold in sorted(thresholds, reverse=True):
        found = metrics.at_threshold(is_own, scores >= threshold, weights)
        lift = metrics.ratio(found["precision"], metrics.mean(is_own, weights))
        rows.append(
            {"threshold": threshold, "rows": int(np.sum((scores >= threshold) & (weights > 0))), **found, "lift": lift}
        )
    return rows


def threshold_cells(table: list[dict[str, float]]) -> list[list[str]]:
    """Return a header and the rows as text."""
    lines = [["Threshold", "Rows flagged", "Share flagged", "Precision", "Recall", "F1", "Lift"]]
    for own in table:
        precision, lift = (format_share(own["precision"]), f"{own['lift']:.1f}") if own["rows"] else ("–", "–")
        shares = [format_share(own["flagged"]), precision, format_share(own["recall"])]
        lines.append([format_number(own["threshold"]), f"{own['rows']:,}", *shares, f"{own['f1']:.2f}", lift])
    return lines
