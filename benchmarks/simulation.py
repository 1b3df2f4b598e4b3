"""Estimates how long a job takes on more cores than this machine has, and how much of it can't be shared.

The job is given that many threads, so it cuts its work as it would there, but only one runs at a time. The core
records each parallel step, and this records the time between them, in processor time. A timer's signal samples whether
the GIL is held. The replay charges a step its longest thread and the cost of meeting, and lets one Python thread hold
the GIL at a time. It knows nothing of memory bandwidth or caches, beyond what `Host` says.

It needs a core built with `-C cmake.define.ARANYA_STEP_RECORDER=ON`, as the one that `make test` installs is.
"""

import ctypes
import heapq
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import aranya.threads
from aranya import _core

SPIN_SECONDS = 300e-6  # after which an idle thread of the pool sleeps
TURN_SECONDS = 0.02  # that a Python thread runs ahead of the others. Shorter turns would spoil its cache
SAMPLE_SECONDS = 0.001
_RECORDER_CALLS = ("record_steps", "start_gil_samples", "take_gil_samples")


@dataclass(frozen=True)
class Host:
    """The machine that is simulated. Its costs are fitted to the times on sixteen threads in docs/performance.md."""

    meeting_seconds: float = 0.5e-6  # in each step, for each thread past the first
    waking_seconds: float = 30e-6  # of a thread that has gone to sleep
    cores: float = np.inf  # more threads than this share cores, as hyperthreads do
    shared_core_speed: float = 1.25  # of two threads on a core together, against one alone

    def slowdown(self, threads: Any) -> Any:
        """Return how many times as long a task takes while so many threads are at work."""
        sharing = np.clip(threads - self.cores, 0, self.cores)
        return threads / (np.minimum(threads, self.cores) + sharing * (self.shared_core_speed - 1))


class Estimate(NamedTuple):
    seconds: float
    serial_share: float  # of the work: that which is done on one thread while the others wait, or holds the GIL


@dataclass(eq=False)
class Lane:
    """One Python thread's record: pairs of a time with the GIL, and then a time without it."""

    host: Host
    spans: list[tuple[float, float]] = field(default_factory=list)
    elapsed: float = 0.0
    work: float = 0.0  # the time that it would take on one thread
    shared_work: float = 0.0  # the part of that which other threads could do, or do beside it
    held: float = 0.0
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    mark: float = 0.0  # on its thread's clock, when the last span ended
    last_step: float = 0.0

    def resume(self) -> None:
        """Leave out what has happened since the last span."""
        _core.record_steps(True)
        _core.take_gil_samples()
        self.mark = time.thread_time()

    def end_span(self, *, in_core: bool) -> None:
        """A span too short to be sampled is taken to hold the GIL, unless it is a call of the core."""
        work = time.thread_time() - self.mark
        held_samples, free_samples = _core.take_gil_samples()
        samples = held_samples + free_samples
        held_share = held_samples / samples if samples else float(not in_core)
        in_steps = 0.0
        step_seconds = 0.0
        if len(steps := _core.record_steps(True)):
            starts, ends, longest, threads, _ = steps.reshape(-1, 5).T
            wakes = np.count_nonzero(starts - np.append(self.last_step, ends[:-1]) > SPIN_SECONDS)
            meetings = self.host.meeting_seconds * (threads - 1).sum() + self.host.waking_seconds * wakes
            step_seconds = (longest * self.host.slowdown(threads)).sum() + meetings
            in_steps = (ends - starts).sum()
            self.last_step = ends[-1]
        held = min(held_share * work, work - in_steps)
        self.add(held, work - in_steps - held + step_seconds, work, in_steps)
        self.resume()

    def add(self, held: float, free: float, work: float, shared_work: float) -> None:
        self.spans.append((held, free))
        self.elapsed += held + free
        self.held += held
        self.work += work
        self.shared_work += shared_work


def estimate(job: Callable[[], object], host: Host) -> Estimate:
    """Run the job, and return its estimate for the host."""
    if not hasattr(_core, "record_steps"):
        sys.exit("To simulate, reinstall Aranya with `pip install -C cmake.define.ARANYA_STEP_RECORDER=ON .`")
    simulation = Simulation(host)
    lane = simulation.lane
    with simulation.patched(), _sampling_the_gil():
        lane.resume()
        job()
        lane.end_span(in_core=False)
        _core.record_steps(False)
    return Estimate(lane.elapsed, 1 - lane.shared_work / lane.work)


@contextmanager
def _sampling_the_gil() -> Iterator[None]:
    _core.start_gil_samples(ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value)
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Simulation:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.lane = Lane(host)  # the one that is running
        self.rivals: list[Lane] = []  # that run side by side, it among them

    @contextmanager
    def patched(self) -> Iterator[None]:
        """Time the core's calls, and stand in for Python's threads."""
        owners = [_core, *(member for member in vars(_core).values() if isinstance(member, type))]
        members = [(owner, name, type(call).__name__) for owner in owners for name, call in vars(owner).items()]
        calls = [(owner, name) for owner, name, kind in members if kind in ("nb_func", "nb_method") and name[0] != "_"]
        real_map = aranya.threads.map_in_threads
        users = [module for name, module in sys.modules.items() if name.startswith("aranya.")]
        with ExitStack() as patches:
            for owner, name in calls:
                if name not in _RECORDER_CALLS:
                    patches.enter_context(mock.patch.object(owner, name, self._timed(vars(owner)[name])))
            for module in users:
                if vars(module).get("map_in_threads") is real_map:
                    patches.enter_context(mock.patch.object(module, "map_in_threads", self._map))
            yield

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **named: Any) -> Any:
            self.lane.end_span(in_core=False)
            result = call(*arguments, **named)
            self.lane.end_span(in_core=True)
            self._give_way(TURN_SECONDS)
            return result

        return timed

    def _give_way(self, lead: float) -> None:
        """Let the lane that is furthest behind run, if this one is ahead of it by more than `lead`."""
        lane = self.lane
        behind = min(self.rivals, key=lambda rival: rival.elapsed, default=lane)
        if lane.elapsed > behind.elapsed + lead:
            behind.turn.release()
            lane.turn.acquire()
            self.lane = lane
            lane.resume()

    def _map(self, job: Callable[[Any], Any], items: Iterable[Any], threads: int, cancel: object = None) -> list[Any]:
        """As `map_in_threads`. The lanes take turns, so that each job sees about how far the others have got."""
        items = list(items)
        if threads == 1 or len(items) <= 1:
            return [job(item) for item in items]
        caller = self.lane
        caller.end_span(in_core=False)
        callers_rivals = self.rivals
        waiting = enumerate(items)
        results = {}
        lanes = [Lane(self.host) for _ in range(min(threads, len(items)))]

        def work(lane: Lane) -> None:
            lane.turn.acquire()
            self.lane = lane
            lane.resume()
            try:
                for index, item in waiting:
                    results[index] = job(item)
                    lane.end_span(in_core=False)
                    self._give_way(0)
            finally:
                _core.record_steps(False)
                self.rivals.remove(lane)
                min(self.rivals, key=lambda rival: rival.elapsed, default=caller).turn.release()

        self.rivals = lanes.copy()
        for lane in lanes:
            threading.Thread(target=work, args=(lane,)).start()
        lanes[0].turn.release()
        caller.turn.acquire()
        self.rivals = callers_rivals
        self.lane = caller
        lanes_work = sum(lane.work for lane in lanes)
        caller.add(0, replay(lanes, self.host), lanes_work, lanes_work - sum(lane.held for lane in lanes))
        caller.resume()
        return [results[index] for index in range(len(items))]


def replay(lanes: list[Lane], host: Host) -> float:
    """Return when the last lane ends. One that finds the GIL taken sleeps until it is free, and must then wake."""
    queue = [(host.waking_seconds * (number + 1), number, 0) for number in range(len(lanes))]
    free_from = 0.0
    end = 0.0
    while queue:
        now, number, place = heapq.heappop(queue)
        if place == len(lanes[number].spans):
            end = max(end, now)
            continue
        held, free = lanes[number].spans[place]
        if held and now < free_from:
            heapq.heappush(queue, (free_from + host.waking_seconds, number, place))
            continue
        if held:
            free_from = now + held
        heapq.heappush(queue, (now + held + free * host.slowdown(len(queue) + 1), number, place + 1))
    return end
