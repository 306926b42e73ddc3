"""How a command or a script reports errors and warnings."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from gymnasium.error import Error as GymnasiumError

from parenv.errors import WorkerError


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """End a script with one line, and no traceback, for a mistake in its arguments or for Ctrl-C."""
    usual, warnings.formatwarning = warnings.formatwarning, _one_line
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError, GymnasiumError, WorkerError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    except RuntimeError as error:
        if "tried to allocate" not in str(error).lower():  # as torch words it, for any device
            raise
        sys.exit(f"error: out of memory; use a smaller network, batch or number of envs. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        warnings.formatwarning = usual


def _one_line(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    return f"warning: {message}\n"
