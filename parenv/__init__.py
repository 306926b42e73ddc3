"""Step any Gymnasium or PettingZoo env on every core."""

from pathlib import Path

import gymnasium

from parenv import wrappers
from parenv.backends import RayVecEnv, SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv
from parenv.batch.adapters import ADAPTERS
from parenv.errors import WorkerError
from parenv.make import make_vec
from parenv.tools.check import check_env
from parenv.vector import VecEnv

__all__ = [
    "RayVecEnv",
    "SerialVecEnv",
    "ShmVecEnv",
    "SubprocVecEnv",
    "ThreadVecEnv",
    "VecEnv",
    "WorkerError",
    "check_env",
    "make_vec",
    "wrappers",
]

# In a clone, parenv/agents and parenv/envs are symlinks to the folders beside this one. Where git makes no symlinks, as
# on Windows, it writes a text file in place of each, so the clone's root is searched for the two packages too.
if Path(__file__).with_name("agents").is_file():
    __path__.append(str(Path(__file__).parent.parent))

ADAPTERS["metadrive"] = "parenv.envs.metadrive.internals.adapter:adapt"

# By name, so that Numba loads only when a game is made.
gymnasium.register(
    "parenv/2048-v0",
    entry_point="parenv.envs.game2048.env:Game2048Env",
    vector_entry_point="parenv.envs.game2048.env:make_vector_env",
)
gymnasium.register(
    "parenv/FlappyBird-v0",
    entry_point="parenv.envs.flappy.env:FlappyBirdEnv",
    vector_entry_point="parenv.envs.flappy.env:make_vector_env",
)
gymnasium.register("parenv/MetaDrive-v0", entry_point="parenv.envs.metadrive:single_env")
gymnasium.register(
    "parenv/Drive-v0",
    entry_point="parenv.envs.drive.factory:refuse_single_env",
    vector_entry_point="parenv.envs.drive.factory:make_vector_env",
)
