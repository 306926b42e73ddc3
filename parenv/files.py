"""Writes files whole or not at all."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial"
"""Ends the name of the folder in which a file is drafted. Only a killed process leaves one behind."""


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
            draft.replace(path)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Has an `OSError` name the file, and the cure."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "free some space" if full else "choose a folder that you can write to"
        raise type(error)(f"cannot write {path} ({error.strerror or error}); {cure}") from error


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
