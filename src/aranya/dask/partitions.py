"""Partitions of rows: their sizes, and how those of several collections line up."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any
from zlib import crc32

import numpy as np

MAX_ROWS = 2**31 - 1
_WORTH_A_MOVE = 0.95  # the receiver must end up with under this share of the giver's load
TRAINING = ("X", "y", "sample_weight", "offset", "groups")
VALIDATION = tuple(name + "_val" for name in TRAINING)


def is_dask_frame(value: Any) -> bool:
    """Whether it is a Dask data frame or series."""
    return hasattr(value, "map_partitions") and hasattr(value, "divisions")


def in_whole_rows(array: Any, name: str) -> Any:
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has {array.ndim} dimensions, but must have a value or a row of values per row.")
    return array.rechunk({1: -1}) if array.numblocks[1:] > (1,) else array


@dataclass(frozen=True)
class Measure:
    """A partition's size, and checksums of its row labels as a set and in their order."""

    rows: int
    labels: int = 0
    order: int = 0


def measure(*partitions: Any) -> list[Measure]:
    measures = []
    for partition in partitions:
        if hasattr(partition, "iloc"):
            from pandas.util import hash_pandas_object

            hashes = hash_pandas_object(partition.index).to_numpy()
            measures.append(Measure(len(hashes), int(hashes.sum()), crc32(hashes.tobytes())))
        else:
            measures.append(Measure(np.shape(partition)[0]))
    return measures


def check_lined_up(measures: Mapping[str, Sequence[Measure]]) -> None:
    """Refuse columns that don't have a value for each row of their table, in its order."""
    for table, *columns in (TRAINING, VALIDATION):
        if table not in measures:
            continue
        rows = sum(part.rows for part in measures[table])
        if not 0 < rows <= MAX_ROWS:
            raise ValueError(f"{table} has {rows:,} rows, but must have from 1 to {MAX_ROWS:,}.")
        for name in filter(measures.__contains__, columns):
            if (own := sum(part.rows for part in measures[name])) != rows:
                raise ValueError(f"{table} has {rows} rows but {name} has {own}: inconsistent numbers of samples.")
            pairs = zip(measures[table], measures[name], strict=False)
            if any(first.labels == second.labels and first.order != second.order for first, second in pairs):
                raise ValueError(
                    f"{table} and {name} have the same index in different orders, as two runs of a shuffle leave "
                    "it. Persist the data frame first, and then take both from it."
                )


def evened_out(holders: Sequence[str], sizes: Sequence[int], threads: Mapping[str, int]) -> list[str]:
    """Reassign partitions from the busiest worker to the idlest, for as long as that eases it.

    Dask deals them to whichever worker is free at the time, but every round waits for the one with the most rows.
    """
    holders, threads = list(holders), dict.fromkeys(holders, 1) | dict(threads)
    loads = dict.fromkeys(threads, 0.0)
    for worker, size in zip(holders, sizes, strict=True):
        loads[worker] += size / threads[worker]
    while True:
        busiest, idlest = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        room = (_WORTH_A_MOVE * loads[busiest] - loads[idlest]) * threads[idlest]
        movable = [number for number, worker in enumerate(holders) if worker == busiest and 0 < sizes[number] < room]
        if not movable:
            return holders
        number = max(movable, key=sizes.__getitem__)
        holders[number] = idlest
        loads[busiest] -= sizes[number] / threads[busiest]
        loads[idlest] += sizes[number] / threads[idlest]


@dataclass(frozen=True)
class Span:
    """Where a partition's rows are in the whole table, and in each column's own partitions."""

    number: int
    start: int
    rows: int
    cuts: dict[str, list[tuple[int, slice]]] = field(default_factory=dict)

    def cut(self, name: str, partitions: Mapping[str, Mapping[int, Any]]) -> np.ndarray:
        return np.concatenate([np.asarray(partitions[name][number])[rows] for number, rows in self.cuts[name]])


def find_spans(measures: Mapping[str, Sequence[Measure]], names: Sequence[str]) -> list[Span]:
    """Return a span for each partition of the table `names[0]` that has rows."""
    edges = {name: [0, *accumulate(part.rows for part in measures[name])] for name in names if name in measures}
    spans = []
    for number, (start, stop) in enumerate(pairwise(edges.pop(names[0], []))):
        if stop > start:
            cuts = {name: _cuts(own, start, stop) for name, own in edges.items()}
            spans.append(Span(number, start, stop - start, cuts))
    return spans


def _cuts(edges: Sequence[int], start: int, stop: int) -> list[tuple[int, slice]]:
    numbers = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    return [(n, slice(max(0, start - edges[n]), stop - edges[n])) for n in numbers if edges[n + 1] > edges[n]]


@contextmanager
def naming(span: Span, table: str) -> Iterator[None]:
    """Say which partition an error is about, since it counts rows from that one's first."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In partition {span.number} of {table}: {error}") from error
