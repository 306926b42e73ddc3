"""A socket that ties a worker's life to its parent's, and carries the worker's stack when it crashes or hangs.

The parent never writes to it, so it becomes readable only when the parent's end closes, however the parent ended.
Linux's parent-death signal would not do: it is sent when the *thread* that started the worker ends.
"""

import contextlib
import faulthandler
import os
import re
import signal
import socket
import sys
import threading
from multiprocessing.connection import wait

import psutil

from parenv.batch.protocol import NO_ENV, Cursor

SHOW_STACK = getattr(signal, "SIGURG", None)
"""Chosen because a process that has no handler for it yet ignores it."""
KERNEL_KILLS = sys.platform == "linux"


def hold(lifeline: socket.socket, cursor: Cursor, kernel_kills: bool) -> None:
    """In the worker: report on the lifeline, and end with all its children when that is cut."""
    if sys.platform != "win32":
        faulthandler.enable(lifeline, all_threads=False)
        signal.signal(signal.SIGURG, lambda *_: os.write(lifeline.fileno(), b"<env %d>" % cursor[0]))
        faulthandler.register(signal.SIGURG, lifeline, all_threads=True, chain=True)
    if sys.platform == "linux" and kernel_kills:
        import fcntl

        # The kernel kills the whole process group, so this works even while an env is stuck holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
        _end_when_cut(lifeline, 0)
    else:
        threading.Thread(target=_end_when_cut, args=(lifeline, None), name="parenv-lifeline", daemon=True).start()


def listen(lifeline: socket.socket, patience: float) -> tuple[int | None, str]:
    """In the parent: the env that the worker says it is in, and the stack that it has written."""
    data = b""
    with contextlib.suppress(OSError):
        while not data.endswith(b">") and wait([lifeline], patience) and (chunk := lifeline.recv(2**16)):
            data += chunk
    stack, *marks = re.split(r"<env (-?\d+)>", data.decode(errors="replace"))
    return int(marks[0]) if marks and int(marks[0]) != NO_ENV else None, stack.split("Extension modules:")[0].strip()


def _end_when_cut(lifeline: socket.socket, patience: float | None) -> None:
    if not wait([lifeline], patience):
        return
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)
