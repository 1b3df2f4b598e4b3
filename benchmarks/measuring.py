"""Time and memory of one job, each in a fresh process. Memory is read from /proc, so it needs Linux."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def in_new_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def best_time(job: Callable[[], object], budget: float, after_each: Callable[[], None] = lambda: None) -> float:
    """Return the best time of up to five runs within `budget` seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < budget:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        after_each()
    return min(times)


def measure(job: Callable[[], object], budget: float = 3.0) -> tuple[float, float]:
    """Return the best time, and the first run's added peak MB."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    peaks = []
    return best_time(job, budget, lambda: peaks.append(megabytes("VmHWM"))), peaks[0] - before
