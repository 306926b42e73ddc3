"""Proximal policy optimisation (Schulman et al. 2017), with one shared policy for each group of agents."""

import math
import statistics
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from parenv.agents.collector import Collector
from parenv.agents.config import PPOConfig
from parenv.agents.device import pick_device
from parenv.agents.model import Spaces
from parenv.agents.networks import Network
from parenv.agents.objectives import advantages, clipped_surrogate, running_returns
from parenv.agents.policy import Policy
from parenv.agents.rollout import Rollout
from parenv.agents.rows import RowView
from parenv.arguments import seeds_by_world


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How training stands after an update."""

    steps: int
    """Actions that agents have taken, in this call of `train`."""
    seconds: float
    done: float
    """The share of the budget that is spent."""
    episodes: int
    mean_return: float
    """Of the last 100 agents' lives to end, in the env's own rewards. NaN until one has."""
    losses: dict[str, float]

    def __str__(self) -> str:
        speed = f"{self.steps:>12,} steps {self.steps / self.seconds:>9,.0f}/s"
        return f"{self.done:>4.0%} {self.seconds:>5.0f} s {speed}   mean return {self.mean_return:,.2f}"


class PPO:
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
        self.config = config = config or PPOConfig.tuned(envs.spec.id if envs.spec else envs.metadata.get("name"))
        self.device, self._seed = pick_device(device), seeds_by_world(seed, 1)[0]
        state_space = getattr(envs.unwrapped, "state_space", None) if config.central_critic else None
        if config.central_critic and state_space is None:
            raise ValueError("central_critic needs a PettingZoo env that has state() and state_space; leave it off")
        groups = {
            name: Spaces(group.observation_space, group.action_space, state_space)
            for name, group in view.groups.items()
        }
        weights_seed, sampling_seed = np.random.SeedSequence(self._seed).generate_state(2).tolist()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(weights_seed)
            self.policy = Policy(groups, config, network).to(self.device)
        self._generator = torch.Generator(self.device).manual_seed(sampling_seed)
        self._learners = {
            name: _Learner(Rollout(model, config.rollout_steps, len(view.groups[name].rows), self._generator), config)
            for name, model in self.policy.by_group().items()
        }
        rollouts = {name: learner.rollout for name, learner in self._learners.items()}
        self._collector = Collector(envs, view, rollouts, config.first_ready)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Greedy actions, as `Policy.act` gives them."""
        return self.policy.act(obs, action_mask)

    def train(self, *, steps: int | None = None, minutes: float | None = None) -> Iterator[Progress]:
        """Reset the envs and train until either budget is spent, yielding after each update.

        Nothing happens until you iterate. Stop early by leaving the loop; do not step the envs from inside it.
        """
        if steps is None and minutes is None:
            raise ValueError("give train a budget: steps=, minutes= or both")
        for name, budget in (("steps", steps), ("minutes", minutes)):
            if budget is not None and not (isinstance(budget, Real) and budget > 0):
                raise ValueError(f"{name} must be a positive number, not {budget!r}")
        return self._train(steps or math.inf, 60 * (minutes or math.inf))

    def learn(self, *, steps: int | None = None, minutes: float | None = None) -> Progress:
        """`train`, run to its end."""
        for progress in self.train(steps=steps, minutes=minutes):  # noqa: B007
            pass
        return progress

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

    def _train(self, max_steps: float, max_seconds: float) -> Iterator[Progress]:
        collector, config = self._collector, self.config
        collector.reset(self._seed)
        self._seed = None  # a later call goes on to new episodes
        first_step, first_episode, seconds, done = collector.steps, collector.episodes, 0.0, 0.0
        while done < 1:
            start = time.perf_counter()
            collector.collect()
            rate = config.learning_rate * (1 - done * config.anneal)
            losses: dict[str, float] = {}
            for name, learner in self._learners.items():
                prefix = f"{name}/" if len(self._learners) > 1 else ""
                losses |= {prefix + key: loss for key, loss in learner.update(rate, self._generator).items()}
            seconds += time.perf_counter() - start  # time that the caller takes between updates is not charged
            steps = collector.steps - first_step
            done = min(1.0, max(steps / max_steps, seconds / max_seconds))
            mean = statistics.fmean(collector.recent_returns) if collector.recent_returns else math.nan
            episodes = collector.episodes - first_episode
            yield Progress(steps=steps, seconds=seconds, done=done, episodes=episodes, mean_return=mean, losses=losses)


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
                raise FloatingPointError(f"an env gave {name} that is NaN or infinite; `parenv check` can find where")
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
        losses = dict(zip(("policy", "value", "entropy", "kl"), torch.stack(records).mean(dim=0).tolist(), strict=True))
        if not all(map(math.isfinite, losses.values())):
            raise FloatingPointError(f"training has diverged, with the losses {losses}; lower learning_rate")
        return losses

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
