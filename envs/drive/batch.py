"""Many worlds of cars as a `Batch`: all that does not depend on whether they drive on a map or in scenes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.protocol import RESET, SKIP, STEP, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.spec import SOLE_GROUP, GroupSpec, WorldSpec
from parenv.batch.stores import ArrayStore
from parenv.envs.drive import spatial_hash
from parenv.envs.drive.map_files import checksum
from parenv.envs.drive.options import Options
from parenv.envs.drive.slots import BORN, LEVELS, SEAT, TRAFFIC, Out, Shared
from parenv.envs.jit.batch import Outcomes, Portable, Views
from parenv.envs.jit.streams import Streams
from parenv.envs.scenes.records import BODY, INDEX
from parenv.envs.traffic.endings import FIGURES
from parenv.infos.columns import Column
from parenv.limits import check_batch_size


class Plan(NamedTuple):
    """What all the worlds of a batch have in common."""

    name: str
    observation_space: Space
    seats: int
    names: int | None
    """The most agents that an episode can have, if that is bounded."""
    bodies: int
    room: int
    """The most indices that a row's search can give."""
    outcome: np.dtype
    info_keys: Sequence[str]
    data: Iterable[np.ndarray]
    """What the worlds' state points into. A saved state fits only the same."""


class Traffic(ABC):
    _kernel: Callable[..., None]
    _phases: Sequence[tuple[Callable[..., None], bool]]
    _rules: Any
    _state: Any
    """A named tuple of `shared`, and then arrays [worlds, ...]."""

    def __init__(self, plan: Plan, options: Options, streams: Streams) -> None:
        num_worlds, self.most_names = len(streams.state), plan.names
        actions = spaces.Discrete(LEVELS**2) if options.discrete_action else spaces.Box(-1.0, 1.0, (2,), np.float32)
        group = GroupSpec(SOLE_GROUP, tuple(range(plan.seats)), plan.observation_space, actions)
        metadata = {"name": plan.name, "figures": FIGURES, "render_fps": 10, "render_modes": ["rgb_array"]}
        spec = WorldSpec((group,), True, metadata=metadata, render_mode=options.render_mode, strict_actions=True)
        check_batch_size(num_worlds, Rows.measure(spec, num_worlds))
        self.specs, self._plan, self._streams = [spec] * num_worlds, plan, streams
        self.envs = Views(spec, self._streams, lambda world: self._draw(world) if options.render_mode else None)
        self._shared = Shared(
            self._streams.state,
            np.zeros((num_worlds, plan.seats), SEAT),
            np.zeros((num_worlds, plan.seats), plan.outcome),
            np.zeros((num_worlds, plan.bodies), BODY),
            np.zeros((num_worlds, spatial_hash.SIDE, spatial_hash.SIDE), INDEX),
            np.zeros((num_worlds, plan.bodies), INDEX),
            np.zeros((1, plan.room), INDEX),
        )
        self._named = np.full(num_worlds * plan.seats, -1)
        """The number in each row's agent id."""
        self._mark = f"{checksum(plan.data):08x}"

    @abstractmethod
    def _draw(self, world: int) -> np.ndarray: ...

    @property
    def state(self) -> dict[str, np.ndarray]:
        shared = self._shared
        arrays = {"random": shared.streams, "seats": shared.seats, "outcomes": shared.outcomes, "bodies": shared.bodies}
        arrays |= dict(zip(self._state._fields[1:], self._state[1:], strict=True))
        return {
            f"{self._mark}/{name}/{key}": array[key] if key else array
            for name, array in arrays.items()
            for key in array.dtype.names or [""]
        }

    def compile(self) -> None:
        """Now, so that no step's timeout covers it."""
        self._run(Rows(self.specs[0], 1, range(1)), np.full(1, SKIP, np.int8))

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        by_row, seats = orders.repeat(self._plan.seats), self._shared.seats.reshape(-1)
        self._check_actions(rows, by_row == STEP)
        self._streams.seed(seeds)
        self._run(rows, orders)
        if (masks := rows.masks[0]) is not None:
            masks[:] = True
        moved, seated = by_row != SKIP, seats["status"] >= BORN
        numbers = np.where(seated, seats["number"], -1)
        for row in np.flatnonzero(moved & (numbers != self._named) | (by_row == RESET)).tolist():
            self._named[row] = number = int(numbers[row])
            rows.agent_ids[row] = f"agent{number}" if number >= 0 else None
        given, outcomes = np.flatnonzero(moved & seated), self._shared.outcomes.reshape(-1)
        return [Column((key,), given, outcomes[key][given]) for key in self._plan.info_keys] if len(given) else []

    def last_observation(self, rows: Rows, world: int) -> Any:
        raise TypeError("a multi-agent world has no single observation")

    def portable(self, orders: np.ndarray, actions: np.ndarray, outcomes: Outcomes) -> Portable:
        count, space = len(actions), self._plan.observation_space
        seen = np.zeros((count, *(space.shape or ())), space.dtype)
        out = Out(seen, *outcomes, np.zeros(count, bool), np.zeros(len(orders), bool))
        state = self._state._replace(shared=self._shared._replace(rooms=np.zeros((count, self._plan.room), INDEX)))
        return Portable(
            [(phase, count if by_row else len(orders)) for phase, by_row in self._phases],
            (orders, actions.reshape(count, -1), self._rules, state, out),
            self._streams,
            seen,
            {key: self._shared.outcomes.reshape(-1)[key] for key in self._plan.info_keys},
            {},
            (out.active, out.ended),
        )

    def _traffic(self, options: Options, num_agents: int, widest: float) -> np.ndarray:
        values = vars(options) | {"num_agents": num_agents, "widest": widest}
        return np.array([tuple(values[name] for name in TRAFFIC.names or ())], TRAFFIC)

    def _check_actions(self, rows: Rows, stepping: np.ndarray) -> None:
        actions = rows.actions[0]
        assert isinstance(actions, ArrayStore)
        if not np.isfinite(actions.array).all():
            for row in np.flatnonzero(stepping & rows.active & ~np.isfinite(actions.array).all(axis=1)):
                raise ValueError(
                    f"the action for {rows.agent_ids[row]!r} in world {rows.worlds[row // self._plan.seats]} is "
                    f"{actions.array[row]}: give two finite numbers; a NaN often means that the policy has diverged"
                )

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        actions, observations = rows.actions[0], rows.observations[0]
        assert isinstance(actions, ArrayStore)
        assert isinstance(observations, ArrayStore)
        out = Out(observations.array, rows.rewards, rows.terminated, rows.truncated, rows.active, rows.ended)
        given = actions.array.reshape(len(actions.array), -1).astype(np.float32, copy=False)  # so one kernel serves
        self._kernel(orders.astype(np.int8, copy=False), given, self._rules, self._state, out)
