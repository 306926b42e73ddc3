"""Words what goes wrong with the agents' files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError


def check_unused(path: Path) -> None:
    if path.exists():
        raise FileExistsError(f"{path} exists; choose another name, or remove it")


class NewerFormatError(ValueError):
    pass


@contextlib.contextmanager
def reading(path: Path, kind: str, hint: str) -> Iterator[None]:
    """Gives one message for whatever a malformed file leads to."""
    try:
        yield
    except NewerFormatError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(f"{path} is damaged, or is not {kind} ({error!r:.200}); {hint}") from None


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(f"{path} has format version {version}, which is newer than this parenv; upgrade it")
