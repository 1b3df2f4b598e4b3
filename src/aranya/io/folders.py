"""A table that is kept as a folder of files, as Spark, Dask and pandas write it."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from aranya.io.layout import Source
from aranya.io.names import listed

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = ("_delta_log", ".hoodie")
_NOT_PARTS = (".", "_")  # how the names of checksums and markers start


def parts_of(folder: str) -> list[str]:
    """Return the paths of a folder's files at any depth, with part.2 before part.10."""
    if any(Path(folder, log).is_dir() for log in _TABLE_LOGS):
        raise ValueError("It is a Delta or Hudi table, whose parts include deleted rows. Export it as Parquet.")

    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(_NOT_PARTS)]
        paths += [str(Path(parent, name)) for name in names if not name.startswith(_NOT_PARTS)]
    return sorted(paths, key=_natural_key)


def _natural_key(path: str) -> list[int | str]:
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", path))]


class Folder(Source):
    """What folders of any format share. A subfolder named `year=2024` gives a column."""

    def __init__(self, folder: str, paths: Sequence[str]) -> None:
        self.paths = paths
        self.part_names = [str(Path(path).relative_to(folder)) for path in paths]
        self.part_starts: list[int] = []  # the rows before each part that has been reached

    def place(self, row: int) -> str:
        part = bisect_right(self.part_starts, row - 1) - 1
        return f"{self.row_label} {row - self.part_starts[part]} of {self.part_names[part]}"

    def partition_keys(self, stored: Collection[str]) -> dict[str, pa.Array]:
        """Return each key's value for each part. Arrow's own guess of their types would take the code 007 for 7."""
        keys = [
            {unquote(key): unquote(value) for key, equals, value in (name.partition("=") for name in names) if equals}
            for names in (Path(name).parent.parts for name in self.part_names)
        ]
        columns = {}
        for name in dict.fromkeys(name for part_keys in keys for name in part_keys if name not in stored):
            texts = [None if (text := part_keys.get(name)) == _HIVE_NULL else text for part_keys in keys]
            values = pa.array(texts, pa.string())
            are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) for text in texts if text is not None)
            columns[name] = values.cast(pa.int64()) if are_whole else values
        return columns


def check_parts_have(wanted: Sequence[str], part_names: Sequence[str], headers: Sequence[Collection[str]]) -> None:
    """Refuse a table of which one part has a wanted column that another lacks."""
    columns = [set(header) for header in headers]
    in_any = set().union(*columns)
    for part, present in zip(part_names, columns, strict=True):
        if lacking := [name for name in wanted if name in in_any and name not in present]:
            other = next(other for other, header in zip(part_names, columns, strict=True) if lacking[0] in header)
            raise ValueError(
                f"Its parts differ in their columns: {part} has no {listed(lacking)}, and {other} has {lacking[0]!r}. "
                "Write all parts with the same columns, or leave those out."
            )


@contextmanager
def unchanged(list_files: Callable[[], Sequence[str]]) -> Iterator[None]:
    """Raise an error if a file is written, added or removed during the block. That also explains any other error."""

    def stamps() -> dict[str, tuple[int, int, int]]:
        found = {path: Path(path).stat() for path in list_files() if Path(path).is_file()}
        return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}

    def check() -> None:
        after = stamps()
        if changed := [path for path in {**before, **after} if before.get(path) != after.get(path)]:
            raise ValueError(
                f"{changed[0]} changed while the table was being read, so its rows may be a mix of two versions. "
                "Try again when nothing is writing to it."
            )

    before = stamps()
    try:
        yield
    except Exception:
        check()
        raise
    check()
