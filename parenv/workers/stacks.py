"""Captures a worker's Python stack when it crashes or hangs. The worker writes it to a file that has no name.

Unlike a pipe that nobody is reading, a file never blocks a dying worker.
"""

import contextlib
import faulthandler
import os
import re
import signal
import time

from parenv.batch.protocol import NO_ENV, Cursor
from parenv.system import SYSTEM

_ENV_MARK = re.compile(r"\0env (-?\d+)\0")


def report_to(descriptor: int, cursor: Cursor) -> None:
    """Make this worker write its stack on a crash or a signal, and the env's index too if Python can still run."""

    def mark_env(*_: object) -> None:
        with contextlib.suppress(OSError):  # A file-size limit must not raise an error inside the env.
            os.write(descriptor, b"\0env %d\0" % cursor[0])

    assert SYSTEM.show_stack_signal is not None
    faulthandler.enable(descriptor, all_threads=False)
    signal.signal(SYSTEM.show_stack_signal, mark_env)
    faulthandler.register(SYSTEM.show_stack_signal, descriptor, all_threads=True, chain=True)


class StackFile:
    """`StackFile` is the reader's end of a stack file. It is a new file, unless a `descriptor` is given.

    It stays empty on Windows, which has neither the signal nor a way to pass the file.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = SYSTEM.create_stack_file() if descriptor is None else descriptor
        self._offset = 0

    def read(self, seconds: float) -> tuple[int | None, str]:
        """Return the env index and the stack that were written since the last call. Wait `seconds` for the index."""
        if self.descriptor is None:
            return None, ""
        deadline = time.monotonic() + seconds
        while True:
            data = os.pread(self.descriptor, 2**16, self._offset)
            stack, *marks = _ENV_MARK.split(data.decode(errors="replace"))
            if marks or time.monotonic() >= deadline:
                break
            time.sleep(0.01)
        self._offset += len(data)
        env = int(marks[0]) if marks else NO_ENV
        return None if env == NO_ENV else env, stack.split("Extension modules:")[0].strip()

    def close(self) -> None:
        """Close the file. Calling this again does nothing."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)
