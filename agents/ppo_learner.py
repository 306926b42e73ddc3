"""PPO's update."""

import torch
from torch import Tensor

from parenv.agents.config import PPOConfig
from parenv.agents.objectives import advantages, clipped_surrogate, running_returns
from parenv.agents.rollout import Rollout


class PPOLearner:
    """Updates one group's model from its rollout."""

    def __init__(self, rollout: Rollout, config: PPOConfig) -> None:
        self.rollout, self._model, self._config = rollout, rollout.model, config
        self._parameters = list(rollout.model.parameters())
        self.optimizer = torch.optim.Adam(self._parameters, config.learning_rate, eps=1e-5, fused=True)
        self._returns_so_far = torch.zeros_like(rollout.value[0])

    def update(self, reward: Tensor, learning_rate: float, generator: torch.Generator) -> dict[str, float]:
        """`reward` [ticks, rows] is the rollout's own, or takes its place."""
        rollout, config = self.rollout, self._config
        flags = rollout.active, rollout.terminated, rollout.truncated, rollout.invented
        advantage, usable = advantages(self._scaled(reward), rollout.value, *flags, config.gamma, config.gae_lambda)
        chosen = usable.flatten().nonzero()[:, 0]
        if len(chosen) < 2:
            return {}
        target, advantage = (advantage + rollout.value).flatten(), advantage.flatten()
        spread, centre = torch.std_mean(advantage[chosen])
        advantage = (advantage - centre) / (spread + 1e-8)
        inputs = [tensor.flatten(0, 1) for tensor in rollout.inputs]
        samples = [
            *(tensor.flatten(0, 1) for tensor in (rollout.mask, rollout.choice, rollout.log_prob)),
            advantage,
            target,
        ]

        # The normalisers change after an update, so that it and its rollout agree on the probabilities. The first is
        # the exception: the policy is still uniform then, and raw observations may be of any size.
        first = not self.optimizer.state
        if first:
            self._model.update_normalisers(inputs, chosen)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        records = []
        for _ in range(config.epochs):
            order = chosen[torch.randperm(len(chosen), generator=generator, device=chosen.device)]
            for batch in order.tensor_split(max(1, round(len(order) / config.minibatch_size))):
                records.append(
                    self._descend([tensor[batch] for tensor in inputs], *(tensor[batch] for tensor in samples))
                )
        if not first:
            self._model.update_normalisers(inputs, chosen)
        return dict(zip(("policy", "value", "entropy", "kl"), torch.stack(records).mean(dim=0).tolist(), strict=True))

    def in_play(self) -> list[Tensor]:
        """The live tensors that pass from one rollout to the next."""
        return [self._returns_so_far, *(tensor[-1] for tensor in self.rollout.tensors)]

    def _scaled(self, reward: Tensor) -> Tensor:
        rollout, config = self.rollout, self._config
        if config.max_reward is not None:
            reward = reward.clamp(max=config.max_reward)
        if not config.normalize_rewards:
            return reward
        over = (rollout.terminated | rollout.truncated)[1:]
        sums, self._returns_so_far = running_returns(reward[1:], over, self._returns_so_far, config.gamma)
        self._model.return_moments.update(sums[rollout.active[1:] | over])
        return self._model.return_moments.rescale(reward)

    def _descend(
        self,
        inputs: list[Tensor],
        mask: Tensor,
        choice: Tensor,
        old_log_prob: Tensor,
        advantage: Tensor,
        target: Tensor,
    ) -> Tensor:
        config = self._config
        outputs, value = self._model(inputs)
        log_prob, entropy = self._model.head.judge(outputs, mask, choice)
        log_ratio = log_prob - old_log_prob
        policy_loss = clipped_surrogate(log_ratio, advantage, config.clip).mean()
        value_loss, mean_entropy = 0.5 * (value - target).square().mean(), entropy.mean()
        self.optimizer.zero_grad()
        (policy_loss + config.value_weight * value_loss - config.entropy_weight * mean_entropy).backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, config.max_grad_norm)
        self.optimizer.step()
        with torch.no_grad():
            return torch.stack([policy_loss, value_loss, mean_entropy, (log_ratio.expm1() - log_ratio).mean()])
