"""PPO's update."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from parenv.agents.accel.cpu import fused_ppo
from parenv.agents.accel.cuda.graph import graph
from parenv.agents.config import PPOConfig
from parenv.agents.distributed import ALONE, Ranks
from parenv.agents.nets.normalizers import weighted_moments
from parenv.agents.optim import Descent
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.losses import advantages, clipped_surrogate, running_returns

LOSSES = ("policy", "value", "entropy", "kl")


class PPOLearner:
    """Updates one group's model from its rollout.

    It learns from the usable samples alone, or with `fixed` shapes from all, of which the others have no weight.
    """

    def __init__(self, rollout: RolloutBuffer, config: PPOConfig, fixed: bool, ranks: Ranks = ALONE) -> None:
        self.rollout, self._model, self._config, self._fixed = rollout, rollout.model, config, fixed
        self._ranks = ranks
        self.optimizer = Descent(
            rollout.model.parameters(), eps=1e-5, max_norm=config.max_grad_norm, for_graphs=config.graphs, ranks=ranks
        )
        self._returns_so_far, self._reward = torch.zeros_like(rollout.value[0]), rollout.reward
        self._inputs = [tensor.flatten(0, 1) for tensor in rollout.inputs]
        self._advantage, self._target = torch.zeros((2, rollout.value.numel()), device=rollout.value.device)
        self._usable = torch.zeros_like(self._target, dtype=torch.bool)
        moves = (tensor.flatten(0, 1) for tensor in (rollout.mask, rollout.choice, rollout.log_prob))
        self._samples = [*moves, self._advantage, self._target]
        self._totals = self._target.new_zeros(len(LOSSES))

        self.fuse()
        count = rollout.value[:-1].numel()
        self._batch = self._target.new_zeros(math.ceil(count / self._batches(count)), dtype=torch.int64)
        self._prepare, self._shuffle, self._descend_on_batch = (
            graph(work, rollout.generator, config.graphs)
            for work in (self._estimate, self._shuffled, lambda: self._step(self._batch))
        )

    def fuse(self) -> None:
        given = self._model, self._config, self.optimizer, self._inputs, self._samples, self._totals
        fused = None if self._fixed else fused_ppo(*given)
        self.is_fused = fused is not None
        self._descend: Callable[[Tensor], None] = fused.descend if fused else self._descend_by_autograd
        self.rollout.infer = (fused or self._model).infer

    def update(self, reward: Tensor, learning_rate: float) -> dict[str, Tensor]:
        """`reward` [ticks, rows] is the rollout's own, or takes its place, in the same tensor each time."""
        self._reward = reward
        self._prepare()
        chosen = None if self._fixed else self._usable.nonzero()[:, 0]
        count = 0 if chosen is None else int(self._ranks.all_reduce(self._usable.sum()))
        if chosen is not None and count < 2:
            return {}
        # The normalisers change after an update, so that it and its rollout agree on the probabilities. The first is
        # the exception: the policy is still uniform then, and raw observations may be of any size.
        if first := not self.optimizer.started:
            self._normalise()
        self.optimizer.set_rate(learning_rate)
        batches, epochs = self._batches(count / self._ranks.world_size), range(self._config.epochs)
        steps = sum(self._fixed_epoch() if chosen is None else self._epoch(chosen, batches) for _ in epochs)
        if not first:
            self._normalise()
        return dict(zip(LOSSES, self._totals / steps, strict=True))

    def in_play(self) -> list[Tensor]:
        """The live tensors that pass from one rollout to the next."""
        return [self._returns_so_far, *(tensor[-1] for tensor in self.rollout.tensors)]

    def _estimate(self) -> None:
        rollout, config = self.rollout, self._config
        flags = rollout.active, rollout.terminated, rollout.truncated, rollout.restarted
        advantage, usable = advantages(self._scaled(), rollout.value, *flags, config.gamma, config.gae_lambda)
        self._usable.copy_(usable.flatten())
        self._target.copy_((advantage + rollout.value).flatten())
        _, centre, variance = weighted_moments(advantage.flatten(), self._usable, self._ranks)
        self._advantage.copy_((advantage.flatten() - centre) / (variance.sqrt() + 1e-8))
        self._totals.zero_()

    def _scaled(self) -> Tensor:
        rollout, config, reward = self.rollout, self._config, self._reward
        if config.survival:
            reward = torch.ones_like(reward)
        if config.max_reward is not None:
            reward = reward.clamp(max=config.max_reward)
        if not config.normalize_rewards:
            return reward
        over = (rollout.terminated | rollout.truncated)[1:]
        sums, carried = running_returns(reward[1:], over, self._returns_so_far, config.gamma)
        self._returns_so_far.copy_(carried)
        self._model.return_moments.update(sums.flatten(), (rollout.active[1:] | over).flatten())
        return self._model.return_moments.rescale(reward)

    def _normalise(self) -> None:
        """Not a graph, since cloning may freeze the normalisers at any time."""
        self._model.update_normalizers(self._inputs, self._usable)

    def _batches(self, samples: float) -> int:
        return max(1, round(samples / self._config.minibatch_size))

    def _epoch(self, chosen: Tensor, batches: int) -> int:
        order = chosen[torch.randperm(len(chosen), generator=self.rollout.generator, device=chosen.device)]
        for batch in order.tensor_split(batches):
            self._step(batch)
        return batches

    def _step(self, batch: Tensor) -> None:
        if self._ranks.is_distributed:
            if not len(batch):  # it must still take part, so it takes a sample of the last tick, which has no weight
                batch = batch.new_tensor([len(self._usable) - 1])
            self.optimizer.weight = self._usable[batch].sum()
        self._descend(batch)

    def _fixed_epoch(self) -> int:
        for batch in (batches := self._shuffle()[0]):
            self._batch.copy_(batch)
            self._descend_on_batch()
        return len(batches)

    def _shuffled(self) -> Sequence[Tensor]:
        """[batches, batch size]. The last is filled up with a sample of the last tick, which is never usable."""
        count, size = self.rollout.value[:-1].numel(), len(self._batch)
        order = torch.rand(count, generator=self.rollout.generator, device=self._batch.device).argsort()
        return [torch.nn.functional.pad(order, (0, -count % size), value=count).view(-1, size)]

    def _descend_by_autograd(self, batch: Tensor) -> None:
        config = self._config
        mask, choice, old_log_prob, advantage, target = (tensor.index_select(0, batch) for tensor in self._samples)
        outputs, value = self._model([tensor.index_select(0, batch) for tensor in self._inputs])
        log_prob, entropy = self._model.head.log_prob_and_entropy(outputs, mask, choice)
        weight = self._usable.index_select(0, batch)
        log_ratio = (log_prob - old_log_prob) * weight
        terms = clipped_surrogate(log_ratio, advantage, config.clip), 0.5 * (value - target).square(), entropy
        means = torch.stack([*terms, (log_ratio.expm1() - log_ratio).detach()]) @ (weight / weight.sum().clamp(min=1))
        policy_loss, value_loss, mean_entropy, _ = means
        self.optimizer.step(policy_loss + config.value_weight * value_loss - config.entropy_weight * mean_entropy)
        self._totals += means.detach()
