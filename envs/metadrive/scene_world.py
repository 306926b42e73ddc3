"""A logged scene, in which agents drive the moving vehicles and the rest is replayed."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import ResetNeeded

from parenv.envs.metadrive.world import Tick
from parenv.envs.scenes import sensing
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.records import DRIVE, INFO_KEYS
from parenv.envs.scenes.render import Picture
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import judge, start_drives

if TYPE_CHECKING:
    from parenv.envs.metadrive.internals.vehicle_pool import Fleet

NEWBORN_INFO = dict(zip(INFO_KEYS, np.zeros((), DRIVE)[INFO_KEYS].item(), strict=True))


class LoggedWorld:
    """`_cars` are the tracks of the living agents, in the fleet's order. The other arrays are [tracks]."""

    def __init__(
        self,
        scenes: SceneSet,
        sensors: np.ndarray,
        replay_share: float,
        most_agents: int | None,
        fleet: "Fleet",
        sense: Callable[..., None],
    ) -> None:
        self._scenes, self._sensors, self._fleet, self._sense = scenes, sensors, fleet, sense
        self._replay_share, self._most_agents = replay_share, most_agents
        self._width = sensing.observation_space(sensors).shape[0]
        self._picture: Picture | None = None
        self._frame = -1
        self.positions = np.zeros((0, 2))

    def reset(self, scenario: int, random: np.random.Generator) -> dict[str, Any]:
        self._frame, self._picture = -1, None
        self._scene = scene = self._next_with_movers(scenario)
        movers = scene.tracks.movers
        count = min(max(round(len(movers) * (1 - self._replay_share)), 1), self._most_agents or len(movers))
        if self._most_agents is None and count > (self._scenes.most_movers or 0):
            raise ValueError(f"a scene has {count} moving vehicles, more than its index says; give num_agents={count}")
        self._waiting = movers[np.sort(random.permutation(len(movers))[:count])].tolist()
        self._names = {track: f"agent{index}" for index, track in enumerate(self._waiting)}
        self._replayed = ~np.isin(np.arange(len(scene.tracks.first)), self._waiting)
        self._drives, self._cars = start_drives(scene), np.zeros(0, np.int64)
        self._fleet.keep(np.zeros(0, np.int64))
        return self._skip_to_next_car()

    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> Tick:
        assert stacked is not None
        cars, before, was_present, tracks = self._cars, self._bodies, self._present, self._scene.tracks
        moved = before[cars]
        self._fleet.drive(stacked.clip(-1, 1), moved)
        self._go_to(self._frame + 1)
        self._bodies[cars], self.positions = moved, np.stack([moved["x"], moved["y"]], axis=1)
        logged = tracks.bodies[self._frame], tracks.present[self._frame]
        judge(self._scene.lines, before, self._bodies, was_present & self._present, *logged, cars, self._drives)
        drives = self._drives[cars]
        drives["max_step"] = (self._frame == len(tracks.bodies) - 1) & ~drives["terminated"]
        names = [self._names[track] for track in cars.tolist()]
        rewards, terminations, truncations, numbers = (
            dict(zip(names, drives[keys].tolist(), strict=True))
            for keys in ("reward", "terminated", "max_step", INFO_KEYS)
        )
        infos = {name: dict(zip(INFO_KEYS, values, strict=True)) for name, values in numbers.items()}

        self._admit()
        observations = self._observe()
        if (over := drives["terminated"] | drives["max_step"]).any():
            kept = np.flatnonzero(~np.isin(self._cars, cars[over]))
            self._present[cars[over]], self._cars = False, self._cars[kept]
            self._fleet.keep(kept)
        if self._waiting and not len(self._cars):  # an env with no agents has ended
            observations |= self._skip_to_next_car()
        for name in list(observations)[len(names) :]:
            rewards[name], terminations[name], truncations[name], infos[name] = 0.0, False, False, dict(NEWBORN_INFO)
        return Tick(observations, rewards, terminations, truncations, infos)

    def draw(self) -> np.ndarray:
        if self._frame < 0:
            raise ResetNeeded("call reset() before render()")
        self._picture = self._picture or Picture(self._scene)
        return self._picture.of(self._frame, self._bodies[self._cars], self._bodies[self._present & self._replayed])

    def _next_with_movers(self, index: int) -> Scene:
        for offset in range(len(self._scenes)):
            if len((scene := self._scenes[(index + offset) % len(self._scenes)]).tracks.movers):
                return scene
        raise ValueError(f"no vehicle moves in these scenes of {self._scenes.folder}; give others")

    def _skip_to_next_car(self) -> dict[str, Any]:
        self._go_to(self._scene.tracks.first[self._waiting[0]])
        self._admit()
        return self._observe()

    def _go_to(self, frame: int) -> None:
        tracks = self._scene.tracks
        self._frame, self._bodies = frame, tracks.bodies[frame].copy()
        self._present = tracks.present[frame] & self._replayed
        self._present[self._cars] = True

    def _admit(self) -> None:
        tracks = self._scene.tracks
        while self._waiting and tracks.first[self._waiting[0]] == self._frame:
            track = self._waiting.pop(0)
            self._present[track], self._cars = True, np.append(self._cars, track)
            self._fleet.add(self._bodies[track])

    def _observe(self) -> dict[str, Any]:
        bodies, watchers = self._bodies[self._present], self._present.cumsum()[self._cars] - 1
        drives, out = self._drives[self._cars], np.empty((len(watchers), self._width), np.float32)
        self._sense(self._scene, self._frame, self._sensors, bodies, watchers, out)
        sensing.describe(self._sensors, bodies, watchers, np.stack([drives["goal_x"], drives["goal_y"]], axis=1), out)
        return dict(zip([self._names[track] for track in self._cars.tolist()], out, strict=True))
