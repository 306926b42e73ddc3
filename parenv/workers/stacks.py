"""A worker's Python stack when it crashes or hangs, which it writes to a file that has no name.

A file never blocks its writer, as a pipe that nobody is reading would block a worker on its way to dying.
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
    """In the worker. The stack is written even if native code is stuck, and the env's index if Python can still run."""

    def mark_env(*_: object) -> None:
        with contextlib.suppress(OSError):  # a file-size limit must not raise inside the env
            os.write(descriptor, b"\0env %d\0" % cursor[0])

    assert SYSTEM.show_stack_signal is not None
    faulthandler.enable(descriptor, all_threads=False)
    signal.signal(SYSTEM.show_stack_signal, mark_env)
    faulthandler.register(SYSTEM.show_stack_signal, descriptor, all_threads=True, chain=True)


class StackFile:
    """The parent's side. On Windows, which has neither the signal nor a way to pass the file, it stays empty."""

    def __init__(self, descriptor: int | None = None) -> None:
        """A new one, unless a `descriptor` is given."""
        self.descriptor = SYSTEM.create_stack_file() if descriptor is None else descriptor
        self._offset = 0

    def read(self, patience: float) -> tuple[int | None, str]:
        """The env that the worker says it is in, and its stack, from what it has written since the last reading."""
        if self.descriptor is None:
            return None, ""
        deadline = time.monotonic() + patience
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
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)
