"""Makes calls to actors, and waits for them with `ray.wait`, which costs 0.5 ms less than a future's callback."""

import time
from typing import Any

import ray

from parenv.workers.ray.cluster import ClusterConnection

SHUT_DOWN = "ray.shutdown() was called; close the vector env first, or make a new one"
POLL_SECONDS = 5e-4
"""The shortest time between two polls of all pending calls, so that checking a thousand calls polls Ray only once."""


class Call:
    """`Call` holds the result of one remote call, once it is `done`."""

    done = False
    value: Any = None
    error: Exception | None = None


class CallTracker:
    """The tracker holds the pending remote calls of one vector env."""

    def __init__(self, cluster: ClusterConnection) -> None:
        self._cluster = cluster
        self._polled_at = 0.0
        self._pending: dict[ray.ObjectRef, Call] = {}

    def submit(self, method: Any, *args: Any) -> Call:
        """Start a remote call. It fails at once if Ray has been shut down."""
        call = Call()
        if self._cluster.connected:
            self._pending[method.remote(*args)] = call
        else:
            call.done, call.error = True, ConnectionError(SHUT_DOWN)
        return call

    def is_done(self, call: Call) -> bool:
        """Return whether a call has finished, without blocking."""
        if not call.done and time.monotonic() - self._polled_at > POLL_SECONDS:
            self._poll(len(self._pending), 0)
        return call.done

    def wait(self, count: int, seconds: float) -> None:
        """Wait until `count` more calls are done, or for `seconds`."""
        self._poll(min(count, len(self._pending)), seconds)
        if count == 1 and self._pending:
            self._poll(len(self._pending), 0)

    def wait_for(self, calls: list[Call], seconds: float) -> None:
        """Wait until all of `calls` are done, or for `seconds`."""
        deadline = time.monotonic() + seconds
        while not all(call.done for call in calls) and (left := deadline - time.monotonic()) > 0:
            self.wait(1, left)

    def _poll(self, count: int, seconds: float) -> None:
        if not self._cluster.connected:
            while self._pending:
                call = self._pending.popitem()[1]
                call.done, call.error = True, ConnectionError(SHUT_DOWN)
        elif count:
            for result in ray.wait(list(self._pending), num_returns=count, timeout=seconds)[0]:
                call = self._pending[result]
                try:
                    call.value = ray.get(result)
                except ray.exceptions.RayError as error:
                    call.error = error
                call.done = True
                del self._pending[result]  # This comes last, since Ctrl-C can interrupt any line.
        self._polled_at = time.monotonic()
