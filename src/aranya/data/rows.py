"""The rows of a fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from aranya.caching import cached_property
from aranya.data.communicator import SINGLE_WORKER, Communicator
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.draws import drawn_rows
from aranya.data.leaves import Leaves
from aranya.data.schema import Schema
from aranya.data.table import Matrix, take_columns, take_rows
from aranya.threads import Item, Result, map_in_threads

_ROWS_WORTH_THREADS = 20_000


@dataclass(frozen=True, eq=False)
class Rows:
    """One worker's rows and all that goes with them. Every weight is positive."""

    features: Matrix
    y: np.ndarray
    weight: np.ndarray | None = None
    repeats: np.ndarray | None = None  # the user's weights, if those are whole numbers
    offset: np.ndarray | None = None  # a row per sample, and a column per output or one for all
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None  # places in the whole table, which key the random draws; None for 0, 1, ...
    communicator: Communicator = SINGLE_WORKER
    units: np.ndarray | None = None  # rows with the same one are held out together
    times: np.ndarray | None = None  # if the latest rows are held out; larger is later
    outcomes: np.ndarray | None = None  # a column each, if one number isn't all that the loss needs; `y` then stands in
    texts: np.ndarray | None = None  # strings, with a column for each of the problem's `text_columns`

    def __len__(self) -> int:
        return len(self.y)

    @property
    def row_ids(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.uint32) if self.ids is None else self.ids

    @cached_property
    def truth(self) -> np.ndarray:
        """What the loss reads."""
        return self.y if self.outcomes is None else np.asfortranarray(self.outcomes)

    @cached_property
    def total_rows(self) -> int:
        return int(self.communicator.sum(len(self)))

    def in_threads(self, job: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
        """Run jobs that each pass over these rows, side by side where that pays."""
        return map_in_threads(job, items, threads if self._suits_threads else 1)

    def threads_for_each(self, n_jobs: int, threads: int) -> int:
        """Return how many threads each of `in_threads`' jobs may use itself."""
        return max(1, threads // max(1, n_jobs)) if self._suits_threads else threads

    @property
    def _suits_threads(self) -> bool:
        """On few rows, jobs would mostly wait for Python's lock. A cluster's workers must talk in one order.

        And a table is on disk for want of memory, of which each job takes several arrays' worth.
        """
        is_on_disk = isinstance(self.features, DiskMatrix)
        return self.communicator.size == 1 and len(self) >= _ROWS_WORTH_THREADS and not is_on_disk

    def take(self, rows: np.ndarray, *, features: bool = True, threads: int = 1) -> "Rows":
        """Return the rows at these places. Without `features`, the table is left out, which saves copying it."""
        taken = {name: array[rows] for name, array in self.arrays().items() if name != "features"}
        taken["features"] = take_rows(self.features, rows, threads) if features and self.features is not None else None
        taken["ids"] = self.ids_at(rows)
        return replace(self, **taken)

    def ids_at(self, places: np.ndarray) -> np.ndarray:
        return places.astype(np.uint32) if self.ids is None else self.ids[places]

    def places_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the places of this worker's rows among those with these rising ids."""
        return ids[ids < len(self)] if self.ids is None else np.flatnonzero(np.isin(self.ids, ids))

    def arrays(self) -> dict[str, Matrix]:
        """Return the fields that have an entry per row, by name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "communicator"}
        return {name: array for name, array in arrays.items() if array is not None}

    def drawn(self, size: int) -> np.ndarray:
        """Return the places of this worker's part of a sample of about `size` rows. It goes by their ids alone.

        All such samples favour the same rows, so a sample of a sample has more than `size`.
        """
        return drawn_rows(1, len(self), self.ids, size / self.total_rows)

    def gathered(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Join every worker's entries for these rows, in the order of their ids."""
        if self.communicator.size == 1 and (self.ids is None or (self.ids[1:] > self.ids[:-1]).all()):
            return list(arrays)
        ids, *parts = map(np.concatenate, zip(*self.communicator.gather((self.row_ids, *arrays)), strict=True))
        order = ids.argsort(kind="stable")
        return [part[order] for part in parts]

    def gathered_columns(self, columns: Sequence[int] | np.ndarray, places: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return a row for each of these columns, with every worker's values at its `places`, in order of id."""
        table = take_columns(self.features, columns, places, threads)
        return np.ascontiguousarray(self.take(places, features=False).gathered(table.T)[0].T)

    def derived_by(self, schema: Schema) -> "Rows":
        return replace(self, features=schema.derive(self.features))

    def with_offset(self, more: np.ndarray) -> "Rows":
        return replace(self, offset=more if self.offset is None else self.offset + more)

    def as_one_leaf(self) -> Leaves:
        return Leaves.single(len(self), self.weight, self.communicator)

    def start_scores(self, baseline: np.ndarray) -> np.ndarray:
        """Return the raw scores before any tree, with a row per output."""
        raw = np.zeros((len(baseline), len(self)))  # which costs nothing until it is written to
        if self.offset is not None:
            np.add(baseline[:, None], self.offset.T, out=raw)
        elif baseline.any():
            raw[:] = baseline[:, None]
        return raw
