"""MetaDrive's multi-agent maps, and logged scenes, behind PettingZoo's parallel API."""

import os
import warnings
import weakref
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from pettingzoo import ParallelEnv

from parenv.envs.metadrive.factory import in_scenes, on_map
from parenv.envs.metadrive.settings import resolve
from parenv.envs.metadrive.world import Stage
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.traffic.actions import stack_actions
from parenv.envs.traffic.beams import Beams
from parenv.options import check_choice, check_count

RENDER_MODES = ["rgb_array", "human"]


def parallel_env(
    map: str | int = "roundabout",
    num_agents: int | None = None,
    fast: bool = True,
    *,
    scenes: str | os.PathLike[str] | None = None,
    beams: Beams | None = None,
    sensor_every: int = 1,
    reward_sharing: float = 0.0,
    sharing_radius: float = 10.0,
    render_mode: str | None = None,
    **settings: Any,
) -> "MetaDriveEnv":
    """Many cars on one of MetaDrive's maps, or in recorded traffic. A process can hold one at a time.

    Args:
        map: "roundabout", "intersection", "tollgate", "bottleneck", "parking_lot" or "procedural"; or a procedural
            map's number of blocks, or their letters, such as "SCrX".
        num_agents: How many cars drive at once. By default, as many as MetaDrive puts on the map.
        fast: Compute all but the physics in batches. False is stock MetaDrive.
        scenes: The folder of a ScenarioNet data set, in place of `map`. `num_agents` is then the most vehicles of a
            scene that are agents, and by default every moving one is.
        beams: How many lidar, side and lane-line beams: three counts, or 52 for (40, 6, 6), or 100 for (80, 10, 10).
        sensor_every: Cast the beams only on every Nth step, and for new cars. The rest is always fresh.
        reward_sharing: The share of a car's reward, from 0 to 1, that is its neighbours' mean reward.
        sharing_radius: How near a neighbour is, in metres.
        render_mode: "rgb_array" is a view from above, and needs no display. "human" is MetaDrive's 3-D window.
        **settings: MetaDrive's own, such as `horizon=500` or `map_config={"exit_length": 70}`. With `scenes`, they are
            `scene_range`, `replay_share`, `nearest_vehicles` and `cache_size`.
    """
    check_choice("fast", fast, [True, False])
    check_choice("render_mode", render_mode, [None, *RENDER_MODES])
    check_count("sensor_every", sensor_every)
    if not (isinstance(reward_sharing, Real) and 0 <= reward_sharing <= 1):
        raise ValueError(f"reward_sharing must be a number from 0 to 1, not {reward_sharing!r}")
    if not (isinstance(sharing_radius, Real) and sharing_radius > 0):
        raise ValueError(f"sharing_radius must be a positive number of metres, not {sharing_radius!r}")
    if num_agents is not None:
        check_count("num_agents", num_agents)
    sharing = reward_sharing, sharing_radius
    if scenes is not None:
        if (map, sensor_every) != ("roundabout", 1) or render_mode == "human":
            raise ValueError("map, sensor_every and render_mode='human' do not go with scenes; leave them out")
        options = SceneOptions.parse(settings | {"beams": beams})
        return MetaDriveEnv(in_scenes(scenes, options, num_agents, fast), sharing, render_mode)
    if num_agents is not None:
        settings["num_agents"] = int(num_agents)
    if render_mode == "human":
        settings["use_render"] = True
    return MetaDriveEnv(on_map(*resolve(map, beams, settings), fast, sensor_every), sharing, render_mode)


class MetaDriveEnv(ParallelEnv):
    """Make one with `parallel_env`."""

    agents: list[str]
    fast: bool
    """Whether the fast path is in use."""

    def __init__(self, stage: Stage, sharing: tuple[float, float], render_mode: str | None) -> None:
        # An env that is dropped unclosed must not keep the process's one engine.
        self._finalize = weakref.finalize(self, stage.close)
        self._stage, self._world, self.fast = stage, stage.world, stage.fast
        self._sharing, self._random = sharing, np.random.default_rng()
        self.render_mode, self.agents = render_mode, []
        self.metadata = stage.metadata | {"render_modes": list(stage.draw)}
        if stage.total_agents is not None:
            self.possible_agents = [f"agent{index}" for index in range(stage.total_agents)]

    def observation_space(self, agent: str) -> Space:
        return self._stage.observation_space

    def action_space(self, agent: str) -> Space:
        return self._stage.action_space

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Any seed will do: it picks the scenario or the scene, modulo their number, and all else that is random."""
        self._check_open()
        if seed is None:
            index = int(self._random.integers(len(self._stage.scenarios)))
        elif isinstance(seed, Integral) and seed >= 0:
            self._random, index = np.random.default_rng(int(seed)), int(seed) % len(self._stage.scenarios)
        else:
            raise ValueError(f"seed must be None or a whole number of at least 0, not {seed!r}")
        self.agents = []
        observations = self._world.reset(self._stage.scenarios[index], self._random)
        self.agents = list(observations)
        return observations, {agent: dict(self._stage.newborn_info) for agent in observations}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        self._check_open()
        if not self.agents:
            raise ResetNeeded("no car is driving; call reset()")
        stacked = stack_actions(actions, self.agents, self._stage.action_space)
        acted, self.agents = self.agents, []  # so that a step which is cut short asks for a reset
        tick = self._world.step(actions, stacked)
        if self._sharing[0]:
            own = np.array([tick.rewards[agent] for agent in acted])
            tick.rewards.update(zip(acted, shared(own, self._world.positions, *self._sharing).tolist(), strict=True))
        self.agents = [
            agent for agent in tick.observations if not (tick.terminations[agent] or tick.truncations[agent])
        ]
        return tick.observations, tick.rewards, tick.terminations, tick.truncations, tick.infos

    def render(self) -> np.ndarray | None:
        self._check_open()
        if self.render_mode is None:
            warnings.warn("there is nothing to render; pass render_mode='rgb_array' or 'human'", stacklevel=2)
            return None
        return self._stage.draw[self.render_mode]()

    def close(self) -> None:
        self.agents = []
        self._finalize()

    def _check_open(self) -> None:
        if not self._finalize.alive:
            raise ClosedEnvironmentError("this env is closed; make a new one")


def shared(rewards: np.ndarray, positions: np.ndarray, share: float, radius: float) -> np.ndarray:
    """Each car's reward mixed with its neighbours' mean, after Peng et al. (2021). A lone car keeps its own."""
    points = positions[:, 0] + 1j * positions[:, 1]
    near = np.abs(points[:, None] - points) <= radius
    np.fill_diagonal(near, False)
    counts = near.sum(axis=1)
    return rewards + share * (counts > 0) * (near @ rewards / np.maximum(counts, 1) - rewards)
