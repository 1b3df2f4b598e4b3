"""Reads a folder of CSV files as one table. Each has its own header, encoding and delimiter."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.io.folders import Folder, check_parts_have

TEXT_PART = re.compile(r"(?i)\.(csv|tsv|txt)(\.(gz|bz2|xz|zst|zip))?$")


class TextFolder(Folder):
    row_label = "data row"
    is_typed = False
    is_tidied = True

    def __init__(
        self, folder: str, paths: Sequence[str], open_part: Callable[[str], AbstractContextManager[Any]]
    ) -> None:
        """`open_part` opens a path as a `TableFile`."""
        super().__init__(folder, paths)
        self._open_part = open_part
        self._headers = []
        decimals = set()
        for number in range(len(paths)):
            with self._opened(number) as part:
                self._headers.append(part.names)
                decimals.add(part.source.usual_decimal)
        self.usual_decimal = decimals.pop() if len(decimals) == 1 else None
        stored = dict.fromkeys(name for header in self._headers for name in header)
        self._keys = {name: values.cast(pa.string()) for name, values in self.partition_keys(stored).items()}
        self.header = [*stored, *self._keys]

    @contextmanager
    def _opened(self, number: int) -> Iterator[Any]:
        try:
            with self._open_part(self.paths[number]) as part:
                yield part
        except ValueError as error:
            raise ValueError(f"In {self.part_names[number]}: {error}") from error

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        names = [self.header[place] for place in places]
        check_parts_have(names, self.part_names, self._headers)
        stored = {name: name for name in names if name not in self._keys}
        self.part_starts = []
        last_row = 0
        for number in range(len(self.paths)):
            self.part_starts.append(last_row)
            with self._opened(number) as part:
                for batch in part.any_batches(stored):
                    keys = {name: pa.repeat(values[number], len(batch)) for name, values in self._keys.items()}
                    columns = {**batch.columns, **keys}
                    rows = self.part_starts[-1] + batch.rows
                    last_row = int(rows[-1])
                    self.share_read = (number + part.source.share_read) / len(self.paths)
                    yield pa.RecordBatch.from_arrays([columns[name] for name in names], names), rows
