"""Reading keys from the terminal while the panel is shown, without waiting for them or echoing them."""

import contextlib
import os
import select
import sys
from collections.abc import Callable, Iterator

if sys.platform == "win32":

    @contextlib.contextmanager
    def keyboard() -> Iterator[Callable[[], str] | None]:
        """Yield a function that returns what has been typed since its last call, or None if there is no keyboard."""
        import msvcrt

        def read() -> str:
            return "".join(iter(lambda: msvcrt.getwch() if msvcrt.kbhit() else "", ""))

        yield read if sys.stdin and sys.stdin.isatty() else None

else:

    @contextlib.contextmanager
    def keyboard() -> Iterator[Callable[[], str] | None]:
        """Yield a function that returns what has been typed since its last call, or None if there is no keyboard."""
        import termios
        import tty

        def read() -> str:
            if not _is_foreground():
                return ""
            if termios.tcgetattr(descriptor)[tty.LFLAG] & termios.ECHO:  # The shell resets this after Ctrl-Z.
                tty.setcbreak(descriptor)
            is_ready = select.select([descriptor], [], [], 0)[0]
            return os.read(descriptor, 4096).decode(errors="replace") if is_ready else ""

        if not _is_foreground():
            yield None
            return
        earlier = termios.tcgetattr(descriptor := sys.stdin.fileno())
        tty.setcbreak(descriptor)
        try:
            yield read
        finally:
            if _is_foreground():
                termios.tcsetattr(descriptor, termios.TCSAFLUSH, earlier)

    def _is_foreground() -> bool:
        """Tell whether standard input is this job's terminal. A background job that touches it would be suspended."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        return False
