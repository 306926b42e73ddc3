"""Many worlds, each in one of a data set's logged scenes."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from parenv.envs.drive import scene_rules
from parenv.envs.drive.batch import Plan, Traffic
from parenv.envs.drive.bicycle import Model
from parenv.envs.drive.options import Options
from parenv.envs.drive.scene_pack import Pack, pack
from parenv.envs.jit.streams import Streams
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.records import DRIVE, INFO_KEYS
from parenv.envs.scenes.render import Picture
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.sensing import observation_space
from parenv.envs.traffic.rays import beam_fan
from parenv.limits import format_bytes, tightest_memory_limit


class Library(NamedTuple):
    """The scenes in which a vehicle moves."""

    scenes: list[Scene]
    pack: Pack
    by_seed: np.ndarray
    """For each scene of the data set, the first of these from it onwards."""
    widest: float


def load_scenes(folder: str | os.PathLike[str], scene_range: tuple[int, int] | None) -> Library:
    scenes: list[Scene] = []
    files, by_seed, size = SceneSet(folder, scene_range), [], 0
    for index in range(len(files)):
        by_seed.append(len(scenes))
        if len((scene := files[index]).tracks.movers):
            scenes.append(scene._replace(features={}))
            size += scene.tracks.bodies.nbytes + scene.lines.pieces.nbytes + scene.lanes.pieces.nbytes
        if 2 * size > (limit := tightest_memory_limit()).free:
            raise MemoryError(
                f"the simulator holds all its scenes at once, and the first {index + 1:,} of {folder} take "
                f"{format_bytes(2 * size)}, but {limit}; give a narrower scene_range"
            )
    if not scenes:
        raise ValueError(f"no vehicle moves in these scenes of {folder}; give others")
    packed = pack(scenes)
    widest = np.hypot(packed.bodies["half_length"], packed.bodies["half_width"]).max()
    return Library(scenes, packed, np.array(by_seed) % len(scenes), widest)


class _SceneStreams(Streams):
    """A seed picks its world's next scene too."""

    def __init__(self, next_scenes: np.ndarray, by_seed: np.ndarray) -> None:
        super().__init__(len(next_scenes))
        self._next_scenes, self._by_seed = next_scenes, by_seed

    def seed(self, seeds: Mapping[int, int]) -> None:
        super().seed(seeds)
        for world, seed in seeds.items():
            self._next_scenes[world] = self._by_seed[seed % len(self._by_seed)]


class InScenes(Traffic):
    _kernel, _phases = staticmethod(scene_rules.advance), scene_rules.PHASES

    def __init__(self, num_worlds: int, library: Library, options: Options, own: SceneOptions) -> None:
        packed, sensors = library.pack, own.sensors
        agents = (packed.scenes["movers"] * (1 - own.replay_share)).round().clip(1, options.num_agents).astype(np.int64)
        seats = int(agents.max())
        bodies = seats + int(packed.scenes["tracks"].max())
        data = packed.scenes, packed.movers
        plan = Plan("drive_scenes_v0", observation_space(sensors), seats, seats, bodies, bodies, DRIVE, INFO_KEYS, data)
        clocks = np.zeros(num_worlds, scene_rules.CLOCK)
        clocks["next_scene"] = -1
        super().__init__(plan, options, _SceneStreams(clocks["next_scene"], library.by_seed))
        traffic = self._traffic(options, seats, library.widest)
        self._rules = scene_rules.Rules(packed, beam_fan(sensors["lidar"][0]), Model(), sensors, traffic, agents)
        present, staying, replayed = np.zeros((3, num_worlds, bodies), bool)
        arrivals = np.zeros((num_worlds, seats), np.int64)
        self._state = scene_rules.State(
            self._shared, self._shared.bodies.copy(), present, staying, replayed, clocks, arrivals
        )
        self._pictures = lru_cache(4)(lambda scene: Picture(library.scenes[scene]))

    def _draw(self, world: int) -> np.ndarray:
        scene, frame, _ = self._state.clocks[world].item()
        bodies, present, replayed = self._shared.bodies[world], self._state.present[world], self._state.replayed[world]
        return self._pictures(scene).of(frame, bodies[present & ~replayed], bodies[present & replayed])
