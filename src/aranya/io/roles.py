"""Reads the columns of a file that go beside its features: targets, weights, offsets, events and groups."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aranya.data.column import Column
from aranya.io.files import Batch
from aranya.io.kinds import ColumnReader

_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})(\.0*)?")
_YES_OR_NO = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), 1.0)
_YES_OR_NO |= dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0.0)


def finite_numbers(reader: ColumnReader, batch: Batch, name: str, *, allow_missing: bool = False) -> np.ndarray:
    values = pc.cast(reader.typed(batch, Column(name)), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (wrong := np.isinf(values) if allow_missing else ~np.isfinite(values)).any():
        raise ValueError(f"Column {name!r} needs a finite number in {batch.place(int(wrong.argmax()))}.")
    return values


def read_weights(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    weights = finite_numbers(reader, batch, name)
    if weights.min() < 0:
        raise ValueError(f"The weight {name!r} is negative in {batch.place(weights.argmin())}.")
    return weights


def filled_categories(reader: ColumnReader, batch: Batch, name: str, role: str) -> pa.DictionaryArray:
    labels = reader.categories(batch, name)
    if labels.null_count:
        row = pc.index(labels.is_null(), True).as_py()
        raise ValueError(f"The {role} {name!r} has a missing value in {batch.place(row)}.")
    return labels


def read_groups(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    return filled_categories(reader, batch, name, "group").indices.to_numpy()


def whole_numbers(labels: np.ndarray, *, may_merge: bool) -> np.ndarray | None:
    """Return labels of text as integers if they all spell one. Only with `may_merge` may two spell the same."""
    if not all(map(_WHOLE.fullmatch, labels)) or not (may_merge or len(set(map(float, labels))) == len(labels)):
        return None
    return labels.astype(float).astype(np.int64)


def yes_or_no(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    """Return 1 or 0 for each cell, NaN for a missing value, and -1 for anything else."""
    cells = reader.categories(batch, name)
    values = [_YES_OR_NO.get(text.strip().lower(), -1) for text in cells.dictionary.to_pylist()]
    return np.append(values, np.nan)[cells.indices.fill_null(-1).to_numpy()]


def read_events(reader: ColumnReader, batch: Batch, name: str) -> np.ndarray:
    events = yes_or_no(reader, batch, name)
    if (wrong := ~(events >= 0)).any():
        row = int(wrong.argmax())
        place = batch.place(row)
        raise ValueError(
            f"The event {name!r} needs 1, true or yes where it happened, and 0, false or no where the row is censored. "
            f"{place[0].upper()}{place[1:]} has {reader.categories(batch, name)[row].as_py() or 'no value'!r}."
        )
    return events
