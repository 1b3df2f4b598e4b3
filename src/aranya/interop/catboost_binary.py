"""The counters' tables in CatBoost's binary format, which unlike its JSON has them all.

After "CBM1" come the model, the number of tables, and the tables. The model and each table are a size and a
FlatBuffer, whose fields are numbered as in CatBoost's model.fbs and ctr_data.fbs.
"""

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from aranya.interop.catboost_counters import FREQUENCIES, MEANS, CountTable
from aranya.storage.checks import require

_KINDS = ("Borders", "Buckets", *MEANS, *FREQUENCIES)
_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])
_SUM_AND_COUNT = np.dtype([("sum", "<f4"), ("count", "<i4")])


def tables_in_binary(data: bytes) -> list[CountTable]:
    """Return the table of each of the model's counters, in the order of the JSON's `ctrs`."""
    counters, records = counters_and_tables(data)
    names = [_name_of_table(counter.child(0).child(0)) for counter in counters]
    stored = {_name_of_table(record.child(0)): record for record in records}
    require(stored.keys() >= {*names}, "a counter's table is missing")
    tables = {name: _read_table(stored[name]) for name in {*names}}
    return [tables[name] for name in names]


@dataclass(frozen=True)
class _Record:
    """One table of a FlatBuffer. A field that is absent is 0, or empty."""

    data: memoryview
    start: int

    def number(self, field: int, form: str = "<i") -> int:
        place = self._place(field)
        return self._read(form, place) if place else 0

    def child(self, field: int) -> "_Record":
        return _Record(self.data, self._follow(self._place(field)))

    def children(self, field: int) -> Iterator["_Record"]:
        return (_Record(self.data, self._follow(place)) for place in self._items(field, 4))

    def vector(self, field: int, item_size: int = 1) -> memoryview:
        items = self._items(field, item_size)
        return self.data[items.start : items.stop]

    def _items(self, field: int, item_size: int) -> range:
        if not (place := self._place(field)):
            return range(0)
        start = self._follow(place)
        return range(start + 4, start + 4 + self._read("<I", start) * item_size, item_size)

    def _place(self, field: int) -> int:
        layout = self.start - self._read("<i", self.start)
        entry = 4 + 2 * field
        offset = self._read("<H", layout + entry) if entry < self._read("<H", layout) else 0
        return offset and self.start + offset

    def _follow(self, place: int) -> int:
        return place + self._read("<I", place)

    def _read(self, form: str, place: int) -> int:
        return struct.unpack_from(form, self.data, place)[0]


def counters_and_tables(data: bytes) -> tuple[list[_Record], list[_Record]]:
    """Split a file into its records, or raise ValueError if it was cut short."""
    model, rest = _next_buffer(memoryview(data)[len("CBM1") :])
    counters = list(model.child(1).children(7))
    tables: list[_Record] = []
    if counters:
        require(len(rest) >= 4, "it was cut short")
        count = int.from_bytes(rest[:4], "little")
        rest = rest[4:]
        while len(tables) < count:
            table, rest = _next_buffer(rest)
            tables.append(table)
    return counters, tables


def _next_buffer(data: memoryview) -> tuple[_Record, memoryview]:
    """Return its root, and the bytes after it."""
    size = int.from_bytes(data[:4], "little")
    require(4 <= size <= len(data) - 4, "it was cut short")
    root = int.from_bytes(data[4:8], "little")
    return _Record(data[4 : 4 + size], root), data[4 + size :]


def _name_of_table(base: _Record) -> Hashable:
    """Its categories, cuts and one-hot tests, its type, and which division of the target it counts."""
    combination = base.child(0)
    parts = (combination.vector(0, 4), combination.vector(1, 8), combination.vector(2, 8))
    return *map(bytes, parts), base.number(1, "b"), base.number(2)


def _read_table(table: _Record) -> CountTable:
    kind = _KINDS[table.child(0).number(1, "b")]
    slots = np.frombuffer(table.vector(1), _SLOT)
    if kind in MEANS:
        pairs = np.frombuffer(table.vector(2), _SUM_AND_COUNT)
        counts = np.column_stack([pairs["sum"], pairs["count"]])
    else:
        counts = np.frombuffer(table.vector(2), "<i4").reshape(-1, 1 if kind in FREQUENCIES else table.number(4))
    rows = counts.take(slots["row"], axis=0, mode="clip")  # an empty slot's row is arbitrary
    return CountTable.of_slots(slots["key"], rows, table.number(3))
