"""Proximal policy optimisation (Schulman et al. 2017), with one shared policy for each group of agents."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from parenv.agents.agent import Agent
from parenv.agents.agent import Progress as Progress
from parenv.agents.collector import Collector
from parenv.agents.config import PPOConfig
from parenv.agents.model import Spaces
from parenv.agents.networks import Network
from parenv.agents.objectives import advantages, clipped_surrogate, running_returns
from parenv.agents.rollout import Rollout
from parenv.agents.rows import RowView, not_finite


class PPO(Agent):
    """Trains on `envs`, which must reset on the next step.

    Args:
        envs: A vector env. The agent resets and steps it, and leaves closing it to you.
        config: By default, the settings that are tuned for this env if there are any.
        seed: For the weights, the sampling and the envs.
        device: "auto" takes CUDA, then MPS, then the CPU.
        network: Your own trunk, from observations to features [batch, width], which actor and critic then share; or a
            function that makes one from an observation space.
    """

    def __init__(
        self,
        envs: VectorEnv,
        config: PPOConfig | None = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        network: Network | None = None,
    ) -> None:
        view = RowView(envs)
        self.config = config = config or PPOConfig.tuned(envs)
        PPOConfig.check_is(config)
        state_space = getattr(envs.unwrapped, "state_space", None) if config.central_critic else None
        if config.central_critic and state_space is None:
            raise ValueError("central_critic needs a PettingZoo env that has state() and state_space; leave it off")
        groups = {
            name: Spaces(group.observation_space, group.action_space, state_space)
            for name, group in view.groups.items()
        }
        super().__init__(groups, config, seed, device, network)
        self._generator = torch.Generator(self.device).manual_seed(self._sampling_seed)
        self._learners = {
            name: _Learner(Rollout(model, config.rollout_steps, len(view.groups[name].rows), self._generator), config)
            for name, model in self.policy.by_group().items()
        }
        rollouts = {name: learner.rollout for name, learner in self._learners.items()}
        self._collector = Collector(envs, view, rollouts, config.first_ready)
        self._tally = self._collector.tally

    def state_dict(self) -> dict[str, Any]:
        """A copy of the weights, normalisers, optimisers and random state."""
        optimizers = {name: learner.optimizer.state_dict() for name, learner in self._learners.items()}
        return deepcopy(
            {"policy": self.policy.state_dict(), "optimizers": optimizers, "random": self._generator.get_state()}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        for name, learner in self._learners.items():
            learner.optimizer.load_state_dict(deepcopy(state["optimizers"][name]))
        self._generator.set_state(state["random"])

    def _begin(self, seed: int | None) -> None:
        self._collector.reset(seed)

    def _advance(self, done: float, learning_rate: float) -> Mapping[str, dict[str, float]]:
        self._collector.collect()
        return {name: learner.update(learning_rate, self._generator) for name, learner in self._learners.items()}


class _Learner:
    """Updates one group's model from its rollout."""

    def __init__(self, rollout: Rollout, config: PPOConfig) -> None:
        self.rollout, self._model, self._config = rollout, rollout.model, config
        self._parameters = list(rollout.model.parameters())
        self.optimizer = torch.optim.Adam(self._parameters, config.learning_rate, eps=1e-5, fused=True)
        self._returns_so_far = torch.zeros_like(rollout.value[0])

    def update(self, learning_rate: float, generator: torch.Generator) -> dict[str, float]:
        rollout, config = self.rollout, self._config
        for name, tensors in (("a reward", [rollout.reward]), ("an observation", rollout.inputs)):
            if not all(tensor.isfinite().all() for tensor in tensors if tensor.is_floating_point()):
                raise not_finite(name)
        flags = rollout.active, rollout.terminated, rollout.truncated, rollout.invented
        advantage, usable = advantages(self._rewards(), rollout.value, *flags, config.gamma, config.gae_lambda)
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

    def _rewards(self) -> Tensor:
        rollout, config = self.rollout, self._config
        reward = rollout.reward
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
