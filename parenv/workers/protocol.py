"""Defines the messages between the parent and a worker, and the interface that each transport implements."""

import contextlib
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from mmap import mmap
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np

from parenv.batch.protocol import Cursor, env_at, new_cursor
from parenv.errors import Failure
from parenv.infos.columns import Column
from parenv.infos.shared_buffer import InfoField
from parenv.pickling import Reduced
from parenv.workers.memory import map_memory

REGIONS = CONTROL_REGION, ROWS_REGION, INFOS_REGION, FINALS_REGION, DOUBLE_REGION = range(5)
"""The numbers of the blocks of memory that the parent can share with its workers."""
BOOT_SECONDS = 30.0
"""The time allowed for starting Python and importing the factories' modules, on top of `timeout`."""
CHECK_SECONDS = 0.05
"""The interval at which a waiting parent looks for dead and overdue workers."""
CLOSE_SECONDS = 5.0
"""The default time allowed for closing the envs."""
JOB_SECONDS = 1.0
"""A worker that has a job of many steps replies after the first step that ends this long after its command."""


class JobStatus(Enum):
    """The state of a worker's job. It is `MISSING` if the worker has replaced the one that began it."""

    DONE, PAUSED, MISSING = range(3)


class Command(NamedTuple):
    """A command asks a worker to call the `Runner` method that `op` names."""

    op: str
    args: tuple[Any, ...] = ()
    inputs: Sequence[np.ndarray] = ()
    """The actions that are not in shared memory."""
    info_fields: Sequence[InfoField] = ()
    """The fields of the shared info buffer that this worker has not been told of yet."""


class Reply(NamedTuple):
    """A reply holds the results of a command that succeeded."""

    value: Any = None
    outputs: Sequence[np.ndarray] = ()
    """The arrays of `Rows.outputs` that are not in shared memory."""
    columns: Sequence[Column] = ()
    """The infos that are not in the shared info buffer."""
    agent_ids: list[Any] | None = None
    """The agent in each row, or None if that has not changed."""


# A step whose data are all in shared memory needs only these two messages. Both are encoded as zero bytes.
EMPTY_STEP = Command("step")
EMPTY_REPLY = Reply()

Response = Reply | Failure


class Worker(ABC):
    """`Worker` is the parent's connection to one running worker, which executes at most one command at a time."""

    pid: int
    cursor: Cursor = new_cursor()
    """The worker's cursor, where the parent can read it. The default always holds `NO_ENV`."""

    @abstractmethod
    def send(self, encoded: Any) -> None:
        """Send a command that `Transport.encode` has encoded."""

    @abstractmethod
    def poll(self) -> Response | None:
        """Return the response to the last command, or None if it is not ready."""

    def discard_command(self) -> bool:
        """Try to become idle after an interrupted exchange, and return whether the worker is certainly idle now."""
        return False

    def exit_failure(self) -> Failure | None:
        """Describe how the worker ended, if it is known to have."""
        return None

    def inspect(self) -> tuple[int | None, str]:
        """Return the index of the env that the worker is running, and its Python stack, as far as they are known."""
        return env_at(self.cursor), ""

    def hang(self, timeout: float | None) -> Failure:
        """Describe the worker as having run out of time."""
        return Failure(f"hung during {{}}: no answer within timeout={timeout:g} s.", *self.inspect(), fatal=True)


class LockStep(Protocol):
    """A transport may offer this way to do the usual step of all its workers, with less work than messages take."""

    def start(self) -> None:
        """Send `EMPTY_STEP` to every worker."""

    def wait(self) -> bool:
        """Return whether every worker has `EMPTY_REPLY` ready, or False if one takes `CHECK_SECONDS`. It takes none."""

    def finish(self) -> bool:
        """Take every worker's `EMPTY_REPLY` and return True, or take none and return False."""


class Transport(ABC):
    """A transport starts, signals and stops workers. Its defaults suit remote workers that share no memory."""

    in_process = False
    survives_fork = False
    """Whether a fork of the caller has its own copies of the workers, and so may use them."""
    shares_memory = False
    lock_step: LockStep | None = None

    @abstractmethod
    def start(self, index: int) -> Worker:
        """Start the worker with this index."""

    def map(self, region: int, nbytes: int) -> mmap:
        """Return zeroed memory. If `shares_memory` is true, workers that map this region get the same bytes."""
        return map_memory(nbytes)

    def encode(self, command: Command) -> Any:
        """Return a command in the form that `Worker.send` takes."""
        if command is EMPTY_STEP:
            return b""
        has_objects = command.args or command.info_fields or any(part.dtype.hasobject for part in command.inputs)
        if command.op == "step" and not has_objects:
            return pickle.dumps(command, pickle.HIGHEST_PROTOCOL)
        return cloudpickle.dumps(command)

    def colocated_worker(self) -> int | None:
        """Return the index of the worker that shares the caller's core, if one is known to."""
        return None

    def wait(self, workers: Sequence[Any], seconds: float) -> None:
        """Block until one of `workers` may have a response, or for `seconds`. The default does not block."""

    def wait_for_count(self, count: int, seconds: float) -> None:
        """Block for about `count` responses, where that is cheaper than `wait`. It may return early."""

    @abstractmethod
    def stop(self, workers: Sequence[Any], grace: float) -> None:
        """Have workers close their envs and exit. Any that take over `grace` seconds are killed or abandoned."""

    @abstractmethod
    def close(self) -> None:
        """Release the transport's resources, once its workers have stopped."""


def encode_response(response: Response) -> bytes:
    """Pickle a response in a worker. One that cannot be pickled is replaced by a `Failure` that says so."""
    if not isinstance(response, Failure):
        with contextlib.suppress(Exception):  # cloudpickle is several times as slow, and is rarely needed.
            return pickle.dumps(response, pickle.HIGHEST_PROTOCOL)
    try:
        return cloudpickle.dumps(response.portable() if isinstance(response, Failure) else response)
    except Exception as error:
        hint = "observations, infos, metadata and the results of calls must be picklable"
        return cloudpickle.dumps(Failure(f"could not send its results ({error}); {hint}."))


def pickled_now(value: object) -> object:
    """Return a placeholder that unpickles as `value` is now. If that fails, `encode_response` will say why."""
    for dumps in (pickle.dumps, cloudpickle.dumps):
        with contextlib.suppress(Exception):
            return Reduced(pickle.loads, (dumps(value, pickle.HIGHEST_PROTOCOL),))
    return value


def decode_response(payload: bytes | bytearray) -> Response:
    """Unpickle a response in the parent."""
    try:
        return pickle.loads(payload) if payload else EMPTY_REPLY
    except Exception as error:
        return Failure(f"sent results that cannot be unpickled here ({error!r}).")
