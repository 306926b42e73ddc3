"""A batched driving simulator with MetaDrive's maps, observations, actions and rewards. Only export needs MetaDrive."""

from parenv.envs.drive.export import export_map
from parenv.envs.drive.making import make
from parenv.envs.drive.world import parallel_env

__all__ = ["export_map", "make", "parallel_env"]
