"""Agents that train on a vector env's rows."""

# The checks below must come before the imports that they explain the failure of.
# ruff: noqa: E402

import sys

from parenv.errors import require_extra
from parenv.limits import check_address_space

if not {"torch", "numba"} & sys.modules.keys():
    check_address_space(680 * 2**20, "torch and Numba")  # That is for torch's CPU build. Others take more.
require_extra("train", "torch", "safetensors")

from parenv.agents.agent import Agent
from parenv.agents.c51.agent import C51
from parenv.agents.c51.config import C51Config
from parenv.agents.c51.model import QNetwork
from parenv.agents.config import AgentConfig
from parenv.agents.conformance import check_agent
from parenv.agents.data.collector import TimeStep
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.recording import from_dataset, from_minari, record
from parenv.agents.data.replay import Transitions
from parenv.agents.decision import Decision
from parenv.agents.distributed import call_on_main, continue_on_main
from parenv.agents.evaluation import UNSEEN_SEED, Evaluation, evaluate
from parenv.agents.gail.agent import GAIL
from parenv.agents.gail.config import GAILConfig
from parenv.agents.io.plots import plot_return_distributions
from parenv.agents.io.video import record_video
from parenv.agents.nets.model import ActorCriticModel, Model
from parenv.agents.opponents.match import Match, head_to_head
from parenv.agents.player import Player
from parenv.agents.policy import Policy, load
from parenv.agents.ppo.agent import PPO
from parenv.agents.ppo.buffer import Minibatch
from parenv.agents.ppo.collector import RolloutCollector
from parenv.agents.ppo.config import PPOConfig
from parenv.agents.progress import Progress
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.job import Job
from parenv.agents.runs.run import Run
from parenv.agents.runs.script_flags import ImitationFlags, RunFlags
from parenv.agents.runs.statistics import Episode
from parenv.agents.runs.terminal import train_in_terminal
from parenv.agents.teacher import record_teacher
from parenv.tools.play import RandomPlayer

__all__ = [
    "C51",
    "GAIL",
    "PPO",
    "UNSEEN_SEED",
    "ActorCriticModel",
    "Agent",
    "AgentConfig",
    "C51Config",
    "Decision",
    "Demonstrations",
    "Episode",
    "Evaluation",
    "GAILConfig",
    "ImitationFlags",
    "Job",
    "Match",
    "Minibatch",
    "Model",
    "PPOConfig",
    "Player",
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
    "head_to_head",
    "load",
    "plot_return_distributions",
    "record",
    "record_teacher",
    "record_video",
    "train_in_terminal",
]
