"""Writes files atomically, so that a reader finds either the old version or the whole of the new one."""

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from parenv.limits import file_size_hint
from parenv.system import SYSTEM

PARTIAL = ".partial"
"""The suffix of the temporary folder in which a file is written. Only a killed process leaves one behind."""
REPLACE_SECONDS = 10.0
"""How long to wait for other programs to close a file, on a system that cannot replace an open one."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` once all its data are on the disk."""
    with writing(path):
        path = path.absolute()  # The block may run an env that changes the working folder.
        path.parent.mkdir(parents=True, exist_ok=True)
        # It is a folder, since some libraries write a temporary file beside the one that they are asked for.
        folder = tempfile.mkdtemp(PARTIAL, ".", path.parent)
        try:
            (temporary := Path(folder) / path.name).touch()
            default_mode = temporary.stat().st_mode
            yield temporary
            temporary.chmod(default_mode)
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            _replace(temporary, path)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reword an `OSError` so that it names the file and says what to do."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {path} ({error.strerror or error}); {_hint(error)}") from error


class FixedPath:
    """A fixed path keeps its meaning when an env or a callback changes the working folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._given = Path(path)
        self.absolute = self._given.absolute()

    @property
    def current(self) -> Path:
        """The path as it was given, which suits messages, or the absolute one if the working folder has changed."""
        with contextlib.suppress(FileNotFoundError):
            if self._given.absolute() == self.absolute:
                return self._given
        return self.absolute


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _replace(temporary: Path, path: Path) -> None:
    """Move a file into place. On Windows, this retries while a reader or a virus scanner has either file open."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while True:
        try:
            temporary.replace(path)
            return
        except PermissionError as error:
            if SYSTEM.replaces_open_files or path.is_dir():
                raise
            if time.monotonic() >= deadline:
                raise PermissionError(errno.EBUSY, "it is open in a program, or is marked read-only") from error
        time.sleep(0.05)


def _hint(error: OSError) -> str:
    match error.errno:
        case errno.ENOSPC:
            return "free some space"
        case errno.EDQUOT:
            return "free some space within your disk quota, or choose a folder outside it"
        case errno.EFBIG:
            return file_size_hint()
        case errno.EROFS:
            return "choose a folder that you can write to, on a file system that is not mounted read-only"
        case errno.EBUSY:
            return "close the program that has it open, or choose another name"
    return "choose a folder that you can write to"
