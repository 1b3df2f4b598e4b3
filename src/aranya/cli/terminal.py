"""What the commands print. Results go to standard output and all else to standard error, with no markup."""

import io
import json
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from rich.cells import cell_len

from aranya.progress import ProgressBar

# Control characters, and those that turn the direction of the text around them.
UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


@contextmanager
def checked_output() -> Iterator[None]:
    """Raise OSError by the end of the block unless all that was written to standard output has got there."""
    with ExitStack() as stack:
        stream = sys.stdout
        if isinstance(getattr(stream, "buffer", None), io.RawIOBase):
            # Under PYTHONUNBUFFERED, a write that a full disk cuts short is no error. A buffer tries the rest again.
            stream = stack.enter_context(
                open(stream.fileno(), "w", buffering=1, encoding=stream.encoding, closefd=False)
            )
            stack.enter_context(redirect_stdout(stream))
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        try:
            yield
        finally:
            _flush_or_discard()


def _flush_or_discard() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail on it again at exit
        raise


def plain(text: str) -> str:
    """Spell out what a terminal would obey."""
    return re.sub(UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return re.sub(r"\s*[\n\t]\s*", " ", plain(text).strip())


def show(text: str = "") -> None:
    print(plain(text))


def show_table(rows: Sequence[Sequence[str]], *, figures: bool = False) -> None:
    """Print aligned columns. With `figures`, all but the first are aligned right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = ""
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            line += "  " + (padding + cell if figures and place else cell + padding)
        print(line.rstrip())


def show_json(document: Any) -> None:
    print(json.dumps(_as_json(document), indent=2))


def _as_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def progress(text: str) -> None:
    sys.stdout.flush()
    print(one_line(text), file=sys.stderr)


def progress_bar(quiet: bool) -> ProgressBar:
    """Return the bar on which the passes over a table are shown, once they have proved long."""
    return ProgressBar(0 if quiet else None)


def note(text: str) -> None:
    progress(f"note: {text}")


def error(text: str) -> None:
    print(one_line(f"error: {text}"), file=sys.stderr)
