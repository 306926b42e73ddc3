"""The episodes that the drivers in a scene's log would have had, if they had been the env's agents."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes.dynamics import inverse_dynamics
from parenv.envs.scenes.extras import add_observation, extra_rewards
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.poses import path_to_goal, pose_infos
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import initial_outcomes
from parenv.envs.scenes.sensing import observation_space, observe_cars
from parenv.envs.traffic.options import check_number
from parenv.envs.traffic.records import STEP_SECONDS, control_space

ENV_ONLY_OPTIONS = (
    *("num_agents", "fast", "sensor_every", "reward_sharing", "sharing_radius", "render_mode"),
    *("vary", "idle_penalty"),
)
"""The env's options that have no bearing on what a logged vehicle saw and did."""


class Episode(NamedTuple):
    """One vehicle's episode, from where it appears until it reaches its goal. The fields have Minari's names."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    infos: dict[str, np.ndarray]
    """The vehicle's pose and identity at each observation, as the envs' `poses=True` gives them."""


def recorded_drives(
    scenes: str | os.PathLike[str], *, max_megabytes: float | None = None, seed: int = 0, **options: Any
) -> "RecordedDrives":
    """Open a data set's moving vehicles as demonstrations, for `parenv.agents.from_dataset`.

    Args:
        scenes: The folder of a ScenarioNet data set.
        max_megabytes: If the observations would take more memory than this, a random sample of the scenes is used.
        seed: The seed of that sample.
        **options: The options that the env is given, so that the observations are the same as the env's.
    """
    relevant = {name: value for name, value in options.items() if name not in ENV_ONLY_OPTIONS}
    return RecordedDrives(scenes, SceneOptions.parse(relevant), max_megabytes, seed)


class RecordedDrives:
    """The episodes of a data set's moving vehicles, behind the part of Minari's interface that reads them."""

    def __init__(
        self, folder: str | os.PathLike[str], options: SceneOptions, max_megabytes: float | None = None, seed: int = 0
    ) -> None:
        self._scenes = options.open(folder)
        self._options, self._sensors = options, options.sensors
        self.observation_space, self.action_space = observation_space(self._sensors), control_space()
        self._numbers = list(range(len(self._scenes))) if max_megabytes is None else self._sample(max_megabytes, seed)

    def iterate_episodes(self) -> Iterator[Episode]:
        """Yield the episodes scene by scene, in the order of the env's agents."""
        for number in self._numbers:
            yield from self._episodes(self._scenes.read(number, with_features=False), number)

    def _sample(self, max_megabytes: float, seed: int) -> list[int]:
        check_number("max_megabytes", max_megabytes, 0, math.inf)
        steps = np.array(
            [sum(each.seconds / STEP_SECONDS + 1 for each in info.vehicles) for info in self._scenes.infos]
        )
        order = np.random.default_rng(seed).permutation(np.flatnonzero(steps))
        megabytes = steps[order].cumsum() * self.observation_space.low.nbytes / 1e6
        if len(order) and megabytes[0] > max_megabytes:
            raise ValueError(f"one scene's drives take {megabytes[0]:.2f} MB; raise max_megabytes from {max_megabytes}")
        return sorted(order[megabytes <= max_megabytes].tolist())

    def _episodes(self, scene: Scene, number: int) -> Iterator[Episode]:
        options, tracks, outcomes = self._options, scene.tracks, initial_outcomes(scene)
        obs = np.zeros((len(tracks.bodies), len(tracks.moving), *self.observation_space.shape), np.float32)
        for frame, present in enumerate(tracks.present):
            driving = present[tracks.moving]
            view = scene.lines, scene.lanes, scene.lights[frame], tracks.bodies[frame], len(obs) - 1 - frame
            out = obs[frame, driving]
            observe_cars(view, present, self._sensors, tracks.moving[driving], outcomes, out)
            obs[frame, driving] = out
        for index, track in enumerate(tracks.moving):
            path, goal = path_to_goal(scene, track), outcomes[track]
            length, frames = len(path) - 1, tracks.first[track] + np.arange(len(path))
            gains = -np.diff(np.hypot(path["x"] - goal["goal_x"], path["y"] - goal["goal_y"])[:length])
            rewards = np.append(options.driving_reward * gains, options.success_reward)
            seen, actions = obs[frames, index], inverse_dynamics(path)
            poses = pose_infos(path, scene.origin, frames, number, track)
            if options.extra_observation is not None:
                add_observation(options.extra_observation, self._sensors, seen, poses)
            if options.extra_reward is not None:
                after = {key: values[1:] for key, values in poses.items()}
                rewards += extra_rewards(options.extra_reward, seen[1:], after, actions)
            yield Episode(seen, actions, rewards, np.arange(length) == length - 1, poses)
