"""How much faster each kind of work gets with more threads, up to the machine's cores.

python benchmarks/cores.py [WORKLOAD ...]
"""

import os
import sys
from collections.abc import Callable

import synthetic
from measuring import best_time
from speed import make_booster

import aranya

Job = Callable[[int], object]  # takes the number of threads


def boosting(rows: int, columns: int, rounds: int) -> Job:
    X, y = synthetic.classes(rows, columns)
    return lambda threads: make_booster("aranya", "Classifier", rounds, threads).fit(X, y)


def defaults() -> Job:
    X, y = synthetic.mixed(30_000)
    return lambda threads: aranya.BoostedTreesRegressor(random_state=0, n_jobs=threads).fit(X, y)


def forest() -> Job:
    X, y = synthetic.classes(100_000, 28)
    return lambda threads: aranya.RandomForestClassifier(random_state=0, n_jobs=threads).fit(X, y)


def prediction() -> Job:
    X, y = synthetic.classes(2_000_000, 28)
    model = make_booster("aranya", "Classifier", 300, -1).fit(X[:100_000], y[:100_000])
    return lambda threads: model.set_params(n_jobs=threads).predict_proba(X)


WORKLOADS: dict[str, Callable[[], Job]] = {
    "1Mx28": lambda: boosting(1_000_000, 28, 100),
    "10Mx28": lambda: boosting(10_000_000, 28, 30),
    "200kx500": lambda: boosting(200_000, 500, 30),
    "defaults": defaults,
    "forest": forest,
    "prediction": prediction,
}


def main(names: list[str]) -> None:
    counts = [2**power for power in range(1, len(os.sched_getaffinity(0)).bit_length())]
    print("| Workload | One thread, s | " + " | ".join(f"{own} threads" for own in counts) + " |")
    print("|---" * (2 + len(counts)) + "|")
    for name in names:
        job = WORKLOADS[name]()
        *times, alone = (best_time(lambda job=job, own=own: job(own), budget=1.5) for own in (*counts[::-1], 1))
        print(
            f"| {name} | {alone:.2f} | " + " | ".join(f"{alone / own:.1f}×" for own in times[::-1]) + " |", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(WORKLOADS))
