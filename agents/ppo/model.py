"""One group's actor and critic."""

from collections.abc import Sequence
from typing import NamedTuple

from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.config import PPOConfig
from parenv.agents.nets.distributions import build_distribution
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.normalizers import RunningMeanStd
from parenv.agents.nets.torsos import Network, build_torso, features, linear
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


class Model(nn.Module):
    """What PPO trains. It takes the raw leaves of `spaces.inputs`, each [batch, ...].

    Calling it gives the head's inputs [batch, width], and the values [batch].
    """

    critic_is_free = True
    """The values come from the same features as the actions."""

    def __init__(self, spaces: Spaces, config: PPOConfig) -> None:
        super().__init__()
        self.spaces, self.mask_width = spaces, mask_width(spaces.action)
        self.head = build_distribution(spaces.action)
        self.encoder = Encoder(spaces.observation, config.normalize_observations, config.nearness)
        self.critic_encoder: Encoder | None = None
        self.return_moments = RunningMeanStd(())
        self.in_bfloat16 = False

    def outputs(self, observation: Sequence[Tensor]) -> Tensor:
        """The head's inputs alone."""
        return self(observation)[0]

    def values(self, raw: Sequence[Tensor]) -> Tensor:
        return self(raw)[1]

    def infer(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """The head's inputs, and the values if they are free."""
        return self(raw) if self.critic_is_free else (self.outputs(raw[: len(self.encoder.parts)]), None)

    def greedy(self, observation: Sequence[Tensor], mask: Tensor) -> Tensor:
        return self.head.greedy(self.outputs(observation), mask)

    def update_normalizers(self, raw: Sequence[Tensor], counted: Tensor) -> None:
        self.encoder.update(raw[: len(self.encoder.parts)], counted)
        if self.critic_encoder is not None:
            self.critic_encoder.update(raw, counted)


class ActorCritic(Model):
    def __init__(self, spaces: Spaces, config: PPOConfig, network: Network | None) -> None:
        super().__init__(spaces, config)
        self.trunk, width = build_torso(self.encoder, config, network)
        self.actor = linear(width, self.head.width, gain=0.01)
        self.critic_trunk: nn.Module | None = None
        if spaces.state is not None:
            self.critic_encoder = Encoder(spaces.inputs, config.normalize_observations, config.nearness)
            self.critic_trunk, width = build_torso(self.critic_encoder, config, None)
        elif not (config.share_trunk or isinstance(network, nn.Module)):
            self.critic_trunk, width = build_torso(self.encoder, config, network)
        self.critic, self.critic_is_free = linear(width, 1, gain=1.0), self.critic_trunk is None

    def forward(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(raw[: len(self.encoder.parts)])
        found = features(self.trunk, encoded, self.in_bfloat16)
        outputs = self.actor(found)
        if self.critic_trunk is not None:
            encoded = encoded if self.critic_encoder is None else self.critic_encoder(raw)
            found = features(self.critic_trunk, encoded, self.in_bfloat16)
        return outputs, self.critic(found).squeeze(1)

    def outputs(self, observation: Sequence[Tensor]) -> Tensor:
        return self.actor(features(self.trunk, self.encoder(observation), self.in_bfloat16))

    def values(self, raw: Sequence[Tensor]) -> Tensor:
        encoder, trunk = self.critic_encoder or self.encoder, self.critic_trunk or self.trunk
        return self.critic(features(trunk, encoder(raw), self.in_bfloat16)).squeeze(1)
