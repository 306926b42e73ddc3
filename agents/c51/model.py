"""C51's network, which predicts a distribution of returns for each action."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.c51.config import C51Config
from parenv.agents.nets.model import Model
from parenv.agents.nets.ntuple import Afterstates, Lookup
from parenv.agents.nets.torsos import Network, build_torso, features, linear
from parenv.agents.spaces import Spaces

MAX_ACTIONS = 2**15
TUPLE_CELLS = 4
"""With a logit for every atom, the tables of larger tuples would take too long to update."""


class QNetwork(Model):
    """A torso with one categorical head for each action. An action with several parts has one for each combination."""

    support: Tensor
    """The returns [atoms] that the distributions are over."""
    action_parts: Tensor
    """The parts [actions, action size] of each numbered action."""
    _mask_columns: Tensor

    def __init__(self, spaces: Spaces, config: C51Config, network: Network | None) -> None:
        sizes = _part_sizes(spaces.action)
        super().__init__(spaces, config)
        parts = torch.from_numpy(np.indices(sizes).reshape(len(sizes), -1).T.copy())
        self.register_buffer("action_parts", parts, persistent=False)
        self.register_buffer("_mask_columns", parts + torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("support", torch.linspace(config.v_min, config.v_max, config.atoms), persistent=False)
        self.num_actions = len(parts)
        self.dueling = config.dueling
        self._add_layers(config, network)

    def _add_layers(self, config: C51Config, network: Network | None) -> None:
        self.trunk, width = build_torso(self.encoder, config, network)
        self.output = linear(width, (self.num_actions + config.dueling) * config.atoms, gain=0.1)

    def forward(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the logits [batch, actions, atoms]."""
        hidden = features(self.trunk, self.encoder(obs), self.in_bfloat16)
        logits = self.output(hidden).unflatten(1, (-1, len(self.support)))
        if not self.dueling:
            return logits
        state, advantages = logits.split([1, self.num_actions], dim=1)
        return advantages + (state - advantages.mean(dim=1, keepdim=True))

    def legal(self, mask: Tensor) -> Tensor:
        """Tell which numbered actions [batch, actions] the env's masks [batch, mask width] allow."""
        if not self.mask_width:
            return mask.new_ones((len(mask), self.num_actions))
        return mask if self.action_parts.shape[1] == 1 else mask[:, self._mask_columns].all(dim=2)

    def argmax(self, logits: Tensor, legal: Tensor) -> Tensor:
        """Return the number [batch] of the legal action whose expected return under `logits` is largest."""
        return torch.where(legal, logits.softmax(dim=2) @ self.support, -math.inf).argmax(dim=1)

    @torch.no_grad()
    def best_actions(self, obs: Sequence[Tensor], legal: Tensor) -> Tensor:
        """Return the number [batch] of the best legal action for each observation."""
        return self.argmax(self(obs), legal)

    def greedy(self, obs: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Return the parts of the best legal actions."""
        return self.action_parts[self.best_actions(obs, self.legal(mask))]


class NTupleQNetwork(Afterstates, QNetwork):
    """An n-tuple network whose entries each hold a logit for every atom. An action's are those of its afterstate."""

    def _add_layers(self, config: C51Config, network: Network | None) -> None:
        self.tables = nn.Parameter(torch.zeros(self.add_tuples(TUPLE_CELLS), config.atoms))

    def forward(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the logits [batch, actions, atoms]."""
        return Lookup.apply(self.tables, self.find_entries(obs[0])[0]).unflatten(0, (-1, self.num_actions))


def build_q_network(spaces: Spaces, config: C51Config, network: Network | None) -> QNetwork:
    """Make the Q-network that `config` describes."""
    return (NTupleQNetwork if config.net == "afterstates" and network is None else QNetwork)(spaces, config, network)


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
