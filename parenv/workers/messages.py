"""What the parent and a worker say to each other, and what a way of running workers must provide."""

from collections.abc import Callable, Sequence
from mmap import mmap
from typing import Any, NamedTuple, Protocol

import numpy as np

from parenv.errors import Failure
from parenv.infos.board import Slot
from parenv.infos.columns import Column


class Command(NamedTuple):
    """Call the `Runner` method named `op`."""

    op: str
    args: tuple[Any, ...] = ()
    inputs: Sequence[np.ndarray] = ()
    """The actions that are not in shared memory."""
    slots: Sequence[Slot] = ()
    """The info board's new slots."""


class Reply(NamedTuple):
    value: Any = None
    outputs: Sequence[np.ndarray] = ()
    """The results that are not in shared memory."""
    columns: Sequence[Column] = ()
    """The infos that are not on the board."""
    agent_ids: list[Any] | None = None
    """Given when they have changed."""


# The usual step needs no more than these two, which are sent as a bare signal.
PLAIN_STEP = Command("step")
PLAIN_REPLY = Reply()

Outcome = Reply | Failure


class Worker(Protocol):
    """The parent's handle on a worker, which has at most one command at a time."""

    @property
    def pid(self) -> int: ...

    def post(self, encoded: Any) -> None: ...

    def poll(self) -> Outcome | None:
        """The outcome of the command, if it is ready."""

    def drop_command(self) -> bool:
        """Become idle after an interrupted exchange, if the worker can be sure of that without the parent's records."""

    def death(self) -> Failure | None:
        """What became of the worker, if it is gone."""

    def current_env(self) -> int | None:
        """The env that it is in, if that is known without disturbing it."""

    def inspect(self) -> tuple[int | None, str]:
        """The env that it is in, and its Python stack."""


class Transport(Protocol):
    """A way of running and signalling workers."""

    in_process: bool
    shares_memory: bool

    @property
    def neighbour(self) -> Callable[[], int | None]:
        """Gives the index of the worker that shares the caller's core, if one is known to."""

    def start(self, index: int) -> Worker: ...

    def map(self, region: int, nbytes: int) -> mmap:
        """Zeroed memory. Where `shares_memory`, a worker that asks for the same region gets the same bytes."""

    def encode(self, command: Command) -> Any: ...

    def wait(self, workers: Sequence[Any], seconds: float) -> None:
        """Return when one of `workers` may have an outcome, or after `seconds`."""

    def doze(self, count: int, seconds: float) -> None:
        """Wait for about `count` outcomes, if there is a cheaper way to do so than `wait`. It may return early."""

    def stop(self, workers: Sequence[Any], grace: float) -> None:
        """Have the workers close their envs and end. Those that have not done so in `grace` seconds are given up."""

    def close(self) -> None: ...


ROWS_REGION, BOARD_REGION, PAGES_REGION = 1, 2, 3
