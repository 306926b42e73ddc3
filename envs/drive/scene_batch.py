"""A batch of worlds, each in one of a data set's logged scenes."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from parenv.envs.drive import bicycle, scene_rules
from parenv.envs.drive.batch import DriveBatch
from parenv.envs.drive.map_files import checksum
from parenv.envs.drive.options import Options
from parenv.envs.drive.scene_pack import PackedScenes, pack_scenes
from parenv.envs.drive.shared import SETTINGS
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.records import INFO_KEYS, OUTCOME
from parenv.envs.scenes.render import SceneRenderer
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.sensing import observation_space
from parenv.envs.traffic.records import record_from
from parenv.limits import format_bytes, tightest_memory_limit


class LoadedScenes(NamedTuple):
    """The scenes of a data set in which a vehicle moves.

    Attributes:
        by_seed: For each scene of the data set, the index of the first of these from it onwards.
        max_radius: The farthest that any body reaches from its centre.
    """

    scenes: list[Scene]
    pack: PackedScenes
    by_seed: np.ndarray
    max_radius: float


def load_scenes(folder: str | os.PathLike[str], scene_range: tuple[int, int] | None) -> LoadedScenes:
    """Read all the scenes in a range, or raise `MemoryError` as soon as it is clear that they will not fit."""
    scenes: list[Scene] = []
    by_seed, size = [], 0
    for index, scene in enumerate(SceneSet(folder, scene_range)):
        by_seed.append(len(scenes))
        if len(scene.tracks.moving):
            scenes.append(scene._replace(features={}))
            size += scene.tracks.bodies.nbytes + scene.lines.pieces.nbytes + scene.lanes.pieces.nbytes
        if 2 * size > (limit := tightest_memory_limit()).free:
            raise MemoryError(
                f"the simulator holds all its scenes at once, and the first {index + 1:,} of {folder} take "
                f"{format_bytes(2 * size)}, but {limit}; give a narrower scene_range"
            )
    if not scenes:
        raise ValueError(f"no vehicle moves in these scenes of {folder}; give others")
    pack = pack_scenes(scenes)
    max_radius = np.hypot(pack.bodies["half_length"], pack.bodies["half_width"]).max()
    return LoadedScenes(scenes, pack, np.array(by_seed) % len(scenes), max_radius)


class SceneBatch(DriveBatch):
    """A batch of worlds in which agents drive a scene's moving vehicles, and the rest of the scene is replayed."""

    _name = "drive_scenes_v0"
    _step = scene_rules.SCENE_STEP
    _info_keys = INFO_KEYS

    def __init__(self, num_worlds: int, loaded: LoadedScenes, options: Options, scene_options: SceneOptions) -> None:
        pack, sensors = loaded.pack, scene_options.sensors
        wanted = pack.scenes["moving"] * (1 - scene_options.replay_share)
        num_agents = wanted.round().clip(1, options.num_agents).astype(np.int64)
        self.max_agent_ids = num_slots = int(num_agents.max())
        super().__init__(num_worlds, num_slots, observation_space(sensors), options)
        self._by_seed = loaded.by_seed
        self._checksum = checksum([pack.scenes, pack.moving])
        self._renderer = lru_cache(4)(lambda scene: SceneRenderer(loaded.scenes[scene]))

        num_bodies = num_slots + int(pack.scenes["tracks"].max())
        shared = self._allocate(OUTCOME, num_bodies, num_bodies)
        masks = np.zeros((3, num_worlds, num_bodies), bool)
        clocks, arrivals = np.zeros(num_worlds, scene_rules.CLOCK), np.zeros((num_worlds, num_slots), np.int64)
        clocks["next_scene"] = -1
        self._state = scene_rules.State(
            shared, shared.grid.bodies.copy(), masks[0], masks[1], masks[2], clocks, arrivals
        )
        settings = record_from(SETTINGS, vars(options) | {"num_agents": num_slots, "max_radius": loaded.max_radius})
        self._params = scene_rules.Params(pack, bicycle.Model(), sensors, settings, num_agents)

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Seed some worlds. A seed also picks its world's next scene."""
        super().seed(seeds)
        for world, seed in seeds.items():
            self._state.clocks["next_scene"][world] = self._by_seed[seed % len(self._by_seed)]

    def _render(self, world: int) -> np.ndarray:
        shared, _, present, _, replayed, clocks, _ = self._state
        scene, frame, _ = clocks[world].item()
        return self._renderer(scene).render(frame, shared.grid.bodies[world], present[world], replayed[world])
