"""A worker process's life, from its first message to closing its envs."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from parenv.batch.protocol import new_cursor
from parenv.system import SYSTEM, MemoryHandle
from parenv.workers import lifeline as lifelines
from parenv.workers import stacks
from parenv.workers.channel import CONTROL_REGION, ControlBlock, SocketChannel
from parenv.workers.heritage import Heritage, seed_globals
from parenv.workers.memory import SharedRegions
from parenv.workers.placement import homing
from parenv.workers.runner import Abandon, Runner
from parenv.workers.wire import answer


class Setup(NamedTuple):
    """The first message. The descriptors of the stack file and the shared memory, if they have any, come before it."""

    index: int  # type: ignore[assignment]
    num_workers: int
    memory: Sequence[MemoryHandle]
    semaphores: bool
    spin: float
    home: int | None
    heritage: Heritage


def main(sock: socket.socket, lifeline: socket.socket) -> None:
    _detach(sock, lifeline)
    channel = SocketChannel(sock)
    try:
        descriptors = SYSTEM.receive_descriptors(sock)
        setup: Setup = pickle.loads(channel.receive())
    except (EOFError, OSError):
        return
    regions = SharedRegions(descriptors[1:] or setup.memory)
    cursor = new_cursor()
    if setup.memory:
        control = ControlBlock(regions.map(CONTROL_REGION, ControlBlock.nbytes(setup.num_workers)))
        cursor = control.cursor(setup.index)
        if setup.semaphores:
            from parenv.workers.semaphore_channel import worker_channel

            channel = worker_channel(sock, control, setup.index, setup.spin)
    if descriptors:
        stacks.report_to(descriptors[0], cursor)
    lifelines.hold(lifeline)
    setup.heritage.adopt()
    try:
        _serve(channel, Runner(cursor, regions.map, seed_globals), None if setup.home is None else homing(setup.home))
    finally:
        lifeline.detach()  # it must stay open for as long as the process lives


def _detach(*sockets: socket.socket) -> None:
    """Leave Ctrl-C to the parent, and let envs have children that end with the worker and hold none of its sockets."""
    signal.signal(signal.SIGINT, lambda *_: None)  # children would inherit SIG_IGN
    multiprocessing.current_process().daemon = False
    for sock in sockets:
        sock.setblocking(True)
        sock.set_inheritable(False)
    SYSTEM.lead_process_group()
    if hasattr(os, "register_at_fork"):

        def close_sockets() -> None:
            for sock in sockets:
                sock.close()

        os.register_at_fork(after_in_child=close_sockets)


def _serve(channel: SocketChannel, runner: Runner, go_home: Callable[[], None] | None) -> None:
    signals_to_ignore = 0

    def give_up(*_: object) -> None:
        nonlocal signals_to_ignore
        signals_to_ignore -= 1
        if signals_to_ignore < 0:
            raise Abandon

    if SYSTEM.interrupt_signal is not None:
        signal.signal(SYSTEM.interrupt_signal, give_up)
    with contextlib.suppress(Abandon, EOFError, OSError):
        while True:
            payload = channel.receive()
            if go_home is not None and not channel.contended:
                go_home()
            channel.send(answer(runner, payload))
    signals_to_ignore += 1
    try:
        runner.close()
    finally:
        signals_to_ignore = sys.maxsize
        for stream in (sys.stdout, sys.stderr):  # in case the process is killed while Python winds down
            with contextlib.suppress(Exception):
                stream.flush()
