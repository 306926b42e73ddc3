"""A logged scene, in which agents drive the moving vehicles with Bullet's physics and the rest is replayed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from parenv.envs.metadrive.internals.stock_sensors import StockSensors
from parenv.envs.metadrive.internals.vehicle_pool import VehiclePool
from parenv.envs.metadrive.world import TimeStep, World, zero_info
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.extras import add_observation, extra_rewards
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.poses import pose_infos
from parenv.envs.scenes.records import INFO_KEYS, OUTCOME
from parenv.envs.scenes.render import SceneRenderer
from parenv.envs.scenes.scoring import initial_outcomes, score_cars
from parenv.envs.scenes.sensing import observation_space, observe_cars
from parenv.envs.traffic.records import STEP_SECONDS, control_space


class SceneWorld(World):
    """A world that plays one scene in each episode, with at most `limit` of its vehicles as agents.

    `_cars` holds the tracks of the agents that are driving, in the pool's order. The other arrays are [tracks].
    """

    initial_info = zero_info(OUTCOME, INFO_KEYS)
    max_agent_ids: int
    extra_infos: dict[str, dict[str, Any]]

    def __init__(
        self, pool: VehiclePool, scenes: SceneSet, options: SceneOptions, rows: int, limit: int | None, fast: bool
    ) -> None:
        sensors = options.sensors
        self.fast = fast
        self.observation_space, self.action_space = observation_space(sensors), control_space()
        self.scenarios = range(len(scenes))
        self.max_agent_ids = rows
        self.metadata = {"name": "metadrive_scenes_v0", "render_fps": round(1 / STEP_SECONDS), "max_agents": rows}
        self.renderers = {"rgb_array": self._render}
        self.close = pool.close
        self._pool = pool
        self._scenes = scenes
        self._options, self._limit = options, limit
        self._stock_sensors = None if fast else StockSensors(pool, sensors)
        self._frame = -1

    def reset(self, scenario: int, rng: np.random.Generator) -> dict[str, Any]:
        """Start the first scene from `scenario` on in which a vehicle moves, and draw its agents."""
        self._frame = -1
        self._renderer: SceneRenderer | None = None
        self._number = self._next_usable_scene(scenario)
        self._scene = scene = self._scenes[self._number]
        self.extra_infos = {}
        moving = scene.tracks.moving
        count = min(max(round(len(moving) * (1 - self._options.replay_share)), 1), self._limit or len(moving))
        if count > self.max_agent_ids:
            raise ValueError(f"a scene has {count} moving vehicles, more than its index says; give num_agents={count}")
        self._waiting = moving[np.sort(rng.permutation(len(moving))[:count])].tolist()
        self._agent_ids = {track: f"agent{index}" for index, track in enumerate(self._waiting)}
        self._replayed = ~np.isin(np.arange(len(scene.tracks.first)), self._waiting)
        self._outcomes = initial_outcomes(scene)
        self._cars = np.zeros(0, np.int64)
        self._pool.keep(self._cars)
        return self._skip_to_next_car()

    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> TimeStep:
        """Move the agents' cars, replay the next frame, and spawn the agents that appear in it."""
        assert stacked is not None
        cars, before, was_present = self._cars, self._bodies, self._present
        tracks, moved = self._scene.tracks, before[cars]
        self._pool.drive(stacked.clip(-1, 1), moved)
        self._load_frame(self._frame + 1)
        self._bodies[cars] = moved
        self.positions = np.stack([moved["x"], moved["y"]], axis=1)
        bodies = before, self._bodies, was_present & self._present
        logged = tracks.bodies[self._frame], tracks.present[self._frame]
        score_cars(self._options.rules, self._scene.lines, bodies, *logged, cars, self._outcomes)
        outcomes = self._outcomes[cars]
        outcomes["max_step"] = (self._frame == len(tracks.bodies) - 1) & ~outcomes["terminated"]
        outcomes["terminated"] |= outcomes["max_step"] & self._options.time_left

        agents, observations = [self._agent_ids[track] for track in cars.tolist()], self._spawn_and_observe()
        if self._options.extra_reward is not None:
            obs = np.stack([observations[agent] for agent in agents])
            outcomes["reward"] += extra_rewards(self._options.extra_reward, obs, self._poses(cars), stacked)
        if (done := outcomes["terminated"] | outcomes["max_step"]).any():
            kept = np.flatnonzero(~np.isin(self._cars, cars[done]))
            self._present[cars[done]] = False
            self._cars = self._cars[kept]
            self._pool.keep(kept)
        if self._waiting and not len(self._cars):  # An env with no agents would count as ended.
            observations |= self._skip_to_next_car()
        return self._time_step(agents, outcomes, observations)

    def _render(self) -> np.ndarray:
        if self._frame < 0:
            raise ResetNeeded("call reset() before render()")
        self._renderer = self._renderer or SceneRenderer(self._scene)
        return self._renderer.render(self._frame, self._bodies, self._present, self._replayed)

    def _next_usable_scene(self, index: int) -> int:
        for offset in range(len(self._scenes)):
            if len(self._scenes[number := (index + offset) % len(self._scenes)].tracks.moving):
                return number
        raise ValueError(
            f"no vehicle moves in these scenes of {self._scenes.folder}, or none is among the drivers; give others"
        )

    def _skip_to_next_car(self) -> dict[str, Any]:
        self._load_frame(self._scene.tracks.first[self._waiting[0]])
        return self._spawn_and_observe()

    def _load_frame(self, frame: int) -> None:
        self._frame = frame
        self._bodies = self._scene.tracks.bodies[frame].copy()
        self._present = self._scene.tracks.present[frame] & self._replayed
        self._present[self._cars] = True

    def _spawn_and_observe(self) -> dict[str, Any]:
        scene, options = self._scene, self._options
        while self._waiting and scene.tracks.first[self._waiting[0]] == self._frame:
            track = self._waiting.pop(0)
            self._present[track] = True
            self._cars = np.append(self._cars, track)
            self._pool.add(self._bodies[track])
        out = np.empty((len(self._cars), *(self.observation_space.shape or ())), np.float32)
        view = scene.lines, scene.lanes, scene.lights[self._frame], self._bodies, len(scene.lights) - 1 - self._frame
        observe_cars(view, self._present, options.sensors, self._cars, self._outcomes, out)
        if self._stock_sensors is not None:
            observers = self._present.cumsum()[self._cars] - 1
            self._stock_sensors.sense(scene, self._frame, self._bodies[self._present], observers, out)
        agents = [self._agent_ids[track] for track in self._cars.tolist()]
        if options.extra_observation is not None:
            add_observation(options.extra_observation, options.sensors, out, self._poses(self._cars))
        if options.poses:
            poses = self._poses(self._cars)
            by_car = zip(*(values.tolist() for values in poses.values()), strict=True)
            self.extra_infos |= {
                agent: dict(zip(poses, own, strict=True)) for agent, own in zip(agents, by_car, strict=True)
            }
        return dict(zip(agents, out, strict=True))

    def _poses(self, cars: np.ndarray) -> dict[str, np.ndarray]:
        return pose_infos(self._bodies[cars], self._scene.origin, self._frame, self._number, cars)
