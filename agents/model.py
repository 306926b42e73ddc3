"""One group's actor and critic."""

from collections.abc import Sequence
from typing import NamedTuple

from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.config import PPOConfig
from parenv.agents.encoding import Encoder
from parenv.agents.heads import build_head
from parenv.agents.moments import Moments
from parenv.agents.networks import Network, build_trunk, linear
from parenv.batch.rows import mask_width


class Spaces(NamedTuple):
    observation: Space
    action: Space
    state: Space | None = None
    """What a central critic sees as well."""

    @property
    def inputs(self) -> Space:
        """Everything that the model sees. The observation's leaves come first."""
        return self.observation if self.state is None else spaces.Tuple((self.observation, self.state))


class ActorCritic(nn.Module):
    """Takes the raw leaves of `spaces.inputs`, each [batch, ...]."""

    def __init__(self, spaces: Spaces, config: PPOConfig, network: Network | None) -> None:
        super().__init__()
        self.spaces, self.mask_width = spaces, mask_width(spaces.action)
        self.head = build_head(spaces.action)
        self.encoder = Encoder(spaces.observation, config.normalize_observations, config.nearness)
        self.trunk, width = build_trunk(self.encoder, config, network)
        self.actor = linear(width, self.head.width, gain=0.01)
        self.critic_encoder: Encoder | None = None
        self.critic_trunk: nn.Module | None = None
        if spaces.state is not None:
            self.critic_encoder = Encoder(spaces.inputs, config.normalize_observations, config.nearness)
            self.critic_trunk, width = build_trunk(self.critic_encoder, config, None)
        elif not (config.share_trunk or isinstance(network, nn.Module)):
            self.critic_trunk, width = build_trunk(self.encoder, config, network)
        self.critic = linear(width, 1, gain=1.0)
        self.return_moments = Moments(())

    def forward(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The head's inputs [batch, width], and the values [batch]."""
        encoded = self.encoder(raw[: len(self.encoder.parts)])
        features = self.trunk(encoded)
        outputs = self.actor(features)
        if self.critic_trunk is not None:
            features = self.critic_trunk(encoded if self.critic_encoder is None else self.critic_encoder(raw))
        return outputs, self.critic(features).squeeze(1)

    def outputs(self, observation: Sequence[Tensor]) -> Tensor:
        """The head's inputs alone."""
        return self.actor(self.trunk(self.encoder(observation)))

    def greedy(self, observation: Sequence[Tensor], mask: Tensor) -> Tensor:
        return self.head.greedy(self.outputs(observation), mask)

    def update_normalisers(self, raw: Sequence[Tensor], chosen: Tensor) -> None:
        self.encoder.update(raw[: len(self.encoder.parts)], chosen)
        if self.critic_encoder is not None:
            self.critic_encoder.update(raw, chosen)
