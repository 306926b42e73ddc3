"""Signals between processes through POSIX semaphores in shared memory. Import it only if `SYSTEM.has_semaphores`.

Unlike those of `multiprocessing`, these semaphores have no name to leak, need no tracker process, and can be given to a
worker at any time. An uncontended one costs no system call, and orders the memory accesses around it.
"""

import ctypes
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from mmap import mmap

from parenv.workers.process.channel import TO_PARENT, TO_WORKER, SocketChannel, control_offset

LONG_YIELD_SECONDS = 1e-3
"""A yield that takes longer than this has given a whole time slice to another task."""
MAX_LONG_YIELDS = 3.0
"""The cores count as contended after more long yields than this in about the last ten waits."""
BACK_OFF_SECONDS = 0.2
"""The time for which a process stops spinning once the cores are contended."""

_libc = ctypes.PyDLL(None)
_libc_without_gil = ctypes.CDLL(None)
_Timespec = ctypes.c_long * 2


class Semaphore:
    """This semaphore occupies the cache line at `offset` in `memory`. It spins for `spin` seconds before it blocks."""

    def __init__(self, memory: mmap, offset: int, spin: float = 0.0) -> None:
        self._pointer = ctypes.byref(ctypes.c_char.from_buffer(memory, offset))
        self._spin = spin
        self._spin_after = 0.0
        self.long_yields = 0.0
        """A decaying count of the recent yields that took longer than `LONG_YIELD_SECONDS`."""
        # These are the C functions themselves, because a method would add a Python frame to every signal.
        self.release: Callable[[], int] = partial(_libc.sem_post, self._pointer)
        self.try_wait: Callable[[], int] = partial(_libc.sem_trywait, self._pointer)
        """Acquires the semaphore without blocking. As in C, it returns 0 on success."""

    def initialize(self) -> None:
        """Set the count to zero. No other process may be using the semaphore."""
        _libc.sem_init(self._pointer, 1, 0)

    def acquire(self, seconds: float) -> bool:
        """Acquire the semaphore and return True, or return False after `seconds` or on a signal.

        It spins first, since waking a sleeping core can take longer than a step.
        """
        now = time.perf_counter()
        if self._spin and now >= self._spin_after:
            deadline = now + self._spin
            self.long_yields *= 0.9
            while now < deadline:
                if not self.try_wait():
                    return True
                # The parent has no core of its own, so a spinning process may hold up the one that it waits for.
                os.sched_yield()
                before, now = now, time.perf_counter()
                if now - before > LONG_YIELD_SECONDS:
                    self.long_yields += 1
                    # On contended cores it is better to sleep: a sleeping process runs as soon as it is woken,
                    # whereas one that has yielded waits for its turn.
                    if self.long_yields > MAX_LONG_YIELDS:
                        self._spin_after = now + BACK_OFF_SECONDS
        until = _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 10**9))
        return not _libc_without_gil.sem_timedwait(self._pointer, ctypes.byref(until))


class SemaphoreChannel(SocketChannel):
    """This channel signals with semaphores, and uses the socket only for messages that are not empty.

    The worker's end is given `ready`, the semaphore on which the parent waits for any worker. The parent's end is not.
    """

    def __init__(self, sock: socket.socket, control: mmap, index: int, ready: Semaphore | None, spin: float) -> None:
        super().__init__(sock)
        lines = (TO_WORKER, TO_PARENT) if ready is None else (TO_PARENT, TO_WORKER)
        self._control = control
        self._ready = ready
        self._out, self._in = (Semaphore(control, control_offset(index, line), spin) for line in lines)
        self._out_flag, self._in_flag = (control_offset(index, line + 1) for line in lines)
        """The offsets of the flags that say whether a message follows on the socket."""
        if ready is None:
            self._out.initialize()
            self._in.initialize()

    def is_contended(self) -> bool:
        return self._in.long_yields > MAX_LONG_YIELDS

    def send(self, payload: bytes) -> None:
        self._control[self._out_flag] = bool(payload)
        # The signal goes first, since a payload that is larger than the socket's buffer needs a reader.
        self._out.release()
        if self._ready is not None:
            self._ready.release()
        if payload:
            super().send(payload)

    def receive(self) -> bytes | bytearray:
        while not self._in.acquire(60):
            pass
        return super().receive() if self._control[self._in_flag] else b""

    def poll(self) -> bytes | bytearray | None:
        if self._in.try_wait():
            return None
        return super().receive() if self._control[self._in_flag] else b""

    def close(self) -> None:
        super().close()
        self._control[self._out_flag] = True  # The other side then reads the socket, and finds that it is closed.
        self._out.release()
