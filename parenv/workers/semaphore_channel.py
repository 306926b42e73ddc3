"""Signals between the parent and its workers through semaphores, on systems that have them in shared memory."""

import socket
from collections.abc import Sequence

from parenv.workers.channel import TO_PARENT, TO_WORKER, ControlBlock, SocketChannel, SocketSignals
from parenv.workers.semaphore import Semaphore


class SemaphoreChannel(SocketChannel):
    """Signals with semaphores, and uses the socket only for a message that is not empty.

    A worker's end has the `bell`, which it rings with every message. The parent's end has none.
    """

    def __init__(
        self, sock: socket.socket, control: ControlBlock, index: int, bell: Semaphore | None, spin: float
    ) -> None:
        super().__init__(sock)
        outward, inward = (TO_WORKER, TO_PARENT) if bell is None else (TO_PARENT, TO_WORKER)
        self._memory = control.memory
        self._out, self._in = (Semaphore(self._memory, control.offset(index, line), spin) for line in (outward, inward))
        self._out_flag, self._in_flag = control.offset(index, outward + 1), control.offset(index, inward + 1)
        self._bell = bell
        if bell is None:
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


class SemaphoreSignals(SocketSignals):
    """Makes `SemaphoreChannel`s, and waits on one semaphore, the bell, that every worker releases when it replies."""

    def __init__(self, control: ControlBlock, spin: float) -> None:
        self._control = control
        self._bell = Semaphore(control.memory, 0, spin)
        self._bell.initialise()

    def parent_channel(self, sock: socket.socket, index: int) -> SocketChannel:
        return SemaphoreChannel(sock, self._control, index, bell=None, spin=0.0)

    def wait(self, sockets: Sequence[socket.socket], seconds: float) -> None:
        if self._bell.acquire(seconds):
            while not self._bell.try_fails():
                pass

    def doze(self, count: int, seconds: float) -> None:
        while count and self._bell.acquire(seconds):
            count -= 1


def worker_channel(sock: socket.socket, control: ControlBlock, index: int, spin: float) -> SocketChannel:
    """The worker's end of the channel that `SemaphoreSignals.parent_channel` has made."""
    return SemaphoreChannel(sock, control, index, Semaphore(control.memory, 0), spin)
