"""Agents that train on a vector env's rows."""

from parenv.errors import require_extra

require_extra("train", "torch", "safetensors")

from parenv.agents.agent import Progress  # noqa: E402
from parenv.agents.c51 import C51  # noqa: E402
from parenv.agents.config import C51Config, PPOConfig  # noqa: E402
from parenv.agents.evaluation import Evaluation, evaluate  # noqa: E402
from parenv.agents.policy import Policy, load  # noqa: E402
from parenv.agents.ppo import PPO  # noqa: E402

__all__ = ["C51", "PPO", "C51Config", "Evaluation", "PPOConfig", "Policy", "Progress", "evaluate", "load"]
