"""What an agent's opponents and its evaluator need of it. They cannot import `Agent`, which makes them."""

from typing import Any, Protocol

import torch
from gymnasium.vector import VectorEnv

from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.distributed import Ranks
from parenv.agents.evaluation import Evaluation
from parenv.agents.policy import Policy


class Trainee(Protocol):
    """These are `Agent`'s attributes of the same names."""

    envs: VectorEnv
    eval_envs: VectorEnv | None
    num_worlds: int
    config: Any
    policy: Policy
    pool: Any
    device: torch.device
    generator: torch.Generator
    ranks: Ranks
    episode_stats: EpisodeStats
    evaluation: Evaluation | None

    def reset(self, seed: int | None) -> None: ...
