"""Waits for workers in such a way that a dead or stuck one is always noticed."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Sequence

from parenv.batch.protocol import env_at
from parenv.errors import Failure
from parenv.workers.handle import WorkerHandle
from parenv.workers.protocol import BOOT_SECONDS, CHECK_SECONDS, JOB_SECONDS, Transport

WARN_SECONDS = 60.0
"""Without a `timeout`, a command that takes this long causes one warning."""
BUILD_SECONDS = 3.0
"""The time allowed for making each env, on top of `timeout`."""
_EXTRA_SECONDS = {"load": BOOT_SECONDS, "host": 4 * BOOT_SECONDS, "work": JOB_SECONDS}
"""Other commands' time on top of `timeout`. A guest may import torch and compile kernels."""


class Watchdog:
    """The watchdog waits for responses, and gives a worker that has died or timed out a `Failure` as its response."""

    def __init__(self, transport: Transport, timeout: float | None) -> None:
        self._transport = transport
        self._timeout = timeout
        self._next_check = 0.0
        self._warned = False
        self._building: dict[WorkerHandle, int | None] = {}
        """The env that each worker was last seen to be making."""

    def wait(
        self, handles: Sequence[WorkerHandle], wait_all: bool = True, timeout: float | None = None
    ) -> list[WorkerHandle]:
        """Wait until all of `handles` have responded (or any, if not `wait_all`), or some fail. Return the failed ones.

        Raises:
            multiprocessing.TimeoutError: `timeout` seconds have passed. This is no failure, so one may wait again.
        """
        remaining = math.inf if timeout is None else timeout
        now = time.monotonic()
        while True:
            waiting, failed = [], []
            for handle in handles:
                if handle.busy:
                    handle.poll()
                if handle.busy:
                    waiting.append(handle)
                elif type(handle.response) is Failure and handle.failed:
                    failed.append(handle)
            if failed or not waiting:
                return failed
            before, now = now, time.monotonic()
            remaining -= _awake(now - before, timeout)
            if now >= self._next_check:
                self._next_check = now + CHECK_SECONDS
                if [handle for handle in waiting if self._check(handle, now)]:
                    continue
            if not wait_all and len(waiting) < len(handles):
                return []
            if remaining <= 0:
                raise multiprocessing.TimeoutError(
                    f"{waiting[0].describe()} has not finished its {waiting[0].activity} after {timeout} s; "
                    "wait again, or reset or close the vector env"
                )
            self._transport.wait([handle.worker for handle in waiting], min(CHECK_SECONDS, remaining))

    def _check(self, handle: WorkerHandle, now: float) -> bool:
        """Look for a busy worker's death or timeout, and return whether it has failed."""
        failure = handle.worker.exit_failure()
        checked_at, waited = handle.timer or (now, 0.0)
        waited += _awake(now - checked_at, self._timeout or WARN_SECONDS)
        if handle.command.op == "build" and (env := env_at(handle.worker.cursor)) != self._building.get(handle):
            self._building[handle] = env
            waited = 0.0  # The time limit applies to each env separately.
        handle.timer = now, waited
        if failure is None and waited > self._time_limit(handle):
            failure = handle.worker.hang(self._timeout)
        if failure is not None:
            handle.set_response(failure)
        elif self._timeout is None and not self._warned and waited > WARN_SECONDS:
            self._warned = True
            env, stack = handle.worker.inspect()
            hint = "" if self._transport.in_process else " Pass timeout= to make this an error."
            message = f"{handle.describe(env)} has spent {WARN_SECONDS:g} s in {handle.activity}, and may be stuck."
            warnings.warn(f"{message}{hint}\n\n{stack}".rstrip(), RuntimeWarning, stacklevel=1)
        return failure is not None

    def _time_limit(self, handle: WorkerHandle) -> float:
        timeout = self._timeout or math.inf
        if handle.command.op == "build":
            # A worker that does not report which env it is making gets the time for all of them at once.
            return (timeout + BUILD_SECONDS) * (len(handle.worlds) if self._building.get(handle) is None else 1)
        return timeout + _EXTRA_SECONDS.get(handle.command.op, 0.0)


def _awake(seconds: float, limit: float | None) -> float:
    """Return how much of the time between two looks at a worker counts against a time limit.

    A long gap may mean that the whole job was suspended, so no single gap uses more than a tenth of the limit.
    """
    return min(seconds, max(2 * CHECK_SECONDS, (limit or 0) / 10))
