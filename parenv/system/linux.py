"""Implements `System` for Linux."""

import ctypes
import fcntl
import os
import signal
import socket
import sys

from parenv.system.posix import Posix

assert sys.platform == "linux"

_MFD_CLOEXEC = 1
_libc = ctypes.PyDLL(None)  # Its calls keep the GIL, which makes them faster.


class Linux(Posix):
    """Linux adds semaphores, core affinity, files in memory and a kill signal from the kernel to what POSIX has."""

    has_semaphores = True

    def affinity(self, pid: int) -> set[int]:
        return os.sched_getaffinity(pid)

    def assignable_cores(self) -> list[int]:
        return sorted(os.sched_getaffinity(0))

    def current_core(self) -> int:
        return _libc.sched_getcpu()

    def move_to_core(self, core: int) -> None:
        if _libc.sched_getcpu() != core and core in (allowed := os.sched_getaffinity(0)):
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)

    def describe_shared_memory(self) -> str:
        if (descriptor := _memory_file()) is None:
            return super().describe_shared_memory()
        os.close(descriptor)
        return "anonymous, so limited by free memory and not by /dev/shm"

    def kill_group_on_close(self, sock: socket.socket) -> None:
        fcntl.fcntl(sock, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(sock, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(sock, fcntl.F_SETFL, fcntl.fcntl(sock, fcntl.F_GETFL) | os.O_ASYNC)

    def _anonymous_file(self) -> int:
        descriptor = _memory_file()
        return super()._anonymous_file() if descriptor is None else descriptor


def _memory_file() -> int | None:
    """Return the descriptor of a new file in memory, or None if the C library is too old or the kernel refuses.

    This calls the C library, because a Python that was built against an old one, as conda's is, has no
    `os.memfd_create` even where it runs on a new one.
    """
    descriptor = _libc.memfd_create(b"parenv", _MFD_CLOEXEC) if hasattr(_libc, "memfd_create") else -1
    return None if descriptor < 0 else descriptor
