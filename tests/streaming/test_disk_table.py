"""What goes wrong only in a table of many gigabytes, brought about in a small one."""

import os
import sys

import numpy as np
import pyarrow as pa
import pytest

from aranya.data import disk_table
from aranya.data.disk_table import DiskTable, collect_columns


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the process's open files")
def test_a_column_of_many_blocks_holds_few_files_open(tmp_path):
    values = np.arange(100_000)
    table = collect_columns(({"x": pa.array(batch)} for batch in np.split(values, 100)), str(tmp_path))
    n_open = len(os.listdir("/proc/self/fd"))
    cells = table["x"]
    assert len(os.listdir("/proc/self/fd")) <= n_open + 1
    assert cells.to_pylist() == values.tolist()


def test_a_long_list_of_levels_is_not_stored_with_each_batch(tmp_path):
    codes = np.random.default_rng(0).integers(0, 5000, 5000, np.int16)
    levels = pa.array([f"user {number}" for number in range(5000)])
    column = pa.DictionaryArray.from_arrays(codes, levels, mask=codes % 9 == 0)
    batches = ({"user": column.slice(start, 100)} for start in range(0, 5000, 100))
    stored = collect_columns(batches, str(tmp_path))["user"]
    assert stored.to_pylist() == column.to_pylist()
    assert stored.nbytes < 2 * column.nbytes


def test_rows_are_copied_from_over_2_gb_of_text(monkeypatch):
    chunk = pa.array(["x" * 2**20])
    monkeypatch.setattr(disk_table._Cells, "read", lambda cells: pa.chunked_array([chunk] * 2100))
    table = DiskTable({"notes": disk_table._Cells(())}, 2100, None)
    kept = table.filter(np.arange(2100) % 1000 == 0)
    monkeypatch.undo()
    assert kept["notes"].to_pylist() == chunk.to_pylist() * 3
