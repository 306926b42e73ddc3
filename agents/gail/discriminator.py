"""GAIL's discriminator, and how it learns to tell the expert's transitions from the policy's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from parenv.agents.config import Net
from parenv.agents.data.trajectories import Trajectories
from parenv.agents.gail.config import GAILConfig
from parenv.agents.nets.encoders import Encoder
from parenv.agents.nets.torsos import Network, build_torso, features, linear
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.spaces import leaves, to_tensors

TERMINALS_PER_PAIR = 0.25
"""The largest ratio of terminal states to state-action pairs in one side's half of a batch."""
FEWEST_TERMINALS = 4
"""A rollout with fewer terminal states is weighted as if it had this many."""


class Samples(NamedTuple):
    """State-action pairs, and the final observations of episodes that terminated. Each tensor is [n, ...]."""

    inputs: list[Tensor]
    """The leaves of the observations, then those of the actions, then 1 for a terminal state and 0 for a pair."""
    is_pair: Tensor
    is_terminal: Tensor
    """A sample can be neither, as a truncated episode's final observation is."""

    @property
    def terminals_per_pair(self) -> Tensor:
        """The number of terminal states for each state-action pair."""
        return self.is_terminal.sum() / self.is_pair.sum().clamp(min=1)

    def draw(self, shape: tuple[int, int], terminal_weight: Tensor, generator: torch.Generator) -> Tensor:
        """Draw indices, among which a terminal state is `terminal_weight` times as likely as a pair."""
        sums = self.is_pair.cumsum(0) + terminal_weight * self.is_terminal.cumsum(0)  # Whole sums never round.
        points = sums[-1] * torch.rand(shape, generator=generator, device=sums.device)
        return torch.searchsorted(sums, points, right=True).clamp_(max=len(sums) - 1)


def terminal_weight(expert: Samples, policy: Samples) -> Tensor:
    """Return the weight for `Samples.draw` that gives each side at most `TERMINALS_PER_PAIR`.

    Both sides get the same weight, so the discriminator still sees which one terminates more often. Without
    `FEWEST_TERMINALS`, where terminations are rare, the expert's few would get their largest weight in just those
    rollouts that have none, and the policy would be rewarded for dying.
    """
    least = FEWEST_TERMINALS / policy.is_pair.sum().clamp(min=1)
    return TERMINALS_PER_PAIR / expert.terminals_per_pair.maximum(policy.terminals_per_pair).maximum(least)


def expert_samples(expert: Trajectories, absorbing: bool, device: torch.device) -> Samples:
    """Return the samples in some demonstrations. Terminal states are among them only if they are `absorbing`."""
    terminated = torch.from_numpy(expert.terminated & absorbing).to(device)
    before, final = (
        to_tensors(expert.observation_space, x, device) for x in (expert.observations, expert.final_observations)
    )
    obs = [torch.cat([pairs, finals[terminated]]) for pairs, finals in zip(before, final, strict=True)]
    indices = torch.arange(len(obs[0]), device=device)
    is_terminal = indices >= len(expert.rewards)
    actions = [part[indices % len(part)] for part in to_tensors(expert.action_space, expert.actions, device)]
    return Samples([*obs, *actions, is_terminal.unsqueeze(1)], ~is_terminal, is_terminal)


def policy_samples(buffer: RolloutBuffer, absorbing: bool, like: Samples) -> Samples:
    """Return a sample for each entry of a rollout, with the leaves and dtypes that the expert's have."""
    count = len(buffer.model.encoder.parts)
    is_pair = buffer.active.clone()
    is_pair[-1].zero_()  # These belong to the next rollout.
    is_terminal = buffer.terminated & absorbing
    is_terminal[0].zero_()  # These belonged to the previous one.
    obs = [part[: buffer.size] for part in buffer.obs[:count]]
    taken = leaves(buffer.model.spaces.action, buffer.model.head.to_device_env(buffer.action[: buffer.size]))
    actions = [part.to(theirs.dtype) for (_, part), theirs in zip(taken, like.inputs[count:-1], strict=True)]
    is_pair, is_terminal = buffer.of_entries(is_pair), buffer.of_entries(is_terminal)
    return Samples([*obs, *actions, is_terminal.unsqueeze(1)], is_pair, is_terminal)


class Discriminator(nn.Module):
    """Predicts the logit of the probability that a sample is the expert's. A group's agents share one."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        config: GAILConfig,
        network: Network | None = None,
    ) -> None:
        super().__init__()
        self._use_actions = config.use_actions
        self._obs_leaves = len(list(leaves(observation_space)))
        space = spaces.Tuple((observation_space, action_space, spaces.MultiBinary(1)))
        self.encoder = Encoder(space, replace(config, normalize_observations=True, set_shape=()))
        net: Net = "mlp" if config.net == "mlp" else "auto"
        # A new tanh network is an odd function, and slow to learn that an action suits one state and not its opposite.
        shape = replace(config, hidden=config.discriminator_hidden, activation="relu", net=net)
        self.trunk, width = build_torso(self.encoder, shape, network)
        if config.spectral_norm:
            for layer in list(self.trunk.modules()):
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    spectral_norm(layer)
        self.out = linear(width, 1, gain=0.5)
        self._in_bfloat16 = config.bfloat16

    def encode(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Encode `Samples.inputs`. The action is hidden for a terminal state, and always without `use_actions`."""
        *encoded, is_terminal = self.encoder(inputs)
        shown = (1 - is_terminal) * self._use_actions
        actions = [part * shown.view(-1, *[1] * (part.ndim - 1)) for part in encoded[self._obs_leaves :]]
        return [*encoded[: self._obs_leaves], *actions, is_terminal]

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        """Return the logits [batch]."""
        return self.out(features(self.trunk, encoded, self._in_bfloat16)).squeeze(1)

    def gradient_penalty(self, encoded: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        """Return the logit's mean squared gradient, between the two halves of a batch (Thanh-Tung et al. 2019)."""
        count = len(encoded[0]) // 2
        mix = torch.rand(count, generator=generator, device=encoded[0].device)
        between = [x[:count].lerp(x[count:], mix.view(-1, *[1] * (x.ndim - 1))).requires_grad_() for x in encoded]
        grads = torch.autograd.grad(self(between).sum(), between, create_graph=True, materialize_grads=True)
        return torch.stack([grad.square().sum() for grad in grads]).sum() / count
