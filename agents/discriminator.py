"""GAIL's discriminator: how it learns to tell the expert from the policy, and the rewards that it gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.utils.parametrizations import spectral_norm

from parenv.agents.config import GAILConfig, Net
from parenv.agents.encoding import Encoder, to_tensors
from parenv.agents.lifetimes import Lifetimes
from parenv.agents.networks import build_trunk, linear
from parenv.agents.objectives import imitation_reward, paid_at_ends
from parenv.agents.rollout import Rollout

CHUNK = 4096
"""Samples that are judged in one forward pass."""
ENDINGS_PER_MOVE = 0.25
"""In a batch, on the side that has more. Both sides' are weighted alike, so their odds still say whose are commoner."""


class Samples(NamedTuple):
    """Moves, and the final observations of lives that terminated."""

    raw: list[Tensor]
    """The leaves of the observations, then the actions, then 1 for an ending and 0 for a move. Each is [n, ...]."""
    moves: int
    """They come first."""

    @property
    def endings(self) -> int:
        return len(self.raw[0]) - self.moves

    def draw(self, count: int, ending_weight: float, generator: torch.Generator) -> list[Tensor]:
        """An ending is `ending_weight` times as likely as a move."""
        places = torch.rand(count, generator=generator, device=generator.device)
        places *= self.moves + self.endings * ending_weight
        places = torch.where(places < self.moves, places, self.moves + (places - self.moves) / ending_weight)
        chosen = places.long().clamp_(max=len(self.raw[0]) - 1)
        return [tensor[chosen] for tensor in self.raw]


class Discriminator(nn.Module):
    """Gives the logit of a sample's being the expert's. A group's agents share one."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, config: GAILConfig) -> None:
        super().__init__()
        self._use_actions = config.use_actions
        space = spaces.Tuple((observation_space, action_space, spaces.MultiBinary(1)))
        self.encoder = Encoder(space, normalize=True, nearness=config.nearness)
        net: Net = "mlp" if config.net == "mlp" else "auto"
        # A new tanh network is an odd function, and slow to learn that an action suits one state and not its opposite.
        shape = replace(config, hidden=config.discriminator_hidden, activation="relu", net=net)
        self.trunk, width = build_trunk(self.encoder, shape, None)
        if config.spectral_norm:
            for layer in list(self.trunk.modules()):
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    spectral_norm(layer)
        self.out = linear(width, 1, gain=0.5)

    def encode(self, raw: Sequence[Tensor]) -> list[Tensor]:
        *seen, action, ending = self.encoder(raw)
        shown = (1 - ending.view(-1, *[1] * (action.ndim - 1))) * self._use_actions
        return [*seen, action * shown, ending]

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        return self.out(self.trunk(encoded)).squeeze(1)


class Adversary:
    """Trains one group's discriminator on each rollout, and gives the rollout new rewards."""

    def __init__(self, expert: Lifetimes, rollout: Rollout, config: GAILConfig) -> None:
        self._rollout, self._config, self._device = rollout, config, rollout.value.device
        self._spaces = space, _ = expert.observation_space, expert.action_space
        self.network = Discriminator(*self._spaces, config).to(self._device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), config.discriminator_learning_rate, fused=True)
        ended = torch.from_numpy(expert.terminated & config.absorbing).to(self._device)
        endings = [part[ended] for part in to_tensors(space, expert.final_observations, self._device)]
        self._expert = self._samples(to_tensors(space, expert.observations, self._device), expert.actions, endings)

    def judge(self, pace: float, generator: torch.Generator) -> tuple[Tensor, dict[str, float]]:
        """Learn at `pace` times the learning rate. Returns the rewards [ticks, rows], and how the learning went."""
        rollout, config = self._rollout, self._config
        moved, ended = rollout.active.clone(), rollout.terminated & config.absorbing
        moved[-1] = ended[0] = False  # these are in the rollouts after and before
        if not moved.any():
            return torch.zeros_like(rollout.reward), {}
        seen = rollout.inputs[: len(self._expert.raw) - 2]
        actions = rollout.model.head.to_env(rollout.choice[moved].cpu().numpy())
        own = self._samples([part[moved] for part in seen], actions, [part[ended] for part in seen])

        self.optimizer.param_groups[0]["lr"] = pace * config.discriminator_learning_rate
        self.network.train()
        records = torch.stack([self._descend(own, generator) for _ in range(config.discriminator_updates)])
        self.network.eval()
        with torch.no_grad():
            chunks = zip(*(tensor.split(CHUNK) for tensor in own.raw), strict=True)
            logits = torch.cat([self.network(self.network.encode(chunk)) for chunk in chunks])
        earned = imitation_reward(logits, config.reward_form)

        reward = torch.zeros_like(rollout.reward).masked_scatter_(moved, earned[: own.moves])
        reward = paid_at_ends(reward, rollout.active | rollout.terminated | rollout.truncated)
        if own.endings:  # each is a state that is never left (after Kostrikov et al. 2019)
            reward[ended] += earned[own.moves :] * config.gamma / (1 - config.gamma)
        names = ("discriminator", "expert_accuracy", "policy_accuracy")
        return reward, dict(zip(names, records.mean(dim=0).tolist(), strict=True))

    def _samples(self, seen: Sequence[Tensor], actions: np.ndarray, endings: Sequence[Tensor]) -> Samples:
        moves, ends = len(actions), len(endings[0])
        (done,) = to_tensors(self._spaces[1], actions, self._device)
        is_end = torch.arange(moves + ends, device=self._device) >= moves
        raw = [torch.cat(pair) for pair in zip(seen, endings, strict=True)]
        raw += [torch.cat([done, done[torch.arange(ends, device=self._device) % moves]]), is_end.unsqueeze(1)]
        return Samples(raw, moves)

    def _descend(self, own: Samples, generator: torch.Generator) -> Tensor:
        config, network, count = self._config, self.network, self._config.discriminator_batch_size
        sides = self._expert, own
        weight = ENDINGS_PER_MOVE / (max(side.endings / side.moves for side in sides) or 1.0)
        pairs = zip(*(side.draw(count, weight, generator) for side in sides), strict=True)
        raw = [torch.cat(pair) for pair in pairs]
        network.encoder.update(raw, torch.arange(2 * count, device=self._device))
        encoded = network.encode(raw)
        experts, ours = network(encoded).split(count)
        loss = (softplus(-experts) + softplus(ours)).mean()
        self.optimizer.zero_grad()
        penalty = config.gradient_penalty * self._steepness(encoded, generator) if config.gradient_penalty else 0.0
        (loss + penalty).backward()
        self.optimizer.step()
        return torch.stack([loss.detach(), (experts > 0).float().mean(), (ours < 0).float().mean()])

    def _steepness(self, encoded: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        """The logit's mean squared gradient, at points between the two sides' samples (Thanh-Tung et al. 2019)."""
        count = len(encoded[0]) // 2
        shares = torch.rand(count, generator=generator, device=self._device)
        between = [
            part[:count].lerp(part[count:], shares.view(-1, *[1] * (part.ndim - 1))).requires_grad_()
            for part in encoded
        ]
        slopes = torch.autograd.grad(self.network(between).sum(), between, create_graph=True)
        return torch.stack([slope.square().sum() for slope in slopes]).sum() / count
