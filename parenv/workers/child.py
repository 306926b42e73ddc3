"""A worker process's life, from its first message to closing its envs."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable
from typing import NamedTuple

from parenv.batch.protocol import new_cursor
from parenv.workers import lifeline as lifelines
from parenv.workers import stacks
from parenv.workers.channel import CONTROL_REGION, ControlBlock, SemaphoreChannel, SocketChannel
from parenv.workers.heritage import Heritage, seed_globals
from parenv.workers.memory import SharedRegions
from parenv.workers.placement import homing
from parenv.workers.runner import Abandon, Runner
from parenv.workers.wire import answer

GIVE_UP = getattr(signal, "SIGUSR2", None)
"""Sent once to break off a command, and again to break off an env's `close`."""


class Setup(NamedTuple):
    """The first message. On POSIX the descriptors of the stack file and the shared memory come just before it."""

    index: int  # type: ignore[assignment]
    num_workers: int
    memory: int | str | None
    semaphores: bool
    kernel_kills: bool
    spin: float
    home: int | None
    heritage: Heritage


def main(sock: socket.socket, lifeline: socket.socket) -> None:
    _detach(sock, lifeline)
    channel = SocketChannel(sock)
    try:
        descriptors = [] if sys.platform == "win32" else socket.recv_fds(sock, 1, 2)[1]
        setup: Setup = pickle.loads(channel.receive())
    except (EOFError, OSError):
        return
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    regions = SharedRegions(descriptors[1] if len(descriptors) > 1 else setup.memory or "")
    cursor = new_cursor()
    if setup.memory is not None:
        control = ControlBlock(regions.map(CONTROL_REGION, ControlBlock.nbytes(setup.num_workers)), 0.0)
        cursor = control.cursor(setup.index)
        if setup.semaphores:
            channel = SemaphoreChannel(sock, control, setup.index, is_parent=False, spin=setup.spin)
    if descriptors:
        stacks.report_to(descriptors[0], cursor)
    lifelines.hold(lifeline, setup.kernel_kills)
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
    if sys.platform != "win32":
        os.setpgid(0, 0)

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

    if GIVE_UP is not None:
        signal.signal(GIVE_UP, give_up)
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
