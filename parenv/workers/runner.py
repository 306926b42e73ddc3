"""Executes commands on one batch. This is the worker's side of every transport."""

import pickle
import time
import warnings
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from mmap import mmap
from typing import Any

import numpy as np

from parenv.batch.autoreset import Autoreset
from parenv.batch.gym_batch import GymBatch
from parenv.batch.protocol import NO_ENV, Batch, Cursor, ResetOptions, Settings, env_at
from parenv.batch.rows import Rows, unshared
from parenv.batch.sources import Source
from parenv.batch.spares import DoubleBuffer, FinalObservations
from parenv.batch.spec import WorldSpec
from parenv.batch.vector_batch import VectorBatch
from parenv.errors import Failure
from parenv.infos.columns import Column
from parenv.infos.shared_buffer import SharedInfoBuffer
from parenv.workers import protocol
from parenv.workers.protocol import EMPTY_REPLY, EMPTY_STEP, Command, JobStatus, Reply, Response
from parenv.workers.worker_setup import seed_globals


class ShutdownInterrupt(BaseException):
    """This is raised inside an env that delays its worker's shutdown, so that the other envs can be closed."""


class Runner:
    """A runner owns one worker's batch, and has a method for each command.

    The first commands are `load`, `build`, `bind` and `configure`, in that order.

    Args:
        cursor: Where to record which env is running.
        map_region: Maps a region of shared memory, given its number and size.
        in_process: Whether this is the caller's process. A seed then leaves the global random generators alone.
    """

    batch: Batch

    def __init__(self, cursor: Cursor, map_region: Callable[[int, int], mmap], in_process: bool = False) -> None:
        self._cursor = cursor
        self._map = map_region
        self._in_process = in_process
        self._is_encoding = False
        """Whether its responses are pickled."""
        self._infos: SharedInfoBuffer | None = None
        self._double_buffer: DoubleBuffer | None = None
        self._agent_ids: list[Any] = []
        self._job: Generator[None, None, Any] | None = None

    def execute(self, command: Command) -> Response:
        """Execute a command. Whatever an env raises is returned as a `Failure`."""
        try:
            if self._double_buffer is not None and self._double_buffer.follow() and self._autoreset.is_resuming:
                rows = self._autoreset.rows  # The worlds that it skips keep their observations.
                rows.fill(rows.observation_arrays, range(len(rows.worlds)), self._double_buffer.previous)
            if command is EMPTY_STEP:
                columns = self._autoreset.step()
                self._cursor[0] = NO_ENV
                return EMPTY_REPLY if self._has_nothing_to_report and not columns else self._reply(columns)
            if command.info_fields and self._infos is not None:
                for field in command.info_fields:
                    self._infos.add(field)
            if command.inputs:
                for target, values in zip(self._inputs, command.inputs, strict=True):
                    target[...] = values
            response = getattr(self, command.op)(*command.args) or EMPTY_REPLY
        except (Exception, SystemExit) as error:
            response = Failure.capture(error, env_at(self._cursor))
        self._cursor[0] = NO_ENV
        return response

    def execute_encoded(self, payload: bytes | bytearray) -> bytes:
        """Execute a command from another process, and return the encoded response."""
        self._is_encoding = True
        try:
            command = pickle.loads(payload) if payload else EMPTY_STEP
        except Exception as error:
            failure = Failure.capture(error, None)
            description = f"could not unpickle what it was sent, which {failure.description}"
            return protocol.encode_response(replace(failure, description=description))
        response = self.execute(command)
        return b"" if response is EMPTY_REPLY else protocol.encode_response(response)

    def close(self, skip: int | None = None) -> None:
        """Close every env except `skip`, even if some raise. An interrupted env may be stuck, so it goes last."""
        batch = vars(self).pop("batch", None)
        envs = batch.envs if batch is not None and self._source.needs_closing else ()
        interrupted = self._cursor[0]
        for index in sorted(set(range(len(envs))) - {skip}, key=lambda index: (index == interrupted, index)):
            try:
                envs[index].close()
            except (Exception, ShutdownInterrupt) as error:
                warnings.warn(f"closing {envs[index]} raised {error!r}", RuntimeWarning, stacklevel=1)

    # Commands

    def load(self, source: Source) -> None:
        """Receive the factories. Unpickling them imports their modules, so this command has its own time limit."""
        self._source = source

    def build(self) -> Reply:
        """Make the envs, and reply with each one's spec."""
        self.batch = self._source.build(self._cursor)
        return Reply(list(self.batch.specs))

    def bind(self, spec: WorldSpec, num_worlds: int, worlds: range, regions: Collection[int]) -> None:
        """Attach to this worker's part of the rows, and to the other `regions` that the parent shares."""
        if shared := protocol.ROWS_REGION in regions:
            rows = Rows(spec, num_worlds, worlds, self._map(protocol.ROWS_REGION, Rows.measure(spec, num_worlds)))
        else:
            rows = Rows(spec, len(worlds), range(len(worlds)))
        if protocol.INFOS_REGION in regions:
            allocate = partial(self._map, protocol.INFOS_REGION)
            self._infos = SharedInfoBuffer(allocate, num_worlds * spec.num_slots, rows.span(worlds))
        if protocol.FINALS_REGION in regions and isinstance(self.batch, GymBatch):
            self.batch.finals = FinalObservations(partial(self._map, protocol.FINALS_REGION), rows, num_worlds)
        if protocol.DOUBLE_REGION in regions:
            self._double_buffer = DoubleBuffer(partial(self._map, protocol.DOUBLE_REGION), rows, num_worlds)
            self._double_buffer.follow()
        self._inputs = unshared(rows.inputs, shared)
        self._outputs = unshared(rows.outputs, shared)
        self._autoreset = Autoreset(self.batch, rows)
        self._has_nothing_to_report = not (self._outputs or spec.multi_agent)
        """Whether a step that has no infos leaves nothing to send or to erase."""

    def configure(self, settings: Settings) -> None:
        """Take new settings."""
        self._autoreset.configure(settings)

    def resume(self, results: Sequence[np.ndarray], seeds: Mapping[int, int]) -> None:
        """Continue from the last valid `Rows.results` of the worker that this one replaces."""
        starts_together = isinstance(self.batch, VectorBatch) and len(self.batch.envs) > 1
        self._autoreset.resume(results, seeds, starts_together)
        self._seed_globals(seeds)

    def reset(self, mask: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> Reply:
        """Reset the worlds in `mask`."""
        options = options and [copy(each) for each in options]  # Some envs remove keys from their options.
        self._agent_ids = []  # The parent may have discarded the reply that last held them.
        self._seed_globals(seeds)
        return self._reply(self._autoreset.reset(mask, seeds, options))

    def step(self, actions: Sequence[Any] | None = None) -> Reply:
        """Step every world, with the actions that are in the rows. Gymnasium envs can be given `actions` instead."""
        if actions is not None and isinstance(self.batch, GymBatch):
            self.batch.given_actions = actions
        return self._reply(self._autoreset.step())

    def snapshot(self) -> Reply:
        """Reply with a copy of a compiled game's state."""
        return Reply({name: array.copy() for name, array in self._state().items()})

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Overwrite a compiled game's state with a snapshot."""
        for name, array in self._state().items():
            array[...] = arrays[name]

    def echo(self, value: object) -> Reply:
        """Reply with `value`, which shows that all earlier commands have finished."""
        return Reply(value)

    def apply(self, function: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> Reply:
        """Reply with `function(env, *arguments[world])` for each world in `arguments`."""
        self._autoreset.prepare_for_calls()
        results = []
        for world, args in arguments.items():
            self._cursor[0] = world
            result = function(self.batch.envs[world], *args)
            results.append(protocol.pickled_now(result) if self._is_encoding else result)  # The next env may change it.
        return Reply(results)

    def host(self, make_guest: Callable[[Autoreset, Cursor], Callable[[Any], Any]]) -> None:
        """Make the guest that `work` calls. `parenv.jobs` describes guests and jobs."""
        self._guest = make_guest(self._autoreset, self._cursor)

    def work(self, request: Any = None) -> Reply:
        """Begin a job, or with no request go on with the last. Reply with its status and result, and with the rows."""
        if request is not None:
            self._job = self._guest(request)
        if self._job is None:
            return Reply((JobStatus.MISSING, None))
        deadline = time.monotonic() + protocol.JOB_SECONDS
        try:
            while time.monotonic() < deadline:
                next(self._job)
        except StopIteration as stop:
            self._job = None
            return self._reply([])._replace(value=(JobStatus.DONE, stop.value))
        return Reply((JobStatus.PAUSED, None))

    def _seed_globals(self, seeds: Mapping[int, int]) -> None:
        if seeds and not self._in_process:
            seed_globals(seeds[min(seeds)])

    def _state(self) -> dict[str, np.ndarray]:
        state = self.batch.state
        return {} if state is None else {**state, "ended": self._autoreset.rows.ended}

    def _reply(self, columns: list[Column]) -> Reply:
        """Return the reply to a reset or a step, which holds only what is not in shared memory."""
        rows = self._autoreset.rows
        if self._infos is not None and self._infos.fields:
            self._has_nothing_to_report = not (columns or self._outputs or rows.spec.multi_agent)
            columns = self._infos.write(columns)
        changed_ids = None
        if rows.spec.multi_agent and (agent_ids := rows.agent_ids.tolist()) != self._agent_ids:
            changed_ids = self._agent_ids = agent_ids
        if columns or changed_ids or self._outputs:
            return Reply(None, self._outputs, columns, changed_ids)
        return EMPTY_REPLY
