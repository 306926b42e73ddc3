"""POSIX semaphores that live in shared memory.

Unlike `multiprocessing`'s they have no name to leak, need no tracker process, and can go to a worker at any time.
An uncontended one costs no system call, and orders the memory accesses around it.
"""

import ctypes
import os
import sys
import time
from mmap import mmap

SIZE = 64
"""Bytes to reserve: a cache line, which is more than any `sem_t`."""
SUPPORTED = sys.platform == "linux"

if SUPPORTED:
    _blocking, _quick = ctypes.CDLL(None), ctypes.PyDLL(None)  # the first releases the GIL, and the second keeps it

LONG_YIELD = 1e-3
"""Seconds. A yield that took longer gave a whole time slice to some other task."""
BACK_OFF = 20


class _Timespec(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_long), ("nanoseconds", ctypes.c_long))


class Semaphore:
    def __init__(self, memory: mmap, offset: int, spin: float = 0.0) -> None:
        self._pointer = ctypes.byref(ctypes.c_char.from_buffer(memory, offset))
        self._spin, self._spin_after = spin, 0.0

    def initialise(self) -> None:
        """Set it to zero, while nobody else is using it."""
        _quick.sem_init(self._pointer, 1, 0)

    def release(self) -> None:
        _quick.sem_post(self._pointer)

    def try_acquire(self) -> bool:
        return not _quick.sem_trywait(self._pointer)

    def acquire(self, seconds: float) -> bool:
        """Spin briefly, since waking a sleeping core can take longer than a step, and then block.

        Gives up after `seconds`, or on a signal.
        """
        now = time.perf_counter()
        if self._spin and now >= self._spin_after:
            deadline = now + self._spin
            while now < deadline:
                if not _quick.sem_trywait(self._pointer):
                    return True
                # The parent has no core of its own, so whoever spins may be in the way of the one it waits for.
                os.sched_yield()
                before, now = now, time.perf_counter()
                if now - before > LONG_YIELD:
                    # The cores are contended. A sleeper is run as soon as it is woken, but a yielder waits its turn.
                    self._spin_after = now + BACK_OFF * min(now - before, 0.01)
        until = _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 10**9))
        return not _blocking.sem_timedwait(self._pointer, ctypes.byref(until))
