"""The cost of files and reports of awkward shapes: python benchmarks/file_costs.py [CASE ...]

Each case runs in a fresh process. Making its input is not timed.
"""

import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import openpyxl
import pandas as pd
from measuring import in_new_process, measure

import aranya
from aranya.cli import main
from aranya.cli.local import read_local
from aranya.cli.training_table import TableRequest
from aranya.io.layout import ReadOptions

Job = Callable[[], object]
RANDOM = np.random.default_rng(0)


def _write_csv(rows: int, columns: int) -> None:
    lines = [",".join(f"{value:.3f}" for value in row) + "\n" for row in RANDOM.normal(size=(60, columns))]
    with open("table.csv", "w") as file:
        file.write(",".join(f"c{place}" for place in range(columns)) + "\n")
        file.writelines(lines[row % 60] for row in range(rows))


def _predict(rows: int, columns: int, used: int) -> Job:
    _write_csv(rows, columns)
    X = pd.DataFrame(RANDOM.normal(size=(100, used))).add_prefix("c")
    aranya.DecisionTreeRegressor().fit(X, X.c0).save("model.aranya")
    return lambda: main(["predict", "model.aranya", "table.csv", "--out", "out.csv"])


def _read(rows: int, columns: int) -> Job:
    _write_csv(rows, columns)
    return lambda: read_local(TableRequest("table.csv", ReadOptions(), ["c0"]))


def _stray_cell() -> Job:
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active["Z1048576"] = "stray"
    book.save("table.xlsx")
    return lambda: main(["train", "table.xlsx", "--target", "y"])


def _report(model: aranya.BoostedTreesClassifier, rows: int, columns: int, classes: int) -> Job:
    X = RANDOM.normal(size=(rows, columns))
    y = (X[:, 0] + X[:, 1]).argsort().argsort() * classes // rows
    model.fit(X, y)
    return lambda: aranya.report(model, X, y)


CASES: dict[str, tuple[str, Callable[[], Job]]] = {
    "wide": ("read a CSV of 60 × 1,000", lambda: _read(60, 1000)),
    "widest": ("predict from 5 columns of a CSV of 300 × 100,000", lambda: _predict(300, 100_000, 5)),
    "long": ("predict from a CSV of 1,000,000 × 15", lambda: _predict(1_000_000, 15, 15)),
    "stray": ("refuse a workbook with a cell at Z1048576", _stray_cell),
    "classes": (
        "report on boosted trees, 1,000 classes",
        lambda: _report(aranya.BoostedTreesClassifier(n_estimators=10), 5000, 10, 1000),
    ),
    "forest": ("report on a forest, 1,000 classes", lambda: _report(aranya.RandomForestClassifier(20), 5000, 10, 1000)),
    "columns": (
        "report on boosted trees, 20,000 columns",
        lambda: _report(aranya.BoostedTreesClassifier(n_estimators=10), 500, 20_000, 2),
    ),
}


def run(case: str) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stderr(io.StringIO()):
        job = CASES[case][1]()
        start = time.process_time()
        seconds, megabytes = measure(job, budget=1e-9)
        return seconds, time.process_time() - start, megabytes


if __name__ == "__main__":
    print(f"{'':52}{'seconds':>8}{'CPU':>8}{'added MB':>10}")
    for case in sys.argv[1:] or CASES:
        print("{:52}{:8.1f}{:8.1f}{:10,.0f}".format(CASES[case][0], *in_new_process(run, case)), flush=True)
