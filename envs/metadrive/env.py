"""MetaDrive's multi-agent maps, and logged scenes, behind PettingZoo's parallel API."""

import os
import warnings
import weakref
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium.error import ClosedEnvironmentError

from parenv.envs.metadrive.factory import map_world, scene_world
from parenv.envs.metadrive.settings import resolve
from parenv.envs.metadrive.world import World
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.traffic.endings import METRICS
from parenv.envs.traffic.env import TrafficEnv
from parenv.envs.traffic.options import Beams, check_number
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
    """Make a PettingZoo env of many cars, on a MetaDrive map or in logged scenes. A process can hold one at a time.

    Args:
        map: "roundabout", "intersection", "tollgate", "bottleneck", "parking_lot" or "procedural"; or a procedural
            map's number of blocks, or their letters, such as "SCrX".
        num_agents: The number of cars that drive at once. By default, as many as MetaDrive puts on the map.
        fast: Compute all but the physics in batches. False is stock MetaDrive.
        scenes: The folder of a ScenarioNet data set, in place of `map`. `num_agents` is then the most vehicles of a
            scene that are agents, and by default every moving one is.
        beams: The numbers of lidar, side and lane-line beams; or 52 for (40, 6, 6), or 100 for (80, 10, 10).
        sensor_every: Cast the beams only on every Nth step, and for new cars. The rest is always fresh.
        reward_sharing: The share of a car's reward, from 0 to 1, that is its neighbours' mean reward.
        sharing_radius: The distance in metres within which a car is a neighbour.
        render_mode: "rgb_array" is a view from above, and needs no display. "human" is MetaDrive's 3-D window.
        **settings: MetaDrive's own settings, such as `horizon=500` or `map_config={"exit_length": 70}`. With `scenes`,
            they are the options of logged scenes, such as `split`, `drivers` and `nearest_vehicles`.
    """
    check_choice("fast", fast, [True, False])
    check_choice("render_mode", render_mode, [None, *RENDER_MODES])
    check_count("sensor_every", sensor_every)
    check_number("reward_sharing", reward_sharing, 0, 1)
    if not (isinstance(sharing_radius, Real) and sharing_radius > 0):
        raise ValueError(f"sharing_radius must be a positive number of metres, not {sharing_radius!r}")
    if num_agents is not None:
        check_count("num_agents", num_agents)
    sharing = reward_sharing, sharing_radius
    if scenes is not None:
        if (map, sensor_every) != ("roundabout", 1) or render_mode == "human":
            raise ValueError("map, sensor_every and render_mode='human' do not go with scenes; leave them out")
        options = SceneOptions.parse(settings | {"beams": beams})
        return MetaDriveEnv(scene_world(scenes, options, num_agents, fast), sharing, render_mode)
    if num_agents is not None:
        settings["num_agents"] = int(num_agents)
    if render_mode == "human":
        settings["use_render"] = True
    return MetaDriveEnv(map_world(*resolve(map, beams, settings), fast, sensor_every), sharing, render_mode)


class MetaDriveEnv(TrafficEnv):
    """One MetaDrive world, which `parallel_env` makes. `fast` says whether the fast path is in use."""

    def __init__(self, world: World, sharing: tuple[float, float], render_mode: str | None) -> None:
        # An env that is dropped unclosed must not keep the process's one engine.
        self._finalize = weakref.finalize(self, world.close)
        super().__init__(world.observation_space, world.action_space, world.max_agent_ids, render_mode)
        self.fast = world.fast
        self.metadata = world.metadata | {"figures": METRICS, "render_modes": list(world.renderers)}
        self._world = world
        self._sharing = sharing
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict[str, Any], ...]:
        """Start an episode, and return the observations and the infos by agent.

        Any seed of at least 0 works. It picks the scenario or scene, modulo their number, and all else that is random.
        """
        self._check_open()
        scenarios = self._world.scenarios
        if seed is None:
            index = int(self._rng.integers(len(scenarios)))
        elif isinstance(seed, Integral) and seed >= 0:
            self._rng = np.random.default_rng(int(seed))
            index = int(seed) % len(scenarios)
        else:
            raise ValueError(f"seed must be None or a whole number of at least 0, not {seed!r}")
        self.agents = []
        observations = self._world.reset(scenarios[index], self._rng)
        self.agents = list(observations)
        return observations, {
            agent: self._world.initial_info | self._world.extra_infos.get(agent, {}) for agent in observations
        }

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Apply an action for each of `agents`. The results also have any cars that have just spawned."""
        self._check_open()
        stacked = self._stack_actions(actions)
        acted, self.agents = self.agents, []  # so that a step which is cut short asks for a reset
        observations, rewards, terminations, truncations, infos = self._world.step(actions, stacked)
        if self._sharing[0]:
            shared = share_rewards(np.array([rewards[agent] for agent in acted]), self._world.positions, *self._sharing)
            rewards.update(zip(acted, shared.tolist(), strict=True))
        self.agents = [agent for agent in observations if not (terminations[agent] or truncations[agent])]
        return observations, rewards, terminations, truncations, infos

    def render(self) -> np.ndarray | None:
        """Return the view from above, or in "human" mode update the window."""
        self._check_open()
        if self.render_mode is None:
            warnings.warn("there is nothing to render; pass render_mode='rgb_array' or 'human'", stacklevel=2)
            return None
        return self._world.renderers[self.render_mode]()

    def close(self) -> None:
        """Release the process's engine, so that another env can be made."""
        self.agents = []
        self._finalize()

    def _check_open(self) -> None:
        if not self._finalize.alive:
            raise ClosedEnvironmentError("this env is closed; make a new one")


def share_rewards(rewards: np.ndarray, positions: np.ndarray, share: float, radius: float) -> np.ndarray:
    """Mix each car's reward with its neighbours' mean, after Peng et al. (2021). A lone car keeps its own."""
    points = positions[:, 0] + 1j * positions[:, 1]
    near = np.abs(points[:, None] - points) <= radius
    np.fill_diagonal(near, False)
    counts = near.sum(axis=1)
    return rewards + share * (counts > 0) * (near @ rewards / np.maximum(counts, 1) - rewards)
