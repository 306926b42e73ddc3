"""Workers that are Ray actors, as the parent sees them. A command is one call, and its outcome that call's result."""

import atexit
import os
import sys
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parenv.errors import Failure, WorkerError
from parenv.options import Options
from parenv.workers.protocol import CLOSE_SECONDS, Response, Transport, Worker, decode_response
from parenv.workers.ray import actor
from parenv.workers.ray.calls import SHUT_DOWN, CallTracker
from parenv.workers.ray.cluster import ClusterConnection, cluster_timeout
from parenv.workers.ray.placement import ReservedPlacement, SpreadPlacement
from parenv.workers.worker_setup import WorkerSetup

STACK_SECONDS = 3.0
"""What fetching a stuck worker's stack may take, which starts a process on its node."""

_Actor: Any = ray.remote(actor.WorkerActor)
_show_stack: Any = ray.remote(actor.show_stack)


class RayWorker(Worker):
    def __init__(self, calls: CallTracker, options: dict[str, Any], setup: tuple[Any, ...]) -> None:
        # No restarts by Ray, which would give an empty actor. Nobody reads the record of its millions of calls.
        self.actor = _Actor.options(max_restarts=0, enable_task_events=False, **options).remote()
        self._calls = calls
        self._begun = self.last = calls.make(self.actor.start, *setup)

    @property
    def pid(self) -> int:  # type: ignore[override]
        """On its own node. 0 until it has started."""
        return 0 if self._begun.value is None else self._begun.value.pid

    @property
    def has_answered(self) -> bool:
        return self._begun.done and self.last.done

    def send(self, encoded: bytes) -> None:
        self.last = self._calls.make(self.actor.execute, encoded)

    def poll(self) -> Response | None:
        if not (self._calls.is_done(self._begun) and self._calls.is_done(self.last)):
            return None
        if (error := self._begun.error or self.last.error) is None:
            return decode_response(self.last.value)
        if isinstance(error, ConnectionError):
            return Failure(f"was lost during {{}}, as {error}.", fatal=True)
        if (location := self._begun.value) is None:
            hint = " Every node needs this Python, with parenv and the env's packages." * ("import" in str(error))
            what = f"could not start on its node.{hint}"
        else:
            what = f"was lost during {{}}, on {location.host} (pid {location.pid})."
        return Failure(what, trace=f"Ray says: {error}", fatal=True)

    def inspect(self) -> tuple[int | None, str]:
        if (location := self._begun.value) is None:
            return None, ""
        there = NodeAffinitySchedulingStrategy(location.node, soft=False)
        call = self._calls.make(_show_stack.options(num_cpus=0, max_retries=0, scheduling_strategy=there), location)
        self._calls.wait_for([call], STACK_SECONDS)
        return call.value or (None, "")


class RayTransport(Transport):
    def __init__(self, options: Options, num_workers: int) -> None:
        self._setup = WorkerSetup.capture(), os.getcwd(), list(map(str, sys.path))
        self._cluster = cluster = ClusterConnection(options.ray_address, options.timeout)
        self._calls, self._workers = CallTracker(cluster), set[RayWorker]()
        try:
            resources, seconds = options.reserved, cluster_timeout(options.timeout)
            self._placement = (
                ReservedPlacement(resources, num_workers, seconds) if resources else SpreadPlacement(num_workers)
            )
        except BaseException:
            cluster.close()
            raise
        atexit.register(self._leave)  # so that the envs close before Ray's own hook ends their processes

    def start(self, index: int) -> RayWorker:
        if not self._cluster.connected:
            raise WorkerError(f"worker {index} cannot start, as {SHUT_DOWN}")
        self._workers.add(worker := RayWorker(self._calls, self._placement.options(index), self._setup))
        return worker

    def wait(self, workers: Sequence[RayWorker], seconds: float) -> None:
        if not any(worker.has_answered for worker in workers):  # polling one may have finished another
            self._calls.wait(1, seconds)

    def wait_for_count(self, count: int, seconds: float) -> None:
        self._calls.wait(count, seconds)

    def stop(self, workers: Sequence[RayWorker], grace: float) -> None:
        workers = [worker for worker in workers if worker in self._workers]
        self._workers.difference_update(workers)
        try:
            self._calls.wait_for([self._calls.make(worker.actor.close) for worker in workers], grace)
        finally:
            if self._cluster.connected:
                for worker in workers:
                    ray.kill(worker.actor)

    def close(self) -> None:
        atexit.unregister(self._leave)
        try:
            if self._cluster.connected:
                self._placement.release()
        finally:
            self._cluster.close()

    def _leave(self) -> None:
        self.stop(list(self._workers), CLOSE_SECONDS)
