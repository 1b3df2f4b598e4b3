"""Finds the columns that name a row's series or its subject."""

import math
from collections.abc import Sequence

import numpy as np

from aranya import _core
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.groups import MOST_KEY_COLUMNS
from aranya.data.ranks import count_distinct, rank, stable_order
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import take_columns
from aranya.data.targets import distinct_integers

_SAMPLE_ROWS = 20_000
_FEWEST_ROWS_A_GROUP = 3
_MOST_REPEATS = 0.02  # of the rows, that may share their series and time with another
_LEAST_PANEL_FILL = 0.05  # of all pairs of a series and a time, that must have a row
_FEWEST_SUBJECTS = 30
_STEADY_ROWS = 0.98  # that must agree with their subject's other rows, for a column to be a trait of the subject
_MOST_KEYS = 32  # a table of counts or pixels has hundreds of whole-number columns
_MOST_COMPARED_COLUMNS = 64
_TRAIT_SHARE = 2 / 3  # of the other columns


def find_series_columns(rows: Rows, schema: Schema, time: int, left_out: frozenset[int]) -> tuple[int, ...]:
    """Return the columns that together with the time tell the rows apart, or none if no few do."""
    keys = _possible_keys(rows, schema, left_out | {time})
    if not keys:
        return ()
    times = rows.features[:, time]
    # Whole times are drawn, since only rows of one time can be told apart.
    chosen = np.flatnonzero(_is_drawn(times, _SAMPLE_ROWS / rows.total_rows))
    time_codes, *key_codes = map(_ranks, rows.gathered_columns([time, *keys], chosen))
    n_rows = len(time_codes)
    codes = dict(zip(keys, key_codes, strict=True))

    found: list[int] = []
    series = np.zeros(n_rows, np.int64)
    while _repeats(series, time_codes) > _MOST_REPEATS:
        longer = {column: _combined(series, codes[column]) for column in keys if column not in found}
        usable = [column for column, groups in longer.items() if _count(groups) * _FEWEST_ROWS_A_GROUP <= n_rows]
        if len(found) == MOST_KEY_COLUMNS or not usable:
            return ()
        found.append(min(usable, key=lambda key: (_repeats(longer[key], time_codes), _count(longer[key]))))
        series = longer[found[-1]]
    # Any measurement can tell a day's rows apart by chance, but then each of its values is seen on few days.
    is_panel = n_rows >= _LEAST_PANEL_FILL * _count(series) * _count(time_codes)
    return tuple(sorted(found)) if is_panel else ()


def find_subject_column(
    rows: Rows, schema: Schema, left_out: frozenset[int], first_duplicates: np.ndarray | None
) -> int | None:
    """Return an id whose rows are nearly duplicates: most other columns are the same in all of them."""
    others = [column for column in range(len(schema.columns)) if column not in left_out]
    keys = _possible_keys(rows, schema, left_out)
    if not keys or len(others) < 3:
        return None
    chosen = rows.drawn(_SAMPLE_ROWS)
    if first_duplicates is not None:  # which would make any column look like an id
        chosen = chosen[first_duplicates[chosen] == rows.ids_at(chosen)]
    evenly_spaced = others[:: math.ceil(len(others) / _MOST_COMPARED_COLUMNS)]
    compared = sorted({*keys, *evenly_spaced})
    columns = rows.gathered_columns(compared, chosen)
    np.fmin(columns, np.finfo(columns.dtype).max, out=columns)  # so that missing values are equal
    found = {}
    for key in keys:
        place = compared.index(key)
        n_subjects = count_distinct(columns[place])
        if not _FEWEST_SUBJECTS <= n_subjects <= columns.shape[1] * (1 - 1 / _FEWEST_ROWS_A_GROUP):
            continue
        order = stable_order(columns[place])
        ids = columns[place][order]
        pairs = np.flatnonzero(ids[1:] == ids[:-1])
        pairs = pairs[:: len(pairs) // 1000 + 1]
        firsts = columns.take(order[pairs], axis=1)
        agreement = (firsts == columns.take(order[pairs + 1], axis=1)).mean(axis=1)
        by_chance = (firsts == np.roll(firsts, len(pairs) // 2, axis=1)).mean(axis=1)
        varying = [other for other in range(len(compared)) if other != place and by_chance[other] < _STEADY_ROWS]
        if len(varying) > 1 and np.mean(agreement[varying] >= _STEADY_ROWS) >= _TRAIT_SHARE:
            found[key] = (n_subjects, schema.columns[key].kind == "category")
    return max(found, key=found.__getitem__, default=None)


def _possible_keys(rows: Rows, schema: Schema, left_out: frozenset[int]) -> Sequence[int]:
    """Return the categories of most levels, and then the columns of whole numbers nearest an edge of the table."""
    if not isinstance(rows.features, np.ndarray | DiskMatrix):
        return []
    numbers = schema.of_kind("number")
    first_rows = take_columns(rows.features, numbers, rows.places_of(np.arange(1000)))
    has_fractions = (first_rows > np.floor(first_rows)).any(axis=1)
    whole_numbers = np.array(numbers, np.intp)[rows.communicator.sum(has_fractions.astype(np.int64)) == 0].tolist()
    categories = sorted(schema.of_kind("category"), key=lambda column: -len(schema.columns[column].levels))
    whole_numbers.sort(key=lambda column: min(column, len(schema.columns) - 1 - column))
    return sorted([column for column in categories + whole_numbers if column not in left_out][:_MOST_KEYS])


def _is_drawn(values: np.ndarray, share: float) -> np.ndarray:
    return _core.hash_rows(1, hashed(values)) <= 2.0**32 * share


def hashed(values: np.ndarray) -> np.ndarray:
    """Return a 32-bit key for each number, the same for equal ones."""
    bits = (np.nan_to_num(values.astype(np.float64), nan=np.inf) + 0.0).view(np.uint64)
    return ((bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(np.uint32)


def _ranks(values: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(values), np.uint32)
    rank(values, ranks)
    return ranks.astype(np.int64)


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return distinct_integers(first * _count(second) + second)[1]


def _count(codes: np.ndarray) -> int:
    return int(codes.max(initial=0)) + 1


def _repeats(series: np.ndarray, times: np.ndarray) -> float:
    """Return the share of the rows whose series and time an earlier row has too."""
    return 1 - count_distinct(series * _count(times) + times) / max(1, len(series))
