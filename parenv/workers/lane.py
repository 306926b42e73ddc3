"""A lane is a share of the worlds, with whichever worker runs it now. Waiting on lanes never outlasts a worker."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Sequence
from typing import Any

from parenv.errors import Failure, WorkerError
from parenv.workers.messages import PLAIN_STEP, Command, Outcome, Transport, Worker
from parenv.workers.process import BOOT_SECONDS

CHECK_SECONDS = 0.05
"""How often a waiting parent looks for dead and overdue workers."""
WARN_SECONDS = 60.0
BUILD_SECONDS = 3.0
"""What making each env may take, on top of `timeout`."""

_ACTIVITIES = {"step": "step", "reset": "reset", "apply": "a call"}


class Lane:
    worker: Worker

    def __init__(self, index: int, worlds: range) -> None:
        self.index, self.worlds = index, worlds
        self.command: Command = PLAIN_STEP
        self.outcome: Outcome | None = None
        self.busy = False
        """Its worker has a command that it has not answered."""
        self.unsound = False
        """Its worker has failed, or a message to or from it may have been cut short, so it must be replaced."""
        self.since = 0.0
        self.slots_known = 0

    def post(self, command: Command, encoded: Any) -> None:
        self.unsound = True  # until the message is whole, since Ctrl-C can land anywhere
        self.worker.post(encoded)
        self.command, self.outcome, self.busy, self.since = command, None, True, time.monotonic()
        self.slots_known += len(command.slots)
        self.unsound = False

    def poll(self) -> None:
        self.unsound = True
        self.outcome = outcome = self.worker.poll()
        self.busy, self.unsound = outcome is None, type(outcome) is Failure and outcome.fatal

    def settle(self, outcome: Outcome) -> None:
        """Give the command an outcome that did not come from the worker."""
        self.outcome, self.busy, self.unsound = outcome, False, isinstance(outcome, Failure)

    @property
    def failure(self) -> Failure | None:
        """What stops this lane. An exception in a call does not: it leaves the envs as they were."""
        outcome = self.outcome
        return outcome if isinstance(outcome, Failure) and (outcome.fatal or self.command.op != "apply") else None

    @property
    def activity(self) -> str:
        return _ACTIVITIES.get(self.command.op, "start-up")

    def subject(self, env: int | None) -> str:
        if env is not None:
            return f"env {self.worlds[env]} (worker {self.index}, pid {self.worker.pid})"
        first, last = self.worlds[0], self.worlds[-1]
        return f"worker {self.index} ({f'env {first}' if first == last else f'envs {first}-{last}'})"

    def exception(self, failure: Failure) -> Exception:
        if not failure.fatal:
            return failure.exception(self.subject(failure.env), self.activity)
        message = f"{self.subject(None)} {failure.what.replace('{}', self.activity, 1)}"
        if failure.env is not None and len(self.worlds) > 1:
            message += f" It was in env {self.worlds[failure.env]}."
        return WorkerError(f"{message}\n\n{failure.trace}".rstrip())


class Watch:
    """Waits for lanes, and turns a worker's death or lateness into its lane's outcome."""

    def __init__(self, transport: Transport, timeout: float | None) -> None:
        self._transport, self._timeout = transport, timeout
        self._next_check = 0.0
        self._warned = False
        self._building: dict[Lane, int | None] = {}

    def wait(self, lanes: Sequence[Lane], everyone: bool = True, patience: float | None = None) -> list[Lane]:
        """Wait until all of `lanes` have an outcome (or any, if not `everyone`), or some fail. Returns those."""
        give_up = math.inf if patience is None else time.monotonic() + patience
        while True:
            waiting, failed = [], []
            for lane in lanes:
                if lane.busy:
                    lane.poll()
                if lane.busy:
                    waiting.append(lane)
                elif type(lane.outcome) is Failure and lane.failure:
                    failed.append(lane)
            if failed or not waiting:
                return failed
            now = time.monotonic()
            if now >= self._next_check:
                self._next_check = now + CHECK_SECONDS
                if [lane for lane in waiting if self._check(lane, now)]:
                    continue
            if not everyone and len(waiting) < len(lanes):
                return []
            if now >= give_up:
                raise multiprocessing.TimeoutError(
                    f"{waiting[0].subject(None)} has not finished its {waiting[0].activity} after {patience} s; "
                    "wait again, or reset or close the vector env"
                )
            self._transport.wait([lane.worker for lane in waiting], min(CHECK_SECONDS, give_up - now))

    def _check(self, lane: Lane, now: float) -> bool:
        """Whether the lane has just been found to have failed."""
        failure = lane.worker.death()
        if lane.command.op == "build" and (env := lane.worker.current_env()) != self._building.get(lane):
            self._building[lane], lane.since = env, now  # the limit is for each env
        extra = {"load": BOOT_SECONDS, "build": BUILD_SECONDS}.get(lane.command.op, 0.0)
        if lane.command.op == "build" and self._building.get(lane) is None and self._timeout is not None:
            extra += (len(lane.worlds) - 1) * (self._timeout + BUILD_SECONDS)  # it does not say which it is making
        if failure is None and self._timeout is not None and now - lane.since > self._timeout + extra:
            env, stack = lane.worker.inspect()
            failure = Failure(
                f"hung during {{}}: no answer within timeout={self._timeout:g} s.", env, stack, fatal=True
            )
        if failure is not None:
            lane.settle(failure)
        elif self._timeout is None and not self._warned and now - lane.since > WARN_SECONDS:
            self._warned = True
            env, stack = lane.worker.inspect()
            cure = "" if self._transport.in_process else " Pass timeout= to make this an error."
            late = f"{lane.subject(env)} has spent {WARN_SECONDS:g} s in {lane.activity}, and may be stuck.{cure}"
            warnings.warn(f"{late}\n\n{stack}".rstrip(), RuntimeWarning, stacklevel=1)
        return failure is not None
