"""A progress bar on standard error."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_open_bar: ContextVar["ProgressBar | None"] = ContextVar("open_bar", default=None)


class ProgressBar:
    """Call it with a label and the share done, from any thread.

    With `verbose` None it appears only on a terminal or in a notebook, once the work has proved long.
    """

    def __init__(self, verbose: int | None) -> None:
        is_interactive = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        delay = 0.0 if verbose else _QUIET_SECONDS if verbose is None and is_interactive else float("inf")
        self._due = time.monotonic() + delay
        self._transient = not verbose
        self._lock = threading.Lock()
        self._bar: Any = None
        self._outer: ProgressBar | None = None

    @property
    def may_appear(self) -> bool:
        return self._due < float("inf")

    def __call__(self, label: str, done: float) -> None:
        if time.monotonic() < self._due:
            return
        if self._outer and self._outer.may_appear:  # a terminal has room for one
            self._outer(label, done)
            return
        with self._lock:
            if self._bar is None:
                from rich.console import Console
                from rich.progress import Progress

                # Rich would send what is printed meanwhile to the bar's stream, even if it was meant for a file.
                is_shown = sys.stdout is not None and sys.stdout.isatty()
                self._bar = Progress(console=Console(stderr=True), transient=self._transient, redirect_stdout=is_shown)
                self._bar.add_task(label, total=1)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], description=label, completed=done)

    def __enter__(self) -> "ProgressBar":
        self._outer = _open_bar.get()
        self._token = _open_bar.set(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        _open_bar.reset(self._token)
        if self._bar is not None:
            if error is None:
                self._bar.update(self._bar.task_ids[0], completed=1)
            self._bar.stop()


def report(label: str, done: float) -> None:
    """Update the bar that this thread has open, if any."""
    if bar := _open_bar.get():
        bar(label, done)


def tracked(label: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yield the steps of a pass over a table, and report how far it is."""
    for done, item in enumerate(items):
        report(label, done / len(items))
        yield item
