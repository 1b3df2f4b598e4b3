"""What the commands print. Results go to standard output and all else to standard error, with no markup."""

import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

# Control characters, and those that turn the direction of the text around them.
UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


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


def note(text: str) -> None:
    progress(f"note: {text}")


def error(text: str) -> None:
    print(one_line(f"error: {text}"), file=sys.stderr)
