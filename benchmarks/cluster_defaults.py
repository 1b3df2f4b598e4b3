"""A default fit of a Parquet table on a LocalCluster of two one-thread workers, beside one process with two threads.

python benchmarks/cluster_defaults.py FILE TARGET
"""

import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from cluster import NO_DASHBOARD, load
from distributed import Client, LocalCluster

import aranya


def main(file: str, target: str) -> None:
    X = pd.read_parquet(file)
    y = X.pop(target)
    started = time.perf_counter()
    local = aranya.BoostedTreesRegressor(random_state=0, n_jobs=2).fit(X, y)
    alone = time.perf_counter() - started
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "scheduler_kwargs": NO_DASHBOARD}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        client.run(load, "aranya.dask.fitting")
        started = time.perf_counter()
        spread = aranya.BoostedTreesRegressor(random_state=0)
        aranya.dask.fit(spread, dd.from_pandas(X, 8, sort=False), dd.from_pandas(y, 8, sort=False), client=client)
        seconds = time.perf_counter() - started
    print(f"One process {alone:.1f} s, the cluster {seconds:.1f} s: {seconds / alone:.2f} times as long.")
    print(f"Their predictions differ by at most {np.abs(spread.predict(X) - local.predict(X)).max():g}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
