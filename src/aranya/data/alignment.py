"""Notices validation rows that are on another scale than the training rows."""

import warnings

import numpy as np

from aranya.data.schema import Schema
from aranya.data.table import Matrix, column_of


def warn_if_far_apart(training: Matrix, validation: Matrix, schema: Schema) -> None:
    """A pipeline transforms X, but hands X_val on as it came. Later rows may differ in a few columns, not in most."""
    columns = [index for index, column in enumerate(schema.columns[:200]) if column.kind == "number"]
    samples = [table[:: table.shape[0] // 5000 + 1, :200] for table in (training, validation)]
    far = []
    varying = 0
    for index in columns if validation.shape[0] >= 10 else ():
        known, given = (column_of(sample, index) for sample in samples)
        known = known[np.isfinite(known)]
        given = given[np.isfinite(given)]
        if len(known) and len(given) and known.min() < known.max():
            varying += 1
            is_outside = np.mean((given < known.min()) | (given > known.max())) > 0.5
            low, high = np.quantile(known, [0.25, 0.75])
            if (is_outside or 0 < 10 * np.ptp(given) < high - low) and (np.diff(known) < 0).any():
                far.append(schema.columns[index].name)
    if len(far) > varying / 4:
        warnings.warn(
            f"X_val lies far from the training rows in {len(far)} of {varying} columns of numbers, such as {far[0]!r}, "
            "so the fit may stop too soon. If X went through a pipeline's earlier steps, X_val must go through them "
            "too: see the pipeline's transform_input.",
            stacklevel=4,
        )
