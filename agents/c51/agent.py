"""Distributional DQN (Bellemare, Dabney and Munos 2017), with one shared network for each group of agents.

Read it from the top: `update` steps the envs, `update_network` makes the gradient steps that are due, `gradient_step`
takes one of them, and `loss` is the one place to change the loss.
"""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import Adam

from parenv.agents.accel.chooser import Accelerator
from parenv.agents.agent import Agent
from parenv.agents.c51 import losses
from parenv.agents.c51.collector import ReplayCollector
from parenv.agents.c51.config import C51Config
from parenv.agents.c51.model import QNetwork, build_q_network
from parenv.agents.data.replay import Replay, Transitions
from parenv.agents.optim import load_optimizer_state, optimizer_state, set_lr

EXPLORATION_FRACTION = 1 / 3
"""By default, epsilon falls over this fraction of the budget."""
NORMALIZER_SAMPLES = 512
CLIPPED_LIMIT, CLIPPED_MEMORY = 0.1, 200
"""C51 warns when this fraction of the targets' mass lies outside the support, over about this many gradient steps."""


@dataclass
class Learner:
    """Everything that C51 keeps for one group."""

    online: QNetwork
    target: QNetwork
    optimizer: Adam
    replay: Replay
    updates: int = 0
    """The number of gradient steps so far."""
    steps_learned: float = 0.0
    """The number of the replay buffer's steps that those account for."""
    clipped: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """Running means of the targets' mass beyond the support, and of the part of it that is above."""


class C51(Agent):
    """Distributional DQN, for envs with discrete actions. It takes `Agent`'s arguments, with a `C51Config`.

    Attributes:
        epsilon: The current probability that an action in training is a random legal one.
        learners: Each group's networks, optimizer and replay buffer.
    """

    config_class = C51Config
    build_model = staticmethod(build_q_network)
    config: C51Config
    collector: ReplayCollector

    def setup(self) -> None:
        """Make the collector, and a target network, an optimizer and a replay buffer for each group."""
        self._accelerator = Accelerator(self)
        self._random = np.random.default_rng(self.sampling_seed)
        self.collector = self._accelerator.replay_collector(self.config, self._random)
        self.learners = {}
        for name, online in self.policy.by_group().items():
            optimizer = self._accelerator.adam(online, eps=0.01 / self.config.batch_size)
            target = deepcopy(online).requires_grad_(False)
            self.learners[name] = Learner(online, target, optimizer, self.collector.replays[name])
        self.epsilon = self.config.epsilon_start
        self._has_warned = False

    def update(self) -> None:
        """Make the gradient steps that are due while the envs take their next step, and then play until more are."""
        self._update_epsilon()
        self.collector.start()
        for group in self.each_group():
            self.update_network(group)
        self.episode_stats.lap("learning")
        self.collector.finish(lambda: any(map(self._updates_due, self.learners.values())))

    def update_network(self, group: str) -> None:
        """Make one group's gradient steps that are due, and copy its network to the target at intervals."""
        config, learner = self.config, self.learners[group]
        due = self._updates_due(learner)
        learner.steps_learned += due * config.train_every
        if not (due and learner.replay.can_sample):
            return
        set_lr(learner.optimizer, self.annealed("learning_rate"))
        beta = config.importance_exponent + self.fraction_done * (1 - config.importance_exponent)
        learner.replay.set_importance_exponent(beta if config.prioritized else 0.0)
        for _ in range(due):
            if learner.updates % config.target_every == 0:
                # The normalisers change only now, so that both networks always read an observation alike.
                batch = learner.replay.sample(NORMALIZER_SAMPLES, 1, 1.0)
                learner.online.encoder.update(batch.obs, batch.weight > 0)
                learner.target.load_state_dict(learner.online.state_dict())
            learner.updates += 1
            self._gradient_steps[group]()  # This is `gradient_step`, or a faster substitute for it.
        self._check_support(learner, due)

    def gradient_step(self, group: str) -> None:
        """Take one optimizer step on a batch from a group's replay buffer."""
        config, learner = self.config, self.learners[group]
        batch = learner.replay.sample(config.batch_size, config.n_step, config.gamma)
        learner.optimizer.zero_grad()
        self.loss(learner.online, learner.target, batch).backward()
        clip_grad_norm_(learner.online.parameters(), config.max_grad_norm)
        learner.optimizer.step()
        if config.prioritized:
            learner.replay.update_priorities(batch, config.priority_exponent)

    def loss(self, online: QNetwork, target: QNetwork, batch: Transitions) -> Tensor:
        """Return the scalar loss of a batch. Overriding, patching or editing this selects the autograd path.

        It also writes each transition's error to `batch.error`, from which prioritised replay sets its priority.
        """
        with torch.no_grad():
            target_probs = self.target_distribution(online, target, batch)
        log_probs = losses.of_actions(online(batch.obs), batch.action).log_softmax(dim=1)
        cross_entropy = -(target_probs * log_probs).sum(dim=1)
        kl_divergence = cross_entropy.detach() + torch.xlogy(target_probs, target_probs).sum(dim=1)
        batch.error.copy_(kl_divergence)
        self.log_losses(cross_entropy=cross_entropy.mean(), value=target_probs.mean(dim=0) @ online.support)
        return (cross_entropy * batch.weight).mean()

    def target_distribution(self, online: QNetwork, target: QNetwork, batch: Transitions) -> Tensor:
        """Return the distribution [batch, atoms] of each transition's reward plus its discounted best next return."""
        next_logits = target(batch.next_obs)
        next_action = online.argmax(online(batch.next_obs) if self.config.double else next_logits, batch.next_legal)
        probs = losses.of_actions(next_logits, next_action).softmax(dim=1)
        returns = batch.reward.unsqueeze(1) + batch.discount.unsqueeze(1) * online.support
        below, above = losses.mass_beyond(probs, returns, online.support)
        self.log_losses(clipped=below + above, clipped_above=above)
        return losses.project(probs, returns, online.support)

    def _updates_due(self, learner: Learner) -> int:
        unlearned = learner.replay.steps - self.config.learning_starts - learner.steps_learned
        return max(0, int(unlearned // self.config.train_every))

    def _update_epsilon(self) -> None:
        config = self.config
        by_budget = self.fraction_done / EXPLORATION_FRACTION
        fraction = min(1, self.episode_stats.steps / config.epsilon_steps if config.epsilon_steps else by_budget)
        self.epsilon = self.collector.epsilon = config.epsilon_start + fraction * (
            config.epsilon_end - config.epsilon_start
        )

    def _check_support(self, learner: Learner, updates: int) -> None:
        """Warn once if the support is too narrow for the returns."""
        self.averages.average(self.ranks)
        latest = [
            self.averages.latest["losses"].get(self.averages.prefix + key, 0) for key in ("clipped", "clipped_above")
        ]
        learner.clipped += (1 - (1 - 1 / CLIPPED_MEMORY) ** updates) * (latest - learner.clipped)
        clipped, above = learner.clipped
        if clipped > CLIPPED_LIMIT and learner.updates >= CLIPPED_MEMORY and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{clipped:.0%} of the targets' mass lies beyond the support, {self.config.v_min:g} to "
                f"{self.config.v_max:g}, so C51 cannot tell those returns apart; "
                f"{'raise v_max' if 2 * above > clipped else 'lower v_min'} to cover the discounted returns",
                stacklevel=1,
            )

    # Choosing a path, and keeping state

    def choose_path(self) -> str:
        """Let the accelerator put a substitute in place of `gradient_step`, while the loss is the one above."""
        reference = self.gradient_step, self.loss, self.target_distribution, losses.project, losses.of_actions
        if self._accelerator.must_choose((each.optimizer for each in self.learners.values()), *reference):
            self._gradient_steps = {
                name: self._accelerator.for_c51(
                    partial(self.gradient_step, name), self.collector, name, learner.target, learner.optimizer
                )
                for name, learner in self.learners.items()
            }
        return self._accelerator.describe()

    def reset(self, seed: int | None) -> None:
        """Start new episodes."""
        self._update_epsilon()
        super().reset(seed)

    def training_state(self) -> dict[str, Any]:
        """Return the target networks, optimizers, counters and random state. The replay buffers are not among them."""
        learners = {
            name: {
                "target": own.target.state_dict(),
                "optimizer": optimizer_state(own.optimizer),
                "updates": own.updates,
            }
            for name, own in self.learners.items()
        }
        generators = {"random": self._random.bit_generator.state, "base": super().training_state()}
        support = self.config.v_min, self.config.v_max
        return {"learners": learners, "support": support, "steps": self.episode_stats.steps, **generators}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Put back what `training_state` gave."""
        if (theirs := tuple(state["support"])) != (ours := (self.config.v_min, self.config.v_max)):
            raise ValueError(f"the state's support is {theirs}, and this agent's {ours}; give it that v_min and v_max")
        for name, learner in self.learners.items():
            learner.target.load_state_dict(state["learners"][name]["target"])
            load_optimizer_state(learner.optimizer, state["learners"][name]["optimizer"])
            learner.updates = state["learners"][name]["updates"]
        self.episode_stats.steps = state["steps"]
        self._random.bit_generator.state = state["random"]
        if "base" in state:  # Earlier releases did not keep it.
            super().load_training_state(state["base"])

    def replay_state(self) -> dict[str, Any]:
        """Return the replay buffers, with the counts that pace the gradient steps."""
        return {
            name: {"replay": own.replay.state_dict(), "steps": own.replay.steps, "steps_learned": own.steps_learned}
            for name, own in self.learners.items()
        }

    def load_replay(self, state: dict[str, Any]) -> None:
        """Put back what `replay_state` gave. A buffer with another layout is filled again, after a warning."""
        for name, learner in self.learners.items():
            if learner.replay.fits(state[name]["replay"]):
                learner.replay.load_state_dict(state[name]["replay"])
                learner.replay.steps = state[name]["steps"]
                learner.steps_learned = state[name]["steps_learned"]
            else:
                warnings.warn(
                    "the saved replay is laid out for another graphs= or num_envs, or for a game on another device, so "
                    "C51 fills a new one; to keep it, stop now and resume with the settings that it had",
                    stacklevel=1,
                )
