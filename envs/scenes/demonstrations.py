"""The episodes that the drivers in a scene's log would have had, if they had been the env's agents."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.dynamics import inverse_dynamics
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.records import GOAL_RADIUS
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import TERMINAL_REWARD, initial_outcomes
from parenv.envs.scenes.sensing import observation_space, observe_cars
from parenv.envs.traffic.records import control_space

ENV_ONLY_OPTIONS = ("num_agents", "fast", "sensor_every", "reward_sharing", "sharing_radius", "render_mode")
"""The env's options that have no bearing on what a logged vehicle saw and did."""


class Episode(NamedTuple):
    """One vehicle's episode, from where it appears until it reaches its goal. The fields have Minari's names."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray


def recorded_drives(scenes: str | os.PathLike[str], **options: Any) -> "RecordedDrives":
    """Open a data set's moving vehicles as demonstrations, for `parenv.agents.from_dataset`.

    Args:
        scenes: The folder of a ScenarioNet data set.
        **options: The options that the env is given, so that the observations are the same as the env's.
    """
    relevant = {name: value for name, value in options.items() if name not in ENV_ONLY_OPTIONS}
    return RecordedDrives(scenes, SceneOptions.parse(relevant))


class RecordedDrives:
    """The episodes of a data set's moving vehicles, behind the part of Minari's interface that reads them."""

    def __init__(self, folder: str | os.PathLike[str], options: SceneOptions) -> None:
        self._scenes = SceneSet(folder, options.scene_range)
        self._sensors = options.sensors
        self.observation_space, self.action_space = observation_space(self._sensors), control_space()

    def iterate_episodes(self) -> Iterator[Episode]:
        """Yield the episodes scene by scene, in the order of the env's agents."""
        for scene in self._scenes:
            yield from self._episodes(scene)

    def _episodes(self, scene: Scene) -> Iterator[Episode]:
        tracks, outcomes = scene.tracks, initial_outcomes(scene)
        obs = np.zeros((len(tracks.bodies), len(tracks.moving), *self.observation_space.shape), np.float32)
        for frame, present in enumerate(tracks.present):
            driving = present[tracks.moving]
            view, out = (scene.lines, scene.lanes, scene.lights[frame], tracks.bodies[frame]), obs[frame, driving]
            observe_cars(view, present, self._sensors, tracks.moving[driving], outcomes, out)
            obs[frame, driving] = out
        for index, track in enumerate(tracks.moving):
            path = tracks.path(track)
            distances = np.hypot(path["x"] - path["x"][-1], path["y"] - path["y"][-1])
            length = int((distances < GOAL_RADIUS).argmax())
            observations = obs[tracks.first[track] :][: length + 1, index].copy()
            rewards = np.append(-np.diff(distances[:length]), TERMINAL_REWARD)
            yield Episode(observations, inverse_dynamics(path[: length + 1]), rewards, np.arange(length) == length - 1)
