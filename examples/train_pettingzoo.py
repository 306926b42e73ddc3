"""Train PPO on a PettingZoo env, with one shared policy for each group of agents, and compare it with random play.

A turn-based game is trained by self-play, and then plays against a random opponent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import parenv
from parenv.agents import PPO, Job, Policy, PPOConfig, RandomPlayer, Run, RunFlags
from parenv.agents import continue_on_main, evaluate, load, train_in_terminal


@dataclass(frozen=True, kw_only=True)
class Flags(RunFlags):
    env: str = "mpe2.simple_spread_v4:parallel_env"
    """module:factory, such as pettingzoo.classic.connect_four_v3:env."""
    num_worlds: int = 64
    max_agents: int | None = None
    """The rows for each world, if the env's possible_agents does not bound them."""
    central_critic: bool = False
    """Let the critic see the world's state()."""
    first_ready: bool = False
    """Act for each worker as soon as it is ready."""
    eval_episodes: int = 1000


@dataclass
class Match:
    """The policy plays some rows, and a random player the rest."""

    policy: Policy
    opponent: RandomPlayer
    rows: np.ndarray

    def act(self, obs: Any, action_mask: Any = None) -> np.ndarray:
        return np.where(self.rows, self.policy.act(obs, action_mask), self.opponent.act(obs, action_mask))


def main(flags: Flags) -> None:
    flags.check_counts("num_worlds", "eval_episodes")
    changes = {"central_critic": flags.central_critic, "first_ready": flags.first_ready}
    # The run keeps its Job, from which `parenv eval`, `play` and `train --resume` make the envs again.
    job = flags.apply(Job(env=flags.env, max_agents=flags.max_agents, changes=changes)).with_preset()
    try:
        envs = parenv.make_vec(job.target, flags.num_worlds, max_agents=flags.max_agents, **job.training_args)
    except TypeError as error:
        raise ValueError(f"{flags.env} cannot be made: {error}") from None
    with envs:
        agent = PPO(envs, PPOConfig.tuned(envs, **job.changes), seed=flags.seed, device=flags.device)
        run = Run(agent, flags.run_config, flags.out, job=job)
        train_in_terminal(run)  # Ctrl-C ends the training, and the script goes on.
    continue_on_main()  # Under torchrun, the other ranks exit here.

    policy = load(run.path, device=flags.device)
    with parenv.make_vec(job.target, flags.num_worlds, max_agents=flags.max_agents, **job.env_args) as envs:
        random = RandomPlayer(envs, flags.seed)
        envs.reset(seed=flags.seed)
        if envs.num_envs == 2 * envs.num_worlds == 2 * envs.active.sum() and len(envs.groups) == 1:  # Two take turns.
            world, slot = np.divmod(np.arange(envs.num_envs), 2)
            ours = slot == world % 2  # The policy moves first in half of the games.
            result = evaluate(Match(policy, random, ours), envs, flags.eval_episodes)
            scores = result.returns[ours[result.rows]]
            print(f"Against a random player: won {np.mean(scores > 0):.1%}, lost {np.mean(scores < 0):.1%}")
            return
        for label, player in (("Trained", policy), ("Random", random)):
            result = evaluate(player, envs, flags.eval_episodes)
            groups = envs.groups.items() if len(envs.groups) > 1 else ()
            means = [f" {name} {result.returns[np.isin(result.rows, group.rows)].mean():.2f}" for name, group in groups]
            print(f"{label} agents' mean return: {result}", *means)


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
