"""Defines the one vector-env class. The constructors in `parenv.backends` choose where its workers run."""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from parenv.arguments import Seed, seeds_by_world, split_reset_options, write_actions
from parenv.batch.sources import Source, VectorSource
from parenv.batch.stores import ArrayStore
from parenv.infos.assemble import add_reserved_key
from parenv.options import Options, wait_seconds
from parenv.results import Info, ResultReader, StepResult
from parenv.selection import Group, RowMap, Selection
from parenv.workers.attributes import call_attribute
from parenv.workers.local import SerialWorker
from parenv.workers.pool import INTERRUPTED, WorkerPool
from parenv.workers.protocol import CLOSE_SECONDS, Transport

if TYPE_CHECKING:
    from parenv.sb3 import VecEnvAdapter

_DISABLED, _SAME_STEP = AutoresetMode.DISABLED, AutoresetMode.SAME_STEP  # An enum's members are slow to look up.
_NEXT_STEP_ONLY = "multi-agent envs reset on the step after they end; leave autoreset_mode out"


class VecEnv(VectorEnv):
    """A `VecEnv` steps a batch of Gymnasium or PettingZoo envs. Make one with `make_vec`, or with a backend's class.

    A *world* is one env, and a *row* is one agent's place in the batch. A Gymnasium env is a world with one row.
    """

    num_envs: int
    """The number of rows."""
    num_worlds: int
    num_workers: int
    multi_agent: bool
    groups: dict[str, Group]
    """The groups, by name. With several, observations, actions and action masks are dictionaries with these keys."""
    env_fns: Sequence[Callable[[], Any]] = ()
    """The functions that made the envs. A compiled game has none."""
    state_space: Space | None
    """The space of one world's `state()`."""

    def __init__(self, source: Source, transport: Transport, options: Options, num_workers: int) -> None:
        self.closed = True  # There is nothing to close if the pool fails to start.
        pool = WorkerPool(source, transport, options, num_workers)
        self._open_pool: WorkerPool | None = pool
        self._row_map = RowMap(pool.spec, pool.handles)
        self._specs = pool.specs
        self._world_spec = pool.spec
        self._env_id = pool.spec.env_id  # The agents find their presets by this.
        self._started = False
        self._autoreset_mode = options.autoreset_mode
        self._uses = 0
        """The number of resets and steps so far, by which an agent can tell that someone else has used its envs."""
        self._is_inherited = False
        self.num_envs = len(self._row_map.numbers)
        self._active = np.zeros(self.num_envs, dtype=bool)
        self._reader: Any = ResultReader(pool, self._row_map, self._active)
        self.num_worlds = source.num_worlds
        self.num_workers = num_workers
        self.copy = options.copy
        self.observation_mode = options.observation_mode
        self.multi_agent = pool.spec.multi_agent
        self.groups = self._row_map.groups
        self.state_space = pool.spec.state_space
        self.metadata = {**pool.spec.metadata, "autoreset_mode": options.autoreset_mode}
        self.render_mode = pool.spec.render_mode
        self.single_observation_space = self._space(lambda group: group.observation_space)
        self.single_action_space = self._space(lambda group: group.action_space)
        self.action_space = self._space(lambda group: batch_space(group.action_space, len(group.rows)))
        store: Any = pool.rows.actions[0]
        is_plain = type(store) is ArrayStore and len(self.groups) == 1 and not pool.spec.strict_actions
        self._action_array: Any = store.array if is_plain else None
        self._plain_actions = (store.array.dtype, store.array.shape) if is_plain else None
        """The dtype and shape of a batch of actions that needs no further check, if there is such a thing."""
        self._is_vectorized = isinstance(source, VectorSource)
        self.closed = False
        if not transport.survives_fork:
            _with_workers.add(self)
        if self.multi_agent and self.autoreset_mode is not AutoresetMode.NEXT_STEP:
            self.close()
            raise ValueError(_NEXT_STEP_ONLY)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When an env that has ended is reset. After a change to it, the next call must be `reset`."""
        return self._autoreset_mode

    @autoreset_mode.setter
    def autoreset_mode(self, mode: AutoresetMode | str) -> None:
        mode = Options.parse({"autoreset_mode": mode}).autoreset_mode
        if mode is not self._autoreset_mode:
            if self.multi_agent:
                raise ValueError(_NEXT_STEP_ONLY)
            self._pool.configure(autoreset_mode=mode)
            self._autoreset_mode = self.metadata["autoreset_mode"] = mode
            self._started = False

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        """The space of a batch of observations. It is made on demand, because its bounds can take a lot of memory."""
        if isinstance(self.observation_mode, tuple):
            return self.observation_mode[0]
        if self.observation_mode == "different":
            return batch_differing_spaces([spec.groups[0].observation_space for spec in self._specs])
        return self._space(lambda group: batch_space(group.observation_space, len(group.rows)))

    # Resetting and stepping

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        """Reset every world, or those in `options["reset_mask"]`. World i gets `seed + i`, or item i of a list.

        Steps that are in flight are finished and dropped. After an error or Ctrl-C, this is the way to go on.
        """
        self._send_reset(seed, options)
        return self.reset_wait()

    def step(self, actions: Any) -> StepResult:
        """Step every row, and return the observations, rewards, terminations, truncations and info."""
        everything = self._row_map.all
        reader = self._reader
        pool = self._begin_step(everything)
        if type(actions) is np.ndarray and (actions.dtype, actions.shape) == self._plain_actions:
            self._action_array[...] = actions
        else:
            write_actions(actions, everything, pool.rows, self._row_map, self._active)
        pool.step()
        return reader.read_step(self.copy, self._autoreset_mode is _SAME_STEP)

    def send(self, actions: Any, rows: Sequence[int] | np.ndarray | None = None) -> None:
        """Start a step of `rows` (by default all), which must include all the rows of their workers, as `recv`'s do."""
        selection = self._row_map.all if rows is None else self._row_map.of_rows(rows)
        pool = self._begin_step(selection)
        write_actions(actions, selection, pool.rows, self._row_map, self._active)
        pool.send_step(selection.handles)

    def recv(self) -> StepResult:
        """Wait for any worker, and return what `step` would for all that are ready, oldest first.

        `info["rows"]` names their rows.
        """
        selection = self._row_map.of_workers(self._pool.collect(self._pool.pending("step"), wait_all=False))
        result = self._results(selection)
        add_reserved_key(result[4], "rows", self._row_map.numbers[selection.rows].copy(), selection.size)
        return result

    @property
    def active(self) -> np.ndarray:
        """A boolean array [rows] that says whose next action will be used."""
        return self._active.copy()

    @property
    def agent_ids(self) -> list[Any]:
        """A list with the id of the agent in each row, or None for an empty row."""
        return self._pool.rows.agent_ids.tolist()

    # AsyncVectorEnv's asynchronous methods

    def reset_async(self, seed: Seed = None, options: dict[str, Any] | None = None) -> None:
        """Start a `reset`, whose results `reset_wait` returns."""
        if not self._pool.interrupted:
            self._pool.check_idle(self._pool.handles, "reset")
        self._send_reset(seed, options)

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, Info]:
        """Wait for `reset_async`. After `timeout` seconds, raise `multiprocessing.TimeoutError`."""
        self._pool.collect(self._pool.pending("reset"), timeout=timeout)
        self._started = True
        observations, _, _, _, info = self._results(self._row_map.all, is_step=False)
        return observations, info

    def step_async(self, actions: Any) -> None:
        """Start a `step`, whose results `step_wait` returns."""
        self.send(actions)

    def step_wait(self, timeout: float | None = None) -> StepResult:
        """Wait for a step of every worker. After `timeout` seconds, raise `multiprocessing.TimeoutError`."""
        if len(self._pool.pending("step")) < self.num_workers:
            raise NoAsyncCallError("only some rows are stepping; collect them with recv()", "step")
        self._pool.collect(self._pool.handles, timeout=timeout)
        return self._results(self._row_map.all)

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Start a `call`, whose results `call_wait` returns."""
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) would put the envs out of step with the batch; use {name}() itself")
        self._pool.send_apply(call_attribute, range(self.num_worlds), name, args, kwargs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Wait for `call_async`. After `timeout` seconds, raise `multiprocessing.TimeoutError`."""
        return tuple(self._pool.collect_values(self._pool.pending("apply"), timeout))

    # Accessing the envs

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call the method `name` of every world and return the results. For any other attribute, return its values."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of every world. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every world: to item i of a list or tuple, or else to the one value."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_worlds
        if len(values) != self.num_worlds:
            raise ValueError(f"a list of values needs one for each of the {self.num_worlds} envs, not {len(values)}")
        self._pool.set_attr(name, dict(enumerate(values)))

    def render(self) -> tuple[Any, ...]:
        """Return each world's rendering."""
        return self.call("render")

    def state(self, worlds: Iterable[int] | None = None) -> np.ndarray:
        """Return PettingZoo's `state()` as an array [worlds, ...], for all worlds or for some that are not stepping."""
        chosen = range(self.num_worlds) if worlds is None else [int(world) for world in worlds]
        return np.stack(self._pool.apply(call_attribute, chosen, "state", (), {}))

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """The seed of each world's random generator."""
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """Each world's random generator."""
        return self.get_attr("np_random")

    @property
    def envs(self) -> list[Any]:
        """The envs themselves, which are available only if they run in this process."""
        workers = [handle.worker for handle in self._pool.handles if isinstance(handle.worker, SerialWorker)]
        if not workers:
            raise AttributeError("the envs are in other processes; reach them with call, get_attr and set_attr")
        return [env for worker in workers for env in worker.runner.batch.envs]

    @property
    def worker_pids(self) -> list[int]:
        """The process id of each worker."""
        return [handle.worker.pid for handle in self._pool.handles]

    @property
    def restarts(self) -> int:
        """The number of workers that `on_error="restart"` has replaced."""
        return self._restarts if self._open_pool is None else self._open_pool.restart_policy.restarts

    def as_sb3(self) -> "VecEnvAdapter":
        """Wrap this vector env for Stable-Baselines3. The wrapper takes it over, and sets same-step autoreset."""
        from parenv.sb3 import VecEnvAdapter

        return VecEnvAdapter(self)

    # Closing

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Give the envs `timeout` seconds to close (by default 5, and none if `terminate`), then end their workers."""
        grace = 0.0 if terminate else CLOSE_SECONDS if timeout is None else wait_seconds(timeout)
        pool, self._open_pool = self._open_pool, None
        if pool is not None:
            self._reader = self._action_array = self._plain_actions = None  # These would keep the shared memory.
            self._restarts = pool.restart_policy.restarts
            pool.close(grace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a vector env cannot be pickled or copied; make another from the same factories")

    # Internals. `parenv.sb3` and `parenv.snapshots` use the pool too.

    @property
    def _pool(self) -> WorkerPool:
        if self._is_inherited:
            raise ClosedEnvironmentError(
                f"this {type(self).__name__} belongs to the process that this one was forked from; make a new one here"
            )
        if self._open_pool is None:
            raise ClosedEnvironmentError(f"this {type(self).__name__} has been closed")
        return self._open_pool

    def _space(self, of_group: Callable[[Group], Space]) -> Space:
        by_group = [(name, of_group(group)) for name, group in self.groups.items()]
        return by_group[0][1] if len(by_group) == 1 else spaces.Dict(by_group)

    def _begin_step(self, selection: Selection) -> WorkerPool:
        """Return the pool, or raise if the selected rows cannot step now."""
        pool = self._open_pool
        if pool is None or self._is_inherited or pool.in_flight or pool.interrupted:
            pool = self._pool
            pool.check_idle(selection.handles, "step")
        if not self._started:
            raise ResetNeeded("call reset() before the first step")
        if self._autoreset_mode is _DISABLED and not self._active[selection.rows].all():
            ended = self._row_map.numbers[selection.rows][~self._active[selection.rows]].tolist()
            raise ResetNeeded(f"envs {ended} have ended, and autoreset is disabled; reset them with a reset_mask")
        self._uses += 1
        return pool

    def _send_reset(self, seed: Seed, options: dict[str, Any] | None) -> None:
        mask, env_options = split_reset_options(options, self.num_worlds)
        pool = self._pool
        seeds = seeds_by_world(seed, self.num_worlds)
        if self._is_vectorized and isinstance(seed, Iterable):
            raise ValueError("an env's own vector implementation takes one seed, and not a list; pass a whole number")
        if not mask.all() and (pool.interrupted or not self._started):
            reason = INTERRUPTED if pool.interrupted else "no env has been reset yet"
            raise ResetNeeded(f"{reason}; call reset() without a reset_mask")
        self._uses += 1
        pool.send_reset(mask, seeds, None if env_options is None else [env_options] * self.num_worlds)

    def _results(self, selection: Selection, is_step: bool = True) -> StepResult:
        if (reader := self._reader) is None:  # Another thread has closed the envs since the workers were collected.
            raise ClosedEnvironmentError(f"this {type(self).__name__} has been closed")
        return reader.read(selection, self.copy, is_step and self._autoreset_mode is _SAME_STEP)


_with_workers: weakref.WeakSet[VecEnv] = weakref.WeakSet()


def _disown_after_fork() -> None:
    """Keep a fork from stepping or closing the workers of the process that it came from."""
    for envs in _with_workers:
        envs._is_inherited = envs.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
