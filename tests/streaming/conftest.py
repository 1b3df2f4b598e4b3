import pytest

from aranya.data import disk_matrix, scratch
from aranya.data.disk_matrix import DiskMatrix

LARGEST_SAMPLE = 1100  # rows, of those that a fit loads from these tables


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """Make a table of a thousand rows count as large, and fail if all of one is ever loaded."""
    monkeypatch.setattr(scratch, "BYTES_IN_MEMORY", 8000)
    monkeypatch.setattr(disk_matrix, "_PIECE_ROWS", 700)
    get_item = DiskMatrix.__getitem__

    def checked_get_item(table, key):
        cells = get_item(table, key)
        rows = key[0] if isinstance(key, tuple) else key
        if isinstance(rows, slice) and rows == slice(None) and len(table) > LARGEST_SAMPLE:
            assert cells.size <= 2 * len(table)
        return cells

    monkeypatch.setattr(DiskMatrix, "__getitem__", checked_get_item)
    monkeypatch.setattr(DiskMatrix, "__array__", lambda table, *_, **__: table[:])
