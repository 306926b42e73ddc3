"""Train a 2048 player with PPO, C51 or GAIL, evaluate it on 1,000 new games, and watch it play one."""

import sys
import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import parenv
from parenv.agents import C51, GAIL, PPO, C51Config, GAILConfig, ImitationFlags, Job, PPOConfig, Run
from parenv.agents import call_on_main, continue_on_main, evaluate, load, record_teacher, train_in_terminal

ENV = "parenv/2048-v0"


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Literal["ppo", "c51", "gail"] = "ppo"
    net: Literal["auto", "afterstates", "mlp", "cnn", "transformer"] = "auto"
    """auto is the strongest, an n-tuple network over afterstates. With GAIL or the options below, it is an MLP."""
    num_envs: int = 512
    """The number of games that are played at once."""
    eval_games: int = 1000
    score_features: bool = False
    """Also observe the score and the board's quality."""
    shaped_reward: bool = False
    """Learn from the rise in those two, in place of the points."""


def main(flags: Flags) -> None:
    flags.check_counts("eval_games")
    is_plain = not (flags.score_features or flags.shaped_reward)
    auto = "afterstates" if is_plain and flags.agent != "gail" else "mlp"
    changes = {"net": auto if flags.net == "auto" else flags.net}
    env_args = {"score_features": flags.score_features}
    # The run keeps its Job, from which `parenv eval`, `play` and `train --resume` make the envs again.
    job = Job(env="2048", env_args=env_args, train_args={"shaped_reward": flags.shaped_reward}, num_envs=flags.num_envs)
    job = flags.apply(replace(job, agent=flags.agent, changes=changes)).with_preset()
    common = {"seed": flags.seed, "device": flags.device}

    envs = parenv.make_vec(ENV, flags.num_envs, **job.training_args)
    with envs, parenv.make_vec(ENV, job.greedy_envs, **env_args) as eval_envs:
        if flags.agent == "ppo":
            agent = PPO(envs, PPOConfig.tuned(envs, **job.changes), **common)
        elif flags.agent == "c51":
            agent = C51(envs, C51Config.tuned(envs, **job.changes), eval_envs=eval_envs, **common)
        else:
            demos = flags.demos or record_teacher(replace(job, agent="ppo", changes=changes), flags, 1000)
            agent = GAIL(envs, demos, GAILConfig.tuned(envs, **job.changes), **common)
            call_on_main(print, f"Imitating {agent.demonstrations}, first by {flags.clone_updates:,} cloning updates")
            if flags.clone_updates:
                agent.clone(flags.clone_updates)
        run = Run(agent, flags.run_config, flags.out, job=job)
        train_in_terminal(run)  # Ctrl-C ends the training, and the script goes on.
    continue_on_main()  # Under torchrun, the other ranks exit here.

    policy = load(run.path, device=flags.device)
    print("\nA demonstration game:")
    with parenv.make_vec(ENV, 1, render_mode="ansi", **env_args) as envs:
        obs, info = envs.reset(seed=flags.seed)
        terminated = False
        while not terminated:
            if sys.stdout.isatty():
                print(envs.render()[0], end="\x1b[5A", flush=True)  # The cursor goes back up the board's five lines.
                time.sleep(0.01)
            obs, _, (terminated,), _, info = envs.step(policy.act(obs, info["action_mask"]))
        print(envs.render()[0])
    with parenv.make_vec(ENV, min(flags.eval_games, flags.num_envs), **env_args) as envs:
        result = evaluate(policy, envs, flags.eval_games)
    print(f"Mean greedy score of {flags.eval_games:,} games: {result.mean:,.0f} ± {result.interval:,.0f}")
    tiles, counts = np.unique(result.infos["max_tile"], return_counts=True)
    print("Largest tile:", ", ".join(f"{t:.0f} in {n / counts.sum():.1%}" for t, n in zip(tiles, counts, strict=True)))


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
