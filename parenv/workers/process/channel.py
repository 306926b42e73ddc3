"""Carries messages between the parent and a worker process through a socket, and lays out their control block.

The control block is shared memory. Its first cache line holds the semaphore that any worker releases when it replies.
Each worker then has three lines: a semaphore with its flag for each direction, and its cursor.
"""

import contextlib
import selectors
import socket
import struct
from collections.abc import Callable, Sequence
from mmap import mmap

from parenv.batch.protocol import Cursor
from parenv.batch.rows import CACHE_LINE

TO_WORKER, TO_PARENT, _CURSOR, _LINES_PER_WORKER = range(4)
MAX_SELECTED = 512
"""The largest number of sockets that `select` takes on Windows."""
ATTEMPTS = 10
"""A transfer fails when the socket times out this many times in a row. A suspension of the job costs it only one."""
_LENGTH = struct.Struct("q")
# Unlike epoll and kqueue these need no descriptor, and unlike `multiprocessing.connection.wait` they take more than 63
# sockets on Windows.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SocketChannel:
    """This channel works on every system. It sends each message, even an empty one, through a socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    def is_contended(self) -> bool:
        """Return whether other programs may want the cores. Only a channel that spins can rule that out."""
        return True

    def send(self, payload: bytes) -> None:
        """Send a message."""
        rest = memoryview(_LENGTH.pack(len(payload)) + payload)
        while rest:
            rest = rest[_patiently(self.socket.send, rest) :]

    def receive(self) -> bytes | bytearray:
        """Block until a message arrives, and return it. Raise `EOFError` if the other side has closed."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(length)

    def poll(self) -> bytes | bytearray | None:
        """Return a message if one has arrived."""
        return self.receive() if wait_readable([self.socket], 0) else None

    def close(self) -> None:
        """Close this end, which makes the other end's `receive` raise `EOFError`."""
        self.socket.close()

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            count = _patiently(self.socket.recv_into, rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data


def _patiently(transfer: Callable[[memoryview], int], data: memoryview) -> int:
    for _ in range(ATTEMPTS - 1):
        with contextlib.suppress(TimeoutError):
            return transfer(data)
    return transfer(data)


def wait_readable(sockets: Sequence[socket.socket], seconds: float | None) -> bool:
    """Return whether any socket has data, or has been closed, within `seconds`.

    Only the first `MAX_SELECTED` are watched. With more, this returns within 1 ms, so the caller can poll the rest.
    """
    if len(sockets) > MAX_SELECTED:
        return wait_readable(sockets[:MAX_SELECTED], 1e-3 if seconds is None else min(seconds, 1e-3))
    with _Selector() as selector:
        for sock in sockets:
            selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(seconds))


def control_offset(index: int, line: int = 0) -> int:
    """Return the offset of one of a worker's lines. `control_offset(num_workers)` is the size of the control block."""
    return CACHE_LINE * (1 + index * _LINES_PER_WORKER + line)


def shared_cursor(control: mmap, index: int) -> Cursor:
    """Return a worker's cursor in the control block."""
    start = control_offset(index, _CURSOR)
    return memoryview(control)[start : start + 8].cast("q")
