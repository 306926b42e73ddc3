"""One world behind PettingZoo's parallel API. It is a batch of one, so that the rules exist once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from parenv.arguments import seeds_by_world
from parenv.batch.protocol import RESET, STEP
from parenv.batch.rows import Rows
from parenv.envs.drive.batch import DriveBatch
from parenv.envs.drive.factory import StrPath, batch_factory
from parenv.envs.traffic.env import TrafficEnv
from parenv.infos.assemble import assemble, split


def parallel_env(map: StrPath = "roundabout", num_agents: int | None = None, **options: Any) -> "DriveEnv":
    """Make one world of the simulator as a PettingZoo env. It takes `make`'s options, except the vector env's."""
    return DriveEnv(batch_factory(map, num_agents=num_agents, **options)(1))


class DriveEnv(TrafficEnv):
    """One world of the driving simulator, which `parallel_env` makes."""

    def __init__(self, batch: DriveBatch) -> None:
        spec, (group,) = batch.spec, batch.spec.groups
        super().__init__(group.observation_space, group.action_space, batch.max_agent_ids, spec.render_mode)
        self.metadata = spec.metadata | {"max_agents": batch.num_slots}
        self._batch = batch
        self._rows = Rows(spec, 1, range(1))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict[str, Any], ...]:
        """Start an episode, and return the observations and the infos by agent."""
        (seed,) = seeds_by_world(seed, 1)
        observations, *_, infos = self._advance(RESET, {} if seed is None else {0: seed})
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Apply an action for each of `agents`. The results also have any cars that have just spawned."""
        stacked = self._stack_actions(actions)
        assert stacked is not None
        self._rows.inputs[0][self._rows.active] = stacked.clip(-1, 1) if self._action_space.shape else stacked
        return self._advance(STEP, {})

    def render(self) -> np.ndarray | None:
        """Return the view from above, or None if there is no render mode."""
        return self._batch.render(0)

    def _advance(self, order: int, seeds: dict[int, int]) -> tuple[dict[str, Any], ...]:
        rows, count = self._rows, self._batch.num_slots
        infos = split(count, assemble(count, self._batch.advance(rows, np.array([order], np.int8), seeds, None)))
        self.agents = rows.agent_ids[rows.active].tolist()
        outcomes = (array.tolist() for array in (rows.rewards, rows.terminated, rows.truncated))
        occupied = [(agent, row) for row, agent in enumerate(rows.agent_ids) if agent is not None]
        columns = rows.observations[0].read_batch(slice(None), copy=True), *outcomes, infos
        return tuple({agent: column[row] for agent, row in occupied} for column in columns)
