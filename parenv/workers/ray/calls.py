"""Makes calls to actors, and waits for them with `ray.wait`, which costs 0.5 ms less than a future's callback."""

import time
from typing import Any

import ray

from parenv.workers.ray.cluster import ClusterConnection

SHUT_DOWN = "ray.shutdown() was called; close the vector env first, or make a new one"
FRESH_SECONDS = 5e-4
"""How long one look at all calls serves, so that polling a thousand of them is not a thousand looks."""


class Call:
    def __init__(self) -> None:
        self.done = False
        self.value: Any = None
        self.error: Exception | None = None


class CallTracker:
    """Those of one vector env."""

    def __init__(self, cluster: ClusterConnection) -> None:
        self._cluster, self._looked = cluster, 0.0
        self._open: dict[ray.ObjectRef, Call] = {}

    def make(self, method: Any, *args: Any) -> Call:
        call = Call()
        if self._cluster.connected:
            self._open[method.remote(*args)] = call
        else:
            call.done, call.error = True, ConnectionError(SHUT_DOWN)
        return call

    def is_done(self, call: Call) -> bool:
        if not call.done and time.monotonic() - self._looked > FRESH_SECONDS:
            self._look(len(self._open), 0)
        return call.done

    def wait(self, count: int, seconds: float) -> None:
        """Until `count` more are done, or for `seconds`."""
        self._look(min(count, len(self._open)), seconds)
        if count == 1 and self._open:
            self._look(len(self._open), 0)

    def wait_for(self, calls: list[Call], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not all(call.done for call in calls) and (left := deadline - time.monotonic()) > 0:
            self.wait(1, left)

    def _look(self, count: int, seconds: float) -> None:
        if not self._cluster.connected:
            while self._open:
                call = self._open.popitem()[1]
                call.done, call.error = True, ConnectionError(SHUT_DOWN)
        elif count:
            for result in ray.wait(list(self._open), num_returns=count, timeout=seconds)[0]:
                call = self._open[result]
                try:
                    call.value = ray.get(result)
                except ray.exceptions.RayError as error:
                    call.error = error
                call.done = True
                del self._open[result]  # last, since Ctrl-C can land anywhere
        self._looked = time.monotonic()
