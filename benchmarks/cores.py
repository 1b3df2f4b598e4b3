"""How much faster each kind of work gets with more threads: measured on this machine's cores, or estimated on more.

python benchmarks/cores.py [WORKLOAD ...] [--simulate 2,8,16,64] [--cores 8] [--tables FOLDER]

With a folder of tables as accuracy.py reads them, a workload may also be a table's name, for its default fit.
With --cores, the simulated threads past that number are hyperthreads.
"""

import argparse
import json
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import synthetic
from simulation import Host, estimate
from speed import make_booster

import aranya

Job = Callable[[int], object]  # takes the number of threads


def boosting(rows: int, columns: int, rounds: int) -> Job:
    X, y = synthetic.classes(rows, columns)
    return lambda threads: make_booster("aranya", "Classifier", rounds, threads).fit(X, y)


def defaults() -> Job:
    X, y = synthetic.mixed(30_000)
    return lambda threads: aranya.BoostedTreesRegressor(random_state=0, n_jobs=threads).fit(X, y)


def large_defaults() -> Job:
    X, y = synthetic.classes(1_000_000, 28)
    return lambda threads: aranya.BoostedTreesClassifier(random_state=0, n_jobs=threads).fit(X, y)


def forest() -> Job:
    X, y = synthetic.classes(100_000, 28)
    return lambda threads: aranya.RandomForestClassifier(random_state=0, n_jobs=threads).fit(X, y)


def prediction() -> Job:
    X, y = synthetic.classes(2_000_000, 28)
    model = make_booster("aranya", "Classifier", 300, -1).fit(X[:100_000], y[:100_000])
    return lambda threads: model.set_params(n_jobs=threads).predict_proba(X)


WORKLOADS: dict[str, Callable[[], Job]] = {
    "100kx28": lambda: boosting(100_000, 28, 100),
    "1Mx28": lambda: boosting(1_000_000, 28, 100),
    "10Mx28": lambda: boosting(10_000_000, 28, 100),
    "200kx500": lambda: boosting(200_000, 500, 30),
    "defaults": defaults,
    "large_defaults": large_defaults,
    "forest": forest,
    "prediction": prediction,
}


def default_fit(folder: Path, name: str) -> Job:
    from accuracy import KINDS, read

    (entry,) = (
        listed for listed in json.loads((folder / "manifest.json").read_text("utf-8")) if listed["name"] == name
    )
    X, y, _ = read(folder, entry)
    estimator = getattr(aranya, "BoostedTrees" + KINDS[entry["task"]])
    return lambda threads: estimator(random_state=0, n_jobs=threads).fit(X, y)


def measured(job: Job, counts: list[int], repeats: int) -> list[str]:
    """Return one thread's seconds, and the speed-up on each of these numbers of threads."""
    # In turn, so that a slow spell of the machine falls on all alike.
    runs = [[timeit.timeit(partial(job, threads), number=1) for threads in (1, *counts)] for _ in range(repeats)]
    alone, *others = np.min(runs, axis=0)
    return [f"{alone:.2f}", *(f"{alone / seconds:.2f}×" for seconds in others)]


def simulated(job: Job, counts: list[int], repeats: int, host: Host) -> list[str]:
    """The same by estimate, and then the share of the work that is serial or holds the GIL on the most threads."""
    alone = min(timeit.repeat(partial(job, 1), number=1, repeat=repeats, timer=time.thread_time))
    estimates = [min(estimate(partial(job, threads), host) for _ in range(repeats)) for threads in counts]
    speed_ups = [f"{alone / seconds:.2f}×" for seconds, _ in estimates]
    return [f"{alone:.2f}", *speed_ups, f"{estimates[-1].serial_share:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="workload", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--simulate", type=lambda text: sorted(map(int, text.split(","))))
    parser.add_argument("--cores", type=float, default=np.inf)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    if counts := options.simulate:
        heads = [*(f"{threads}, estimated" for threads in counts), "Serial or holding the GIL"]
        cells_of = partial(simulated, host=Host(cores=options.cores))
    else:
        counts = [2**power for power in range(1, len(os.sched_getaffinity(0)).bit_length())]
        heads = [f"{threads} threads" for threads in counts]
        cells_of = partial(measured)
    print("| Workload | One thread, s | " + " | ".join(heads) + " |\n|---|" + "--:|" * (1 + len(heads)))
    for name in options.names:
        job = WORKLOADS[name]() if name in WORKLOADS else default_fit(options.tables, name)
        print(f"| {name} | " + " | ".join(cells_of(job, counts, options.repeats)) + " |", flush=True)


if __name__ == "__main__":
    main()
