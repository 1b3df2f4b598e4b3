"""The rows that a fit is given, as partitions. A table in memory is one partition, on a single worker."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_pandas_dataframe, is_pandas_series

from aranya.caching import cached_property
from aranya.data.communicator import SINGLE_WORKER, Communicator, Item
from aranya.data.schema import Schema
from aranya.data.summaries import Summary, merge_schemas
from aranya.data.table import Matrix, Table, stacked
from aranya.data.targets import check_weights, encode_classes, match_classes, read_groups, read_labels, scale_weights

ARGUMENTS = ("X", "y", "sample_weight", "offset", "groups", "event")


@dataclass(frozen=True, eq=False)
class Partition:
    """The arguments of `fit` for some consecutive rows, as the user gave them."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    event: Any = None
    number: int = 0  # its place among all partitions
    start: int = 0  # the place of its first row in the whole table
    threads: int = 1  # that may read its columns

    @cached_property
    def table(self) -> Table:
        return Table(self.X, self.threads)

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]


@dataclass(frozen=True, eq=False)
class Dataset:
    """One worker's partitions of the training or the validation rows.

    Each method passes over them in order, one at a time, and keeps only its results. So `partitions` may read them
    afresh for each pass. Every worker must make the same calls, even if it has no partition.
    """

    partitions: Iterable[Partition]
    given: Collection[str]  # those of `ARGUMENTS` that aren't None
    suffix: str = ""  # of the arguments' names in messages: "_val" for validation rows
    communicator: Communicator = SINGLE_WORKER
    is_whole: bool = False  # whether the user gave one table, and so knows of no partitions

    @classmethod
    def of(cls, arguments: Mapping[str, Any], suffix: str = "") -> "Dataset":
        """Wrap a table in memory. `arguments` has the names in `ARGUMENTS`."""
        given = [name for name, value in arguments.items() if value is not None]
        return cls([Partition(**arguments)], given, suffix, is_whole=True)

    def with_threads(self, threads: int) -> "Dataset":
        """Read a table in memory on several threads. A cluster's partitions are already shared out."""
        if not self.is_whole:
            return self
        return replace(self, partitions=[replace(partition, threads=threads) for partition in self.partitions])

    def tables(self) -> Iterator[Table]:
        return (partition.table for partition in self.partitions)

    def release_tables(self) -> None:
        """Free the cells that were read from the partitions, once they are encoded."""
        for partition in self.partitions:
            vars(partition).pop("table", None)

    def map(self, read: Callable[[Partition], Item]) -> dict[int, Item]:
        """Return a result for each of this worker's partitions, by its number."""
        results = {}
        for partition in self.partitions:
            try:
                results[partition.number] = read(partition)
            except (ValueError, TypeError) as error:
                if self.is_whole:
                    raise
                # The message counts rows from the partition's first.
                kind = ValueError if isinstance(error, ValueError) else TypeError
                raise kind(f"In partition {partition.number} of X{self.suffix}: {error}") from error
        return results

    def gather(self, results: Mapping[int, Item]) -> dict[int, Item]:
        """Return all workers' results of `map`, in the order of the partitions."""
        merged = {number: result for part in self.communicator.gather(results) for number, result in part.items()}
        return {number: merged[number] for number in sorted(merged)}

    def collect(self, read: Callable[[Partition], Item]) -> list[Item]:
        """Return a small result for each partition of the whole table."""
        return list(self.gather(self.map(read)).values())

    def stack(self, read: Callable[[Partition], Matrix]) -> Matrix:
        """Return an array with a row for each of this worker's rows."""
        return self._stacked(list(self.map(read).values()))

    def _stacked(self, parts: Sequence[Matrix]) -> Matrix:
        if self.communicator.size == 1:
            return stacked(parts)
        # All workers need arrays of one width, and all dense or all sparse.
        empty = stacked([part for some in self.communicator.gather([part[:0] for part in parts]) for part in some])
        joined = stacked(parts or [empty])
        is_alike = joined.shape[1:] == empty.shape[1:] and scipy.sparse.issparse(joined) == scipy.sparse.issparse(empty)
        return joined if is_alike else stacked([empty, joined])

    def infer_schema(
        self,
        categorical: Any = None,
        table_of: Callable[[Partition], Table] = lambda partition: partition.table,
        ignored: Callable[[Table], Collection[int]] = lambda table: (),
    ) -> Schema:
        """Return the whole table's schema. `categorical` picks more categories, and `ignored` columns not to read."""

        def summarise(partition: Partition) -> Any:
            table = table_of(partition)
            return (Schema.infer if self.is_whole else Summary.of)(table, categorical, ignored(table))

        summaries = self.gather(self.map(summarise))
        return summaries[0] if self.is_whole else merge_schemas(summaries)

    def row_ids(self) -> np.ndarray | None:
        """Return each row's place in the whole table, or None if this worker has them all."""
        if self.communicator.size == 1:
            return None
        return self.stack(lambda part: np.arange(part.start, part.start + part.n_rows, dtype=np.uint32))

    def encode(self, schema: Schema, owner: str = "the model") -> Matrix:
        """Return the input columns as numbers. Messages call the model `owner`."""
        return self.stack(lambda part: schema.encode_inputs(part.table, owner))

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted classes of the whole table, and each row's index among them as a float."""
        name = "y" + self.suffix
        parts = self.map(lambda part: encode_classes(read_labels(part.y, part.n_rows, name)))
        if self.is_whole:
            return parts[0]
        found = np.concatenate(list(self.gather({number: part[0] for number, part in parts.items()}).values()))
        classes = encode_classes(found)[0] if found.dtype == object else np.unique(found)
        indices = [match_classes(labels, classes, name)[codes.astype(np.intp)] for labels, codes in parts.values()]
        return classes, self._stacked(indices)

    def weights(self) -> np.ndarray | None:
        """Return the checked and scaled weights, or None if every row counts once."""
        if "sample_weight" not in self.given:
            return None
        name = "sample_weight" + self.suffix
        weights = self.stack(lambda part: check_weights(part.sample_weight, part.n_rows, name))
        return scale_weights(weights, name, self.communicator)

    def groups(self) -> np.ndarray | None:
        """Number the group labels from 0, in order of first appearance in the whole table."""
        if "groups" not in self.given:
            return None
        name = "groups" + self.suffix
        codes = self.map(lambda part: read_groups(part.groups, part.n_rows, name))
        if self.is_whole:
            return codes[0]
        distinct = self.gather(
            self.map(lambda part: np.asarray(part.groups)[np.unique(codes[part.number], return_index=True)[1]])
        )
        labels = np.concatenate(list(distinct.values()))
        ends = np.cumsum([len(part) for part in distinct.values()])
        numbers = dict(zip(distinct, np.split(read_groups(labels, len(labels), name), ends[:-1]), strict=True))
        return self._stacked([numbers[number][part] for number, part in codes.items()])


def warn_if_reordered(arguments: Mapping[str, Any]) -> None:
    """Rows are paired by position. Warn if the pandas indexes of `arguments` were meant to pair them otherwise."""
    for suffix in ("", "_val"):
        table = "X" + suffix
        for name in (name + suffix for name in ARGUMENTS[1:]):
            if _is_reordered(arguments.get(table), arguments.get(name)):
                warnings.warn(
                    f"{table} and {name} have the same index labels in another order, but rows are paired by position. "
                    f"To pair them by label, pass {name}.loc[{table}.index].",
                    stacklevel=3,
                )


def _is_reordered(first: Any, second: Any) -> bool:
    if not all(is_pandas_dataframe(part) or is_pandas_series(part) for part in (first, second)):
        return False
    one = first.index
    other = second.index
    if len(one) != len(other) or one.nlevels != other.nlevels or one.equals(other):
        return False
    return bool(one.isin(other).all() and other.isin(one).all() and (one.to_numpy() != other.to_numpy()).any())
