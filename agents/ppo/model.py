"""PPO's actor and critic."""

from collections.abc import Sequence

from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.nets.ntuple import NTupleModel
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
            self.critic_encoder = Encoder(spaces.inputs, config.normalize_observations, config.nearness)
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


def build_actor_critic(spaces: Spaces, config: AgentConfig, network: Network | None) -> ActorCriticModel:
    """Make the actor-critic that `config` describes. Another algorithm's config need not have PPO's own settings."""
    if config.net == "afterstates" and network is None:
        return NTupleModel(spaces, config, getattr(config, "tuple_cells", 4))
    return ActorCritic(spaces, config, network, getattr(config, "share_trunk", False))
