"""Temporary files for a table that is larger than memory.

No folder lists them, so the system frees them when the last array on them goes, or the process ends in any way.
"""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

# The most of a stored table that is read at once. A table, or a selection of its rows, that is smaller stays in memory.
BYTES_IN_MEMORY = 2**27
_ZEROS = 2**22
_ALIGNMENT = 64
_ARROWS_RESERVE = 2**30


@contextmanager
def keeping_room_to_fit() -> Iterator[None]:
    """Under `ulimit -d`, hold half of the limit back while a source is read. No page of it is touched.

    Arrow's allocator would otherwise reserve 1 GB at its first call, which Linux counts and it never gives back.
    """
    with ExitStack() as stack:
        if sys.platform == "linux":
            import resource

            limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
            if limit != resource.RLIM_INFINITY:
                with suppress(OSError):  # then Arrow has no room for that either, or half is already in use
                    mmap.mmap(-1, _ARROWS_RESERVE, mmap.MAP_PRIVATE).close()
                    stack.enter_context(mmap.mmap(-1, limit // 2, mmap.MAP_PRIVATE))
        yield


class ScratchFile:
    """Bytes are appended by writing, so that a full disk is an error, and are read by mapping."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder  # None for the system's
        self._size = 0
        self._lock = threading.Lock()
        with self._naming_the_folder():
            self._file = tempfile.TemporaryFile(buffering=0, prefix="aranya-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, pieces: Iterable[Any]) -> int:
        """Write contiguous buffers one after another, and return the offset of the first."""
        with self._lock:
            self._write(bytes(-self._size % _ALIGNMENT))
            offset = self._size
            for piece in pieces:
                self._write(piece)
        return offset

    def _write(self, piece: Any) -> None:
        rest = np.frombuffer(piece, np.uint8)
        with self._naming_the_folder():
            while len(rest):
                written = self._file.write(rest.data)
                self._size += written
                rest = rest[written:]

    def view(self, offset: int, size: int) -> np.ndarray:
        """Return some of the bytes. They take up memory only while the array lasts."""
        margin = offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self._file.fileno(), margin + size, access=mmap.ACCESS_READ, offset=offset - margin)
        return np.frombuffer(mapping, np.uint8, size, margin)

    def mapping(self) -> mmap.mmap:
        """Map all of the file, for reading and writing."""
        return mmap.mmap(self._file.fileno(), self._size)

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self.folder or tempfile.gettempdir()
            raise OSError(
                error.errno,
                f"Can't write a temporary file in {folder}: {error.strerror}. A streamed table needs about twice its "
                "uncompressed size there. Make room, or choose another folder with temp_folder= or --temp-folder.",
            ) from None


class MappedCodes:
    """A table's bin codes in a file of their own, as an `array` with a row per feature."""

    def __init__(self, pieces: Iterable[np.ndarray], shape: tuple[int, int], folder: str | None) -> None:
        file = ScratchFile(folder)
        file.append(pieces)
        self.folder = folder
        self._mapping = file.mapping()
        self.array = np.frombuffer(self._mapping, np.uint8).reshape(shape)

    def release_pages(self) -> None:
        """Hand what has been read back to the system's file cache, which frees it when memory is short."""
        if os.name == "posix":
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def allocate(self, size: int) -> np.ndarray:
        """Return bytes in another file, for the core's copy of the codes by row."""
        zeros = np.zeros(_ZEROS, np.uint8)
        return MappedCodes((zeros[: size - start] for start in range(0, size, _ZEROS)), (1, size), self.folder).array[0]
