"""Starts the Python process of a worker."""

import multiprocessing
import os
import socket
import subprocess
import sys
from typing import Any, NamedTuple

from parenv.system import SYSTEM
from parenv.workers.process import child
from parenv.workers.worker_setup import thread_variables

_BOOT_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; from parenv.workers.process.child import SYSTEM, main; "
    "main(*SYSTEM.inherited_sockets())"
)


class Launch(NamedTuple):
    """A launch holds the caller's state when the vector env was made, so that a replacement starts as the first did."""

    context: str | None
    """A `multiprocessing` start method, or None for a fresh interpreter."""
    path: list[str]
    environ: dict[str, str]
    authkey: bytes

    @classmethod
    def capture(cls, context: str | None) -> "Launch":
        """Read the state from this process."""
        try:
            path = [os.path.abspath(entry) for entry in sys.path]
        except FileNotFoundError:  # The working folder has been deleted.
            path = list(map(str, sys.path))
        return cls(context, path, os.environ | thread_variables(), bytes(multiprocessing.current_process().authkey))

    def start(self, sockets: tuple[socket.socket, ...]) -> Any:
        """Start a worker with its ends of the sockets, and return its `Popen` or its `multiprocessing.Process`."""
        if self.context is None:
            # Unlike a fork, it inherits no threads or CUDA state. Unlike a spawn, it runs no user script.
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            return SYSTEM.start_python([*flags, "-c", _BOOT_CODE, *self.path], self.environ, sockets)
        method: Any = multiprocessing.get_context(self.context)
        process = method.Process(target=child.main, args=sockets, name="parenv-worker", daemon=True)
        process.start()
        # `multiprocessing` ends the children that it lists when Python exits, even in a fork of this process.
        multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]
        return process
