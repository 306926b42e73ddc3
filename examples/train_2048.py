"""Train a 2048 player with PPO, C51 or GAIL, score it on 1,000 new games, and watch it play one."""

import sys
import time
from dataclasses import dataclass, replace
from typing import Literal

import gymnasium
import numpy as np
import tyro

from parenv.agents import Policy, evaluate
from parenv.agents.script import ImitationFlags, Job, teach, train
from parenv.console import plain_errors
from parenv.options import check_count

ENV = "parenv/2048-v0"
Agent = Literal["ppo", "c51", "gail"]


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Agent = "ppo"
    net: Literal["auto", "afterstates", "mlp", "cnn", "transformer"] = "auto"
    """auto is the n-tuple network over afterstates, which is the strongest, for PPO on the plain game; else an MLP."""
    num_envs: int = 512
    """Games that are played at once."""
    eval_games: int = 1000
    score_features: bool = False
    """Also observe the score and the board's quality."""
    shaped_reward: bool = False
    """Learn from the rise in those two, in place of the points."""


def main(flags: Flags) -> None:
    check_count("--eval-games", flags.eval_games)
    options = {"score_features": flags.score_features}
    job = Job(env="2048", env_args=options, train_args={"shaped_reward": flags.shaped_reward}, num_envs=flags.num_envs)
    demos = teach(played_by("ppo", job, flags), flags, 200) if flags.agent == "gail" and not flags.demos else None
    with train(played_by(flags.agent, job, flags), flags, demos).open(flags.eval_games) as (policy, envs):
        result = evaluate(policy, envs, flags.eval_games)

    play(policy, gymnasium.make(ENV, render_mode="ansi", **options), flags.seed)
    print(f"Mean greedy score of {flags.eval_games:,} games: {result.mean:,.0f} ± {result.interval:,.0f}")
    tiles, counts = np.unique(result.infos["max_tile"], return_counts=True)
    print("Largest tile:", ", ".join(f"{t:.0f} in {n / counts.sum():.1%}" for t, n in zip(tiles, counts, strict=True)))


def played_by(agent: Agent, job: Job, flags: Flags) -> Job:
    is_plain = agent == "ppo" and not (flags.score_features or flags.shaped_reward)
    net = flags.net if flags.net != "auto" else "afterstates" if is_plain else "mlp"
    return replace(job, agent=agent, changes={"net": net})


def play(policy: Policy, env: gymnasium.Env, seed: int) -> None:
    """One game: animated in a terminal, and otherwise only its last board."""
    print("\nA demonstration game:")
    obs, info = env.reset(seed=seed)
    terminated = False
    while not terminated:
        if sys.stdout.isatty():
            print(env.render(), end="\x1b[5A", flush=True)  # back up over the board's five lines
            time.sleep(0.01)
        batch = {key: part[None] for key, part in obs.items()} if isinstance(obs, dict) else obs[None]
        obs, _, terminated, _, info = env.step(policy.act(batch, info["action_mask"][None])[0])
    print(env.render())


if __name__ == "__main__":
    with plain_errors():
        main(tyro.cli(Flags, description=__doc__))
