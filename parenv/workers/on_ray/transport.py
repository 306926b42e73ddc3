"""Workers that are Ray actors, as the parent sees them. A command is one call, and its outcome that call's result."""

import atexit
import os
import sys
from collections.abc import Sequence
from mmap import mmap
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parenv.errors import Failure, WorkerError
from parenv.options import Options
from parenv.workers.crew import CLOSE_SECONDS
from parenv.workers.heritage import Heritage
from parenv.workers.memory import private_memory
from parenv.workers.messages import Command, Outcome
from parenv.workers.on_ray import actor
from parenv.workers.on_ray.calls import SHUT_DOWN, Calls
from parenv.workers.on_ray.cluster import Cluster, patience
from parenv.workers.on_ray.placing import Reserved, Spread
from parenv.workers.wire import decode, encode

STACK_SECONDS = 3.0
"""What fetching a stuck worker's stack may take, which starts a process on its node."""

_Worker: Any = ray.remote(actor.Worker)
_show_stack: Any = ray.remote(actor.show_stack)


class RayWorker:
    def __init__(self, calls: Calls, options: dict[str, Any], setup: tuple[Any, ...]) -> None:
        # No restarts by Ray, which would give an empty actor. Nobody reads the record of its millions of calls.
        self.handle = _Worker.options(max_restarts=0, enable_task_events=False, **options).remote()
        self._calls = calls
        self._begun = self.last = calls.make(self.handle.begin, *setup)

    @property
    def pid(self) -> int:
        """On its own node. 0 until it has started."""
        return 0 if self._begun.value is None else self._begun.value.pid

    @property
    def has_answered(self) -> bool:
        return self._begun.done and self.last.done

    def post(self, encoded: bytes) -> None:
        self.last = self._calls.make(self.handle.answer, encoded)

    def poll(self) -> Outcome | None:
        if not (self._calls.is_done(self._begun) and self._calls.is_done(self.last)):
            return None
        if (error := self._begun.error or self.last.error) is None:
            return decode(self.last.value)
        if isinstance(error, ConnectionError):
            return Failure(f"was lost during {{}}, as {error}.", fatal=True)
        if (whereabouts := self._begun.value) is None:
            cure = " Every node needs this Python, with parenv and the env's packages." * ("import" in str(error))
            what = f"could not start on its node.{cure}"
        else:
            what = f"was lost during {{}}, on {whereabouts.host} (pid {whereabouts.pid})."
        return Failure(what, trace=f"Ray says: {error}", fatal=True)

    def drop_command(self) -> bool:
        return False

    def death(self) -> None:
        """Ray tells of it as the outcome of the next command."""

    def current_env(self) -> None:
        return None

    def inspect(self) -> tuple[int | None, str]:
        if (whereabouts := self._begun.value) is None:
            return None, ""
        there = NodeAffinitySchedulingStrategy(whereabouts.node, soft=False)
        call = self._calls.make(_show_stack.options(num_cpus=0, max_retries=0, scheduling_strategy=there), whereabouts)
        self._calls.wait_for([call], STACK_SECONDS)
        return call.value or (None, "")


class RayTransport:
    in_process = False
    shares_memory = False

    def __init__(self, options: Options, num_workers: int) -> None:
        self._setup = Heritage.gather(), os.getcwd(), list(map(str, sys.path))
        self._cluster = cluster = Cluster(options.ray_address, options.timeout)
        self._calls, self._workers = Calls(cluster), set[RayWorker]()
        try:
            resources, seconds = options.reserved, patience(options.timeout)
            self._placing = Reserved(resources, num_workers, seconds) if resources else Spread(num_workers)
        except BaseException:
            cluster.release()
            raise
        atexit.register(self._leave)  # so that the envs close before Ray's own hook ends their processes

    def neighbour(self) -> None:
        return None

    def start(self, index: int) -> RayWorker:
        if not self._cluster.connected:
            raise WorkerError(f"worker {index} cannot start, as {SHUT_DOWN}")
        self._workers.add(worker := RayWorker(self._calls, self._placing.options(index), self._setup))
        return worker

    def map(self, region: int, nbytes: int) -> mmap:
        return private_memory(nbytes)

    def encode(self, command: Command) -> bytes:
        return encode(command)

    def wait(self, workers: Sequence[RayWorker], seconds: float) -> None:
        if not any(worker.has_answered for worker in workers):  # polling one may have finished another
            self._calls.wait(1, seconds)

    def doze(self, count: int, seconds: float) -> None:
        self._calls.wait(count, seconds)

    def stop(self, workers: Sequence[RayWorker], grace: float) -> None:
        workers = [worker for worker in workers if worker in self._workers]
        self._workers.difference_update(workers)
        try:
            self._calls.wait_for([self._calls.make(worker.handle.close) for worker in workers], grace)
        finally:
            if self._cluster.connected:
                for worker in workers:
                    ray.kill(worker.handle)

    def close(self) -> None:
        atexit.unregister(self._leave)
        try:
            if self._cluster.connected:
                self._placing.release()
        finally:
            self._cluster.release()

    def _leave(self) -> None:
        self.stop(list(self._workers), CLOSE_SECONDS)
