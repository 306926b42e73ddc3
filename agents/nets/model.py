"""The base classes of the model that an agent trains for each group."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.data.masks import legal_actions
from parenv.agents.nets.distributions import build_distribution
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.normalizers import RunningMeanStd
from parenv.agents.spaces import Spaces, to_tensors, total_mask_width


class Model(nn.Module):
    """One group's network. A subclass adds its layers, and defines `greedy`.

    Its `obs` arguments are lists with one raw tensor [batch, ...] for each array in the observation space. Its actions
    are flat and counted from zero, [batch, action size], and `head.to_env` turns them into the space's own.

    Attributes:
        spaces: The group's spaces.
        head: The action distribution for the action space.
        encoder: Turns `obs` into a list of float tensors. `encoder.update(obs)` updates its normalisers.
    """

    state_size = 0
    """The length of each agent's recurrent state. It is 0 for a model that has no memory."""

    def __init__(self, spaces: Spaces, config: AgentConfig) -> None:
        super().__init__()
        self.spaces = spaces
        self.mask_width = total_mask_width(spaces.action)
        self.head = build_distribution(spaces.action)
        self.encoder = Encoder(spaces.observation, config)
        self.in_bfloat16 = False

    def greedy(self, obs: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Return the best actions [batch, action size] among those that `mask` [batch, mask width] allows."""
        raise NotImplementedError(f"{type(self).__name__} must define greedy(obs, mask), which a policy acts by")

    def inputs(self, obs: Any, action_mask: Any = None) -> tuple[list[Tensor], Tensor]:
        """Turn a batch of observations and masks, as the envs give them, into `obs` and `mask` on the device."""
        tensors = to_tensors(self.spaces.observation, obs, next(self.parameters()).device)
        legal = legal_actions(action_mask, obs, len(tensors[0]), self.spaces.action)
        return tensors, torch.from_numpy(legal).to(tensors[0].device)

    def read_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Take anything that the model needs from the metadata of the envs that it is about to train on."""


class ActorCriticModel(Model):
    """A model whose call gives the distribution's parameters [batch, width] and the values [batch].

    It takes the raw leaves of `spaces.inputs`, which has the world's state after the observation for a central critic.
    """

    shares_features = True
    """Whether the values come from the same features as the actions, and so cost nothing more."""

    def __init__(self, spaces: Spaces, config: AgentConfig) -> None:
        super().__init__(spaces, config)
        self.critic_encoder: Encoder | None = None
        self.return_moments = RunningMeanStd(())

    def evaluate_actions(self, obs: Sequence[Tensor], mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log probabilities of `action`, the entropies and the values, each [batch]."""
        outputs, value = self(obs)
        return *self.head.log_prob_and_entropy(outputs, mask, action), value

    def outputs(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the distribution's parameters alone, from the observation's leaves."""
        return self(obs)[0]

    def values(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the values alone."""
        return self(obs)[1]

    def infer(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the distribution's parameters for acting, and the values if they cost nothing more."""
        return self(obs) if self.shares_features else (self.outputs(obs[: len(self.encoder.parts)]), None)

    def greedy(self, obs: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Return the most probable legal actions."""
        return self.head.greedy(self.outputs(obs), mask)

    def update_normalizers(self, obs: Sequence[Tensor], valid: Tensor) -> None:
        """Update the observation normalisers from the samples that are `valid` [batch]."""
        self.encoder.update(obs[: len(self.encoder.parts)], valid)
        if self.critic_encoder is not None:
            self.critic_encoder.update(obs, valid)
