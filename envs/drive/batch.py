"""A batch of worlds of cars: all that does not depend on whether they drive on a map or in scenes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.batch.rows import Rows
from parenv.batch.spec import SINGLE_GROUP, GroupSpec, WorldSpec
from parenv.envs.drive.bicycle import LEVELS
from parenv.envs.drive.options import Options
from parenv.envs.drive.phases import Step
from parenv.envs.drive.shared import Shared
from parenv.envs.drive.slots import SLOT, SPAWNED
from parenv.envs.drive.spatial_hash import SIDE, SpatialHash
from parenv.envs.jit.batch import CompiledBatch, Portable, array_of, info_columns
from parenv.envs.traffic.endings import METRICS
from parenv.envs.traffic.records import BODY, INDEX, control_space
from parenv.infos.columns import Column
from parenv.jit.threads import count_parts, in_parallel, split
from parenv.limits import check_batch_size

CARS_PER_WAKE = 24
"""This many cars take about as long to step as a thread does to wake."""


class DriveBatch(CompiledBatch):
    """The base class of the driving simulator's batches. Each row is an agent slot.

    `_state` is a named tuple of `shared`, and then arrays [worlds, ...].

    Attributes:
        max_agent_ids: The most agents that an episode can have, or None if that is unbounded.
        _checksum: Identifies the map or the scenes that the state points into. A snapshot fits only the same ones.
    """

    _name: ClassVar[str]
    _step: ClassVar[Step]
    _info_keys: ClassVar[Sequence[str]]
    max_agent_ids: int | None
    _checksum: int
    _max_threads = 1

    def __init__(self, num_worlds: int, num_slots: int, observation_space: Space, options: Options) -> None:
        action_space = spaces.Discrete(LEVELS**2) if options.discrete_action else control_space()
        group = GroupSpec(SINGLE_GROUP, tuple(range(num_slots)), observation_space, action_space)
        metadata = {"name": self._name, "figures": METRICS, "render_fps": 10, "render_modes": ["rgb_array"]}
        spec = WorldSpec((group,), True, metadata=metadata, render_mode=options.render_mode)
        check_batch_size(num_worlds, Rows.measure(spec, num_worlds))
        super().__init__(num_worlds, spec)
        self.num_slots = num_slots
        self._kernel, phases = self._step
        self._phases = [(phase, num_slots if by_row else 1) for phase, by_row in phases]
        self._agent_numbers = np.full(num_worlds * num_slots, -1)
        """The number in each row's agent id."""

    def infos(self) -> dict[str, np.ndarray]:
        """Return each car's outcome. The values are stale in a row that has no agent."""
        outcomes = self._state.shared.outcomes.reshape(-1)
        return {key: outcomes[key] for key in self._info_keys}

    def portable(self, actions: np.ndarray) -> Portable:
        """Describe the step for a GPU, where every row runs at once and so needs scratch space of its own."""
        return super().portable(actions.reshape(len(actions), -1))._replace(state=self._with_scratch(len(actions)))

    def use_threads(self, count: int) -> None:
        """Let a step spread its worlds over up to `count` threads. The results do not depend on it."""
        self._max_threads = self.spec.metadata["num_threads"] = count

    def _allocate(self, outcome: np.dtype, num_bodies: int, scratch_size: int) -> Shared:
        count = len(self.specs)
        slots, outcomes = (np.zeros((count, self.num_slots), dtype) for dtype in (SLOT, outcome))
        bodies, links = (np.zeros((count, num_bodies), dtype) for dtype in (BODY, INDEX))
        heads, scratch = np.zeros((count, SIDE, SIDE), INDEX), np.zeros((1, scratch_size), INDEX)
        return Shared(self._streams, slots, outcomes, SpatialHash(bodies, heads, links), scratch)

    def _saved_arrays(self) -> dict[str, np.ndarray]:
        arrays = self._state._asdict()
        streams, slots, outcomes, grid, _ = arrays.pop("shared")
        arrays |= {"random": streams, "seats": slots, "outcomes": outcomes, "bodies": grid.bodies}
        return {f"{self._checksum:08x}/{name}/": array for name, array in arrays.items()}

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        actions = array_of(rows.actions[0]).reshape(len(rows.active), -1)
        if not np.isfinite(actions).all():
            acting = rows.active & (orders.repeat(self.num_slots) == STEP)
            for row in np.flatnonzero(acting & ~np.isfinite(actions).all(axis=1)):
                raise ValueError(
                    f"the action for {rows.agent_ids[row]!r} in world {rows.worlds[row // self.num_slots]} is "
                    f"{actions[row]}: give two finite numbers; a NaN often means that the policy has diverged"
                )
        # As float32, discrete and continuous actions can share one compiled kernel.
        actions = actions.astype(np.float32, copy=False)
        out = array_of(rows.observations[0]), rows.rewards, rows.terminated, rows.truncated, rows.active, rows.ended
        count = count_parts(int(np.count_nonzero(rows.active)), CARS_PER_WAKE, min(self._max_threads, len(orders)))
        own_orders = np.full((count, len(orders)), SKIP, np.int8)
        for own, worlds in zip(own_orders, split(0, len(orders), count), strict=True):
            own[worlds] = orders[worlds]
        states = [self._state, *(self._with_scratch(1) for _ in range(count - 1))]
        in_parallel(lambda own, state: self._kernel(own, actions, self._params, state, out), own_orders, states)

    def _with_scratch(self, count: int) -> Any:
        """Return the state with new scratch space, for `count` rows at once."""
        shared = self._state.shared
        return self._state._replace(shared=shared._replace(scratch=shared.scratch.repeat(count, axis=0)))

    def _finish_step(self, rows: Rows, orders: np.ndarray) -> list[Column]:
        if (masks := rows.masks[0]) is not None:
            masks[:] = True
        row_orders, slots = orders.repeat(self.num_slots), self._state.shared.slots.reshape(-1)
        advanced, occupied = row_orders != SKIP, slots["status"] >= SPAWNED
        numbers = np.where(occupied, slots["number"], -1)
        for row in np.flatnonzero(advanced & (numbers != self._agent_numbers) | (row_orders == RESET)).tolist():
            self._agent_numbers[row] = number = int(numbers[row])
            rows.agent_ids[row] = f"agent{number}" if number >= 0 else None
        return info_columns(self.infos(), advanced & occupied)
