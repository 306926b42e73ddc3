"""Messages between the parent and a worker process. An empty message is the usual step, or its usual reply."""

import selectors
import socket
import struct
from collections.abc import Sequence
from mmap import mmap

from parenv.batch.protocol import Cursor

CONTROL_REGION = 0
TO_WORKER, TO_PARENT, _CURSOR, _LINES_PER_WORKER = 0, 2, 4, 5
MAX_SELECTED = 512
"""The most sockets that `select` takes on Windows."""
_LINE = 64
"""Bytes in a cache line. Each semaphore, flag and cursor has one to itself."""
_LENGTH = struct.Struct("q")
# Unlike epoll and kqueue these need no descriptor, and unlike `multiprocessing.connection.wait` they take more than 63
# sockets on Windows.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def wait_readable(sockets: Sequence[socket.socket], seconds: float | None) -> bool:
    """Whether any of at most `MAX_SELECTED` sockets has data, or has been closed, within `seconds`."""
    with _Selector() as selector:
        for sock in sockets:
            selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(seconds))


class SocketChannel:
    """The portable channel: every message, even an empty one, goes through a socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    @property
    def contended(self) -> bool:
        """Whether other programs may want the cores. Only one who spins can tell."""
        return True

    def send(self, payload: bytes) -> None:
        self.socket.sendall(_LENGTH.pack(len(payload)) + payload)

    def receive(self) -> bytes | bytearray:
        """Block for a message. Raises `EOFError` if the other side has closed."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(length)

    def poll(self) -> bytes | bytearray | None:
        return self.receive() if wait_readable([self.socket], 0) else None

    def close(self) -> None:
        self.socket.close()

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            count = self.socket.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data


class SocketSignals:
    """The parent's side of the portable signalling: it makes each worker's channel, and waits for replies."""

    def parent_channel(self, sock: socket.socket, index: int) -> SocketChannel:
        return SocketChannel(sock)

    def wait(self, sockets: Sequence[socket.socket], seconds: float) -> None:
        """Return when a worker may have replied, or after `seconds`."""
        if len(sockets) > MAX_SELECTED:
            seconds = min(seconds, 1e-3)  # the caller polls the sockets that are left out
        wait_readable(sockets[:MAX_SELECTED], seconds)

    def doze(self, count: int, seconds: float) -> None:
        """Wait for about `count` replies, if there is a cheaper way than `wait`. Sockets have none."""


class ControlBlock:
    """Shared memory for the signals: a bell that any worker rings, and each worker's semaphores, flags and cursor."""

    def __init__(self, memory: mmap) -> None:
        self.memory = memory

    @classmethod
    def nbytes(cls, num_workers: int) -> int:
        return cls.offset(num_workers, 0)

    @staticmethod
    def offset(index: int, line: int) -> int:
        return _LINE * (1 + index * _LINES_PER_WORKER + line)

    def cursor(self, index: int) -> Cursor:
        start = self.offset(index, _CURSOR)
        return memoryview(self.memory)[start : start + 8].cast("q")
