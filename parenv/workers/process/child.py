"""Runs inside a worker process, from its first message until it has closed its envs.

Besides its channel, a worker has a *lifeline*: a socket that the parent never writes to. It becomes readable only when
the parent's end closes, however the parent ended. Linux's parent-death signal would not do, because it is sent when the
*thread* that started the worker ends.
"""

import contextlib
import errno
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from parenv.batch.protocol import new_cursor
from parenv.system import SYSTEM
from parenv.system.base import MemoryHandle
from parenv.workers import stacks
from parenv.workers.memory import map_memory
from parenv.workers.process.channel import SocketChannel, control_offset, shared_cursor, wait_readable
from parenv.workers.protocol import CONTROL_REGION
from parenv.workers.runner import Runner, ShutdownInterrupt
from parenv.workers.worker_setup import WorkerSetup

DESCRIPTORS_CLOSED = 86
"""A worker exits with this code when it finds that an env has closed its sockets."""


class StartMessage(NamedTuple):
    """This is a worker's first message. The descriptors of the stack file and the shared memory, if any, precede it."""

    worker_index: int
    num_workers: int
    regions: Sequence[MemoryHandle]
    use_semaphores: bool
    spin: float
    core: int | None
    """The core that the worker moves back to before each command, if it has one to itself."""
    authkey: bytes
    """The parent's `multiprocessing` key, which the proxies of a `Manager` need."""
    setup: WorkerSetup


def main(sock: socket.socket, lifeline: socket.socket) -> None:
    """Serve the parent's commands until it closes `sock`. This is the entry point of a worker process."""
    _detach(sock, lifeline)
    channel = SocketChannel(sock)
    try:
        descriptors = SYSTEM.receive_descriptors(sock)
        start: StartMessage = pickle.loads(channel.receive())
    except (EOFError, OSError):
        return
    regions = descriptors[1:] or start.regions
    cursor = new_cursor()
    if regions:
        control = map_memory(control_offset(start.num_workers), regions[CONTROL_REGION])
        cursor = shared_cursor(control, start.worker_index)
        if start.use_semaphores:
            from parenv.workers.process.semaphore import Semaphore, SemaphoreChannel, Spinner

            channel = SemaphoreChannel(
                sock, control, start.worker_index, Spinner(control, start.spin), Semaphore(control, 0)
            )
    if descriptors:
        stacks.report_to(descriptors[0], cursor)
    # The kernel's signal works even while an env is stuck holding the GIL, which a thread does not. But the thread's
    # wait keeps the lifeline open in the kernel, even if an env closes every descriptor.
    SYSTEM.kill_group_on_close(lifeline)
    threading.Thread(target=_exit_with_parent, args=(lifeline,), name="parenv-lifeline", daemon=True).start()
    multiprocessing.current_process().authkey = start.authkey
    start.setup.apply()
    runner = Runner(cursor, lambda region, nbytes: map_memory(nbytes, regions[region]))
    try:
        _serve(channel, runner, start.core)
    finally:
        lifeline.detach()  # It must stay open for as long as the process lives.


def _detach(*sockets: socket.socket) -> None:
    """Leave Ctrl-C to the parent, and let envs have children that end with the worker and hold none of its sockets."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Children would inherit SIG_IGN.
    multiprocessing.current_process().daemon = False
    for sock in sockets:
        sock.setblocking(True)
        sock.set_inheritable(False)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=sock.close)
    SYSTEM.lead_process_group()


def _exit_with_parent(lifeline: socket.socket) -> None:
    """End this process and all its children when the parent's end of the lifeline closes."""
    with contextlib.suppress(OSError):
        wait_readable([lifeline], None)  # Linux sends no signal for a socket on which a `recv` is waiting.
    try:
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(1)


def _serve(channel: SocketChannel, runner: Runner, core: int | None) -> None:
    signals_to_ignore = 0

    def interrupt(*_: object) -> None:
        nonlocal signals_to_ignore
        signals_to_ignore -= 1
        if signals_to_ignore < 0:
            raise ShutdownInterrupt

    if SYSTEM.interrupt_signal is not None:
        signal.signal(SYSTEM.interrupt_signal, interrupt)
    try:
        while True:
            payload = channel.receive()
            if core is not None and not channel.is_contended():
                SYSTEM.move_to_core(core)
            channel.send(runner.execute_encoded(payload))
    except (ShutdownInterrupt, EOFError, OSError) as error:
        if getattr(error, "errno", None) in (errno.EBADF, errno.ENOTSOCK):
            os._exit(DESCRIPTORS_CLOSED)
    signals_to_ignore += 1  # The first signal is for a stuck command, and only the second is for a stuck `close`.
    try:
        runner.close()
    finally:
        signals_to_ignore = sys.maxsize
        for stream in (sys.stdout, sys.stderr):  # The process may be killed while Python shuts down.
            with contextlib.suppress(Exception):
                stream.flush()
