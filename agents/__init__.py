"""Agents that train on a vector env's rows."""

import sys

from parenv.errors import require_extra
from parenv.limits import check_address_space

if not {"torch", "numba"} & sys.modules.keys():
    check_address_space(680 * 2**20, "torch and Numba")  # That is for torch's CPU build. Others take more.
require_extra("train", "torch", "safetensors")

from parenv.agents.agent import Agent  # noqa: E402
from parenv.agents.c51.agent import C51  # noqa: E402
from parenv.agents.c51.config import C51Config  # noqa: E402
from parenv.agents.c51.model import QNetwork  # noqa: E402
from parenv.agents.config import AgentConfig  # noqa: E402
from parenv.agents.conformance import check_agent  # noqa: E402
from parenv.agents.data.collector import TimeStep  # noqa: E402
from parenv.agents.data.demonstrations import Demonstrations  # noqa: E402
from parenv.agents.data.recording import from_dataset, from_minari, record  # noqa: E402
from parenv.agents.data.replay import Transitions  # noqa: E402
from parenv.agents.distributed import (  # noqa: E402
    call_on_main,
    continue_on_main,
)
from parenv.agents.evaluation import UNSEEN_SEED, Evaluation, evaluate  # noqa: E402
from parenv.agents.gail.agent import GAIL  # noqa: E402
from parenv.agents.gail.config import GAILConfig  # noqa: E402
from parenv.agents.io.plots import plot_return_distributions  # noqa: E402
from parenv.agents.io.video import record_video  # noqa: E402
from parenv.agents.nets.model import ActorCriticModel, Model  # noqa: E402
from parenv.agents.policy import Policy, load  # noqa: E402
from parenv.agents.ppo.agent import PPO  # noqa: E402
from parenv.agents.ppo.buffer import Minibatch  # noqa: E402
from parenv.agents.ppo.collector import RolloutCollector  # noqa: E402
from parenv.agents.ppo.config import PPOConfig  # noqa: E402
from parenv.agents.progress import Progress  # noqa: E402
from parenv.agents.runs.config import RunConfig  # noqa: E402
from parenv.agents.runs.job import Job  # noqa: E402
from parenv.agents.runs.run import Run  # noqa: E402
from parenv.agents.runs.script_flags import ImitationFlags, RunFlags  # noqa: E402
from parenv.agents.runs.statistics import Episode  # noqa: E402
from parenv.agents.runs.terminal import train_in_terminal  # noqa: E402
from parenv.agents.teacher import record_teacher  # noqa: E402
from parenv.tools.play import RandomPlayer  # noqa: E402

__all__ = [
    "C51",
    "GAIL",
    "PPO",
    "UNSEEN_SEED",
    "ActorCriticModel",
    "Agent",
    "AgentConfig",
    "C51Config",
    "Demonstrations",
    "Episode",
    "Evaluation",
    "GAILConfig",
    "ImitationFlags",
    "Job",
    "Minibatch",
    "Model",
    "PPOConfig",
    "Policy",
    "Progress",
    "QNetwork",
    "RandomPlayer",
    "RolloutCollector",
    "Run",
    "RunConfig",
    "RunFlags",
    "TimeStep",
    "Transitions",
    "call_on_main",
    "check_agent",
    "continue_on_main",
    "evaluate",
    "from_dataset",
    "from_minari",
    "load",
    "plot_return_distributions",
    "record",
    "record_teacher",
    "record_video",
    "train_in_terminal",
]
