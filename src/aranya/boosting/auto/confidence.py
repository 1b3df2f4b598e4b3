"""Scales a classifier's raw scores if held-out rows show them to be clearly too timid or too bold."""

import numpy as np

from aranya.data.rows import Rows
from aranya.losses import LogLoss, Loss, SoftmaxLoss

_FACTORS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0)
_LEAST_EVIDENCE = 12.0  # as a χ² of one degree of freedom. A few rows that are all right by luck give less


def confidence_factor(loss: Loss, raw: np.ndarray, rows: Rows, rows_a_judge: int) -> float:
    """`raw` has a row per output. The best factor is drawn towards 1, the more so the less evidence there is."""
    if type(loss) not in (LogLoss, SoftmaxLoss) or rows.offset is not None:
        return 1.0
    scores, everyone = raw[0] if len(raw) == 1 else raw, rows.as_one_leaf()
    losses = [float(everyone.mean(loss.value(rows.y, factor * scores))[0]) for factor in _FACTORS]
    evidence = 2 * (losses[_FACTORS.index(1)] - min(losses)) * rows.total_rows / rows_a_judge
    return round(1 + (_FACTORS[int(np.argmin(losses))] - 1) * (1 - _LEAST_EVIDENCE / max(evidence, _LEAST_EVIDENCE)), 2)
