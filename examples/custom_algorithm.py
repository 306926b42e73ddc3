"""Write an algorithm that parenv does not ship, A2C (Mnih et al. 2016), and train it on CartPole."""

from dataclasses import dataclass
from typing import Any

import torch

import parenv
from parenv.agents import PPO, Agent, AgentConfig, RolloutCollector, Run, RunFlags, evaluate, load


@dataclass(frozen=True, kw_only=True)
class A2CConfig(AgentConfig):
    READ_ONCE = (*AgentConfig.READ_ONCE, "rollout_steps")  # `setup` reads it, so a schedule could not change it.

    learning_rate: float = 3e-3
    """Adam's learning rate."""
    gamma: float = 0.98
    """The discount factor."""
    rollout_steps: int = 16
    """The steps that every env takes between updates."""
    entropy_weight: float = 0.01
    """The weight of the entropy bonus."""


class A2C(Agent):
    """Advantage actor-critic, which takes one gradient step on each short rollout."""

    config_class = A2CConfig
    build_model = PPO.build_model  # With a model of parenv's, the saved policy opens without this file.

    def setup(self) -> None:
        self.collector = RolloutCollector(self, self.config.rollout_steps)
        self.optimizer = torch.optim.Adam(self.policy.parameters())

    def update(self) -> None:
        buffers = self.collector.collect()
        self.optimizer.zero_grad()
        for group in self.each_group():
            buffer = buffers[group]
            reward = buffer.reward * (1 - self.config.gamma)  # The values are then about as large as one reward.
            buffer.compute_gae(self.config.gamma, gae_lambda=0.95, reward=reward)
            batch = buffer.minibatch(buffer.valid_indices())
            log_prob, entropy, value = buffer.model.evaluate_actions(batch.obs, batch.mask, batch.action)
            advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
            policy_loss = -(advantage * log_prob).mean()
            value_loss = (value - batch.returns).square().mean()
            (policy_loss + value_loss - self.config.entropy_weight * entropy.mean()).backward()
            self.log_losses(policy=policy_loss, value=value_loss, entropy=entropy.mean())
            buffer.update_normalizers()
        self.optimizer.param_groups[0]["lr"] = self.annealed("learning_rate")
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.config.max_grad_norm)
        self.optimizer.step()

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"optimizer": self.optimizer.state_dict()}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.optimizer.load_state_dict(state["optimizer"])


@dataclass(frozen=True, kw_only=True)
class Flags(RunFlags):
    steps: float | None = 100_000
    """Train for this many steps."""


def main(flags: Flags) -> None:
    flags.refuse(["graphs"], "on this algorithm")
    with parenv.make_vec("CartPole-v1", 32) as envs:
        agent = A2C(envs, A2CConfig(bfloat16=flags.bfloat16), seed=flags.seed, device=flags.device)
        run = Run(agent, flags.run_config, flags.out)
        run.train()
        print("Mean greedy return:", evaluate(load(run.path), envs, episodes=32))


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
