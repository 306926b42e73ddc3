"""A socket that ties a worker's life to its parent's.

The parent never writes to it, so it becomes readable only when the parent's end closes, however the parent ended.
Linux's parent-death signal would not do: it is sent when the *thread* that started the worker ends.
"""

import contextlib
import os
import socket
import threading

import psutil

from parenv.system import SYSTEM
from parenv.workers.channel import wait_readable


def hold(lifeline: socket.socket) -> None:
    """In the worker: end, with all its children, when the lifeline is cut."""
    # The kernel's signal works even while an env is stuck holding the GIL, which a thread does not.
    if SYSTEM.kill_group_on_close(lifeline):
        _end_when_cut(lifeline, 0)
    else:
        threading.Thread(target=_end_when_cut, args=(lifeline, None), name="parenv-lifeline", daemon=True).start()


def _end_when_cut(lifeline: socket.socket, patience: float | None) -> None:
    if not wait_readable([lifeline], patience):
        return
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)
