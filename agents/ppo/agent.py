"""Proximal policy optimisation (Schulman et al. 2017), with one shared policy for each group of agents.

Read it from the top: `update` collects a rollout, `update_policy` estimates its advantages and runs the epochs,
`gradient_step` takes one optimizer step, and `loss` is the one place to change the loss.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from parenv.agents.accel.chooser import Accelerator
from parenv.agents.agent import Agent
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.nets.normalizers import weighted_moments
from parenv.agents.opponents.pool import OpponentPool, snapshot
from parenv.agents.optim import has_stepped, load_optimizer_state, optimizer_state, set_lr
from parenv.agents.ppo import losses
from parenv.agents.ppo.buffer import Minibatch, RolloutBuffer
from parenv.agents.ppo.collector import RolloutCollector
from parenv.agents.ppo.config import PPOConfig
from parenv.agents.ppo.model import build_actor_critic


class PPO(Agent):
    """Proximal policy optimisation. It takes `Agent`'s arguments, with a `PPOConfig`.

    The actor and the critic share a `network` that is a module. A function is called once for each.

    Attributes:
        buffers: Each group's `RolloutBuffer`.
        optimizers: Each group's Adam. A subclass's `setup` may put any other optimizer here.
        references: With `reference_kl_weight`, a frozen copy of each group's model, which is taken at the first update.
    """

    config_class = PPOConfig
    build_model = staticmethod(build_actor_critic)
    supports_ranks = True
    config: PPOConfig
    collector: RolloutCollector

    def setup(self) -> None:
        """Make the collector, and an optimizer for each group."""
        self._accelerator = Accelerator(self)
        self.collector = self._accelerator.rollout_collector(self.config)
        self.buffers = self.collector.buffers
        self.pool = OpponentPool(self) if self.config.pool_size else None
        self.references: dict[str, ActorCriticModel] = {}
        self.optimizers = {
            name: self._accelerator.adam(buffer.model, eps=1e-5) for name, buffer in self.buffers.items()
        }

    def update(self) -> None:
        """Collect a rollout, and update each group's policy from it."""
        if self.config.final_noise is not None:
            for buffer in self.buffers.values():
                buffer.model.head.clamp_std(self.config.final_noise, self.fraction_done, self.config.initial_noise)
        if self._reference_weight() and not self.references:
            self.references = snapshot(self.policy).by_group()
        if self.pool is not None:
            self.pool.refresh()
        self.collector.collect()
        for group in self.each_group():
            self.update_policy(group)
        self.collector.wait()  # With `overlap`, the workers have been collecting the next rollout.

    def update_policy(self, group: str) -> None:
        """Estimate the advantages of one group's rollout, and train on it for some epochs of minibatches."""
        buffer = self.buffers[group]
        self._accelerator.call(self.compute_advantages, buffer)
        valid = buffer.valid_indices()
        num_samples = int(self.ranks.all_reduce(buffer.valid.sum()))
        if num_samples < 2:
            return
        if self._reference_weight():
            self.pull_towards(self.references[group], buffer, valid)
        num_minibatches = max(1, round(num_samples / self.ranks.world_size / self.config.minibatch_size))

        # The normalisers change after the epochs, so that those agree with the rollout on the probabilities. The first
        # update is the exception: the policy is still uniform then, and raw observations may be of any size.
        is_first = not has_stepped(self.optimizers[group])
        if is_first:
            buffer.update_normalizers()
        set_lr(self.optimizers[group], self.annealed("learning_rate"))
        for _ in range(self.config.epochs):
            for indices in buffer.shuffled(valid, self.generator).tensor_split(num_minibatches):
                self._gradient_steps[group](indices)  # This is `gradient_step`, or a faster substitute for it.
                self.collector.keep_going()
        if not is_first:
            buffer.update_normalizers()

    def compute_advantages(self, buffer: RolloutBuffer) -> None:
        """Fill in the buffer's returns, and its advantages, which are standardised over the valid transitions."""
        buffer.compute_gae(self.config.gamma, self.config.gae_lambda, self.scaled_rewards(buffer))
        _, mean, variance = weighted_moments(buffer.advantage.flatten(), buffer.valid.flatten(), self.ranks)
        buffer.advantage.sub_(mean).div_(variance.sqrt() + 1e-8)

    @torch.no_grad()
    def pull_towards(self, reference: ActorCriticModel, buffer: RolloutBuffer, valid: Tensor) -> None:
        """Lower the advantage of each action by how much likelier the policy finds it than `reference` does.

        The policy gradient of that term is the gradient of KL(policy, reference), so it suits every distribution.
        """
        for indices in valid.split(self.config.minibatch_size) if len(valid) else ():
            batch = buffer.minibatch(indices)
            log_ratio = batch.log_prob - reference.evaluate_actions(batch.obs, batch.mask, batch.action)[0]
            buffer.advantage.view(-1)[indices] -= self._reference_weight() * log_ratio
            self.log_losses(reference_kl=log_ratio.mean())

    def _reference_weight(self) -> float:
        return self.config.reference_kl_weight

    def scaled_rewards(self, buffer: RolloutBuffer) -> Tensor:
        """Return the rewards [length + 1, rows] as changed by `survival`, `max_reward` and `normalize_rewards`."""
        reward = torch.ones_like(buffer.reward) if self.config.survival else buffer.reward
        if self.config.max_reward is not None:
            reward = reward.clamp(max=self.config.max_reward)
        if not self.config.normalize_rewards:
            return reward
        done = (buffer.terminated | buffer.truncated)[1:]
        sums, carried = losses.running_returns(reward[1:], done, buffer.running_return, self.config.gamma)
        buffer.running_return.copy_(carried)
        buffer.model.return_moments.update(sums.flatten(), (buffer.active[1:] | done).flatten())
        return buffer.model.return_moments.rescale(reward)

    def gradient_step(self, group: str, indices: Tensor) -> None:
        """Take one optimizer step on the transitions at `indices` of a group's buffer."""
        buffer = self.buffers[group]
        self.optimizers[group].zero_grad()
        if len(indices):  # A rank that has run out of samples still takes part in the average.
            self.loss(buffer.model, buffer.minibatch(indices)).backward()
        self.ranks.average_gradients(buffer.model, weight=len(indices))
        clip_grad_norm_(buffer.model.parameters(), self.config.max_grad_norm)
        self.optimizers[group].step()

    def loss(self, model: ActorCriticModel, batch: Minibatch) -> Tensor:
        """Return the scalar loss of a minibatch. Overriding, patching or editing this selects the autograd path."""
        log_prob, entropy, value = model.evaluate_actions(batch.obs, batch.mask, batch.action)
        log_ratio = log_prob - batch.log_prob
        policy_loss = losses.clipped_surrogate(log_ratio, batch.advantage, self.config.clip).mean()
        value_loss = 0.5 * (value - batch.returns).square().mean()
        mean_entropy = entropy.mean()
        with torch.no_grad():
            approx_kl = (log_ratio.expm1() - log_ratio).mean()
        self.log_losses(policy=policy_loss, value=value_loss, entropy=mean_entropy, kl=approx_kl)
        return policy_loss + self.config.value_weight * value_loss - self.config.entropy_weight * mean_entropy

    # Choosing a path, and keeping state

    def choose_path(self) -> str:
        """Let the accelerator put a substitute in place of `gradient_step`, while the loss is the one above."""
        reference = self.gradient_step, self.loss, losses.clipped_surrogate, RolloutBuffer.minibatch
        if self._accelerator.must_choose(self.optimizers.values(), *reference):
            self._gradient_steps = {
                name: self._accelerator.for_ppo(partial(self.gradient_step, name), self.collector, name, optimizer)
                for name, optimizer in self.optimizers.items()
            }
        return self._accelerator.describe() + self.collector.describe()

    def reset(self, seed: int | None) -> None:
        """Start new episodes."""
        self.synchronize()
        super().reset(seed)

    def synchronize(self) -> None:
        """Give every rank the weights and optimizer state of rank 0, in case it alone has loaded or changed them."""
        self.ranks.broadcast(self.policy.state_dict().values())
        for name, optimizer in self.optimizers.items():
            self.ranks.broadcast(tensor for state in optimizer.state.values() for tensor in state.values())
            encoder = self.buffers[name].model.encoder
            encoder.frozen = self.ranks.gather(encoder.frozen)[0]

    def training_state(self) -> dict[str, Any]:
        """Return the random state and the optimizers' state."""
        optimizers = {name: optimizer_state(optimizer) for name, optimizer in self.optimizers.items()}
        references = {name: model.state_dict() for name, model in self.references.items()}
        return (
            super().training_state() | {"optimizers": optimizers} | ({"references": references} if references else {})
        )

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Put back what `training_state` gave."""
        super().load_training_state(state)
        for name, optimizer in self.optimizers.items():
            load_optimizer_state(optimizer, state["optimizers"][name])
        self.references = snapshot(self.policy).by_group() if "references" in state else {}
        for name, model in self.references.items():
            model.load_state_dict(state["references"][name])
