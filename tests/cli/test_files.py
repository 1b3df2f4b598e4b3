"""What the commands make of unusual inputs and outputs."""

import csv
import io
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import QUICK, refusal, run
from sklearn.datasets import dump_svmlight_file

import aranya

LABELS = ["a;=1+1", "=\n1+1"] * 20


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": [0.5, 1.5] * 20, "y": LABELS})
    table.to_csv("t.csv", index=False)
    aranya.DecisionTreeClassifier().fit(table[["x"]], table.y).save("m.aranya")


def test_a_file_with_no_header_is_read_as_in_training():
    Path("bare.csv").write_text("red,1.5,yes\nblue,1.5,no\n" * 20)
    run("train", "bare.csv", "--header-row", 0, "-t", "x2", "-o", "m.aranya", *QUICK)
    assert run("predict", "m.aranya", "bare.csv").column("prediction") == ["yes", "no"] * 20
    assert run("evaluate", "m.aranya", "bare.csv", "--json").json["rows"] == 40
    assert run("predict", "m.aranya", "-", stdin=b"x1,x0\n1.5,blue\n").column("prediction") == ["no"]


def test_libsvm_from_training_to_prediction():
    X = np.random.default_rng(0).integers(2, size=(200, 3))
    dump_svmlight_file(X, X[:, 0], "t.svm", zero_based=False, query_id=np.arange(200) // 10)
    run("train", "t.svm", "-t", "label", "--group", "qid", "-o", "m.aranya", *QUICK)
    assert run("predict", "m.aranya", "-", stdin=b"0 1:1\n0 2:1\n").column("prediction") == ["1", "0"]
    aranya.DecisionTreeClassifier().fit(X, X[:, 0]).save("m.aranya")
    assert run("predict", "m.aranya", "t.svm").column("prediction", int) == X[:, 0].tolist()


def test_ids_are_written_as_text():
    key = uuid.UUID(int=2**100)
    kind, text = (pa.uuid(), str(key)) if hasattr(pa, "uuid") else (pa.binary(16), f"0x{key.hex}")  # before Arrow 18
    table = {"x": [0.5], "a": pa.array([key.bytes], kind), "b": pa.array([b"=1+1"], pa.large_binary())}
    pq.write_table(pa.table(table), "t.parquet")
    result = run("predict", "m.aranya", "t.parquet", "--id", "a,b")
    assert (result.column("a"), result.column("b")) == ([text], ["'=1+1"])
    pd.DataFrame({"x": [0.5], "id": [12345678901]}).to_excel("t.xlsx", index=False)
    assert run("predict", "m.aranya", "t.xlsx", "--id", "id").column("id") == ["12345678901"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(delimiter):
    text = run("predict", "m.aranya", "t.csv", "--proba").out
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if re.match(r"\s*=", cell)]
    assert run("predict", "m.aranya", "t.csv", "--verbatim").column("prediction") == LABELS


@pytest.mark.parametrize(
    ("command", "start"), [("predict m.aranya t.csv", b"prediction\n"), ("export m.aranya", b"\x08")]
)
def test_a_descriptor_is_appended_to(command, start):
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")  # as /dev/stdout is
        run(*command.split(), "--out", "stdout")
    assert Path("log").read_bytes().startswith(b"before\n" + start)


def test_a_folder_that_cant_be_written_is_found_before_the_table_is_read(monkeypatch):
    def touch(path, *_, **__):  # root may write to any real folder
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "touch", touch)
    assert "--out 'm.aranya' can't be written (Permission denied)" in refusal(
        "train", "no.csv", "-t", "y", "-o", "m.aranya"
    )


def test_a_hang_up_leaves_no_temporary_files():
    Path("scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "aranya", "predict", "m.aranya", "-"],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": os.path.abspath("scratch"), "PYTHONPATH": os.pathsep.join(sys.path)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        deadline = time.monotonic() + 120
        while not list(Path("scratch").glob("*/input")):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 130
    assert not os.listdir("scratch")
