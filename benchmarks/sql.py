"""The size of a classifier's SQL, and the CPU time that each engine takes to plan and run it on one thread.

    python benchmarks/sql.py adult.parquet --target income
    python benchmarks/sql.py adult.parquet --model other.aranya --rows 5000

It starts PostgreSQL as the tests do.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import aranya

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from databases import DIALECTS, database


def cpu_clock(db: Any) -> Callable[[], float]:
    if db.dialect != "postgres":
        return time.process_time
    db.connection.execute("SET max_parallel_workers_per_gather = 0")
    server = psutil.Process(db.connection.info.backend_pid)
    return lambda: sum(server.cpu_times()[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a Parquet file")
    parser.add_argument("--target", help="fit the default classifier to this column")
    parser.add_argument("--model", help="or take a saved classifier")
    parser.add_argument("--rows", type=int, help="score only the first rows")
    options = parser.parse_args()

    X = pd.read_parquet(options.table)
    if options.model:
        model = aranya.load(options.model)
    else:
        y = X.pop(options.target)
        model = aranya.BoostedTreesClassifier(random_state=0).fit(X, y)
    X = X[: options.rows]
    expected = model.predict_proba(X)[:, 1]
    X = X.assign(row_number=range(len(X)))
    trees = model.ensemble_.trees
    print(f"{len(trees):,} trees, {len(trees.feature):,} splits, {len(model.schema_.derived)} derived features")

    for dialect in DIALECTS:
        started = time.process_time()
        query = aranya.export.to_sql(model, dialect=dialect, keep="row_number")
        line = f"{dialect}: {len(query.encode()) / 1e6:.1f} MB, written in {time.process_time() - started:.2f} s"
        for rows in (X[:1], X):
            with database(dialect) as db:
                clock = cpu_clock(db)
                db.load(rows)
                started = clock()
                result = db.run(query)
                line += f"; {len(rows):,} row(s) in {clock() - started:.2f} s"
        difference = np.abs(result.sort_values("row_number")["probability"].to_numpy() - expected).max()
        print(f"{line}; largest difference {difference:.0e}", flush=True)


if __name__ == "__main__":
    main()
