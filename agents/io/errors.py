"""The errors for the agents' files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError


def check_unused(path: Path) -> None:
    """Raise `FileExistsError` if `path` exists."""
    if path.exists():
        raise FileExistsError(f"{path} exists; choose another name, or remove it")


class NewerFormatError(ValueError):
    """A newer version of parenv wrote the file."""


@contextlib.contextmanager
def reading(path: Path, kind: str, hint: str) -> Iterator[None]:
    """Turn any error that a malformed file causes within the block into one `ValueError`, which ends with `hint`."""
    try:
        yield
    except NewerFormatError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(f"{path} is damaged, or is not {kind} ({error!r:.200}); {hint}") from None


def check_version(path: Path, version: int, newest: int) -> None:
    """Raise `NewerFormatError` if a file's `version` is above the `newest` that this code reads."""
    if version > newest:
        raise NewerFormatError(f"{path} has format version {version}, which is newer than this parenv; upgrade it")
