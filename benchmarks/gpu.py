"""Times device='cuda' beside the CPU and any GPU peer that is installed, and says where the time went.

python benchmarks/gpu.py [fits] [defaults] [prediction] [--only TABLE,TABLE] [--tables FOLDER] [--threads N]
                         [--scale SHARE] [--rounds N] [--counts]

It stops if a result differs from the CPU's. `--tables` adds default fits of a folder that `accuracy.py` reads.
`--counts` prints only launches, blocking reads and bytes copied, which the tests' stand-in for a GPU gives too.
"""

import argparse
import cProfile
import importlib
import importlib.util
import json
import os
import pstats
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import accuracy
import numpy as np
import synthetic
from sklearn.base import is_classifier
from sklearn.metrics import log_loss, root_mean_squared_error
from speed import make_booster

import aranya
from aranya.boosting.devices import training_gpu
from aranya.cuda.arrays import DeviceArray
from aranya.model.on_device import on_host

SECTIONS = ("fits", "defaults", "prediction")
TABLES = {  # rows, columns and classes
    "100kx28": (100_000, 28, 2),
    "1Mx28": (1_000_000, 28, 2),
    "10Mx28": (10_000_000, 28, 2),
    "200kx500": (200_000, 500, 2),
    "500kx54": (500_000, 54, 2),
    "500kx54-seven-classes": (500_000, 54, 7),
    "2Mx100-regression": (2_000_000, 100, 0),
}
DEFAULT_FITS = ("100kx28", "1Mx28", "10Mx28")
PREDICTED = "10Mx28"
TEST_ROWS = 100_000
PEERS = ("xgboost", "falcata")
PARTS_SHOWN = 6


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        start = time.perf_counter()
        self.gpu = training_gpu()
        on_host(DeviceArray.of(self.gpu, np.zeros(1)))
        if not options.counts:
            print(f"Opening the GPU and checking its kernels: {time.perf_counter() - start:.2f} s")
        self.cupy = importlib.import_module("cupy") if importlib.util.find_spec("cupy") else None
        self.peers = [] if options.counts else [name for name in PEERS if self._has_peer(name)]

    def fits(self) -> None:
        for name in filter(self._is_wanted, TABLES):
            X, y, X_test, y_test = self._table(name)
            kind = "Classifier" if TABLES[name][2] else "Regressor"
            print(f"\n## {name}: {self.options.rounds} rounds of 63 leaves on {len(X):,} rows\n")
            ours = self._booster("aranya", kind, self.options.rounds)
            self._explain("from the host", ours.fit, X, y)
            if self.options.counts:
                continue
            expected = self._booster("aranya", kind, self.options.rounds).set_params(device="cpu")
            self._time_fit("aranya, CPU", expected, (X, y), (X_test, y_test))
            there = (self._on_gpu(X), self._on_gpu(y))
            for source, training in (("the host", (X, y)), ("the GPU", there)):
                self._time_fit(f"aranya, from {source}", ours, training, (X_test, y_test))
                check_same(scores_of(ours, X_test), scores_of(expected, X_test))
                for peer in self.peers if training is not there or self.cupy else []:
                    model = self._booster(peer, kind, self.options.rounds)
                    self._time_fit(f"{peer}, from {source}", model, training, (X_test, y_test))

    def defaults(self) -> None:
        for name, kind, X, y in self._default_tables():
            print(f"\n## {name}: a default fit on {len(X):,} rows\n")
            models = {
                device: getattr(aranya, "BoostedTrees" + kind)(
                    device=device, n_jobs=self.options.threads, random_state=0
                )
                for device in ("cuda", "cpu")
            }
            self._explain("from the host", models["cuda"].fit, X, y)
            if self.options.counts:
                continue
            for device, model in models.items():
                print(f"- aranya, {device}: {median_seconds(1, model.fit, X, y):.3f} s")
            check_same(*(scores_of(model, X[:TEST_ROWS]) for model in models.values()))

    def prediction(self) -> None:
        X, _, X_train, y_train = self._table(PREDICTED)
        rounds = 10 * self.options.rounds
        print(f"\n## Prediction: {len(X):,} rows by {rounds:,} trees of 63 leaves\n")
        there = self._on_gpu(X)
        ours = self._booster("aranya", "Classifier", rounds).set_params(device="cpu").fit(X_train, y_train)
        expected = ours.predict_proba(X)
        check_same(on_host(ours.predict_proba(there)), expected)  # this also lays the trees out
        self._explain("from the GPU", ours.predict_proba, there)
        if self.options.counts:
            return
        print(f"- aranya, from the GPU: {median_seconds(5, ours.predict_proba, there):.4f} s")
        for device in ("cuda", "cpu"):
            ours.set_params(device=device)
            print(f"- aranya, from the host, on {device}: {median_seconds(3, ours.predict_proba, X):.4f} s")
            check_same(ours.predict_proba(X), expected)
        for peer in self.peers if self.cupy else []:
            model = self._booster(peer, "Classifier", rounds).fit(X_train, y_train)
            self._report(
                f"{peer}, from the GPU", lambda model=model: f"{median_seconds(3, self._waiting(model), there):.4f} s"
            )

    def _explain(self, label: str, work: Callable[..., Any], *arguments: Any) -> None:
        """Print the traffic of one run, and its busiest functions. A second run waits for each kernel, to time it."""
        before = self.gpu.traffic()
        with cProfile.Profile() as profile:
            work(*arguments)
        used = {name: count - before[name] for name, count in self.gpu.traffic().items()}
        print(
            f"- Traffic, {label}: {used['launches']:,} launches, {used['reads']:,} blocking reads, "
            f"{used['waits']:,} waits in all, {used['allocations']:,} allocations, "
            f"{used['bytes_to_device'] / 1e6:,.1f} MB to the GPU and {used['bytes_to_host'] / 1e6:,.1f} MB back"
        )
        if self.options.counts:
            return
        exclusive_seconds: Counter[str] = Counter()
        for (file, _, function), (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
            exclusive_seconds[f"{Path(file).stem}.{function}"] += seconds
        print("- Python functions, with the core's work that they call:", largest(exclusive_seconds))
        earlier = self.gpu.kernel_seconds()
        self.gpu.time_kernels(True)
        work(*arguments)
        self.gpu.time_kernels(False)
        print(
            "- Kernels:",
            largest({name: total - earlier.get(name, 0) for name, total in self.gpu.kernel_seconds().items()}),
        )

    def _time_fit(self, label: str, model: Any, training: tuple[Any, Any], test: tuple[Any, Any]) -> None:
        def measure() -> str:
            seconds = median_seconds(3, model.fit, *training)
            X_test, y_test = test
            loss = log_loss if is_classifier(model) else root_mean_squared_error
            return f"{seconds:.3f} s, test loss {loss(y_test, scores_of(model, X_test)):.5f}"

        self._report(label, measure)

    def _report(self, label: str, measure: Callable[[], str]) -> None:
        """A peer that can't take an input mustn't end a run."""
        try:
            print(f"- {label}: {measure()}", flush=True)
        except Exception as error:
            if label.startswith("aranya"):
                raise
            print(f"- {label}: failed with {error!r}")

    def _waiting(self, model: Any) -> Callable[[Any], None]:
        def predict(X: Any) -> None:
            model.predict_proba(X)
            self.cupy.cuda.runtime.deviceSynchronize()

        return predict

    def _booster(self, library: str, kind: str, rounds: int) -> Any:
        threads = self.options.threads
        if library != "falcata":
            return make_booster(library, kind, rounds, threads).set_params(device="cuda")
        settings = {"num_leaves": 63, "learning_rate": 0.1, "random_state": 0, "device_type": "cuda", "verbose": -1}
        return getattr(importlib.import_module(library), "Falcata" + kind)(
            n_estimators=rounds, n_jobs=threads, **settings
        )

    def _has_peer(self, library: str) -> bool:
        """It fits a small table, so that starting up isn't timed."""
        if not importlib.util.find_spec(library):
            return False
        try:
            if library == "xgboost" and not importlib.import_module(library).build_info()["USE_CUDA"]:
                raise RuntimeError("it is a build for CPUs")
            self._booster(library, "Classifier", 1).fit(*synthetic.classes(1000, 4))
        except Exception as error:
            print(f"{library} is left out: {error}")
            return False
        return True

    def _on_gpu(self, values: np.ndarray) -> Any:
        return self.cupy.asarray(values) if self.cupy else DeviceArray.of(self.gpu, values, self.options.threads)

    def _is_wanted(self, name: str) -> bool:
        return not self.options.only or name in self.options.only.split(",")

    def _table(self, name: str) -> tuple[np.ndarray, ...]:
        """Return the training rows and their targets, and then the same for the test rows."""
        n_rows, n_columns, n_classes = TABLES[name]
        n_rows = round(n_rows * self.options.scale)
        total = n_rows + round(TEST_ROWS * self.options.scale)
        X, y = synthetic.classes(total, n_columns, n_classes) if n_classes else synthetic.numbers(total, n_columns)
        return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]

    def _default_tables(self) -> Iterator[tuple[str, str, Any, np.ndarray]]:
        for name in filter(self._is_wanted, DEFAULT_FITS):
            X, y, _, _ = self._table(name)
            yield name, "Classifier", X, y
        folder = self.options.tables
        for entry in json.loads((folder / "manifest.json").read_text(encoding="utf-8")) if folder else []:
            if self._is_wanted(entry["name"]) and entry["task"] != "ranking":
                X, y, _ = accuracy.read(folder, entry)
                yield entry["name"], accuracy.KINDS[entry["task"]], X, y


def median_seconds(repeats: int, work: Callable[..., Any], *arguments: Any) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def largest(seconds: dict[str, float]) -> str:
    names = sorted(seconds, key=seconds.__getitem__, reverse=True)[:PARTS_SHOWN]
    parts = ", ".join(f"{name} {1000 * seconds[name]:,.1f}" for name in names if seconds[name])
    return f"{1000 * sum(seconds.values()):,.1f} ms, of which {parts}"


def scores_of(model: Any, X: Any) -> np.ndarray:
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def check_same(found: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(found, expected):
        raise SystemExit("The GPU's result differs from the CPU's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--only", help=", ".join(TABLES))
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each synthetic table's rows to take")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--counts", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    benchmark = Benchmark(options)
    for section in options.sections or SECTIONS:
        getattr(benchmark, section)()


if __name__ == "__main__":
    main()
