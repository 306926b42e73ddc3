"""Holds the parent's record of each worker."""

from typing import Any

from parenv.errors import Failure, WorkerError
from parenv.workers.protocol import EMPTY_STEP, Command, Response, Worker

_ACTIVITIES = {"step": "step", "reset": "reset", "apply": "a call", "work": "rollout"}


class WorkerHandle:
    """A handle tracks the worker that runs a range of worlds, and its latest command. It outlives restarts."""

    worker: Worker

    def __init__(self, index: int, worlds: range) -> None:
        self.index = index
        self.worlds = worlds
        self.command = EMPTY_STEP
        self.timer: tuple[float, float] | None = None
        """When the watchdog last saw the worker busy with this command, and the seconds that it had counted by then."""
        self.response: Response | None = None
        self.busy = False
        """Whether the worker has a command that it has not answered."""
        self.broken = False
        """Whether the worker must be replaced, because it failed or a message to or from it may be incomplete."""
        self.num_info_fields = 0
        """How many fields of the shared info buffer the worker has been told of."""

    def send(self, command: Command, encoded: Any) -> None:
        """Send a command, which is also given in its encoded form."""
        self.broken = True  # Ctrl-C can interrupt any of the following lines.
        self.worker.send(encoded)
        self.mark_sent(command)

    def mark_sent(self, command: Command) -> None:
        """Record that the worker has been sent a command."""
        self.command = command
        self.response = None
        self.busy = True
        self.timer = None
        self.num_info_fields += len(command.info_fields)
        self.broken = False

    def poll(self) -> None:
        """Store the worker's response, if it is ready."""
        self.broken = True
        self.response = response = self.worker.poll()
        self.busy = response is None
        self.broken = type(response) is Failure and response.fatal

    def set_response(self, response: Response) -> None:
        """End the command with a response that did not come from the worker."""
        self.response = response
        self.busy = False
        self.broken = isinstance(response, Failure)

    @property
    def failed(self) -> bool:
        """Whether the worlds cannot go on. An exception in a call does not count, since it leaves them as they were."""
        return isinstance(self.response, Failure) and (self.response.fatal or self.command.op != "apply")

    @property
    def activity(self) -> str:
        """The current command's name in error messages."""
        return _ACTIVITIES.get(self.command.op, "start-up")

    def describe(self, env: int | None = None) -> str:
        """Name the worker, or one of its envs, for an error message."""
        if env is not None:
            return f"env {self.worlds[env]} (worker {self.index}, pid {self.worker.pid})"
        first, last = self.worlds[0], self.worlds[-1]
        return f"worker {self.index} ({f'env {first}' if first == last else f'envs {first}-{last}'})"

    def exception(self) -> Exception:
        """Return the exception to raise for the response, which must be a `Failure`."""
        failure = self.response
        assert isinstance(failure, Failure)
        if not failure.fatal:
            return failure.exception(self.describe(failure.env), self.activity)
        message = f"{self.describe()} {failure.description.replace('{}', self.activity, 1)}"
        if failure.env is not None and len(self.worlds) > 1:
            message += f" It was in env {self.worlds[failure.env]}."
        return WorkerError(f"{message}\n\n{failure.trace}".rstrip())
