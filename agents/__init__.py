"""Agents that train on a vector env's rows."""

from parenv.errors import require_extra

require_extra("train", "torch", "safetensors")

from parenv.agents.config import PPOConfig  # noqa: E402
from parenv.agents.evaluation import Evaluation, evaluate  # noqa: E402
from parenv.agents.policy import Policy, load  # noqa: E402
from parenv.agents.ppo import PPO, Progress  # noqa: E402

__all__ = ["PPO", "Evaluation", "PPOConfig", "Policy", "Progress", "evaluate", "load"]
