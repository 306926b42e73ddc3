"""The one vector-env class. The constructors in `parenv.backends` choose where its workers run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from parenv.arguments import Seed, seeds_by_world, split_reset_options, write_actions
from parenv.batch.sources import Source
from parenv.errors import Failure
from parenv.infos.assemble import assemble, claim
from parenv.infos.columns import Column
from parenv.options import Options
from parenv.selection import Group, RowMap, Selection
from parenv.workers.attributes import call_attribute, set_attribute
from parenv.workers.crew import CLOSE_SECONDS, Crew
from parenv.workers.lane import Lane
from parenv.workers.local import SerialWorker
from parenv.workers.messages import PLAIN_REPLY, Command, Reply, Transport
from parenv.workers.pool import Pool

if TYPE_CHECKING:
    from parenv.sb3 import VecEnvAdapter

Info = dict[str, Any]
StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]

_WAIT_METHODS = {"step": "step_wait() or recv()", "reset": "reset_wait()", "apply": "call_wait()"}


class VecEnv(VectorEnv):
    """A batch of Gymnasium or PettingZoo envs. Make one with `make_vec`, or with a backend such as `SubprocVecEnv`.

    A *world* is one env, and a *row* is one agent's place in the batch. A Gymnasium env is a world with one row.
    """

    num_envs: int
    """Rows."""
    num_worlds: int
    num_workers: int
    multi_agent: bool
    groups: dict[str, Group]
    """By name. With several, observations, actions and action masks are dictionaries with these keys."""
    env_fns: Sequence[Callable[[], Any]] = ()
    state_space: Space | None
    """The space of one world's `state()`."""

    def __init__(self, source: Source, transport: Transport, options: Options, num_workers: int) -> None:
        self.closed = True  # until it is whole
        crew = Crew(source, transport, options, num_workers)
        self._open: Pool | None = Pool(crew, options)
        self._map = RowMap(crew.spec, crew.lanes)
        self._specs = crew.specs
        self._started = False
        self._active = np.zeros(self._map.num_rows, dtype=bool)
        self.copy, self.observation_mode, self.autoreset_mode = options.copy, options.observation_mode, crew.mode
        self.num_envs, self.num_worlds, self.num_workers = self._map.num_rows, source.total, num_workers
        self.multi_agent, self.groups, self.state_space = crew.spec.multi_agent, self._map.groups, crew.spec.state_space
        self.metadata = {**crew.spec.metadata, "autoreset_mode": crew.mode}
        self._env_id = crew.spec.env_id  # by which the agents find their tuned settings
        self.render_mode = crew.spec.render_mode
        self.single_observation_space = self._space(lambda group: group.observation_space)
        self.single_action_space = self._space(lambda group: group.action_space)
        self.action_space = self._space(lambda group: batch_space(group.action_space, len(group.rows)))
        self.closed = False
        if self.multi_agent and crew.mode is not AutoresetMode.NEXT_STEP:
            self.close()
            raise ValueError("PettingZoo envs reset on the step after they end; leave autoreset_mode out")

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        # Made on demand, because its bounds take four times the memory of a batch of images.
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
        self._post_reset(seed, *self._reset_options(options))
        return self.reset_wait()

    def step(self, actions: Any) -> StepResult:
        self.send(actions)
        self._pool.collect_fresh()
        return self._results(self._map.everything)

    def send(self, actions: Any, rows: Sequence[int] | np.ndarray | None = None) -> None:
        """Start a step of `rows` (by default all), which must be whole workers', as `recv` gives them."""
        selection = self._map.everything if rows is None else self._map.of_rows(rows)
        pool = self._idle(selection.lanes, "step")
        if not self._started:
            raise ResetNeeded("call reset() before the first step")
        if self.autoreset_mode is AutoresetMode.DISABLED and not self._active[selection.rows].all():
            ended = self._map.numbers[selection.rows][~self._active[selection.rows]].tolist()
            raise ResetNeeded(f"envs {ended} have ended, and autoreset is disabled; reset them with a reset_mask")
        write_actions(actions, selection, pool.crew.rows, self._map, self._active)
        if pool.crew.pages is not None and not pool.in_flight:
            pool.crew.pages.choose(spare=rows is None)
        pool.post_steps(selection.lanes)

    def recv(self) -> StepResult:
        """Wait for any worker, and return what `step` would for all that are ready, oldest first.

        `info["rows"]` names their rows.
        """
        lanes = self._pool.collect(self._in_flight("step"), everyone=False)
        selection = self._map.of_lanes(lanes)
        result = self._results(selection)
        claim(result[4], "rows", self._map.numbers[selection.rows].copy(), selection.size)
        return result

    @property
    def active(self) -> np.ndarray:
        """[rows]: whose next action will be used."""
        return self._active.copy()

    @property
    def agent_ids(self) -> list[Any]:
        """[rows]: the agent who holds each row, or None."""
        return self._pool.crew.rows.agent_ids.tolist()

    # AsyncVectorEnv's halves

    def reset_async(self, seed: Seed = None, options: dict[str, Any] | None = None) -> None:
        if self._pool.trouble is None:
            self._idle(self._map.everything.lanes, "reset")
        self._post_reset(seed, *self._reset_options(options))

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, Info]:
        self._pool.collect(self._in_flight("reset"), patience=timeout)
        self._started = True
        observations, _, _, _, info = self._results(self._map.everything)
        return observations, info

    def step_async(self, actions: Any) -> None:
        self.send(actions)

    def step_wait(self, timeout: float | None = None) -> StepResult:
        """Wait for every step that is in flight, which must be every worker's."""
        if len(self._in_flight("step")) < self.num_workers:
            raise NoAsyncCallError("only some rows are stepping; collect them with recv()", "step")
        self._pool.collect(self._map.everything.lanes, patience=timeout)
        return self._results(self._map.everything)

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) would put the envs out of step with the batch; use {name}() itself")
        self._post_apply(call_attribute, self._arguments(dict.fromkeys(range(self.num_worlds), (name, args, kwargs))))

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return tuple(self._answers(self._pool.collect(self._in_flight("apply"), patience=timeout)))

    # Reaching the envs

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each world's result from its method `name`, or its value of that attribute."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every world: to item i of a list or tuple, or else to the one value."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_worlds
        if len(values) != self.num_worlds:
            raise ValueError(f"a list of values needs one for each of the {self.num_worlds} envs, not {len(values)}")
        self._assign(name, dict(enumerate(values)))

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def state(self, worlds: Iterable[int] | None = None) -> np.ndarray:
        """[worlds, ...]: PettingZoo's `state()` of all worlds, or of some whose workers are not stepping."""
        chosen = range(self.num_worlds) if worlds is None else [int(world) for world in worlds]
        return np.stack(self._apply(call_attribute, chosen, "state", (), {}))

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def envs(self) -> list[Any]:
        """The envs themselves, where they are in this process."""
        workers = [lane.worker for lane in self._pool.crew.lanes]
        if not self._pool.crew.transport.in_process:
            raise AttributeError("the envs are in other processes; reach them with call, get_attr and set_attr")
        batches = [worker.runner.batch for worker in workers if isinstance(worker, SerialWorker)]
        return [env for batch in batches if batch is not None for env in batch.envs]

    @property
    def worker_pids(self) -> list[int]:
        return [lane.worker.pid for lane in self._pool.crew.lanes]

    @property
    def restarts(self) -> int:
        """How many workers `on_error="restart"` has replaced."""
        return self._restarts if self._open is None else self._open.renewal.restarts

    def as_sb3(self) -> "VecEnvAdapter":
        """These envs as a Stable-Baselines3 `VecEnv`, which takes them over and resets them within the step."""
        from parenv.sb3 import VecEnvAdapter

        return VecEnvAdapter(self)

    # Closing

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Give the envs `timeout` seconds to close (by default 5, and none if `terminate`), then end their workers."""
        pool, self._open = self._open, None
        if pool is not None:
            self._restarts = pool.renewal.restarts
            pool.crew.close(0.0 if terminate else CLOSE_SECONDS if timeout is None else timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a vector env cannot be pickled or copied; make another from the same factories")

    # Internals, which `parenv.sb3` and `parenv.snapshots` share

    @property
    def _pool(self) -> Pool:
        if self._open is None:
            raise ClosedEnvironmentError(f"this {type(self).__name__} has been closed")
        return self._open

    def _space(self, of_group: Callable[[Group], Space]) -> Space:
        by_group = [(name, of_group(group)) for name, group in self.groups.items()]
        return by_group[0][1] if len(by_group) == 1 else spaces.Dict(by_group)

    def _idle(self, lanes: Sequence[Lane], wanted: str) -> Pool:
        pool = self._pool
        pool.check_in_step()
        for lane in pool.in_flight:
            if lane in lanes:
                op = lane.command.op
                message = f"{lane.subject(None)} cannot {wanted} with its {lane.activity} uncollected"
                raise AlreadyPendingCallError(f"{message}; call {_WAIT_METHODS[op]} first, or reset()", op)
        return pool

    def _in_flight(self, op: str) -> list[Lane]:
        self._pool.check_in_step()
        lanes = [lane for lane in self._pool.in_flight if lane.command.op == op]
        if not lanes:
            raise NoAsyncCallError(f"{_WAIT_METHODS[op]} has nothing to wait for; start something first", op)
        return lanes

    def _reset_options(self, options: dict[str, Any] | None) -> tuple[np.ndarray, list[Any] | None]:
        chosen, rest = split_reset_options(options, self.num_worlds)
        return chosen, None if rest is None else [rest] * self.num_worlds

    def _post_reset(self, seed: Seed, chosen: np.ndarray, options: Sequence[Any] | None) -> None:
        pool, seeds = self._pool, seeds_by_world(seed, self.num_worlds)
        if not chosen.all() and (pool.trouble or not self._started):
            raise ResetNeeded(f"{pool.trouble or 'no env has been reset yet'}; call reset() without a reset_mask")
        options = options and pool.crew.separate(options, "the options")
        pool.recover()
        if pool.crew.pages is not None:
            pool.crew.pages.choose(spare=False)
        commands = []
        for lane in pool.crew.lanes:
            own = slice(lane.worlds.start, lane.worlds.stop)
            pairs = enumerate(zip(seeds[own], chosen[own].tolist(), strict=True))
            own_seeds = {world: seed for world, (seed, is_chosen) in pairs if is_chosen and seed is not None}
            if own_seeds:
                pool.renewal.seed(lane, own_seeds)
            commands.append(Command("reset", (chosen[own], own_seeds, options and options[own])))
        pool.post(pool.crew.lanes, commands)

    def _results(self, selection: Selection) -> StepResult:
        crew, index, size = self._pool.crew, selection.rows, selection.size
        rows = crew.rows
        board = crew.board
        pieces: list[Any] = board.read(index, selection.first_rows) if board is not None and board.slots else []
        offset = 0
        for lane in selection.lanes:
            if lane.outcome is not PLAIN_REPLY and isinstance(lane.outcome, Reply):
                pieces += [
                    Column(path, offset + where if offset else where, values)
                    for path, where, values in lane.outcome.columns
                ]
            offset += len(lane.worlds) * crew.spec.num_seats
        info = assemble(size, pieces) if pieces else {}
        whole = selection is self._map.everything
        if whole:
            self._active = rows.active.copy()
            outcomes = rows.rewards.copy(), rows.terminated.copy(), rows.truncated.copy()
        else:
            self._active[index] = rows.active[index]
            outcomes = rows.rewards[index].copy(), rows.terminated[index].copy(), rows.truncated[index].copy()
        if len(self.groups) == 1:
            lent = whole and crew.pages is not None and crew.pages.lending
            observations = rows.observations[0].read_batch(index, self.copy and not lent)
        else:
            stores = zip(self.groups, rows.observations, selection.by_group, strict=True)
            observations = {name: store.read_batch(places, self.copy) for name, store, places in stores}
        if self.multi_agent:
            claim(info, "active", rows.active[index].copy(), size)
            arrays = zip(self.groups, rows.masks, selection.by_group, strict=True)
            if masks := {name: mask[places].copy() for name, mask, places in arrays if mask is not None}:
                claim(info, "action_mask", masks if len(self.groups) > 1 else masks.popitem()[1], size)
        return observations, *outcomes, info

    def _post_apply(self, function: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> list[Lane]:
        by_lane: dict[Lane, dict[int, tuple[Any, ...]]] = {}
        for world in sorted(arguments):
            if not 0 <= world < self.num_worlds:
                raise IndexError(f"there is no env {world}; they are numbered from 0 to {self.num_worlds - 1}")
            lane = self._map.lane_of_world(world)
            by_lane.setdefault(lane, {})[world - lane.worlds.start] = arguments[world]
        lanes = list(by_lane)
        self._idle(lanes, "take a call").post(lanes, [Command("apply", (function, own)) for own in by_lane.values()])
        return lanes

    def _answers(self, lanes: Sequence[Lane]) -> list[Any]:
        for lane in lanes:
            if isinstance(lane.outcome, Failure):
                raise lane.exception(lane.outcome)
        return [value for lane in lanes if isinstance(lane.outcome, Reply) for value in lane.outcome.value]

    def _apply(self, function: Callable[..., Any], worlds: Sequence[int], *args: Any) -> list[Any]:
        """`function(env, *args)` for each of `worlds`, in their order."""
        answers = self._answers(
            self._pool.collect(self._post_apply(function, self._arguments(dict.fromkeys(worlds, args))))
        )
        by_world = dict(zip(sorted(set(worlds)), answers, strict=True))
        return [by_world[world] for world in worlds]

    def _assign(self, name: str, values: Mapping[int, Any]) -> None:
        pairs = {id(value): (name, value) for value in values.values()}  # so that one value is pickled once
        arguments = self._arguments({world: pairs[id(value)] for world, value in values.items()})
        self._answers(self._pool.collect(self._post_apply(set_attribute, arguments)))
        self._pool.crew.assigned.setdefault(name, {}).update(arguments)

    def _arguments(self, by_world: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        return dict(zip(by_world, self._pool.crew.separate(list(by_world.values()), "an argument"), strict=True))

    def _hand_to_sb3(self) -> None:
        """Reset within the step, and keep each env's info as the dictionary that it gave."""
        pool, mode = self._pool, AutoresetMode.SAME_STEP
        pool.recover()
        self._started, self.copy = False, True  # its algorithms keep the last observation across a step
        self.metadata["autoreset_mode"] = self.autoreset_mode = pool.crew.mode = mode
        pool.crew.whole_infos = True
        pool.crew.ask(pool.crew.lanes, lambda _: Command("set_mode", (mode, True)))
