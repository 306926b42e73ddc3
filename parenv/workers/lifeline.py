"""A socket that ties a worker's life to its parent's.

The parent never writes to it, so it becomes readable only when the parent's end closes, however the parent ended.
Linux's parent-death signal would not do: it is sent when the *thread* that started the worker ends.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from multiprocessing.connection import wait

import psutil

KERNEL_KILLS = sys.platform == "linux"


def hold(lifeline: socket.socket, kernel_kills: bool) -> None:
    """In the worker: end, with all its children, when the lifeline is cut."""
    if sys.platform == "linux" and kernel_kills:
        import fcntl

        # The kernel kills the whole process group, so this works even while an env is stuck holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
        _end_when_cut(lifeline, 0)
    else:
        threading.Thread(target=_end_when_cut, args=(lifeline, None), name="parenv-lifeline", daemon=True).start()


def _end_when_cut(lifeline: socket.socket, patience: float | None) -> None:
    if not wait([lifeline], patience):
        return
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)
