"""Reading single keys from the terminal while the panel is shown."""

import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator

POLL_SECONDS = 0.05


@contextlib.contextmanager
def reading_keys(on_key: Callable[[str], object]) -> Iterator[bool]:
    """Call `on_key` from another thread with each key, which is not echoed. Yield whether there is a keyboard."""
    with _terminal() as read:
        if read is None:
            yield False
            return
        finished = threading.Event()

        def listen() -> None:
            with contextlib.suppress(OSError, EOFError):  # The terminal has gone.
                while not finished.is_set():
                    if len(key := read()) == 1:  # An arrow key, or pasted text, comes as several characters.
                        on_key(key.lower())

        thread = threading.Thread(target=listen, name="parenv keys", daemon=True)
        thread.start()
        try:
            yield True
        finally:
            finished.set()
            thread.join()


if sys.platform == "win32":

    @contextlib.contextmanager
    def _terminal() -> Iterator[Callable[[], str] | None]:
        import msvcrt

        def read() -> str:
            time.sleep(POLL_SECONDS)
            return "".join(iter(lambda: msvcrt.getwch() if msvcrt.kbhit() else "", ""))

        yield read if sys.stdin and sys.stdin.isatty() else None

else:

    @contextlib.contextmanager
    def _terminal() -> Iterator[Callable[[], str] | None]:
        """Yield a function that waits briefly for keys, or None if standard input is not this job's terminal."""
        import termios
        import tty

        def is_foreground() -> bool:  # A background job that touches the terminal is suspended.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
            return False

        def read() -> str:
            if not is_foreground():
                time.sleep(POLL_SECONDS)
                return ""
            if termios.tcgetattr(descriptor)[tty.LFLAG] & termios.ECHO:  # The shell resets this after Ctrl-Z.
                tty.setcbreak(descriptor)
            if not select.select([descriptor], [], [], POLL_SECONDS)[0] or not is_foreground():
                return ""
            if not (pressed := os.read(descriptor, 1024)):
                raise EOFError
            return pressed.decode(errors="replace")

        if not is_foreground():
            yield None
            return
        earlier = termios.tcgetattr(descriptor := sys.stdin.fileno())
        tty.setcbreak(descriptor)
        try:
            yield read
        finally:
            if is_foreground():
                termios.tcsetattr(descriptor, termios.TCSAFLUSH, earlier)
