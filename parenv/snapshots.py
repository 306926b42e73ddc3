"""Saves and restores the state of compiled games as arrays, so that a checkpoint can resume their episodes."""

from collections.abc import Mapping

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.batch.protocol import DeviceVectorEnv
from parenv.vector import VecEnv


def snapshot(envs: VectorEnv) -> dict[str, np.ndarray]:
    """Return arrays [worlds, ...] that are the same on any backend. Python envs and vector wrappers have none."""
    if isinstance(envs, VecEnv):
        return envs._pool.snapshot()
    return envs.snapshot() if isinstance(envs, DeviceVectorEnv) else {}


def restore(envs: VectorEnv, arrays: Mapping[str, np.ndarray]) -> bool:
    """Reset `envs`, then restore a `snapshot` if it fits them, and return whether it did."""
    envs.reset()
    if not (isinstance(envs, VecEnv | DeviceVectorEnv) and arrays and _layout(arrays) == _layout(snapshot(envs))):
        return False
    (envs._pool if isinstance(envs, VecEnv) else envs).restore(arrays)
    return True


def _layout(arrays: Mapping[str, np.ndarray]) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
