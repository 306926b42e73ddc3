"""Compiled games in mid-play, as arrays, so that a checkpoint can carry them."""

from collections.abc import Mapping

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.batch.protocol import DeviceVectorEnv
from parenv.vector import VecEnv
from parenv.workers.lane import Lane
from parenv.workers.messages import Command


def snapshot(envs: VectorEnv) -> dict[str, np.ndarray]:
    """Arrays [worlds, ...], the same on any backend. There are none for Python envs, or inside a vector wrapper."""
    if not isinstance(envs, VecEnv):
        return envs.snapshot() if isinstance(envs, DeviceVectorEnv) else {}
    crew = envs._idle(envs._map.everything.lanes, "be saved").crew
    parts = crew.ask(crew.lanes, lambda _: Command("snapshot"))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def restore(envs: VectorEnv, arrays: Mapping[str, np.ndarray]) -> bool:
    """Reset `envs`, and then put a `snapshot` back if it fits them. Returns whether it did."""
    envs.reset()
    if not (isinstance(envs, VecEnv | DeviceVectorEnv) and arrays and _layout(arrays) == _layout(snapshot(envs))):
        return False
    if not isinstance(envs, VecEnv):
        envs.restore(arrays)
        return True

    def command(lane: Lane) -> Command:
        own = slice(lane.worlds.start, lane.worlds.stop)
        return Command("restore", ({name: array[own] for name, array in arrays.items()},))

    envs._pool.crew.ask(envs._pool.crew.lanes, command)
    return True


def _layout(arrays: Mapping[str, np.ndarray]) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
