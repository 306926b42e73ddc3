"""MetaDrive (Li et al. 2022), as a PettingZoo env and as a Gymnasium one. MetaDrive loads when the first is made."""

from parenv.envs.metadrive.env import parallel_env
from parenv.envs.metadrive.single import single_env

__all__ = ["parallel_env", "single_env"]
