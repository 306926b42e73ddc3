"""Reports errors and warnings in one line each, for commands and scripts."""

import contextlib
import errno
import sys
import warnings
from collections.abc import Iterator

from gymnasium.error import Error as GymnasiumError

from parenv.errors import WorkerError
from parenv.limits import process_memory_limits

_ALLOCATION_FAILURES = ("tried to allocate", "failed to map segment", "can't start new thread")
"""How torch, the dynamic loader and `threading` report that they were refused memory."""


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """End a script with one line, and no traceback, for a mistake in its arguments or for Ctrl-C."""
    previous = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError, GymnasiumError, WorkerError) as error:
        message = f"error: {str(error) or type(error).__name__}"
        sys.exit("\n".join([message, *getattr(error, "__notes__", ()), *_limit_hint(error)]))
    except (RuntimeError, SystemError) as error:
        hint = _limit_hint(error)
        if "tried to allocate" in str(error).lower():  # These are torch's words, on any device.
            message = f"error: out of memory; use a smaller network, batch or number of envs. {error}"
            sys.exit("\n".join([message, *hint]))
        if not hint:
            raise
        sys.exit("\n".join([f"error: {error}", *hint]))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        warnings.formatwarning = previous


def _limit_hint(error: Exception) -> list[str]:
    """Return a sentence that names the `ulimit` behind a failed allocation, if there is one and the error omits it."""
    text = f"{error} {error.__context__}".lower()  # llvmlite, for one, hides the loader's words behind its own.
    refused = (
        isinstance(error, MemoryError | SystemError)  # C code that ignores a failed allocation raises the second.
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(words in text for words in _ALLOCATION_FAILURES)
    )
    if not refused or "ulimit" in text or not (limits := process_memory_limits()):
        return []
    return [f"This process runs under {min(limits).name}; raise that limit."]
