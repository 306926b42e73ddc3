"""What runs on the cluster: a worker, and a task that fetches a stuck worker's stack."""

import contextlib
import faulthandler
import os
import socket
import sys
from typing import NamedTuple

import ray

from parenv.batch.protocol import new_cursor
from parenv.system import SYSTEM
from parenv.workers import stacks
from parenv.workers.heritage import Heritage, seed_globals
from parenv.workers.memory import private_memory
from parenv.workers.runner import Runner
from parenv.workers.wire import answer


class Whereabouts(NamedTuple):
    node: str
    host: str
    pid: int
    stack_file: int | None


class Worker:
    """Ray runs its methods one at a time, on its process's main thread."""

    def begin(self, heritage: Heritage, folder: str, path: list[str]) -> Whereabouts:
        """Take on the caller's working folder and import path, as far as this node has them."""
        context, cursor = ray.get_runtime_context(), new_cursor()
        if not context.runtime_env.get("working_dir"):
            with contextlib.suppress(OSError):
                os.chdir(folder)
        # What a runtime env has shipped comes first, and the node's own packages last.
        shipped = [entry for entry in sys.path if "runtime_resources" in entry]
        sys.path[:] = dict.fromkeys([*shipped, *path, *sys.path])
        if (stack_file := stacks.StackFile().descriptor) is not None:
            stacks.report_to(stack_file, cursor)
            faulthandler.enable(sys.__stderr__ or 2)  # the file ends with the process, and Ray passes this on
        heritage.adopt()
        self._runner = Runner(cursor, lambda _, nbytes: private_memory(nbytes), seed_globals)
        return Whereabouts(context.get_node_id(), socket.gethostname(), os.getpid(), stack_file)

    def answer(self, payload: bytes) -> bytes:
        return answer(self._runner, payload)

    def close(self) -> None:
        self._runner.close()


def show_stack(worker: Whereabouts) -> tuple[int | None, str]:
    """On the worker's node, which must run Linux."""
    file = stacks.StackFile(os.open(f"/proc/{worker.pid}/fd/{worker.stack_file}", os.O_RDONLY))
    try:
        os.kill(worker.pid, SYSTEM.show_stack_signal or 0)
        return file.read(0.2)
    finally:
        file.close()
