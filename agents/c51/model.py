"""One group's distribution of returns for each action."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.config import C51Config
from parenv.agents.nets.distributions import build_distribution
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.torsos import Network, build_torso, features, linear
from parenv.agents.ppo.model import Spaces
from parenv.batch.rows import mask_width

MAX_ACTIONS = 2**15


class QNetwork(nn.Module):
    """Takes the raw leaves of an observation. An action with several parts counts as one, for each combination."""

    support: Tensor
    choices: Tensor
    """[actions, parts]."""
    _mask_columns: Tensor

    def __init__(self, spaces: Spaces, config: C51Config, network: Network | None) -> None:
        super().__init__()
        sizes = _part_sizes(spaces.action)
        self.spaces, self.mask_width, self.head = spaces, mask_width(spaces.action), build_distribution(spaces.action)
        choices = torch.from_numpy(np.indices(sizes).reshape(len(sizes), -1).T.copy())
        self.register_buffer("choices", choices, persistent=False)
        self.register_buffer("_mask_columns", choices + torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("support", torch.linspace(config.v_min, config.v_max, config.atoms), persistent=False)
        self.encoder = Encoder(spaces.observation, config.normalize_observations, config.nearness)
        self.trunk, width = build_torso(self.encoder, config, network)
        self.dueling, self.in_bfloat16 = config.dueling, False
        self.output = linear(width, (len(choices) + config.dueling) * config.atoms, gain=0.1)

    def forward(self, raw: Sequence[Tensor]) -> Tensor:
        """Logits [batch, actions, atoms]."""
        found = features(self.trunk, self.encoder(raw), self.in_bfloat16)
        logits = self.output(found).unflatten(1, (-1, len(self.support)))
        if not self.dueling:
            return logits
        state, advantages = logits.split([1, len(self.choices)], dim=1)
        return advantages + (state - advantages.mean(dim=1, keepdim=True))

    def legal(self, mask: Tensor) -> Tensor:
        """[batch, actions], from the env's masks [batch, mask width]."""
        if not self.mask_width:
            return mask.new_ones((len(mask), len(self.choices)))
        return mask if self.choices.shape[1] == 1 else mask[:, self._mask_columns].all(dim=2)

    def best(self, logits: Tensor, legal: Tensor) -> Tensor:
        """[batch]: the legal action whose expected return is largest."""
        return torch.where(legal, logits.softmax(dim=2) @ self.support, -math.inf).argmax(dim=1)

    def greedy(self, observation: Sequence[Tensor], mask: Tensor) -> Tensor:
        return self.choices[self.best(self(observation), self.legal(mask))]


def _part_sizes(space: Space) -> list[int]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    elif isinstance(space, spaces.MultiBinary):
        sizes = [2] * math.prod(space.shape)
    else:
        raise ValueError(
            f"C51 needs discrete actions, not {space}; use PPO, or make them discrete with "
            "gymnasium.wrappers.DiscretizeAction (for MetaDrive, discrete_action=True)"
        )
    if math.prod(sizes) > MAX_ACTIONS:
        raise ValueError(f"{space} has more than the {MAX_ACTIONS:,} actions that C51 can compare; use PPO")
    return sizes
