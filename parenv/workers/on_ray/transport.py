"""Workers that are Ray actors, as the parent sees them. A command is one call, and its outcome that call's result."""

import atexit
import concurrent.futures
import contextlib
import os
import sys
import threading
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
from parenv.workers.on_ray.cluster import Cluster, patience
from parenv.workers.on_ray.placing import Reserved, Spread
from parenv.workers.wire import decode, encode

STACK_SECONDS = 3.0
"""What fetching a stuck worker's stack may take, which starts a process on its node."""
_SHUT_DOWN = "ray.shutdown() was called; close the vector env first, or make a new one"

Future = concurrent.futures.Future[Any]
_Worker: Any = ray.remote(actor.Worker)
_show_stack: Any = ray.remote(actor.show_stack)


class RayWorker:
    def __init__(self, cluster: Cluster, options: dict[str, Any], setup: tuple[Any, ...], bell: threading.Event):
        self._cluster, self._bell = cluster, bell
        # No restarts by Ray, which would give an empty actor. Nobody reads the record of its millions of calls.
        self.handle = _Worker.options(max_restarts=0, enable_task_events=False, **options).remote()
        self._begun: Future = self.handle.begin.remote(*setup).future()
        self._answer = Future()

    @property
    def pid(self) -> int:
        """On its own node. 0 until it has started."""
        return 0 if self._whereabouts is None else self._whereabouts.pid

    def post(self, encoded: bytes) -> None:
        self._answer = self.call("answer", encoded)
        self._answer.add_done_callback(self._ring)

    def call(self, method: str, *args: Any) -> Future:
        try:
            if not ray.is_initialized():
                raise ConnectionError(_SHUT_DOWN)
            return getattr(self.handle, method).remote(*args).future()
        except Exception as error:
            (failed := Future()).set_exception(error)
            return failed

    def poll(self) -> Outcome | None:
        if not self._answer.done():
            return None
        if (error := self._answer.exception()) is None:
            return decode(self._answer.result())
        if failure := self.death():
            return failure
        if (whereabouts := self._whereabouts) is None:
            cure = "Every node needs this Python, with parenv and the env's packages."
            cause = self._begun.exception() if self._begun.done() else error
            return Failure(f"could not start on its node. {cure}", trace=f"Ray says: {cause}", fatal=True)
        what = f"was lost during {{}}, on {whereabouts.host} (pid {whereabouts.pid})."
        return Failure(what, trace=f"Ray says: {error}", fatal=True)

    def drop_command(self) -> bool:
        return False

    def death(self) -> Failure | None:
        """Ray tells of any other as the outcome of the next command."""
        return None if self._cluster.connected else Failure(f"was lost during {{}}, as {_SHUT_DOWN}.", fatal=True)

    def current_env(self) -> None:
        return None

    def inspect(self) -> tuple[int | None, str]:
        if (whereabouts := self._whereabouts) is not None:
            with contextlib.suppress(ray.exceptions.RayError):
                there = NodeAffinitySchedulingStrategy(whereabouts.node, soft=False)
                task = _show_stack.options(num_cpus=0, max_retries=0, scheduling_strategy=there)
                return ray.get(task.remote(whereabouts), timeout=STACK_SECONDS)
        return None, ""

    @property
    def _whereabouts(self) -> actor.Whereabouts | None:
        return self._begun.result() if self._begun.done() and self._begun.exception() is None else None

    def _ring(self, _: Future) -> None:
        self._bell.set()


class RayTransport:
    in_process = False
    shares_memory = False

    def __init__(self, options: Options, num_workers: int) -> None:
        self._setup = Heritage.gather(), os.getcwd(), list(map(str, sys.path))
        self._bell, self._workers = threading.Event(), set[RayWorker]()
        self._cluster = cluster = Cluster(options.ray_address, options.timeout)
        try:
            resources, seconds = options.reserved, patience(options.timeout)
            self._placing = Reserved(resources, num_workers, seconds) if resources else Spread()
        except BaseException:
            cluster.release()
            raise
        atexit.register(self._leave)  # so that the envs close before Ray's own hook ends their processes

    def neighbour(self) -> None:
        return None

    def start(self, index: int) -> RayWorker:
        if not self._cluster.connected:
            raise WorkerError(f"worker {index} cannot start, as {_SHUT_DOWN}")
        self._workers.add(worker := RayWorker(self._cluster, self._placing.options(index), self._setup, self._bell))
        return worker

    def map(self, region: int, nbytes: int) -> mmap:
        return private_memory(nbytes)

    def encode(self, command: Command) -> bytes:
        return encode(command)

    def wait(self, workers: Sequence[RayWorker], seconds: float) -> None:
        self._bell.wait(seconds)
        self._bell.clear()

    def doze(self, count: int, seconds: float) -> None:
        """There is no cheaper way."""

    def stop(self, workers: Sequence[RayWorker], grace: float) -> None:
        workers = [worker for worker in workers if worker in self._workers]
        self._workers.difference_update(workers)
        try:
            if self._cluster.connected:
                concurrent.futures.wait([worker.call("close") for worker in workers], grace)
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
