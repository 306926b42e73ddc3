"""PPO's actor and critic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.nets.ntuple import NTupleModel
from parenv.agents.nets.recurrent import Memory
from parenv.agents.nets.torsos import Network, build_torso, features, linear
from parenv.agents.spaces import Spaces


class ActorCritic(ActorCriticModel):
    """A linear actor and a linear critic, on one torso or on one each."""

    def __init__(self, spaces: Spaces, config: AgentConfig, network: Network | None, share_trunk: bool) -> None:
        super().__init__(spaces, config)
        self.trunk, width = build_torso(self.encoder, config, network)
        self.actor = linear(width, self.head.width, gain=0.01)
        self.critic_trunk: nn.Module | None = None
        if spaces.state is not None:
            self.critic_encoder = Encoder(spaces.inputs, replace(config, set_shape=()))
            self.critic_trunk, width = build_torso(self.critic_encoder, config, None)
        elif not (share_trunk or isinstance(network, nn.Module)):
            self.critic_trunk, width = build_torso(self.encoder, config, network)
        self.critic = linear(width, 1, gain=1.0)
        self.shares_features = self.critic_trunk is None

    def forward(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the distribution's parameters [batch, width] and the values [batch]."""
        encoded = self.encoder(obs[: len(self.encoder.parts)])
        hidden = features(self.trunk, encoded, self.in_bfloat16)
        outputs = self.actor(hidden)
        if self.critic_trunk is not None:
            encoded = encoded if self.critic_encoder is None else self.critic_encoder(obs)
            hidden = features(self.critic_trunk, encoded, self.in_bfloat16)
        return outputs, self.critic(hidden).squeeze(1)

    def outputs(self, obs: Sequence[Tensor]) -> Tensor:
        """Run the actor alone."""
        return self.actor(features(self.trunk, self.encoder(obs), self.in_bfloat16))

    def values(self, obs: Sequence[Tensor]) -> Tensor:
        """Run the critic alone."""
        encoded = (self.critic_encoder or self.encoder)(obs)
        return self.critic(features(self.critic_trunk or self.trunk, encoded, self.in_bfloat16)).squeeze(1)


class RecurrentActorCritic(ActorCritic):
    """An actor-critic with a `Memory` after each torso. An agent's state has the actor's part, and then the critic's.

    Acting goes through `step`. The other methods take sequences that lie end to end, for which `obs` has two more
    tensors: the state before each sample [batch, state size], and whether the sample starts a sequence [batch].
    """

    def __init__(self, spaces: Spaces, config: Any, network: Network | None) -> None:
        super().__init__(spaces, config, network, config.share_trunk)
        self.memory = Memory(config.rnn, self.actor.in_features, config.rnn_size)
        self.critic_memory: Memory | None = None
        if self.critic_trunk is not None:
            self.critic_memory = Memory(config.rnn, self.critic.in_features, config.rnn_size)
        self.actor = linear(self.memory.width, self.head.width, gain=0.01)
        self.critic = linear((self.critic_memory or self.memory).width, 1, gain=1.0)
        self.state_size = self.memory.state_size * (1 if self.critic_memory is None else 2)
        self.shares_features = True  # The critic's state must follow every step.

    def step(self, obs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distribution's parameters, the values and the next state, for one step of each agent."""
        hidden, next_state = self.memory.step(self._actor_features(obs), state[:, : self.memory.state_size])
        outputs = self.actor(hidden)
        if self.critic_memory is not None:
            hidden, own = self.critic_memory.step(self._critic_features(obs), state[:, self.memory.state_size :])
            next_state = torch.cat([next_state, own], dim=1)
        return outputs, self.critic(hidden).squeeze(1), next_state

    def step_actor(self, obs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distribution's parameters and the next state, in which the critic's part is unchanged."""
        hidden, own = self.memory.step(self._actor_features(obs), state[:, : self.memory.state_size])
        return self.actor(hidden), torch.cat([own, state[:, self.memory.state_size :]], dim=1)

    def unroll_actor(self, obs: Sequence[Tensor], first_states: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Run the actor alone over sequences, as `Memory` does. Return the distribution's parameters and its states."""
        hidden, last_states = self.memory(self._actor_features(obs), first_states, starts)
        return self.actor(hidden), last_states

    def forward(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the distribution's parameters [batch, width] and the values [batch] along sequences."""
        *raw, states, starts = obs
        first_states, size = states[starts], self.memory.state_size
        hidden, _ = self.memory(self._actor_features(raw), first_states[:, :size], starts)
        outputs = self.actor(hidden)
        if self.critic_memory is not None:
            hidden, _ = self.critic_memory(self._critic_features(raw), first_states[:, size:], starts)
        return outputs, self.critic(hidden).squeeze(1)

    def outputs(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the distribution's parameters along sequences."""
        return self(obs)[0]

    def values(self, obs: Sequence[Tensor]) -> Tensor:
        """Return the values along sequences."""
        return self(obs)[1]

    def _actor_features(self, obs: Sequence[Tensor]) -> Tensor:
        return features(self.trunk, self.encoder(obs[: len(self.encoder.parts)]), self.in_bfloat16)

    def _critic_features(self, obs: Sequence[Tensor]) -> Tensor:
        return features(self.critic_trunk or self.trunk, (self.critic_encoder or self.encoder)(obs), self.in_bfloat16)


def build_actor_critic(spaces: Spaces, config: AgentConfig, network: Network | None) -> ActorCriticModel:
    """Make the actor-critic that `config` describes. Another algorithm's config need not have PPO's own settings."""
    probabilities = getattr(config, "initial_probabilities", ())
    if config.net == "afterstates" and network is None:
        if probabilities:
            raise ValueError("net='afterstates' has no biases for initial_probabilities to set; leave those out")
        return NTupleModel(spaces, config, getattr(config, "tuple_cells", 4))
    model: ActorCritic
    if getattr(config, "rnn", None):
        model = RecurrentActorCritic(spaces, config, network)
    else:
        model = ActorCritic(spaces, config, network, getattr(config, "share_trunk", False))
    if probabilities:
        if not (isinstance(spaces.action, Discrete) and spaces.action.n == len(probabilities)):
            problem = f"initial_probabilities is for {len(probabilities)} discrete actions, not for {spaces.action}"
            raise ValueError(f"{problem}; give one for each action, or () for none")
        model.actor.bias.data = torch.tensor(probabilities, dtype=torch.float32).log()
    return model
