"""GAIL's discriminator: how it learns to tell the expert from the policy, and the rewards that it gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.utils.parametrizations import spectral_norm

from parenv.agents.accel.cuda.graph import graph
from parenv.agents.config import GAILConfig, Net
from parenv.agents.data.trajectories import Trajectories
from parenv.agents.distributed import ALONE, Ranks
from parenv.agents.nets.encoders import Encoder, to_tensors
from parenv.agents.nets.normalizers import share_normalizers
from parenv.agents.nets.torsos import build_torso, features, linear
from parenv.agents.optim import Descent
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.losses import imitation_reward, paid_at_ends

CHUNK = 4096
"""Samples that are judged in one forward pass."""
ENDINGS_PER_MOVE = 0.25
"""In a batch, on the side that has more. Both sides' are weighted alike, so their odds still say whose are commoner."""


class Samples(NamedTuple):
    """Moves, and the final observations of lives that terminated. Tensors are [n, ...]. A place may be neither."""

    raw: list[Tensor]
    """The leaves of the observations, then the actions, then 1 for an ending and 0 for a move."""
    moved: Tensor
    ended: Tensor

    @property
    def endings_per_move(self) -> Tensor:
        return self.ended.sum() / self.moved.sum().clamp(min=1)

    def draw(self, shape: tuple[int, int], ending_weight: Tensor, generator: torch.Generator) -> Tensor:
        """Places, among which an ending is `ending_weight` times as likely as a move."""
        sums = self.moved.cumsum(0) + ending_weight * self.ended.cumsum(0)  # whole sums, so no rounding builds up
        points = sums[-1] * torch.rand(shape, generator=generator, device=sums.device)
        return torch.searchsorted(sums, points, right=True).clamp_(max=len(sums) - 1)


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
        self.trunk, width = build_torso(self.encoder, shape, None)
        if config.spectral_norm:
            for layer in list(self.trunk.modules()):
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    spectral_norm(layer)
        self.out = linear(width, 1, gain=0.5)
        self._in_bfloat16 = config.bfloat16

    def encode(self, raw: Sequence[Tensor]) -> list[Tensor]:
        *seen, action, ending = self.encoder(raw)
        shown = (1 - ending.view(-1, *[1] * (action.ndim - 1))) * self._use_actions
        return [*seen, action * shown, ending]

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        return self.out(features(self.trunk, encoded, self._in_bfloat16)).squeeze(1)


class Adversary:
    """Trains one group's discriminator on each rollout, and gives the rollout new rewards."""

    def __init__(
        self, expert: Trajectories, rollout: RolloutBuffer, config: GAILConfig, fixed: bool, ranks: Ranks = ALONE
    ) -> None:
        self._rollout, self._config, self._device, self._fixed = rollout, config, rollout.value.device, fixed
        self.network = Discriminator(expert.observation_space, expert.action_space, config).to(self._device)
        self.optimizer = Descent(self.network.parameters(), for_graphs=config.graphs, ranks=ranks)
        share_normalizers(self.network, ranks)
        self._expert = self._samples_of(expert)
        self._judge = graph(self._learn_and_reward, rollout.generator, config.graphs)

    def judge(self, pace: float) -> tuple[Tensor, dict[str, Tensor]]:
        """Learn at `pace` times the learning rate. Returns the rewards [ticks, rows], and how the learning went."""
        moves = self.optimizer.weight = self._rollout.active[:-1].sum()
        if not (self._fixed or self.optimizer.ranks.all_reduce(moves.clone())):
            return torch.zeros_like(self._rollout.reward), {}
        self.optimizer.set_rate(pace * self._config.discriminator_learning_rate)
        reward, records = self._judge()
        return reward, dict(zip(("discriminator", "expert_accuracy", "policy_accuracy"), records, strict=True))

    def _samples_of(self, expert: Trajectories) -> Samples:
        space, device = expert.observation_space, self._device
        terminated = torch.from_numpy(expert.terminated & self._config.absorbing).to(device)
        pairs = zip(
            *(to_tensors(space, each, device) for each in (expert.observations, expert.final_observations)), strict=True
        )
        seen = [torch.cat([moves, finals[terminated]]) for moves, finals in pairs]
        (actions,) = to_tensors(expert.action_space, expert.actions, device)
        places = torch.arange(len(seen[0]), device=device)
        ended = places >= len(actions)
        return Samples([*seen, actions[places % len(actions)], ended.unsqueeze(1)], ~ended, ended)

    def _own_samples(self) -> Samples:
        rollout, (*leaves, expert_actions, _) = self._rollout, self._expert.raw
        moved, ended = rollout.active.clone(), rollout.terminated & self._config.absorbing
        moved[-1].zero_()  # these are in the rollouts after and before
        ended[0].zero_()
        seen = [part.flatten(0, 1) for part in rollout.inputs[: len(leaves)]]
        actions = rollout.model.head.to_device_env(rollout.choice.flatten(0, 1)).to(expert_actions.dtype)
        return Samples([*seen, actions, ended.reshape(-1, 1)], moved.flatten(), ended.flatten())

    def _learn_and_reward(self) -> list[Tensor]:
        rollout, config, own = self._rollout, self._config, self._own_samples()
        most = torch.maximum(self._expert.endings_per_move, own.endings_per_move)
        weight = ENDINGS_PER_MOVE / torch.where(most > 0, most, 1.0)
        shape = config.discriminator_updates, config.discriminator_batch_size
        drawn = [side.draw(shape, weight, rollout.generator) for side in (self._expert, own)]
        self.network.train()
        records = torch.stack([self._descend(own, *places) for places in zip(*drawn, strict=True)])
        self.network.eval()

        earned = torch.zeros_like(rollout.reward)
        judged = (
            torch.arange(len(own.moved), device=self._device)
            if self._fixed
            else (own.moved | own.ended).nonzero()[:, 0]
        )
        with torch.no_grad():
            for places in judged.split(CHUNK):
                logits = self.network(self.network.encode([tensor[places] for tensor in own.raw]))
                earned.view(-1)[places] = imitation_reward(logits, config.reward_form)
        reward = paid_at_ends(
            earned * own.moved.view_as(earned), rollout.active | rollout.terminated | rollout.truncated
        )
        if config.absorbing:  # each is a state that is never left (after Kostrikov et al. 2019)
            reward += earned * own.ended.view_as(earned) * (config.gamma / (1 - config.gamma))
        return [reward + config.env_reward_weight * rollout.reward, records.mean(dim=0)]

    def _descend(self, own: Samples, theirs_drawn: Tensor, ours_drawn: Tensor) -> Tensor:
        config, network = self._config, self.network
        pairs = zip(self._expert.raw, own.raw, strict=True)
        raw = [torch.cat([theirs[theirs_drawn], ours[ours_drawn]]) for theirs, ours in pairs]
        network.encoder.update(raw)
        encoded = network.encode(raw)
        experts, ours = network(encoded).chunk(2)
        loss = (softplus(-experts) + softplus(ours)).mean()
        penalty = config.gradient_penalty * self._steepness(encoded) if config.gradient_penalty else 0.0
        self.optimizer.step(loss + penalty)
        return torch.stack([loss.detach(), (experts > 0).float().mean(), (ours < 0).float().mean()])

    def _steepness(self, encoded: Sequence[Tensor]) -> Tensor:
        """The logit's mean squared gradient, at points between the two sides' samples (Thanh-Tung et al. 2019)."""
        count = len(encoded[0]) // 2
        shares = torch.rand(count, generator=self._rollout.generator, device=self._device)
        between = [
            part[:count].lerp(part[count:], shares.view(-1, *[1] * (part.ndim - 1))).requires_grad_()
            for part in encoded
        ]
        slopes = torch.autograd.grad(self.network(between).sum(), between, create_graph=True)
        return torch.stack([slope.square().sum() for slope in slopes]).sum() / count
