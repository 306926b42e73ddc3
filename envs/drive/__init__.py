"""A batched driving simulator with MetaDrive's maps, observations, actions and rewards. Only export needs MetaDrive."""

from parenv.envs.drive.env import parallel_env
from parenv.envs.drive.export import export_map
from parenv.envs.drive.factory import make
from parenv.envs.traffic.endings import CRASHES, ending_rates

__all__ = ["CRASHES", "ending_rates", "export_map", "make", "parallel_env"]
