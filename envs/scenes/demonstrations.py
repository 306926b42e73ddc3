"""The people in a scene's log, as if they had been the env's agents."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes import sensing
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.dynamics import action_space, inverse_dynamics
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.records import GOAL_RADIUS
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import ENDING_REWARD

ONLY_FOR_DRIVING = ("num_agents", "fast", "sensor_every", "reward_sharing", "sharing_radius", "render_mode")
"""The env's options that have no bearing on what a logged vehicle saw and did."""


class Drive(NamedTuple):
    """One vehicle's, from where it appears until it reaches its goal, under Minari's names."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray


def recorded_drives(scenes: str | os.PathLike[str], **options: Any) -> "RecordedDrives":
    """Every moving vehicle's drive, for `parenv.agents.from_dataset`. Give it the options that you give the env."""
    own = {name: value for name, value in options.items() if name not in ONLY_FOR_DRIVING}
    return RecordedDrives(scenes, SceneOptions.parse(own))


class RecordedDrives:
    def __init__(self, folder: str | os.PathLike[str], options: SceneOptions) -> None:
        self._scenes, self._sensors = SceneSet(folder, options.scene_range), options.sensors
        self.observation_space, self.action_space = sensing.observation_space(self._sensors), action_space()

    def iterate_episodes(self) -> Iterator[Drive]:
        """Scene by scene, in the order of the env's agents."""
        for index in range(len(self._scenes)):
            yield from self._drives(self._scenes[index])

    def _drives(self, scene: Scene) -> Iterator[Drive]:
        tracks, movers = scene.tracks, scene.tracks.movers
        ends = tracks.bodies[tracks.last[movers], movers]
        goals = np.stack([ends["x"], ends["y"]], axis=1)
        seen = np.zeros((len(tracks.bodies), len(movers), *self.observation_space.shape), np.float32)
        for frame, present in enumerate(tracks.present):
            bodies, driving = tracks.bodies[frame, present], present[movers]
            watchers, out = present.cumsum()[movers[driving]] - 1, seen[frame, driving]
            sensing.sense(scene, frame, self._sensors, bodies, watchers, out)
            sensing.describe(self._sensors, bodies, watchers, goals[driving], out)
            seen[frame, driving] = out
        for index, (track, goal) in enumerate(zip(movers, goals, strict=True)):
            first = tracks.first[track]
            path = tracks.bodies[first : tracks.last[track] + 1, track]
            left = np.hypot(path["x"] - goal[0], path["y"] - goal[1])
            moves = int((left < GOAL_RADIUS).argmax())
            yield Drive(
                seen[first : first + moves + 1, index].copy(),
                inverse_dynamics(path[: moves + 1]),
                np.append(-np.diff(left[:moves]), ENDING_REWARD),
                np.arange(moves) == moves - 1,
            )
