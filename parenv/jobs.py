"""Runs jobs of many steps inside a vector env's workers, with no message for each step.

A *guest* is an object that lives in a worker, and is given a vector env of that worker's worlds. Called with a request,
it returns a *job*: a generator that yields after every step, and returns its result.
"""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from parenv.arguments import write_actions
from parenv.batch.autoreset import Autoreset
from parenv.batch.protocol import NO_ENV, Cursor
from parenv.errors import Failure
from parenv.infos.columns import Column
from parenv.results import StepResult, read_rows
from parenv.selection import RowMap
from parenv.vector import VecEnv
from parenv.workers.attributes import call_attribute
from parenv.workers.handle import WorkerHandle
from parenv.workers.protocol import CHECK_SECONDS, JOB_SECONDS, Command, JobStatus, Reply

Job = Generator[None, None, Any]
Guest = Callable[[Any], Job]


class Jobs:
    """This is the caller's side. `make_guest` is sent to each worker, and to each replacement for one.

    A worker reports back at short intervals until its job is done, so `timeout` still finds a step that hangs. A job
    that is lost with its worker is begun again by the replacement.
    """

    def __init__(self, envs: VecEnv, make_guest: Callable[["WorkerVecEnv"], Guest]) -> None:
        self._envs = envs
        self._host = Command("host", (partial(_make_guest, make_guest),))
        self._commands: list[Command] = []
        self._results: dict[WorkerHandle, Any] = {}
        self._next_look = 0.0

    def install(self) -> None:
        """Make the guests, unless the workers have them."""
        self._envs._pool.host(self._host)

    def start(self, requests: Sequence[Any]) -> None:
        """Give each worker its request, and return at once."""
        self.install()
        pool = self._envs._begin_step(self._envs._row_map.all)
        self._commands = [Command("work", (request,)) for request in requests]
        self._results = {}
        self._next_look = time.monotonic() + JOB_SECONDS
        pool.send(pool.handles, self._commands)

    def wait(self) -> list[Any]:
        """Return the result of each worker's job. An error of the guest's own is raised, and restarts no worker."""
        pool, results = self._envs._pool, self._results
        while pool.in_flight:
            self._attend()
        self._envs._active[:] = pool.rows.active
        for handle, result in results.items():
            if isinstance(result, Failure):
                raise result.exception(handle.describe(), handle.activity)
        return [results[handle] for handle in pool.handles]

    def keep_going(self) -> None:
        """Have any workers that have reported back go on. Call this often between `start` and `wait`."""
        pool = self._envs._pool
        if pool.in_flight and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + CHECK_SECONDS
            with contextlib.suppress(multiprocessing.TimeoutError):
                self._attend(timeout=0)

    def _attend(self, timeout: float | None = None) -> None:
        """Wait for any worker, and take its result or have it go on."""
        pool, results = self._envs._pool, self._results
        for handle in pool.collect(pool.in_flight, wait_all=False, timeout=timeout):
            assert isinstance(handle.response, Reply)
            status, result = handle.response.value
            if status is JobStatus.DONE:
                results[handle] = result
                pool.restart_policy.forget_failures(handle)
            else:
                pool.send([handle], [Command("work") if status is JobStatus.PAUSED else self._commands[handle.index]])


class WorkerVecEnv(VectorEnv):
    """This vector env is one worker's worlds, as a guest sees them. It steps them directly, in the worker's own rows.

    Attributes:
        is_in_envs: Whether the envs' own code is running, or has raised an exception.
    """

    def __init__(self, autoreset: Autoreset, cursor: Cursor) -> None:
        self._autoreset = autoreset
        self._cursor = cursor
        self._world_spec = spec = autoreset.rows.spec
        self.num_worlds = len(autoreset.rows.worlds)
        self._row_map = RowMap(spec, [WorkerHandle(0, range(self.num_worlds))])
        self.num_envs = len(self._row_map.numbers)
        self.multi_agent = spec.multi_agent
        self.groups = self._row_map.groups
        self.metadata = {**spec.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        if len(spec.groups) == 1:
            self.single_observation_space = spec.groups[0].observation_space
            self.single_action_space = spec.groups[0].action_space
        self.is_in_envs = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset every world. A replacement worker has been given its seeds, so this takes none, and no options."""
        assert seed is None
        assert options is None
        obs, *_, info = self._read(self._in_envs(self._autoreset.reset, np.ones(self.num_worlds, bool), {}, None))
        return obs, info

    def step(self, actions: Any) -> StepResult:
        """Step every world."""
        rows = self._autoreset.rows
        write_actions(actions, self._row_map.all, rows, self._row_map, rows.active)
        return self._read(self._in_envs(self._autoreset.step))

    def state(self, worlds: Iterable[int]) -> np.ndarray:
        """Return PettingZoo's `state()` as an array [worlds, ...]."""
        envs = self._autoreset.batch.envs
        return np.stack([call_attribute(envs[world], "state", (), {}) for world in worlds])

    def _in_envs(self, function: Callable[..., list[Column]], *args: Any) -> list[Column]:
        self.is_in_envs = True
        columns = function(*args)
        self._cursor[0] = NO_ENV
        self.is_in_envs = False
        return columns

    def _read(self, columns: list[Column]) -> StepResult:
        return read_rows(self._autoreset.rows, self._row_map, self._row_map.all, columns, copy=False)


def _make_guest(make_guest: Callable[[WorkerVecEnv], Guest], autoreset: Autoreset, cursor: Cursor) -> Guest:
    envs = WorkerVecEnv(autoreset, cursor)
    return partial(_guarded, make_guest(envs), envs)


def _guarded(guest: Guest, envs: WorkerVecEnv, request: Any) -> Job:
    """Run a job. An exception from outside the envs becomes its result, since a restart would not help."""
    envs.is_in_envs = False
    try:
        return (yield from guest(request))
    except Exception as error:
        if envs.is_in_envs:
            raise
        return Failure.capture(error, None).portable()
