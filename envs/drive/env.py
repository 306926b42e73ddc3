"""One world behind PettingZoo's parallel API: a batch of one, so that its rules exist once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from parenv.arguments import seeds_by_world
from parenv.batch.protocol import RESET, STEP
from parenv.batch.rows import Rows
from parenv.envs.drive.batch import Traffic
from parenv.envs.drive.factory import Place, worlds_of
from parenv.envs.traffic.actions import stack_actions
from parenv.infos.assemble import assemble, split


def parallel_env(map: Place = "roundabout", num_agents: int | None = None, **options: Any) -> "DriveEnv":
    """One world of the simulator. It takes `make`'s options, but for the vector env's."""
    return DriveEnv(worlds_of(map, num_agents=num_agents, **options)(1))


class DriveEnv(ParallelEnv):
    """Make one with `parallel_env`."""

    def __init__(self, batch: Traffic) -> None:
        (spec,) = batch.specs
        self._batch, self._rows, self._group = batch, Rows(spec, 1, range(1)), spec.groups[0]
        self.metadata, self.render_mode = spec.metadata | {"max_agents": spec.num_seats}, spec.render_mode
        self.agents: list[str] = []
        if batch.most_names is not None:
            self.possible_agents = [f"agent{number}" for number in range(batch.most_names)]

    def observation_space(self, agent: str) -> Space:
        return self._group.observation_space

    def action_space(self, agent: str) -> Space:
        return self._group.action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict[str, Any], ...]:
        (own,) = seeds_by_world(seed, 1)
        observations, *_, infos = self._advance(RESET, {} if own is None else {0: own})
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        rows, space = self._rows, self._group.action_space
        if not rows.active.any():
            raise ResetNeeded("no car is driving; call reset()")
        stacked = stack_actions(actions, rows.agent_ids[rows.active].tolist(), space)
        assert stacked is not None
        rows.inputs[0][rows.active] = stacked.clip(-1, 1) if space.shape else stacked
        return self._advance(STEP, {})

    def render(self) -> np.ndarray | None:
        return self._batch.envs[0].render()

    def _advance(self, order: int, seeds: dict[int, int]) -> tuple[dict[str, Any], ...]:
        rows, count = self._rows, len(self._rows.active)
        infos = split(count, assemble(count, self._batch.advance(rows, np.array([order], np.int8), seeds, None)))
        self.agents = rows.agent_ids[rows.active].tolist()
        outcomes = (array.tolist() for array in (rows.rewards, rows.terminated, rows.truncated))
        seated = [(name, row) for row, name in enumerate(rows.agent_ids) if name is not None]
        columns = rows.observation_arrays[0].copy(), *outcomes, infos
        return tuple({name: column[row] for name, row in seated} for column in columns)
