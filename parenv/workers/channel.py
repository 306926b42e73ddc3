"""Messages between the parent and a worker process. An empty message is the usual step, or its usual reply."""

import socket
import struct
from mmap import mmap
from multiprocessing.connection import wait

from parenv.batch.protocol import Cursor
from parenv.workers import semaphore
from parenv.workers.semaphore import Semaphore

CONTROL_REGION = 0
_LENGTH = struct.Struct("q")
_LINE = semaphore.SIZE
_TO_WORKER, _TO_PARENT, _CURSOR, _LINES_PER_WORKER = 0, 2, 4, 5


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
        return self.receive() if wait([self.socket], 0) else None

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


class SemaphoreChannel(SocketChannel):
    """Signals with semaphores, and uses the socket only for a message that is not empty."""

    def __init__(self, sock: socket.socket, control: "ControlBlock", index: int, is_parent: bool, spin: float) -> None:
        super().__init__(sock)
        outward, inward = (_TO_WORKER, _TO_PARENT) if is_parent else (_TO_PARENT, _TO_WORKER)
        self._memory = control.memory
        self._out, self._in = (Semaphore(self._memory, control.offset(index, line), spin) for line in (outward, inward))
        self._out_flag, self._in_flag = control.offset(index, outward + 1), control.offset(index, inward + 1)
        self._bell = None if is_parent else control.bell
        if is_parent:
            self._out.initialise()
            self._in.initialise()

    @property
    def contended(self) -> bool:
        return self._in.contended

    def send(self, payload: bytes) -> None:
        self._memory[self._out_flag] = bool(payload)
        # The signal goes first, since a payload that is larger than the socket's buffer needs a reader.
        self._out.release()
        if self._bell is not None:
            self._bell.release()
        if payload:
            super().send(payload)

    def receive(self) -> bytes | bytearray:
        while not self._in.acquire(60):
            pass
        return super().receive() if self._memory[self._in_flag] else b""

    def poll(self) -> bytes | bytearray | None:
        if self._in.try_fails():
            return None
        return super().receive() if self._memory[self._in_flag] else b""

    def close(self) -> None:
        super().close()
        self._memory[self._out_flag] = True  # sends the other side to the socket, where it finds the end
        self._out.release()


class ControlBlock:
    """Shared memory for the signals: a bell that any worker rings, and each worker's semaphores, flags and cursor."""

    def __init__(self, memory: mmap, spin: float) -> None:
        self.memory = memory
        self.bell = Semaphore(memory, 0, spin)

    @classmethod
    def nbytes(cls, num_workers: int) -> int:
        return cls.offset(num_workers, 0)

    @staticmethod
    def offset(index: int, line: int) -> int:
        return _LINE * (1 + index * _LINES_PER_WORKER + line)

    def cursor(self, index: int) -> Cursor:
        start = self.offset(index, _CURSOR)
        return memoryview(self.memory)[start : start + 8].cast("q")
