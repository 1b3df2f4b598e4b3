"""Writing a file so that it is either whole or not there."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file's path, with the same ending, which takes the place of `path` if the block succeeds.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
    """
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a device or a pipe can be written to, but must never be replaced
        return
    if (descriptor := descriptor_of(path)) is not None:  # the shell chose where in the file this goes
        with tempfile.TemporaryDirectory(prefix="aranya-") as folder:
            (draft := Path(folder, Path(path).name)).touch()
            yield draft
            with draft.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
                shutil.copyfileobj(written, stream)
        return
    target, draft = _start_draft(path)
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        try:
            draft.replace(target)
        except OSError as error:  # Windows won't replace a file that is open elsewhere or read-only
            draft.chmod(0o600)  # nor delete a read-only draft
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str) -> None:
    """Raise the OSError that `atomic_output` would start with."""
    if descriptor_of(path) is None and (Path(path).is_file() or not Path(path).exists()):
        _start_draft(path)[1].unlink()


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """Return the open descriptor that a name such as /dev/stdout or /dev/fd/3 stands for."""
    link = Path(path)
    while os.name == "posix" and link.exists():  # which a loop of links doesn't
        if link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def _start_draft(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Return the file that `path` leads to, and a new one beside it."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(6)}.{target.name[-50:]}")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    return target, draft
