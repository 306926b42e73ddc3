"""Signals between processes through POSIX semaphores in shared memory. Import it only if `SYSTEM.has_semaphores`.

Unlike those of `multiprocessing`, these semaphores have no name to leak, need no tracker process, and can be given to a
worker at any time. An uncontended one costs no system call, and orders the memory accesses around it.
"""

import ctypes
import socket
from collections.abc import Callable
from functools import partial
from mmap import mmap
from os import sched_yield
from time import perf_counter, time_ns

from parenv.workers.process.channel import TO_PARENT, TO_WORKER, SocketChannel, control_offset

FLAG = 48
"""The offset of the flag in a semaphore's cache line. In the first line, it says that the parent awaits any worker."""
ANY_REPLY = FLAG + 1
"""The offset of the byte that a worker then sets when it replies."""
EMPTY, PAYLOAD = 1, 2
LONG_YIELD_SECONDS = 1e-3
"""A yield that takes longer than this has given a whole time slice to another task."""
MAX_LONG_YIELDS = 3.0
"""The cores count as contended after more long yields than this in about the last ten waits."""
BACK_OFF_SECONDS, MAX_BACK_OFF_SECONDS = 0.05, 2.0
"""Spinning stops for this long once the cores are contended, and twice as long each time they still are."""

_libc = ctypes.PyDLL(None)
_libc_without_gil = ctypes.CDLL(None)
_Timespec = ctypes.c_long * 2


class Spinner:
    """A spinner waits for a byte in shared memory without sleeping, as waking can take longer than a step."""

    def __init__(self, memory: mmap, seconds: float) -> None:
        self._memory = memory
        self._seconds = seconds
        self._spin_after = 0.0
        self._back_off = BACK_OFF_SECONDS
        self._long_yields = 0.0
        """A decaying count of the recent yields that took longer than `LONG_YIELD_SECONDS`."""
        self.is_contended = not seconds
        """Whether other tasks may want the cores. Only spinning can rule that out."""

    def wait(self, offset: int) -> bool:
        """Return whether the byte at `offset` has become non-zero. If it has not, the caller must block."""
        memory = self._memory
        now = perf_counter()
        if self.is_contended:
            if not self._seconds or now < self._spin_after:
                return False
            self.is_contended = False
        deadline = now + self._seconds
        self._long_yields *= 0.9
        while not memory[offset]:
            # The parent has no core of its own, so a spinning process may hold up the one that it waits for.
            sched_yield()
            before, now = now, perf_counter()
            if now - before > LONG_YIELD_SECONDS:
                self._long_yields += 1
                # On contended cores it is better to sleep: a sleeping process runs as soon as it is woken, whereas one
                # that has yielded waits for its turn.
                if self._long_yields > MAX_LONG_YIELDS:
                    self._stop_spinning(now)
            if now > deadline:
                return memory[offset] != 0
        return True

    def _stop_spinning(self, now: float) -> None:
        is_again = now < self._spin_after + self._back_off
        self._back_off = min(2 * self._back_off, MAX_BACK_OFF_SECONDS) if is_again else BACK_OFF_SECONDS
        self._spin_after = now + self._back_off
        self.is_contended = True


class Semaphore:
    """This semaphore occupies the start of the cache line at `offset` in `memory`."""

    def __init__(self, memory: mmap, offset: int) -> None:
        self._pointer = ctypes.byref(ctypes.c_char.from_buffer(memory, offset))
        # These are the C functions themselves, because a method would add a Python frame to every signal.
        self.release: Callable[[], int] = partial(_libc.sem_post, self._pointer)
        self.try_wait: Callable[[], int] = partial(_libc.sem_trywait, self._pointer)
        """Acquires the semaphore without blocking. As in C, it returns 0 on success."""

    def initialize(self) -> None:
        """Set the count to zero. No other process may be using the semaphore."""
        _libc.sem_init(self._pointer, 1, 0)

    def acquire(self, seconds: float) -> bool:
        """Block until the semaphore is acquired and return True, or return False after `seconds` or on a signal."""
        until = _Timespec(*divmod(time_ns() + int(seconds * 1e9), 10**9))
        return not _libc_without_gil.sem_timedwait(self._pointer, ctypes.byref(until))


class SemaphoreChannel(SocketChannel):
    """This channel signals with a semaphore in each direction, and sends only non-empty messages by socket.

    Beside each semaphore is a flag that says what is waiting: nothing, `EMPTY` or `PAYLOAD`. Reading it does not
    take the message. The worker's end is given `ready`, which it also releases if the parent awaits any worker.
    """

    def __init__(
        self, sock: socket.socket, control: mmap, index: int, spinner: Spinner, ready: Semaphore | None
    ) -> None:
        super().__init__(sock)
        lines = (TO_WORKER, TO_PARENT) if ready is None else (TO_PARENT, TO_WORKER)
        self._control = control
        self._ready = ready
        self.spinner = spinner
        self.outgoing, self.incoming = (Semaphore(control, control_offset(index, line)) for line in lines)
        self.out_flag, self.in_flag = (control_offset(index, line) + FLAG for line in lines)
        if ready is None:
            self.outgoing.initialize()
            self.incoming.initialize()
            control[self.out_flag] = control[self.in_flag] = 0

    def is_contended(self) -> bool:
        return self.spinner.is_contended

    def send(self, payload: bytes) -> None:
        control = self._control
        control[self.out_flag] = PAYLOAD if payload else EMPTY
        # The signal goes first, since a payload that is larger than the socket's buffer needs a reader.
        self.outgoing.release()
        if control[FLAG] and self._ready is not None:
            control[ANY_REPLY] = 1
            self._ready.release()
        if payload:
            super().send(payload)

    def receive(self) -> bytes | bytearray:
        if not self.spinner.wait(self.in_flag) or self.incoming.try_wait():
            while not self.incoming.acquire(60):
                pass
        flag, self._control[self.in_flag] = self._control[self.in_flag], 0
        return b"" if flag == EMPTY else super().receive()

    def poll(self) -> bytes | bytearray | None:
        if self.incoming.try_wait():
            return None
        flag, self._control[self.in_flag] = self._control[self.in_flag], 0
        return b"" if flag == EMPTY else super().receive()

    def wait(self, seconds: float) -> bool:
        """Wait for a message without taking it, and return whether one has come."""
        if self._control[self.in_flag] or self.spinner.wait(self.in_flag):
            return True
        return self.incoming.acquire(seconds) and not self.incoming.release()

    def close(self) -> None:
        super().close()
        self._control[self.out_flag] = PAYLOAD  # The other side then reads the socket, and finds that it is closed.
        self.outgoing.release()
