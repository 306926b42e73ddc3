"""Writes files whole or not at all."""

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
"""Ends the name of the folder in which a file is drafted. Only a killed process leaves one behind."""
REPLACE_SECONDS = 10.0
"""How long to wait for other programs to close a file, on a system that cannot replace an open one."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once it is all on the disk."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder, since some libraries draft a file of their own beside the one that they are asked for.
        drafts = tempfile.mkdtemp(PARTIAL, ".", path.parent)
        try:
            (draft := Path(drafts) / path.name).touch()
            usual_mode = draft.stat().st_mode
            yield draft
            draft.chmod(usual_mode)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            _replace(draft, path)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes an `OSError` name the file and the hint."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {path} ({error.strerror or error}); {_hint(error)}") from error


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def _replace(draft: Path, path: Path) -> None:
    """On Windows, a reader or a virus scanner that has either file open blocks this, usually for a moment."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while True:
        try:
            draft.replace(path)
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
