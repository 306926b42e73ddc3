"""Starts a vector env's workers, sends them commands, collects their responses, and replaces those that fail."""

import contextlib
import dataclasses
import multiprocessing
import threading
import warnings
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.vector import AutoresetMode

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.protocol import ResetOptions, Settings
from parenv.batch.rows import unshared
from parenv.batch.sources import FactorySource, Source
from parenv.batch.spec import WorldSpec, common_spec
from parenv.errors import Failure
from parenv.infos.columns import Column, DenseColumn, object_array
from parenv.infos.shared_buffer import InfoField
from parenv.options import Options, wait_seconds
from parenv.pickling import pickle_separately
from parenv.workers.attributes import set_attribute
from parenv.workers.buffers import Buffers
from parenv.workers.handle import WorkerHandle
from parenv.workers.protocol import (
    CHECK_SECONDS,
    CLOSE_SECONDS,
    EMPTY_REPLY,
    EMPTY_STEP,
    Command,
    Reply,
    Transport,
    Worker,
)
from parenv.workers.restart import RestartPolicy
from parenv.workers.watchdog import Watchdog

RECOVERY_SECONDS = 5.0
"""The time that a reset after an error or Ctrl-C waits for a busy worker, before it replaces that worker."""
INTERRUPTED = "an earlier call failed or was interrupted, so the envs may be out of step"
_SIGNALLING, _WAITING = "signalling", "waiting"
"""The stages of a step that skips the handles. Ctrl-C in the first leaves it unknown which signals have passed."""
_CLOSED = "the vector env was closed in the middle of this call"
_WAIT_METHODS = {
    "step": "step_wait() or recv()",
    "reset": "reset_wait()",
    "apply": "call_wait()",
    "work": "the collector's wait()",
}

Handles = Sequence[WorkerHandle]


class WorkerPool:
    """The pool divides the worlds among workers, and is all that `VecEnv` knows of them, whatever the transport.

    A `send_*` method starts a command, and `collect` waits for it. The results are then in `rows` and `read_infos`.
    """

    def __init__(self, source: Source, transport: Transport, options: Options, num_workers: int) -> None:
        edges = [index * source.num_worlds // num_workers for index in range(num_workers + 1)]
        self.handles = [WorkerHandle(index, range(*pair)) for index, pair in enumerate(pairwise(edges))]
        self.transport = transport
        self.in_flight: list[WorkerHandle] = []
        """The workers whose response has not been collected, oldest first."""
        self.interrupted = False
        """True during every exchange, so that it stays true until `recover` if one is cut short."""
        self._source = source
        self._watchdog = Watchdog(transport, options.timeout)
        self.settings = Settings(options.autoreset_mode)
        self._assigned: dict[str, dict[int, Any]] = {}
        """The arguments of `set_attribute`, by name and world, which are sent again to each replacement."""
        self._host: Command | None = None
        self._empty_step = transport.encode(EMPTY_STEP)
        self._num_info_fields = 0
        """How many info fields every worker knows. A replacement is told of them all with its first command."""
        self._can_use_lock_step = False
        """Whether the last command was a step in which no worker needed more than the signals."""
        self._lock_step_stage: str | None = None
        self._workers: dict[int, Worker] = {}
        self._lock = threading.RLock()
        """This keeps a worker from being started or stopped while another thread closes the pool."""
        # Unlike `weakref.finalize`, this runs before `multiprocessing` kills its children, and never in a fork.
        self._finalize = Finalize(self, _shut_down, (transport, self._workers, CLOSE_SECONDS), exitpriority=10)
        try:
            self.specs = self._start(self.handles)
            self.spec = common_spec(self.specs, options.observation_mode)
            self.buffers = Buffers(source, self.spec, transport, options)
            self.rows = self.buffers.rows
            self._infos = self.buffers.infos
            self._inputs = unshared(self.rows.inputs, transport.shares_memory)
            self._outputs = unshared(self.rows.outputs, transport.shares_memory)
            self._bind(self.handles)
            self.restart_policy = RestartPolicy(self.rows, options, self.buffers.double, transport.shares_memory)
        except BaseException:
            self.close(CLOSE_SECONDS / 2)
            raise
        if isinstance(source, FactorySource):
            self._source = dataclasses.replace(source, check_size=False)

    # Sending commands

    def send(self, handles: Handles, commands: Sequence[Command]) -> None:
        """Start a command in each of some idle workers."""
        if self.restart_policy.recycling:
            self._recycle_before(handles, commands)
        commands = list(map(self._add_payload, handles, commands))
        encoded = list(map(self.transport.encode, commands))  # This comes first, so that a bad argument sends nothing.
        self.interrupted = True
        if commands and commands[0].op == "step":
            self.restart_policy.before_step(handles, len(handles) == len(self.handles))
        for handle, command, message in zip(handles, commands, encoded, strict=True):
            handle.send(command, message)
        self.in_flight += handles
        self.interrupted = False

    def step(self) -> None:
        """Step every worker and collect the results. They are idle, and their actions are in `rows`.

        Once a step has needed no message but the signals, the next ones skip the handles, which it would not change.
        """
        if not self._can_use_lock_step or (lock_step := self.transport.lock_step) is None:
            self.send_step(self.handles)
            self._collect_step()
            return
        self.interrupted = True
        try:
            if self.buffers.double is not None:
                self.restart_policy.before_step(self.handles, is_everyone=True)
            self._lock_step_stage = _SIGNALLING
            lock_step.start()
            self._lock_step_stage = _WAITING
            if lock_step.wait():
                self._lock_step_stage = _SIGNALLING
                if lock_step.finish():
                    self._lock_step_stage = None
                    if self.restart_policy.restarting:
                        self.restart_policy.record_all(self.handles)
                    self.interrupted = False
                    return
                self._lock_step_stage = _WAITING
        except Exception:
            self._check_open()
            raise
        self._leave_lock_step()
        self.collect(self.in_flight)

    def _leave_lock_step(self) -> None:
        """Bring the handles up to date with a step that has skipped them, and has not finished."""
        if self._lock_step_stage is not None:
            for handle in self.handles:
                handle.mark_sent(EMPTY_STEP)
                handle.broken = self._lock_step_stage is _SIGNALLING
            self.in_flight = list(self.handles)
            self._lock_step_stage = None

    def send_step(self, handles: Handles) -> None:
        """Start a step of idle workers, whose actions are in `rows`."""
        has_new_fields = self._infos is not None and len(self._infos.fields) > self._num_info_fields
        if self._inputs or self.restart_policy.recycling or has_new_fields:
            self.send(handles, [EMPTY_STEP] * len(handles))
            self._num_info_fields = min(handle.num_info_fields for handle in self.handles)
            return
        self.interrupted = True
        if self.buffers.double is not None:
            self.restart_policy.before_step(handles, len(handles) == len(self.handles))
        # Waking the worker that shares this core can hand it the core at once, so the others go first.
        colocated = self.transport.colocated_worker()
        last = None
        for handle in handles:
            if handle.index == colocated:
                last = handle
            else:
                handle.send(EMPTY_STEP, self._empty_step)
        if last is not None:
            last.send(EMPTY_STEP, self._empty_step)
        self.in_flight += handles
        self.interrupted = False

    def send_raw_step(self, actions: Sequence[Any]) -> None:
        """Start a step of all workers, which are idle. Each Gymnasium env gets its item of `actions`, unchecked."""
        self.send(self.handles, [Command("step", ([actions[i] for i in each.worlds],)) for each in self.handles])

    def send_reset(self, mask: np.ndarray, seeds: Sequence[int | None], options: ResetOptions) -> None:
        """Recover from any error, and start a reset of the worlds in `mask`. Every argument is indexed by world."""
        options = options and self._isolate(options, "the options")
        self.recover()
        commands = []
        for handle in self.handles:
            own = slice(handle.worlds.start, handle.worlds.stop)
            pairs = enumerate(zip(seeds[own], mask[own].tolist(), strict=True))
            own_seeds = {world: seed for world, (seed, resets) in pairs if resets and seed is not None}
            if own_seeds:
                self.restart_policy.seed(handle, own_seeds)
            commands.append(Command("reset", (mask[own], own_seeds, options and options[own])))
        self.send(self.handles, commands)

    def send_apply(self, function: Callable[..., Any], worlds: Sequence[int], *args: Any) -> Handles:
        """Start `function(env, *args)` in each of `worlds`, and return the workers that run it."""
        arguments = self._isolate([args] * len(worlds), "an argument")
        return self._send_apply(function, dict(zip(worlds, arguments, strict=True)))

    def apply(self, function: Callable[..., Any], worlds: Sequence[int], *args: Any) -> list[Any]:
        """Return `function(env, *args)` for each of `worlds`, in their order."""
        values = self.collect_values(self.send_apply(function, worlds, *args))
        by_world = dict(zip(sorted(set(worlds)), values, strict=True))
        return [by_world[world] for world in worlds]

    def set_attr(self, name: str, values: Mapping[int, Any]) -> None:
        """Set an attribute of some worlds, now and whenever their workers are replaced."""
        pairs = {id(value): (name, value) for value in values.values()}  # Each distinct value is pickled only once.
        isolated = self._isolate([pairs[id(value)] for value in values.values()], "an argument")
        arguments = dict(zip(values, isolated, strict=True))
        self.collect_values(self._send_apply(set_attribute, arguments))
        self._assigned.setdefault(name, {}).update(arguments)

    def configure(self, **changes: Any) -> None:
        """Change some of the `Settings`. Any steps that are in flight are finished and dropped."""
        self.recover()
        settings = self.settings._replace(**changes)
        self.request(self.handles, lambda _: Command("configure", (settings,)))
        self.settings = settings

    def host(self, command: Command) -> None:
        """Send a "host" command to the workers unless it was their last, and keep it for their replacements."""
        if command is not self._host:
            self.check_idle(self.handles, "take a job")
            self._host = None
            self.request(self.handles, lambda _: command)
            self._host = command

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the state of a compiled game's worlds, as arrays [worlds, ...]."""
        self.check_idle(self.handles, "be saved")
        parts = self.request(self.handles, lambda _: Command("snapshot"))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Overwrite the state of a compiled game's worlds with a `snapshot`."""
        parts = [{name: array[handle.worlds] for name, array in arrays.items()} for handle in self.handles]
        self.request(self.handles, lambda handle: Command("restore", (parts[handle.index],)))

    def request(self, handles: Handles, make_command: Callable[[WorkerHandle], Command]) -> list[Any]:
        """Run a command in each of some idle workers, and return its values. A failure is raised, and not retried."""
        self._can_use_lock_step = False
        commands = [make_command(handle) for handle in handles]
        encoded = list(map(self.transport.encode, commands))
        was_interrupted, self.interrupted = self.interrupted, True
        for handle, command, message in zip(handles, commands, encoded, strict=True):
            handle.send(command, message)
        self._watchdog.wait(handles)
        # A refusal must leave every worker idle. At start-up they are all stopped instead, and one may be stuck.
        while commands[0].op not in ("load", "build") and (busy := [handle for handle in handles if handle.busy]):
            self._watchdog.wait(busy)
        self.interrupted = was_interrupted or any(handle.busy or handle.broken for handle in handles)
        return _values(handles)

    def check_idle(self, handles: Handles, action: str) -> None:
        """Raise unless these workers can take a new command. `action` names that command in the message."""
        if self.interrupted:
            raise ResetNeeded(f"{INTERRUPTED}; call reset() to go on")
        for handle in self.in_flight:
            if handle in handles:
                op = handle.command.op
                message = f"{handle.describe()} cannot {action} with its {handle.activity} uncollected"
                raise AlreadyPendingCallError(f"{message}; call {_WAIT_METHODS[op]} first, or reset()", op)

    # Collecting responses

    def pending(self, op: str) -> Handles:
        """Return the workers that have an uncollected command of this kind, and raise if there are none."""
        self.check_idle((), op)
        handles = [handle for handle in self.in_flight if handle.command.op == op]
        if not handles:
            raise NoAsyncCallError(f"{_WAIT_METHODS[op]} has nothing to wait for; start something first", op)
        return handles

    def collect(self, handles: Handles, wait_all: bool = True, timeout: float | None = None) -> Handles:
        """Wait for all of `handles`, or for any, and return those that have finished."""
        timeout = None if timeout is None else wait_seconds(timeout)
        self.interrupted = True
        self._can_use_lock_step = False
        self._wait(handles, wait_all, timeout)
        finished = [handle for handle in handles if not handle.busy]
        for handle in finished:
            if handle.response is not EMPTY_REPLY:
                self._store_reply(handle)
            if self.restart_policy.enabled and handle.command.op != "apply":
                self.restart_policy.record(handle)
                if self.settings.autoreset_mode is AutoresetMode.SAME_STEP and self.restart_policy.should_recycle(
                    handle
                ):
                    self._recycle_within_step(handle)
        all_finished = len(finished) == len(self.in_flight)
        self.in_flight = [] if all_finished else [handle for handle in self.in_flight if handle not in finished]
        self.interrupted = False
        return finished

    def _collect_step(self) -> None:
        """Collect a step that was just sent to every worker. This is `collect` with a fast path for empty replies."""
        self.interrupted = True
        self.transport.wait_for_count(len(self.in_flight), CHECK_SECONDS)
        for handle in self.in_flight:
            handle.poll()
            if handle.response is not EMPTY_REPLY or self.restart_policy.enabled:
                self.collect(self.in_flight)
                break
        else:
            self.in_flight = []
            self.interrupted = False
        if self.transport.lock_step is not None and not (self._inputs or self.restart_policy.recycling):
            self._can_use_lock_step = all(
                each.response is EMPTY_REPLY and each.command is EMPTY_STEP for each in self.handles
            )

    def collect_values(self, handles: Handles, timeout: float | None = None) -> list[Any]:
        """Wait for `send_apply`, and return its results in the order of the worlds."""
        return [value for values in _values(self.collect(handles, timeout=timeout)) for value in values]

    def shared_info(self, first_rows: Sequence[int]) -> dict[str, Any] | None:
        """Return the info of the last `step`, or None if it must be assembled from `read_infos`."""
        if self._can_use_lock_step:
            return self._infos.read_info(first_rows) if self._infos is not None and self._infos.fields else {}
        for handle in self.handles:
            if handle.response is not EMPTY_REPLY:
                return None
        return {} if self.transport.in_process else None

    def read_infos(self, handles: Handles, rows: slice | np.ndarray, first_rows: Sequence[int]) -> list[Any]:
        """Return the info columns of workers that have been collected, given their rows and each one's first row."""
        infos = self._infos
        columns: list[Column | DenseColumn] = [*infos.read(rows, first_rows)] if infos and infos.fields else []
        offset = 0
        for handle in () if self._can_use_lock_step else handles:
            if handle.response is not EMPTY_REPLY and isinstance(handle.response, Reply):
                for path, own_rows, values in handle.response.columns:
                    columns.append(Column(path, offset + own_rows if offset else own_rows, values))
            offset += len(handle.worlds) * self.spec.num_slots
        return columns

    # Recovering and closing

    def recover(self) -> None:
        """Discard whatever is in flight, and leave every worker healthy and idle, by replacing it if need be."""
        if not self.interrupted:
            self.collect(self.in_flight)
            return
        self._can_use_lock_step = False
        self._leave_lock_step()
        for handle in self.handles:
            if handle.worker.discard_command():
                handle.set_response(EMPTY_REPLY)
            elif handle.busy and not handle.broken:
                with contextlib.suppress(multiprocessing.TimeoutError):
                    self._watchdog.wait([handle], timeout=RECOVERY_SECONDS)
            if handle.busy or handle.broken or handle.worker.exit_failure():
                warnings.warn(f"{handle.describe()} is being rebuilt from its factories", RuntimeWarning, stacklevel=1)
                self._replace(handle)
        self.in_flight = []
        self.interrupted = False

    def close(self, grace: float) -> None:
        """Give the envs `grace` seconds to close, and end the workers."""
        with self._lock:
            for handle in self.handles:
                # This also drops the last reference to the shared memory.
                handle.worker = _ClosedWorker()
            if self._finalize.still_active():
                self._finalize.cancel()
                _shut_down(self.transport, self._workers, grace)

    def _check_open(self) -> None:
        """Raise if another thread, or a signal handler, has closed the pool in the middle of a call."""
        if not self._finalize.still_active():
            raise ClosedEnvironmentError(_CLOSED) from None

    # Starting and replacing workers

    def _start(self, handles: Handles) -> list[WorldSpec]:
        sources = {handle: self._source.subset(handle.worlds) for handle in handles}  # A fork must inherit these.
        for handle in handles:
            with self._lock:
                self._check_open()
                handle.worker = self._workers[handle.index] = self.transport.start(handle.index)
            handle.num_info_fields = 0
        self.request(handles, lambda handle: Command("load", (sources[handle],)))
        return [spec for specs in self.request(handles, lambda _: Command("build")) for spec in specs]

    def _bind(self, handles: Handles) -> None:
        num_worlds = self._source.num_worlds
        self.request(handles, lambda each: Command("bind", (self.spec, num_worlds, each.worlds, self.buffers.regions)))
        self.request(handles, lambda _: Command("configure", (self.settings,)))

    def _replace(self, handle: WorkerHandle) -> None:
        """Stop a worker, and start another that resumes from its last valid results."""
        results, seeds = self.restart_policy.begin_replacement(handle)
        grace = 0.5 if handle.broken or handle.busy else CLOSE_SECONDS
        handle.broken = True
        try:
            with self._lock:
                if handle.index in self._workers:
                    self.transport.stop([self._workers[handle.index]], grace)
                    del self._workers[handle.index]
            if self._infos is not None:
                self._infos.clear(self.rows.span(handle.worlds))
            common_spec([self.specs[handle.worlds[0]], self._start([handle])[0]], "same")
            self._bind([handle])
            for arguments in self._assigned.values():
                own = {index: arguments[world] for index, world in enumerate(handle.worlds) if world in arguments}
                self.request([handle], lambda _: Command("apply", (set_attribute, own)))  # noqa: B023
            self.request([handle], lambda _: Command("resume", (results, seeds)))
            if (host := self._host) is not None:
                self.request([handle], lambda _: host)
        except BaseException:
            handle.broken = True
            raise

    def _recycle_before(self, handles: Handles, commands: Sequence[Command]) -> None:
        """Recycle workers as late as possible, so that calls after an episode's end still reach its env."""
        for handle, command in zip(handles, commands, strict=True):
            may_begin_episode = command.op == "step" or (command.op == "reset" and command.args[0].any())
            if may_begin_episode and self.restart_policy.should_recycle(handle):
                self.interrupted = True
                self.restart_policy.recycle(handle, self._replace)
                self.interrupted = False

    def _recycle_within_step(self, handle: WorkerHandle) -> None:
        """Recycle a worker in same-step mode. The replacement's first episode supersedes the one just begun."""
        span = self.rows.span(handle.worlds)
        infos = self.read_infos([handle], span, [span.start])
        finals = [column.sparse() for column in infos if column.path[0] in (FINAL_OBS, FINAL_INFO)]
        self.restart_policy.recycle(handle, self._replace)
        self._resend(handle, Command("reset", (~self.rows.ended[handle.worlds], {}, None)))
        self._wait([handle], True, None)
        self._store_reply(handle)
        self.restart_policy.record(handle)
        assert isinstance(handle.response, Reply)
        handle.response = Reply(columns=[*finals, *handle.response.columns])
        handle.command = EMPTY_STEP

    # Exchanging messages

    def _send_apply(self, function: Callable[..., Any], arguments: Mapping[int, Any]) -> Handles:
        by_handle: dict[WorkerHandle, dict[int, Any]] = {}
        starts = [handle.worlds.start for handle in self.handles]
        for world in sorted(arguments):
            if not 0 <= world < len(self.specs):
                raise IndexError(f"there is no env {world}; they are numbered from 0 to {len(self.specs) - 1}")
            handle = self.handles[bisect(starts, world) - 1]
            by_handle.setdefault(handle, {})[world - handle.worlds.start] = arguments[world]
        handles = list(by_handle)
        self.check_idle(handles, "take a call")
        self.send(handles, [Command("apply", (function, own)) for own in by_handle.values()])
        return handles

    def _resend(self, handle: WorkerHandle, command: Command) -> None:
        command = self._add_payload(handle, command._replace(info_fields=()))
        handle.send(command, self.transport.encode(command))

    def _isolate(self, values: Sequence[Any], name: str) -> Sequence[Any]:
        """Prepare values for sending, so that envs in another process each get their own copy."""
        return values if self.transport.in_process else pickle_separately(values, name)

    def _add_payload(self, handle: WorkerHandle, command: Command) -> Command:
        """Add the actions that are not in shared memory, and the info fields that the worker does not know."""
        if self._inputs and command.op == "step":
            command = command._replace(inputs=self.rows.parts(self._inputs, handle.worlds))
        if self._infos is not None and len(self._infos.fields) > handle.num_info_fields:
            command = command._replace(info_fields=list(self._infos.fields)[handle.num_info_fields :])
        return command

    def _wait(self, handles: Handles, wait_all: bool, timeout: float | None) -> None:
        """Wait for responses. A failure is raised, or else its command is sent again to a restarted worker."""
        while True:
            try:
                failed = self._watchdog.wait(handles, wait_all, timeout)
            except multiprocessing.TimeoutError:
                self.interrupted = False  # The caller may wait again.
                raise
            finally:
                self._check_open()
            if not failed:
                return
            for handle in failed:
                command = handle.command
                self.restart_policy.restart(handle, handle.exception(), self._replace)
                self._resend(handle, command)

    def _store_reply(self, handle: WorkerHandle) -> None:
        """Copy a reply's arrays into the rows, and give its numeric infos fields in shared memory for next time."""
        reply = handle.response
        if not isinstance(reply, Reply):
            return
        if reply.outputs:
            self.rows.fill(self._outputs, handle.worlds, reply.outputs)
        if reply.agent_ids is not None:
            self.rows.agent_ids[self.rows.span(handle.worlds)] = object_array(reply.agent_ids)
        if self._infos is not None:
            for column in reply.columns:
                self._infos.add(InfoField.of(column))


class _ClosedWorker(Worker):
    """This takes the place of each worker when the pool closes, so that a call which is under way ends."""

    pid = 0

    def send(self, encoded: Any) -> None:
        raise ClosedEnvironmentError(_CLOSED)

    def poll(self) -> None:
        raise ClosedEnvironmentError(_CLOSED)


def _values(handles: Handles) -> list[Any]:
    """Return the value of each worker's reply, or raise the first failure."""
    for handle in handles:
        if isinstance(handle.response, Failure):
            raise handle.exception()
    return [handle.response.value for handle in handles if isinstance(handle.response, Reply)]


def _shut_down(transport: Transport, workers: dict[int, Worker], grace: float) -> None:
    try:
        transport.stop(list(workers.values()), grace)
    finally:
        workers.clear()
        transport.close()
