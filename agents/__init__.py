"""Agents that train on a vector env's rows."""

import sys

from parenv.errors import require_extra
from parenv.limits import check_address_space

if not {"torch", "numba"} & sys.modules.keys():
    check_address_space(680 * 2**20, "torch and Numba")  # That is for torch's CPU build. Others take more.
require_extra("train", "torch", "safetensors")

from parenv.agents.agent import Progress  # noqa: E402
from parenv.agents.c51.agent import C51  # noqa: E402
from parenv.agents.config import C51Config, GAILConfig, PPOConfig  # noqa: E402
from parenv.agents.data.demonstrations import Demonstrations  # noqa: E402
from parenv.agents.data.recording import from_dataset, from_minari, record  # noqa: E402
from parenv.agents.evaluation import Evaluation, evaluate  # noqa: E402
from parenv.agents.gail.agent import GAIL  # noqa: E402
from parenv.agents.policy import Policy, load  # noqa: E402
from parenv.agents.ppo.agent import PPO  # noqa: E402
from parenv.agents.runs.config import RunConfig  # noqa: E402
from parenv.agents.runs.run import Run  # noqa: E402
from parenv.agents.runs.statistics import Episode  # noqa: E402

__all__ = [
    "C51",
    "GAIL",
    "PPO",
    "C51Config",
    "Demonstrations",
    "Episode",
    "Evaluation",
    "GAILConfig",
    "PPOConfig",
    "Policy",
    "Progress",
    "Run",
    "RunConfig",
    "evaluate",
    "from_dataset",
    "from_minari",
    "load",
    "record",
]
