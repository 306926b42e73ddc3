"""MetaDrive (Li et al. 2022), as a PettingZoo env and as a Gymnasium one. MetaDrive loads when the first is made."""

from parenv.envs.metadrive.env import parallel_env
from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.metadrive.single import single_env
from parenv.envs.traffic.endings import CRASHES, ending_rates

__all__ = ["CRASHES", "ending_rates", "parallel_env", "require_metadrive", "single_env"]
