"""Train PPO on CartPole with a changed loss, a setting of its own, a logged metric and a schedule."""

from dataclasses import dataclass

from torch import Tensor

import parenv
from parenv.agents import PPO, ActorCriticModel, Minibatch, PPOConfig, Run, RunFlags, evaluate, load


@dataclass(frozen=True, kw_only=True)
class PenaltyConfig(PPOConfig):
    """PPO's settings, and one more. It is saved with the run."""

    kl_weight: float = 0.5
    """The weight of the penalty."""


class PenaltyPPO(PPO):
    """PPO with a penalty on the KL divergence from the policy that collected the rollout, as well as the clipping."""

    config_class = PenaltyConfig

    def loss(self, model: ActorCriticModel, batch: Minibatch) -> Tensor:
        log_prob, _, _ = model.evaluate_actions(batch.obs, batch.mask, batch.action)
        log_ratio = log_prob - batch.log_prob
        penalty = self.config.kl_weight * (log_ratio.expm1() - log_ratio).mean()
        self.log(kl_penalty=penalty)
        return super().loss(model, batch) + penalty


@dataclass(frozen=True, kw_only=True)
class Flags(RunFlags):
    steps: float | None = 100_000
    """Train for this many steps."""


def main(flags: Flags) -> None:
    envs = parenv.make_vec("CartPole-v1", 16)
    config = PenaltyConfig.tuned(envs, graphs=flags.graphs, bfloat16=flags.bfloat16)
    agent = PenaltyPPO(envs, config, seed=flags.seed, device=flags.device)
    agent.schedule("entropy_weight", lambda fraction_done: 0.01 * (1 - fraction_done))
    run = Run(agent, flags.run_config, flags.out)
    run.train()
    print("Mean greedy return:", evaluate(load(run.path), envs, episodes=32))
    envs.close()


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
