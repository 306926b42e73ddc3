"""Defines what runs on the cluster: the worker's actor, and a task that fetches a stuck worker's stack."""

import faulthandler
import os
import socket
import sys
from typing import NamedTuple

import ray

from parenv.batch.protocol import new_cursor
from parenv.system import SYSTEM
from parenv.workers import stacks
from parenv.workers.memory import map_memory
from parenv.workers.runner import Runner
from parenv.workers.worker_setup import WorkerSetup


class ActorLocation(NamedTuple):
    """`ActorLocation` says where an actor runs, and which descriptor holds its stack file."""

    node: str
    host: str
    pid: int
    stack_file: int | None


class WorkerActor:
    """This actor hosts a `Runner`. Ray runs its methods one at a time, on the main thread of its process."""

    def start(self, setup: WorkerSetup, path: list[str]) -> ActorLocation:
        """Adopt the caller's setup, working folder and import path, as far as this node has them."""
        context = ray.get_runtime_context()
        cursor = new_cursor()
        if context.runtime_env.get("working_dir"):
            setup = setup._replace(folder=os.curdir)
        # What a runtime env has shipped comes first, and the node's own packages last.
        shipped = [entry for entry in sys.path if "runtime_resources" in entry]
        sys.path[:] = dict.fromkeys([*shipped, *path, *sys.path])
        if (stack_file := stacks.StackFile().descriptor) is not None:
            stacks.report_to(stack_file, cursor)
            faulthandler.enable(sys.__stderr__ or 2)  # The file dies with the process, but Ray forwards stderr.
        setup.apply()
        self._runner = Runner(cursor, lambda _, nbytes: map_memory(nbytes))
        return ActorLocation(context.get_node_id(), socket.gethostname(), os.getpid(), stack_file)

    def execute(self, payload: bytes) -> bytes:
        """Execute an encoded command, and return the encoded response."""
        return self._runner.execute_encoded(payload)

    def close(self) -> None:
        """Close the envs."""
        self._runner.close()


def show_stack(worker: ActorLocation) -> tuple[int | None, str]:
    """Return a worker's env index and stack. This must run on the worker's node, and that must run Linux."""
    file = stacks.StackFile(os.open(f"/proc/{worker.pid}/fd/{worker.stack_file}", os.O_RDONLY))
    try:
        os.kill(worker.pid, SYSTEM.show_stack_signal or 0)
        return file.read(0.2)
    finally:
        file.close()
