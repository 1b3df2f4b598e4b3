"""Reads and checks what comes beside the table: targets, weights, offsets and groups."""

from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_pyarrow_chunked_array, is_pyarrow_table
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from aranya.cuda.exchange import refuse_device_array
from aranya.data.cells import as_labels, is_missing, read_column, unmasked
from aranya.data.communicator import SINGLE_WORKER, Communicator

LARGEST_TARGET = 1e100  # squares and their sums must stay finite
_FIRST_ROWS = 4096  # show every class of most targets


def _as_array(values: Any, rows: int, name: str) -> np.ndarray:
    if values is None:
        raise ValueError(f"This estimator requires y to be passed, but the target {name} is None.")
    if isinstance(values, str):
        raise ValueError(
            f"{name} is the text {values!r}, and must have a value for each row. Pass the column itself. A name will "
            "do only where a BoostedTrees estimator's fit is given a path, an Arrow dataset or a query."
        )
    refuse_device_array(values, name)
    if scipy.sparse.issparse(values):
        raise TypeError(f"{name} is a sparse matrix. Pass a dense array.")
    array = np.asarray(unmasked(_without_dictionaries(values)))
    # NumPy would turn a list's NaN into the label "nan", and its 1 into "1".
    is_mixed = array.dtype.kind == "U" and isinstance(values, list | tuple)
    if is_mixed and set(map(type, np.asarray(values, object).flat)) - {str, np.str_}:
        array = np.asarray(values, object)
    elif array.dtype.kind == "T":
        array = array.astype(object)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if array.ndim == 0 or len(array) != rows:
        raise ValueError(f"X has {rows} rows but {name} has shape {array.shape}: inconsistent numbers of samples.")
    if array.ndim > 2 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}, which is not one value or one row of values per row.")
    return array


def _without_dictionaries(values: Any) -> Any:
    """Arrow hands NumPy a missing value in a chunked dictionary as one of its levels."""
    if is_pyarrow_table(values):
        return np.column_stack([_without_dictionaries(column) for column in values.columns])
    if is_pyarrow_chunked_array(values) and hasattr(values.type, "index_type"):
        return values.cast(values.type.value_type)
    return values


def _finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in "Mm":
        raise ValueError(f"{name} holds {array.dtype}. Convert it to numbers, in the unit that you want.")
    if array.dtype.kind == "O":
        _refuse_missing(array, name)
    try:
        floats = np.ascontiguousarray(array, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    if not max(floats.max(), -floats.min()) <= LARGEST_TARGET:
        place = np.argwhere(~(np.abs(floats) <= LARGEST_TARGET))[0]
        value = floats[tuple(place)]
        found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, over {LARGEST_TARGET:g},"
        raise ValueError(f"Input {name} contains {found} in row {place[0]}. Drop or mend such rows.")
    return floats


def read_values(y: Any, rows: int, name: str = "y", *, several: bool = False) -> np.ndarray:
    """Return finite float64 values: a vector, or with `several` a column per output."""
    array = _as_array(y, rows, name)
    return _finite_floats(array.reshape(rows, -1) if several else column_or_1d(array, warn=True), name)


def read_labels(y: Any, rows: int, name: str = "y", *, several: bool = False) -> np.ndarray:
    """Return class labels as given: a vector, or with `several` a column per output."""
    array = _as_array(y, rows, name)
    array = array.reshape(rows, -1) if several else column_or_1d(array, warn=True)
    if array.dtype.kind == "f":
        _finite_floats(array, name)
    elif array.dtype.kind in "OMm":
        _refuse_missing(array, name)
    return array


def read_outcomes(y: Any, event: Any, rows: int, suffix: str = "") -> np.ndarray:
    """Return durations, and beside them 1 for an event or 0 for a censored row. With no `event`, `y` has both."""
    name = "y" + suffix
    event_name = "event" + suffix
    if event is None:
        both = _as_array(y, rows, name)
        if len(fields := sorted(both.dtype.names or (), key=lambda field: both.dtype[field].kind == "b")) == 2:
            y = both[fields[0]]
            event = both[fields[1]]
        elif both.shape[1:] == (2,):
            (y, event) = both.T
            event_name = f"The second column of {name}"
        else:
            raise ValueError(
                f"Survival needs {event_name}=, with 1 where the event happened and 0 where the row is censored. "
                f"Or give {name} two columns, the duration and then that, which also works in cross-validation."
            )
    outcomes = np.column_stack([read_values(y, rows, name), read_values(event, rows, event_name)])
    if (wrong := outcomes[:, 0] < 0).any():
        raise ValueError(
            f"A duration can't be negative, but {name} has {outcomes[wrong][0, 0]:g} in row {wrong.argmax()}."
        )
    if (wrong := (outcomes[:, 1] != 0) & (outcomes[:, 1] != 1)).any():
        raise ValueError(f"{event_name} must be 0 or 1, but has {outcomes[wrong][0, 1]:g} in row {wrong.argmax()}.")
    return outcomes


def _refuse_missing(array: np.ndarray, name: str) -> None:
    if any(map(is_missing, _distinct(array.ravel(), name))):
        row = next(row for row, cells in enumerate(array.reshape(len(array), -1)) if any(map(is_missing, cells)))
        raise ValueError(f"Input {name} contains NaN or None in row {row}. Drop or mend such rows.")


def _distinct(cells: np.ndarray, name: str) -> list[Any]:
    try:
        return list(dict.fromkeys(cells.tolist()))
    except TypeError as error:
        raise TypeError(f"{name} must hold a single value in each cell: {error}.") from None


def encode_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one output's sorted classes, and each row's index among them as a float."""
    if labels.dtype.kind == "O":  # hashing is far quicker than sorting every row's object
        classes = _sorted_classes(_distinct(labels, "y"))
        places = {label: place for place, label in enumerate(classes)}
        codes = np.fromiter(map(places.__getitem__, labels), np.float64, len(labels))
        return np.fromiter(classes, object, len(classes)), codes
    if labels.dtype.kind in "iu":
        return distinct_integers(labels, np.float64)
    distinct = np.unique(labels)
    if distinct.dtype.kind not in "bU":
        # It reads only which values there are, and warns if they are over half of the rows.
        check_classification_targets(distinct.repeat(2) if 2 * len(distinct) <= len(labels) else labels)
    if len(distinct) == 2:
        return distinct, (labels == distinct[1]).astype(np.float64)
    return distinct, distinct.searchsorted(labels).astype(np.float64)


def distinct_integers(values: np.ndarray, code_type: type = np.intp) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with `return_inverse`, but by counting if the values are small enough for that to be quicker."""
    if not (len(values) and values.min() >= 0 and (highest := int(values.max())) < 4 * len(values)):
        return _distinct_by_sorting(values, code_type)
    is_present = np.zeros(highest + 1, bool)
    is_present[values[:_FIRST_ROWS]] = True
    if not is_present.all():
        is_present[values[_FIRST_ROWS:]] = True
    codes = values.astype(code_type) if is_present.all() else (is_present.cumsum() - 1).astype(code_type)[values]
    return np.flatnonzero(is_present).astype(values.dtype), codes


def _distinct_by_sorting(values: np.ndarray, code_type: type) -> tuple[np.ndarray, np.ndarray]:
    """Where a value and its place fit in one word, a plain sort does it, which is far quicker than `argsort`."""
    place_bits = len(values).bit_length()
    if not (len(values) and values.min() >= 0 and int(values.max()).bit_length() + place_bits < 64):
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct, codes.astype(code_type, copy=False)
    words = values.astype(np.int64) << place_bits
    words |= np.arange(len(values))
    words.sort()
    ordered = words >> place_bits
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    codes = np.empty(len(values), code_type)
    codes[words & (2**place_bits - 1)] = np.arange(len(starts)).repeat(np.diff(starts, append=len(values)))
    return ordered[starts].astype(values.dtype, copy=False), codes


def _sorted_classes(labels: list[Any]) -> list[Any]:
    if any(isinstance(label, float | np.floating | Decimal) and label % 1 != 0 for label in labels):
        raise ValueError(
            "Unknown label type: continuous. A classifier needs classes in y; use a regressor for numbers."
        )
    try:
        return sorted(labels, key=lambda label: label.value if isinstance(label, Enum) else label)
    except TypeError:
        odd = next((label for label in labels if type(label) is not type(labels[0])), labels[-1])
        raise ValueError(
            f"y mixes labels that have no order, {labels[0]!r} and {odd!r}. Convert them to text."
        ) from None


def match_classes(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    """Return each label's index among known classes."""
    distinct, codes = encode_classes(labels)
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct.tolist() if label not in places]:
        raise ValueError(f"{name} has the class {unknown[0]!r}, which is not among the classes that were fitted.")
    return np.array([places[label] for label in distinct.tolist()], np.float64)[codes.astype(np.intp)]


def read_weights(weights: Any, rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return checked and scaled weights, or None if every row counts once."""
    return None if weights is None else scale_weights(check_weights(weights, rows, name), name)


def check_weights(weights: Any, rows: int, name: str) -> np.ndarray:
    """Return a finite weight of at least 0 for each row."""
    array = _as_array(np.full(rows, weights) if np.isscalar(weights) else weights, rows, name)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}, but must have one weight per row.")
    array = _finite_floats(array, name)
    if array.min() < 0:
        raise ValueError(f"Negative values in {name} (row {array.argmin()}) are not allowed.")
    return array


def scale_weights(weights: np.ndarray, name: str, communicator: Communicator = SINGLE_WORKER) -> np.ndarray | None:
    """Return one worker's weights, or None if every row of every worker counts once.

    Positive weights that average under 1 are scaled up to average 1, so that limits and penalties
    that are set in rows keep their meaning.
    """
    positive = weights[weights > 0]
    count, total, zeros = communicator.sum(np.array([positive.size, positive.sum(), weights.size - positive.size]))
    if not count:
        raise ValueError(f"{name} is zero for every row. At least one weight must be non-zero.")
    highest = max(communicator.gather(positive.max(initial=0)))
    if highest <= 1 and communicator.all((positive == highest).all()):
        return (weights > 0).astype(np.float64) if zeros else None
    return weights / min(1.0, total / count)


def repeat_counts(weights: np.ndarray | None) -> np.ndarray | None:
    """Return the weights if they are whole numbers, and so can stand for repeated rows."""
    return weights if weights is not None and (weights == np.round(weights)).all() else None


def weights_of_classes(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Resolve "balanced" or a dict by label, given each class's total weight."""
    if not isinstance(class_weight, Mapping):
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class; a mistyped label shows as a class that is left without a weight.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the classes {labels[:10]}.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights @ totals > 0):
        raise ValueError("class_weight must hold finite weights of at least 0, not all of them 0.")
    return weights


def read_groups(groups: Any, rows: int, name: str = "groups") -> np.ndarray:
    """Number any group labels from 0, in order of first appearance."""
    array = _as_array(groups, rows, name)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}, but must have one label per row.")
    codes = as_labels(read_column(array, name)).codes
    if codes.min() < 0:
        raise ValueError(f"{name} has no label in row {codes.argmin()}.")
    _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes]


def read_offset(offset: Any, rows: int, outputs: int, name: str = "offset") -> np.ndarray:
    """Return a row per sample, with a column for each output or one for all."""
    values = read_values(np.full(rows, offset) if np.isscalar(offset) else offset, rows, name, several=True)
    if values.shape[1] not in (1, outputs):
        raise ValueError(f"{name} has {values.shape[1]} columns, but the model has {outputs} raw scores for a row.")
    return values
