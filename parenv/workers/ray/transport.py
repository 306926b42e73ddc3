"""Runs each worker in a Ray actor. A command is one remote call, and the response is that call's result."""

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
"""The time allowed for fetching a stuck worker's stack, which starts a process on its node."""

_Actor: Any = ray.remote(actor.WorkerActor)
_show_stack: Any = ray.remote(actor.show_stack)


class RayWorker(Worker):
    """This worker is a Ray actor. Ray reports its death as the result of the next call."""

    def __init__(self, calls: CallTracker, options: dict[str, Any], setup: tuple[Any, ...]) -> None:
        # Ray's own restarts would give an actor with no envs, and nobody reads the events of its millions of calls.
        self.actor = _Actor.options(max_restarts=0, enable_task_events=False, **options).remote()
        self._calls = calls
        self._start_call = self.last_call = calls.submit(self.actor.start, *setup)

    @property
    def pid(self) -> int:  # type: ignore[override]
        """The actor's process id on its own node, or 0 until it has started."""
        return 0 if self._start_call.value is None else self._start_call.value.pid

    @property
    def has_responded(self) -> bool:
        """Whether the last command is already known to have finished."""
        return self._start_call.done and self.last_call.done

    def send(self, encoded: bytes) -> None:
        self.last_call = self._calls.submit(self.actor.execute, encoded)

    def poll(self) -> Response | None:
        if not (self._calls.is_done(self._start_call) and self._calls.is_done(self.last_call)):
            return None
        if (error := self._start_call.error or self.last_call.error) is None:
            return decode_response(self.last_call.value)
        if isinstance(error, ConnectionError):
            return Failure(f"was lost during {{}}, as {error}.", fatal=True)
        if (location := self._start_call.value) is None:
            hint = " Every node needs this Python, with parenv and the env's packages." * ("import" in str(error))
            description = f"could not start on its node.{hint}"
        else:
            description = f"was lost during {{}}, on {location.host} (pid {location.pid})."
        return Failure(description, trace=f"Ray says: {error}", fatal=True)

    def inspect(self) -> tuple[int | None, str]:
        if (location := self._start_call.value) is None:
            return None, ""
        on_node = NodeAffinitySchedulingStrategy(location.node, soft=False)
        task = _show_stack.options(num_cpus=0, max_retries=0, scheduling_strategy=on_node)
        call = self._calls.submit(task, location)
        self._calls.wait_for([call], STACK_SECONDS)
        return call.value or (None, "")


class RayTransport(Transport):
    """This transport runs each worker in a Ray actor, and sends all data in messages."""

    def __init__(self, options: Options, num_workers: int) -> None:
        self._setup = WorkerSetup.capture(), list(map(str, sys.path))
        self._cluster = cluster = ClusterConnection(options.ray_address, options.timeout)
        self._calls = CallTracker(cluster)
        self._pid = os.getpid()
        self._workers: set[RayWorker] = set()
        try:
            resources = options.reserved
            seconds = cluster_timeout(options.timeout)
            self._placement = (
                ReservedPlacement(resources, num_workers, seconds) if resources else SpreadPlacement(num_workers)
            )
        except BaseException:
            cluster.close()
            raise
        atexit.register(self._stop_all)  # The envs must close before Ray's own hook ends their processes.

    def start(self, index: int) -> RayWorker:
        if not self._cluster.connected:
            raise WorkerError(f"worker {index} cannot start, as {SHUT_DOWN}")
        self._workers.add(worker := RayWorker(self._calls, self._placement.options(index), self._setup))
        return worker

    def wait(self, workers: Sequence[RayWorker], seconds: float) -> None:
        if not any(worker.has_responded for worker in workers):  # Polling one worker may have finished another.
            self._calls.wait(1, seconds)

    def wait_for_count(self, count: int, seconds: float) -> None:
        self._calls.wait(count, seconds)

    def stop(self, workers: Sequence[RayWorker], grace: float) -> None:
        workers = [worker for worker in workers if worker in self._workers]
        self._workers.difference_update(workers)
        try:
            self._calls.wait_for([self._calls.submit(worker.actor.close) for worker in workers], grace)
        finally:
            if self._cluster.connected:
                for worker in workers:
                    ray.kill(worker.actor)

    def close(self) -> None:
        atexit.unregister(self._stop_all)
        try:
            if self._cluster.connected:
                self._placement.release()
        finally:
            self._cluster.close()

    def _stop_all(self) -> None:
        if os.getpid() == self._pid:  # A fork runs this hook too.
            self.stop(list(self._workers), CLOSE_SECONDS)
