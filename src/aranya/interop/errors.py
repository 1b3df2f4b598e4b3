"""The ways in which a model can't be imported, and the limits past which it isn't tried."""

from typing import Any

MAX_FILE_BYTES = 2**30
MAX_SET_ENTRIES = 2**27  # in all the category splits together


class RefusalError(ValueError):
    """A sound model that can't be reproduced exactly, or not from what was given."""


def refuse_if(condition: Any, cause: str) -> None:
    if condition:
        raise RefusalError(cause)


def unknown(what: str, name: Any) -> RefusalError:
    return RefusalError(f"its {what} is {str(name)[:60]!r}, which Aranya can't reproduce")
