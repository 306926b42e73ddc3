"""POSIX semaphores that live in shared memory.

Unlike `multiprocessing`'s they have no name to leak, need no tracker process, and can go to a worker at any time.
An uncontended one costs no system call, and orders the memory accesses around it.
Import this module only where `SYSTEM.has_semaphores`.
"""

import ctypes
import os
import time
from collections.abc import Callable
from functools import partial
from mmap import mmap

SIZE = 64
"""Bytes to reserve: a cache line, which is more than any `sem_t`."""

_blocking, _quick = ctypes.CDLL(None), ctypes.PyDLL(None)  # the first releases the GIL, and the second keeps it

LONG_YIELD = 1e-3
"""Seconds. A yield that took longer gave a whole time slice to some other task."""
CONTENDED = 3.0
"""Long yields in about the last ten waits."""
BACK_OFF_SECONDS = 0.2


class _Timespec(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_long), ("nanoseconds", ctypes.c_long))


class Semaphore:
    def __init__(self, memory: mmap, offset: int, spin: float = 0.0) -> None:
        self._pointer = ctypes.byref(ctypes.c_char.from_buffer(memory, offset))
        self._spin, self._spin_after, self._contention = spin, 0.0, 0.0
        # Bound here, and not as methods, to save a Python frame on every signal.
        self.release: Callable[[], int] = partial(_quick.sem_post, self._pointer)
        self.try_fails: Callable[[], int] = partial(_quick.sem_trywait, self._pointer)
        """Acquire it without waiting. The result is true if that could not be done."""

    def initialise(self) -> None:
        """Set it to zero, while nobody else is using it."""
        _quick.sem_init(self._pointer, 1, 0)

    @property
    def contended(self) -> bool:
        """Whether other programs have lately been seen to want the cores."""
        return self._contention > CONTENDED

    def acquire(self, seconds: float) -> bool:
        """Spin briefly, since waking a sleeping core can take longer than a step, and then block.

        Gives up after `seconds`, or on a signal.
        """
        now = time.perf_counter()
        if self._spin and now >= self._spin_after:
            deadline = now + self._spin
            self._contention *= 0.9
            while now < deadline:
                if not self.try_fails():
                    return True
                # The parent has no core of its own, so whoever spins may be in the way of the one it waits for.
                os.sched_yield()
                before, now = now, time.perf_counter()
                if now - before > LONG_YIELD:
                    self._note_long_yield(now)
        until = _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 10**9))
        return not _blocking.sem_timedwait(self._pointer, ctypes.byref(until))

    def _note_long_yield(self, now: float) -> None:
        """One is a hiccup. A run of them means that the cores are contended, and then it is better to sleep.

        A sleeper runs as soon as it is woken, whereas one who has yielded waits for its turn.
        """
        self._contention += 1
        if self.contended:
            self._spin_after = now + BACK_OFF_SECONDS
