"""Each fault is named, leaves the estimator as it was, and leaves no file behind."""

import errno
import gc
import os
import subprocess
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from command_runner import QUICK, refusal
from streamed_tables import mixed_table, write_parts

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.io.files import open_table
from aranya.io.layout import ReadOptions
from aranya.progress import ProgressBar

TABLE = mixed_table().drop(columns="notes")
OPENERS = [str, pyarrow.dataset.dataset]


@pytest.fixture
def parts(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for number in range(3):
        TABLE[number * 500 :][:500].to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


@pytest.fixture
def temp(tmp_path):
    (folder := tmp_path / "temp").mkdir()
    return folder


def fit(source, y="price", **arguments):
    return BoostedTreesRegressor(n_estimators=3).fit(source, y, **arguments)


@pytest.mark.parametrize("open_source", OPENERS)
def test_parts_whose_columns_differ(open_source, parts):
    TABLE.drop(columns="age").to_parquet(parts / "part-1.parquet")
    with pytest.raises(ValueError, match=r"part-1\.parquet has no 'age', and \S*part-0\.parquet has 'age'"):
        fit(open_source(parts))


def test_csv_parts_whose_columns_differ(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    TABLE.rename(columns={"age": "years"}).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(ValueError, match=r"a\.csv has no 'years', and b\.csv has 'years'"):
        fit(tmp_path)


@pytest.mark.parametrize("open_source", OPENERS)
@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:4] + bytes(2000) + data[2004:]])
def test_a_damaged_part(open_source, damage, parts):
    path = parts / "part-2.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"part-2\.parquet is damaged"):
        fit(open_source(parts))


def test_a_damaged_csv_part(tmp_path):
    path = write_parts(TABLE, tmp_path, suffix="csv.gz") / "part-0.csv.gz"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"In part-0\.csv\.gz: It is damaged"):
        fit(tmp_path)


@pytest.mark.parametrize("open_source", OPENERS)
@pytest.mark.parametrize("name", ["part-0.parquet", "part-2.parquet"])
@pytest.mark.parametrize("change", [TABLE[:77].to_parquet, os.remove])
def test_a_file_that_changes_during_the_reading(open_source, name, change, parts, monkeypatch):
    def after_a_part(bar, label, done):
        if label == "Reading (1,000 rows)":
            change(parts / name)

    monkeypatch.setattr(ProgressBar, "__call__", after_a_part)
    with pytest.raises(ValueError, match=f"{name} changed while the table was being read"):
        fit(open_source(parts))


def test_the_source_is_read_once(parts):
    def remove(progress):
        for path in parts.iterdir():
            path.unlink()

    assert BoostedTreesRegressor(n_estimators=3, callbacks=[remove]).fit(parts, "price").n_estimators_ == 3


def test_a_full_disk(parts, temp):
    resource = pytest.importorskip("resource")
    model = fit(parts)
    before = model.model_
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"temporary file in \S*temp: File too large.*temp_folder=") as caught:
            model.fit(parts, "price", temp_folder=temp)
        message = refusal("train", parts, "-t", "price", *QUICK, "--temp-folder", temp)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG and str(temp) in message
    assert model.model_ is before and not list(temp.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the process's open files")
def test_the_files_are_in_the_chosen_folder_until_the_fit_ends(parts, temp):
    def n_open():
        links = [path for path in os.scandir("/proc/self/fd") if os.path.lexists(path)]
        return sum(os.path.realpath(link).startswith(str(temp)) for link in links)

    seen = []
    gc.disable()  # the disk's space must not wait for a collection
    try:
        model = BoostedTreesRegressor(n_estimators=3, callbacks=[lambda progress: seen.append(n_open())])
        model.fit(parts, "price", temp_folder=temp)
        assert min(seen) > 0 and n_open() == 0
    finally:
        gc.enable()


UNDER_A_LIMIT = r"""
import re, resource, sys
import numpy as np
import aranya

room = int(sys.argv[2])
used = 1024 * int(re.search(r"VmData:\s*(\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + room,) * 2)
aranya.BoostedTreesRegressor(n_estimators=1, n_jobs=1).fit(sys.argv[1], "price")
np.empty(room // 2, np.uint8)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts reserved addresses")
@pytest.mark.parametrize("room", [1_300_000_000, 700_000_000])
def test_reading_leaves_room_under_a_limit_on_allocations(parts, room):
    subprocess.run([sys.executable, "-c", UNDER_A_LIMIT, parts, str(room)], check=True)


def test_a_lack_of_memory_is_not_taken_for_damage(parts):
    with pytest.raises(MemoryError), open_table(str(parts), ReadOptions(), []):
        pa.allocate_buffer(2**60)


def test_a_kill_leaves_nothing(parts, temp):
    script = (
        "import aranya, sys\n"
        "wait = lambda progress: print('boosting', flush=True) or input()\n"
        "model = aranya.BoostedTreesRegressor(n_estimators=3, callbacks=[wait])\n"
        "model.fit(sys.argv[1], 'price', temp_folder=sys.argv[2])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, parts, temp], text=True, **pipes) as process:
        assert process.stdout.readline() == "boosting\n"
        process.kill()
    assert not list(temp.iterdir())


def test_each_pass_shows_its_progress(parts, monkeypatch):
    labels = []
    monkeypatch.setattr(ProgressBar, "__call__", lambda bar, label, done: labels.append(label))
    fit(parts)
    assert {"Reading (1,500 rows)", "Encoding the columns", "Binning"} <= set(labels)


def test_mistaken_arguments(parts, tmp_path):
    with pytest.raises(ValueError, match=r"parts: It has no column 'cost' for y\. It has 'area'"):
        fit(parts, "cost")
    with pytest.raises(ValueError, match="no column 'w' for sample_weight"):
        fit(pl.scan_parquet(parts), sample_weight="w")
    with pytest.raises(ValueError, match="no other column"):
        fit(pl.scan_parquet(parts).select("price"))
    with pytest.raises(ValueError, match="has no rows"):
        fit(duckdb.read_parquet(f"{parts}/*").filter("rooms < 0"))
    with pytest.raises(ValueError, match="y contains NaN or None in row"):
        BoostedTreesClassifier().fit(parts, "town")
    with pytest.raises(FileNotFoundError, match="absent"):
        fit(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"temporary file in \S*absent"):
        fit(parts, temp_folder=tmp_path / "absent")
    with pytest.raises(ValueError, match="y is the text 'price'"):
        fit(TABLE)
    with pytest.raises(ValueError, match="no effect on a table in memory"):
        fit(TABLE, TABLE.price, temp_folder=tmp_path)


@pytest.mark.parametrize("open_source", [*OPENERS, pl.scan_parquet])
def test_what_cant_stream_says_so(open_source, parts):
    for estimator in (aranya.RandomForestRegressor(), aranya.GradientBoostingRegressor(), aranya.AdaBoostRegressor()):
        with pytest.raises(TypeError, match="Only the fit of a BoostedTrees estimator"):
            estimator.fit(open_source(parts), "price")
    with pytest.raises(TypeError, match="Only the fit of a BoostedTrees estimator"):
        fit(parts).predict(open_source(parts))
    with pytest.raises(TypeError, match="A cluster can't read a path"):
        pytest.importorskip("aranya.dask").fit(BoostedTreesRegressor(), open_source(parts), "price")


def test_a_part_that_cant_take_the_tables_type(parts):
    TABLE.assign(town=None).to_parquet(parts / "part-0.parquet")
    with pytest.raises(ValueError, match=r"part-1\.parquet is damaged, or its 'town' can't take the table's type"):
        fit(pyarrow.dataset.dataset(parts))
    TABLE.assign(rooms=2**63).to_parquet(parts / "part-0.parquet")
    with pytest.raises(ValueError, match=r"part-0\.parquet is damaged, or its 'rooms' can't take the table's type"):
        fit(parts)
