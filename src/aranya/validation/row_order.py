"""What the order of a table's rows tells: which column is its time, and whether neighbours come in runs."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from aranya.caching import cached_property
from aranya.data.column import Column
from aranya.data.ranks import count_distinct, rank
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.threads import map_in_threads

_STRETCHES = 100
_SAMPLE_ROWS = 100_000
_SAMPLE_COLUMNS = 64
_PROBED_ROWS = 2000  # with their next rows, enough to pass over the columns that are in no order
_ROWS_WORTH_THREADS = 20_000
_ALIKE = 0.15  # the share by which neighbours must be nearer than strangers
_FAR = 20  # rows that are this share of the table apart are strangers
_FEWEST_ROWS = 30
_FEWEST_RUNS = 15
_MOST_CLASSES = 20
_TIME_WORDS = {"t", "ts", "dt", "ds", "time", "timestamp", "datetime", "date", "epoch", "period", "step", "year", "yr"}
_CYCLES = {"quarter": 4, "month": 12, "week": 53, "day": 366, "hour": 24, "minute": 60}  # and their largest values


@dataclass(frozen=True)
class Clock:
    """A column that tells the time, and how the rows follow it."""

    column: int
    falls: bool
    in_series: bool  # whether it starts again for each series
    is_coarse: bool  # whether so many rows share a value that only their places can part them


@dataclass(frozen=True, eq=False)
class Stretches:
    """Some columns of evenly spread stretches of rows, or of all rows of a small table. All workers get the same."""

    values: dict[int, np.ndarray]  # by column, with NaN for infinities
    y: np.ndarray
    ids: np.ndarray
    schema: Schema
    threads: int = 1
    _known_ranks: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, schema: Schema, left_out: frozenset[int] = frozenset(), threads: int = 1) -> "Stretches":
        wanted = np.arange(min(rows.total_rows, _SAMPLE_ROWS))
        if rows.total_rows > _SAMPLE_ROWS:
            starts = -(-np.arange(_STRETCHES) * rows.total_rows // _STRETCHES)
            wanted = (starts[:, None] + np.arange(_SAMPLE_ROWS // _STRETCHES)).ravel()
        chosen = rows.places_of(wanted)
        columns = np.setdiff1d(_telling_columns(rows, schema), list(left_out))
        table = rows.gathered_columns(columns, chosen, threads)
        table[np.isinf(table)] = np.nan
        sample = rows.take(chosen, features=False)
        y, ids = sample.gathered(sample.y, sample.row_ids)
        return cls(dict(zip(columns.tolist(), table, strict=True)), y, ids.astype(np.int64), schema, threads)

    def find_clock(self) -> Clock | None:
        """Return the column by which the rows are in time order. A date beats a number, and fine beats coarse."""
        is_sorted_by_class = self._is_sorted_by_target and 1 < self._n_targets <= _MOST_CLASSES
        if len(self.y) < _FEWEST_ROWS or is_sorted_by_class:
            return None
        clocks = [clock for index in self.values if (clock := self._as_clock(index))]
        columns = self.schema.columns

        def doubt(clock: Clock) -> tuple[bool, ...]:
            column = columns[clock.column]
            return not _may_be_time(column), column.kind != "datetime", clock.is_coarse, clock.in_series

        clock = min(clocks, key=doubt, default=None)
        # Where nothing names the series, the rows to come are those of new ones.
        is_of_subjects = clock and clock.in_series and not self._names_its_series(clock) and self.alike_columns
        return None if is_of_subjects else clock

    @cached_property
    def alike_columns(self) -> dict[int, float]:
        """The columns in which neighbours are much more alike than strangers.

        A column that the table is merely sorted by doesn't count.
        """
        if len(self.y) < _FEWEST_ROWS:
            return {}
        suspects = [index for index in self.values if self._may_be_alike(index)]
        threads = self.threads if len(self.y) > _ROWS_WORTH_THREADS else 1
        likenesses = map_in_threads(self._sure_likeness, suspects, threads)
        found = {index: likeness for index, likeness in zip(suspects, likenesses, strict=True) if likeness > _ALIKE}
        # A table that is sorted by a few coarse columns has nothing in them to know a run by.
        kinds = np.unique(sum(self._ranks(index) * np.sqrt(index + np.pi) for index in found))
        return found if len(kinds) >= _FEWEST_RUNS else {}

    def is_coarse(self, column: int) -> bool:
        """Whether so many rows share one value of a time that only their places can part them."""
        values = self.values.get(column, np.empty(0))
        counts = np.unique(values[np.isfinite(values)], return_counts=True)[1]
        return bool(counts.max(initial=0) > counts.sum() / 5)

    def row_numbers(self) -> frozenset[int]:
        """Return the columns that only number the rows.

        Such a column rises from row to row and skips few numbers, so new rows can hardly fall among the old. And either
        the target has nothing to do with the order, or the rows were sorted by it before they were numbered.
        """
        is_adjacent = self._is_adjacent
        counters = set()
        for index in self._one_way_columns:
            values = self.values[index].astype(np.float64)
            steps = np.diff(values)
            is_counter = (
                (steps > 0).all() and not (values % 1).any() and steps[is_adjacent].sum() <= 2 * is_adjacent.sum()
            )
            if is_counter and self.schema.columns[index].kind == "number":
                counters.add(index)
        if len(self.y) < _FEWEST_ROWS or not 0 < len(counters) < len(self.values):
            return frozenset()
        ranks = _ranked(self.y)
        scores = (ranks - ranks.mean()) / (ranks.std() or 1.0)
        drift = sum(part.sum() ** 2 / len(part) for part in np.array_split(scores, _FAR))  # chi-squared
        is_idle = drift < 2.2 * _FAR and (scores[1:] * scores[:-1]).sum() < 3 * np.sqrt(len(scores))
        return frozenset(counters if is_idle or self._is_sorted_by_target else ())

    def block_starts(self) -> np.ndarray:
        """Return the ids that part the table into up to a hundred blocks, each cut moved to where a run ends."""
        size = len(self.y)
        alike = self.alike_columns
        jumps = np.zeros(size)
        run_length = 0
        for index, likeness in alike.items():
            steps = _distances(self._ranks(index), 1, self.schema.columns[index].kind == "category")
            jumps[1:] += likeness * steps / (steps.mean() or 1.0)
        jumps[1:] *= self._is_adjacent
        if alike:
            best = max(alike, key=alike.__getitem__)
            run_length = _run_length(self._ranks(best), self.schema.columns[best].kind == "category")
        reach = max(size // (2 * _STRETCHES), min(2 * run_length, size // 30), 1)
        firsts = np.maximum(np.linspace(0, size, _STRETCHES + 1)[1:-1].astype(np.intp) - reach, 0)
        return self.ids[np.unique([first + jumps[first : first + 2 * reach].argmax() for first in firsts])]

    def _sure_likeness(self, index: int) -> float:
        """Return 0 if it may be chance, or if the table is sorted by the column."""
        is_category = self.schema.columns[index].kind == "category"
        if _is_sorted(self.values[index], is_category):
            return 0.0
        likeness, certainty = _likeness(self._ranks(index), self._strangers, is_category)
        return likeness if certainty > 5 else 0.0

    def _may_be_alike(self, index: int) -> bool:
        """Whether a few rows fail to rule it out. In a shuffled table, they settle nearly every column."""
        places = self._probed_rows
        if 3 * len(places) > len(self.y):
            return True
        triples = np.concatenate([places, places - 1, self._strangers[places]])
        here, before, far = _ranked(self.values[index][triples]).reshape(3, -1)
        is_category = self.schema.columns[index].kind == "category"
        far = _apart(here, far, is_category)
        excess = (1 - _ALIKE) * far - _apart(here, before, is_category)
        return bool(excess.mean() >= -4 * excess.std() / np.sqrt(len(excess)))

    @cached_property
    def _probed_rows(self) -> np.ndarray:
        """Steps of the golden ratio cover the rows evenly, and fall in with no cycle."""
        if len(self.y) <= _PROBED_ROWS:
            return np.arange(1, len(self.y))
        return 1 + np.sort(np.arange(_PROBED_ROWS) * 0.6180339887498949 % 1 * (len(self.y) - 1)).astype(np.intp)

    @cached_property
    def _one_way_columns(self) -> set[int]:
        """The columns that may be sorted, since the probed rows seldom go against the others' direction."""
        places = self._probed_rows
        found = set()
        for index, values in self.values.items():
            here = values[places]
            before = values[places - 1]
            rises = np.count_nonzero(here > before)
            falls = np.count_nonzero(here < before)
            if min(rises, falls) <= 10 + (rises + falls) / 20:
                found.add(index)
        return found

    @cached_property
    def _is_adjacent(self) -> np.ndarray:
        """For each row but the first, whether the one before it here is also before it in the table."""
        return np.diff(self.ids) == 1

    def _ranks(self, index: int) -> np.ndarray:
        if index not in self._known_ranks:
            self._known_ranks[index] = _ranked(self.values[index])
        return self._known_ranks[index]

    @cached_property
    def _n_targets(self) -> int:
        """The number of distinct ones."""
        return count_distinct(self.y)

    @cached_property
    def _is_sorted_by_target(self) -> bool:
        return _is_sorted(self.y, is_category=self._n_targets < len(self.y) / 4)

    @cached_property
    def _strangers(self) -> np.ndarray:
        """For each row, one some way off. In a table that is sorted by its target, one with the same target."""
        places = np.arange(len(self.y))
        if not self._is_sorted_by_target:
            return np.roll(places, -max(len(places) // _FAR, min(16, len(places) // 2)))
        starts = np.flatnonzero(np.diff(self.y, prepend=np.nan))
        sizes = np.diff(starts, append=len(places))
        starts = starts.repeat(sizes)
        sizes = sizes.repeat(sizes)
        return starts + (places - starts + sizes // 2) % sizes

    def _as_clock(self, index: int) -> Clock | None:
        column = self.schema.columns[index]
        if column.kind not in ("number", "datetime") or not (_may_be_time(column) or self._is_counter(index)):
            return None
        values = self.values[index].astype(np.float64)
        known = np.flatnonzero(np.isfinite(values))
        steps = np.diff(values[known])
        rises = np.count_nonzero(steps > 0)
        falls = np.count_nonzero(steps < 0)
        if not rises + falls or len(known) < len(values) / 2:
            return None
        drift = _correlation(_ranked(values[known]), known)
        if abs(drift) > 0.9 or not min(rises, falls):  # a few late arrivals don't matter
            return Clock(index, bool(drift < 0), False, self.is_coarse(index))
        is_one_way = abs(rises - falls) > max(0.3 * (rises + falls), 4 * np.sqrt(rises + falls))
        is_shared = count_distinct(values[known]) < len(known) / 2  # the series share a clock, and count no ages
        if is_one_way and (column.kind == "datetime" or (is_shared and not is_cyclic(column, values))):
            return Clock(index, bool(falls > rises), True, False)
        return None

    def _is_counter(self, index: int) -> bool:
        """Whether a column of no telling name counts the rows or days off, and the target drifts along it."""
        if index not in self._one_way_columns:
            return False
        steps = np.diff(self.values[index].astype(np.float64))[self._is_adjacent]
        moves = steps[steps != 0]
        if len(moves) < _FEWEST_ROWS or moves[0] % 1 or np.mean(moves == np.median(moves)) < 0.9:
            return False
        has_ties = len(moves) < len(steps)
        if len(self.values) == 1 or (has_ties and self.schema.named) or not _is_sorted(self.values[index], False):
            return False
        for other, values in self.values.items():  # rows that were sorted by something else, and then numbered
            is_category = self.schema.columns[other].kind == "category"
            if (
                (is_category or _has_fractions(values))
                and np.ptp(self._ranks(other))
                and _is_sorted(values, is_category)
            ):
                return False
        strangers = self._strangers if has_ties else np.random.default_rng(0).permutation(len(self.y))
        return not self._is_sorted_by_target and _likeness(_ranked(self.y), strangers)[1] > 5

    def _names_its_series(self, clock: Clock) -> bool:
        """Whether some columns are an id for each stretch of rows in which the clock runs one way."""
        steps = np.diff(self.values[clock.column].astype(np.float64))
        is_start = np.append(True, (steps > 0 if clock.falls else steps < 0) | ~self._is_adjacent)
        restarts = np.flatnonzero(is_start & np.append(True, self._is_adjacent))
        labels: list[np.ndarray] = []
        numbers: list[np.ndarray] = []
        for index, values in self.values.items():
            changes = np.count_nonzero(np.diff(self._ranks(index))[~is_start[1:]])
            if changes <= len(restarts) / 10 and not _has_fractions(values):
                is_category = self.schema.columns[index].kind == "category"
                (labels if is_category else numbers).append(self._ranks(index)[restarts])
        keys = [[number] for number in numbers] + [labels]
        # Together, a few measurements tell subjects apart too. Ids, such as a shop's and an item's, fill a grid.
        if math.prod(len(np.unique(number)) for number in numbers) <= 2 * len(restarts):
            keys.append(labels + numbers)
        return any(key and np.unique(key, axis=1).shape[1] >= 0.9 * len(restarts) for key in keys)


def _telling_columns(rows: Rows, schema: Schema) -> np.ndarray:
    """Return all of a narrow table's columns. Of a wide one's, the fullest, and those that may be a time."""
    columns = np.arange(rows.features.shape[1])
    if len(columns) <= _SAMPLE_COLUMNS:
        return columns
    table = rows.features[rows.drawn(_PROBED_ROWS)]
    filled = rows.communicator.sum(np.asarray((table != 0).sum(axis=0), np.int64).ravel())
    fullest = np.argsort(-filled, kind="stable")[:_SAMPLE_COLUMNS]
    times = [index for index in columns.tolist() if _may_be_time(schema.columns[index])] if schema.named else []
    return np.union1d(fullest, np.array(times[:_SAMPLE_COLUMNS], np.intp))


def is_cyclic(column: Column, values: np.ndarray) -> bool:
    """Whether a column of numbers is a part of the calendar that comes round again, such as the month."""
    limits = [_CYCLES[word] for word in _words(column.name) if word in _CYCLES]
    return column.kind == "number" and np.fmax.reduce(values, initial=-np.inf) <= max(limits, default=-np.inf)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _may_be_time(column: Column) -> bool:
    is_named_so = any(word in _TIME_WORDS or word in _CYCLES for word in _words(column.name))
    return column.kind == "datetime" or (column.kind == "number" and is_named_so)


def _ranked(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. SciPy's `rankdata` pays for a stable sort, which that doesn't need."""
    kinds = np.empty(len(values), np.uint32)
    rank(values, kinds)
    counts = np.bincount(kinds)
    return (counts.cumsum() - (counts - 1) / 2)[kinds]


def _is_sorted(values: np.ndarray, is_category: bool) -> bool:
    """Whether the values only rise or only fall, or each category comes in one stretch."""
    values = values[~np.isnan(values)]
    rises = np.count_nonzero(values[1:] > values[:-1])
    falls = np.count_nonzero(values[1:] < values[:-1])
    return bool(
        rises + falls < 1.1 * count_distinct(values) if is_category else min(rises, falls) <= (rises + falls) / 100
    )


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values > np.floor(values)).any())


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """`np.corrcoef` would wake the threads of BLAS, which then spin."""
    return float(((first - first.mean()) * (second - second.mean())).mean() / (first.std() * second.std()))


def _apart(ranks: np.ndarray, others: np.ndarray, is_category: bool) -> np.ndarray:
    return (ranks != others).astype(np.float64) if is_category else np.abs(ranks - others)


def _distances(ranks: np.ndarray, lag: int, is_category: bool) -> np.ndarray:
    return _apart(ranks[lag:], ranks[:-lag], is_category)


def _likeness(ranks: np.ndarray, strangers: np.ndarray, is_category: bool = False) -> tuple[float, float]:
    """Return how much nearer neighbours are than strangers: as a share, and in standard errors."""
    far = _apart(ranks, ranks[strangers], is_category)[1:]
    leads = far - _distances(ranks, 1, is_category)
    return float(leads.mean() / (far.mean() or 1.0)), float(leads.mean() * np.sqrt(len(leads)) / (leads.std() or 1.0))


def _run_length(ranks: np.ndarray, is_category: bool) -> int:
    """Return the distance in rows at which most of the likeness is gone."""
    lags = 2 ** np.arange(max(1, int(np.log2(len(ranks) / 4))))
    means = np.array([_distances(ranks, lag, is_category).mean() for lag in lags.tolist()])
    return int(lags[np.argmax(means >= means[0] + 2 / 3 * (means.max() - means[0]))])
