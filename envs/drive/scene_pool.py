"""Chooses which of a data set's scenes the simulator holds in memory, and loads them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.drive.scene_pack import PackedScenes, pack_scenes
from parenv.envs.scenes.dataset import SceneSet
from parenv.limits import format_bytes, tightest_memory_limit

DEFAULT_SIZE = 512


class LoadedScenes(NamedTuple):
    """Some scenes in memory, with their ascending `numbers` in the data set, and their `origins` [scenes, 2]."""

    numbers: np.ndarray
    origins: np.ndarray
    pack: PackedScenes


class ScenePool:
    """A pool holds all the scenes that have a driver, or if there are more than `size` of them, it *rotates*.

    Attributes:
        usable: The numbers of the scenes that have a driver.
        first: The scenes that a batch begins with. A rotating pool has only one until its first reset.
    """

    def __init__(self, scenes: SceneSet, size: int | None) -> None:
        self.scenes = scenes
        self.usable = np.array(scenes._usable())
        self._size = size or DEFAULT_SIZE
        self.rotates = len(self.usable) > self._size
        self.first = self.load(self.usable[: 1 if self.rotates else None].tolist())

    def by_seed(self, seeds: Iterable[int]) -> np.ndarray:
        """Return the scene that each seed picks, which is the first usable one from the seed on."""
        positions = np.searchsorted(self.usable, [seed % len(self.scenes) for seed in seeds])
        return self.usable[positions % len(self.usable)]

    def following(self, number: int) -> np.ndarray:
        """Return a pool's worth of consecutive scenes, so that going through them in order loads each once."""
        return np.roll(self.usable, -np.searchsorted(self.usable, number))[: self._size]

    def sample(self, seed: int) -> np.ndarray:
        """Return a pool's worth of scenes, drawn at random."""
        return np.random.default_rng(seed).choice(self.usable, self._size, replace=False)

    def load(self, numbers: Sequence[int]) -> LoadedScenes:
        """Read some scenes, or raise `MemoryError` as soon as it is clear that they will not fit."""
        scenes, size, limit = [], 0, tightest_memory_limit()
        for number in numbers:
            scenes.append(scene := self.scenes.read(number, with_features=False))
            size += scene.tracks.bodies.nbytes + scene.lines.pieces.nbytes + scene.lanes.pieces.nbytes
            if 2 * size > limit.free:
                raise MemoryError(
                    f"loading {len(scenes):,} scenes of {self.scenes.folder} takes {format_bytes(2 * size)}, but "
                    f"{limit}; give a smaller cache_size, so that fewer are held at once"
                )
        return LoadedScenes(np.array(numbers), np.array([scene.origin for scene in scenes]), pack_scenes(scenes))
