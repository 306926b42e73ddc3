"""A batch of worlds, each in one of a data set's logged scenes."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from parenv.batch.protocol import RESET, SKIP
from parenv.batch.rows import Rows
from parenv.envs.drive import bicycle, scene_rules
from parenv.envs.drive.batch import DriveBatch
from parenv.envs.drive.map_files import checksum
from parenv.envs.drive.options import Options
from parenv.envs.drive.scene_pool import LoadedScenes, ScenePool
from parenv.envs.drive.shared import SETTINGS
from parenv.envs.drive.slots import SPAWNED
from parenv.envs.jit.batch import Portable, array_of
from parenv.envs.scenes.extras import add_observation, extra_rewards
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.poses import pose_infos
from parenv.envs.scenes.records import INFO_KEYS, OUTCOME
from parenv.envs.scenes.render import SceneRenderer
from parenv.envs.scenes.sensing import observation_space
from parenv.envs.traffic.records import record_from

PLAYS_PER_LOAD = 8
"""A pool rotates once it has started this many episodes for each of its scenes."""


class SceneBatch(DriveBatch):
    """A batch of worlds in which agents drive a scene's moving vehicles, and the rest of the scene is replayed."""

    _name = "drive_scenes_v0"
    _step = scene_rules.SCENE_STEP
    _info_keys = INFO_KEYS

    def __init__(self, num_worlds: int, pool: ScenePool, options: Options, scene_options: SceneOptions) -> None:
        self._pool = pool
        self._options, self._scene_options = options, scene_options
        infos = [pool.scenes.infos[number] for number in pool.usable]
        self.max_agent_ids = num_slots = int(self._num_agents(max(len(info.vehicles) for info in infos)))
        super().__init__(num_worlds, num_slots, observation_space(scene_options.sensors), options)
        self._checksum = checksum([pool.first.pack.scenes, pool.first.pack.moving])
        self._renderer = lru_cache(4)(lambda number: SceneRenderer(pool.scenes.read(number, with_features=False)))

        num_bodies = num_slots + max(info.tracks for info in infos)
        shared = self._allocate(OUTCOME, num_bodies, num_bodies)
        masks = np.zeros((3, num_worlds, num_bodies), bool)
        clocks, arrivals = np.zeros(num_worlds, scene_rules.CLOCK), np.zeros((num_worlds, num_slots), np.int64)
        clocks["next_scene"] = -1
        self._state = scene_rules.State(
            shared, shared.grid.bodies.copy(), masks[0], masks[1], masks[2], clocks, arrivals
        )
        limits = {"num_agents": num_slots, "max_radius": max(info.max_radius for info in infos)}
        self._settings = record_from(SETTINGS, vars(options) | limits)
        self._use(pool.first)
        self._plays_left = 0
        """The episodes that may still start before a rotating pool loads other scenes."""

    @property
    def state(self) -> Any:
        """The live arrays of a snapshot. A rotating pool has none, since they would point into scenes that are gone."""
        return None if self._pool.rotates else super().state

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Seed some worlds. A seed also picks its world's next scene."""
        super().seed(seeds)
        wanted = self._pool.by_seed(seeds.values())
        if self._pool.rotates and (self._plays_left <= 0 or not np.isin(wanted, self._loaded.numbers).all()):
            self._load([*wanted, *self._pool.following(wanted[0])])
        self._state.clocks["next_scene"][list(seeds)] = np.searchsorted(self._loaded.numbers, wanted)

    def infos(self) -> dict[str, np.ndarray]:
        """Return each car's outcome, and its pose and identity if they are wanted."""
        return super().infos() | (self._poses() if self._scene_options.poses else {})

    def portable(self, actions: np.ndarray) -> Portable:
        """Describe the step for a GPU, which holds all the scenes at once."""
        for name in ("poses", "extra_observation", "extra_reward"):
            if getattr(self._scene_options, name):
                raise ValueError(f"the option {name} works only on the CPU; leave out {name}, or device")
        if self._pool.rotates:
            raise ValueError(
                f"a GPU holds all its scenes at once; give cache_size={len(self._pool.usable)}, or fewer scenes"
            )
        return super().portable(actions)

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        if self._pool.rotates and (resets := int(np.count_nonzero(orders == RESET))):
            if self._plays_left <= 0:
                self._load(self._pool.sample(int(self._streams[0])))
            self._plays_left -= resets
        super()._run(rows, orders)
        has_extras = self._scene_options.extra_observation or self._scene_options.extra_reward
        if has_extras and (orders != SKIP).any():  # Compiling runs the kernel on one world, which it skips.
            self._add_extras(rows, orders)

    def _add_extras(self, rows: Rows, orders: np.ndarray) -> None:
        """Call the user's functions, once for the cars of all the worlds."""
        options, status = self._scene_options, self._state.shared.slots["status"].ravel()
        cars = np.flatnonzero((status >= SPAWNED) & (orders != SKIP).repeat(self.num_slots))
        all_obs, poses = array_of(rows.observations[0]), {key: values[cars] for key, values in self._poses().items()}
        obs = all_obs[cars]
        if options.extra_observation is not None:
            add_observation(options.extra_observation, options.sensors, obs, poses)
            all_obs[cars] = obs
        if options.extra_reward is not None:
            acted = status[cars] > SPAWNED
            poses, actions = (
                {key: values[acted] for key, values in poses.items()},
                array_of(rows.actions[0])[cars[acted]],
            )
            rows.rewards[cars[acted]] += extra_rewards(options.extra_reward, obs[acted], poses, _controls(actions))

    def _poses(self) -> dict[str, np.ndarray]:
        shared, scenes = self._state.shared, self._state.clocks["scene"].repeat(self.num_slots)
        frames = self._state.arrivals + shared.outcomes["episode_length"]
        identity = frames.ravel(), self._loaded.numbers[scenes], shared.slots["track"].ravel()
        bodies = shared.grid.bodies[:, : self.num_slots].ravel()
        return pose_infos(bodies, self._loaded.origins[scenes], *identity)

    def _load(self, numbers: Iterable[int]) -> None:
        """Hold these scenes in place of the present ones, besides those that the worlds are in or will begin."""
        clocks = self._state.clocks
        is_seeded = clocks["next_scene"] >= 0
        current, upcoming = self._loaded.numbers[clocks["scene"]], self._loaded.numbers[clocks["next_scene"][is_seeded]]
        self._use(self._pool.load(sorted({*numbers, *current, *upcoming})))
        clocks["scene"] = np.searchsorted(self._loaded.numbers, current)
        clocks["next_scene"][is_seeded] = np.searchsorted(self._loaded.numbers, upcoming)
        self._plays_left = PLAYS_PER_LOAD * len(self._loaded.numbers)

    def _use(self, loaded: LoadedScenes) -> None:
        self._loaded = loaded
        sensors, rules = self._scene_options.sensors, self._scene_options.rules
        num_agents = self._num_agents(loaded.pack.scenes["moving"])
        self._params = scene_rules.Params(loaded.pack, bicycle.Model(), sensors, rules, self._settings, num_agents)

    def _num_agents(self, drivers: Any) -> Any:
        """Return how many of a scene's drivers are agents, for one number or for an array of them."""
        wanted = np.round(drivers * (1.0 - self._scene_options.replay_share))
        return wanted.clip(1, self._options.num_agents).astype(np.int64)

    def _render(self, world: int) -> np.ndarray:
        shared, _, present, _, replayed, clocks, _ = self._state
        scene, frame, _ = clocks[world].item()
        renderer = self._renderer(int(self._loaded.numbers[scene]))
        return renderer.render(frame, shared.grid.bodies[world], present[world], replayed[world])


def _controls(actions: np.ndarray) -> np.ndarray:
    """Return the steering and throttle [cars, 2] of continuous or discrete actions."""
    if actions.ndim == 2:
        return actions
    return np.stack(np.divmod(actions, bicycle.LEVELS)[::-1], axis=1) * (2 / (bicycle.LEVELS - 1)) - 1
