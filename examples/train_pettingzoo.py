"""Train PPO on a PettingZoo env, with one shared policy for each group of agents, and compare it with random play.

A turn-based game is trained by self-play, and then plays against a random opponent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tyro

from parenv.agents import Policy, evaluate
from parenv.agents.script import Job, RunFlags, train
from parenv.console import plain_errors
from parenv.tools.play import RandomPlayer


@dataclass(frozen=True, kw_only=True)
class Flags(RunFlags):
    env: str = "mpe2.simple_spread_v4:parallel_env"
    """module:factory, such as pettingzoo.classic.connect_four_v3:env."""
    num_worlds: int = 64
    max_agents: int | None = None
    """Rows for each world, if the env's possible_agents does not bound them."""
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
    changes = {"central_critic": flags.central_critic, "first_ready": flags.first_ready}
    job = Job(env=flags.env, num_envs=flags.num_worlds, max_agents=flags.max_agents, changes=changes)
    with train(job, flags).open(flags.num_worlds) as (policy, envs):
        random = RandomPlayer(envs, flags.seed)
        envs.reset(seed=flags.seed)
        if envs.num_envs == 2 * envs.num_worlds == 2 * envs.active.sum() and len(envs.groups) == 1:
            world, seat = np.divmod(np.arange(envs.num_envs), 2)
            ours = seat == world % 2  # it moves first in half of the games
            result = evaluate(Match(policy, random, ours), envs, flags.eval_episodes)
            scores = result.returns[ours[result.rows]]
            print(f"Against a random player: won {np.mean(scores > 0):.1%}, lost {np.mean(scores < 0):.1%}")
            return
        for label, player in (("Trained", policy), ("Random", random)):
            result = evaluate(player, envs, flags.eval_episodes)
            means = {
                name: result.returns[np.isin(result.rows, group.rows)].mean() for name, group in envs.groups.items()
            }
            print(
                f"{label} agents' mean return: {result}",
                *(f" {name} {mean:.2f}" for name, mean in means.items() if len(means) > 1),
            )


if __name__ == "__main__":
    with plain_errors():
        main(tyro.cli(Flags, description=__doc__))
