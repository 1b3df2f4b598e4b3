"""The one clock that a fit reads, for `time_limit`."""

from time import monotonic as now

__all__ = ["now"]
