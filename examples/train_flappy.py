"""Train a Flappy Bird player from state or pixels, evaluate it on 100 new games, and record a video of it."""

from dataclasses import dataclass, replace
from typing import Literal

import parenv
from parenv.agents import C51, GAIL, PPO, UNSEEN_SEED, C51Config, GAILConfig, ImitationFlags, Job, PPOConfig, Run
from parenv.agents import call_on_main, continue_on_main, evaluate, load, plot_return_distributions, record_teacher
from parenv.agents import record_video, train_in_terminal
from parenv.envs.flappy import first_pipe_distance

ENV = "parenv/FlappyBird-v0"


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Literal["c51", "ppo", "gail"] = "c51"
    obs_type: Literal["state", "pixels"] = "state"
    preset: Literal["tuned", "classic"] = "tuned"
    """For C51. "classic" is the small set-up of the first Flappy Bird DQNs: one game, and an update on every step."""
    num_envs: int | None = None
    """The games that are played at once. By default 256 from state, 128 from pixels, and 1 with the classic preset."""
    gap: int = 100
    flap_speed: int = -9
    frame_skip: int = 1
    eval_games: int = 100
    max_pipes: int = 1000
    """A game stops at this score."""


def main(flags: Flags) -> None:
    flags.check_counts("eval_games")
    variant = "classic" if flags.preset == "classic" else None
    if variant and flags.agent != "c51":
        raise ValueError("the classic preset is C51's; drop --preset, or use --agent c51")
    env_args = {name: getattr(flags, name) for name in ("obs_type", "gap", "flap_speed", "frame_skip", "max_pipes")}
    # The run keeps its Job, from which `parenv eval`, `play` and `train --resume` make the envs again.
    job = Job(env="flappy", env_args=env_args, num_envs=flags.num_envs, agent=flags.agent, variant=variant)
    job = flags.apply(job).with_preset()
    common = {"seed": flags.seed, "device": flags.device}

    envs = parenv.make_vec(ENV, job.num_envs, **job.training_args)
    with envs, parenv.make_vec(ENV, job.greedy_envs, **env_args) as eval_envs:
        if flags.agent == "c51":
            agent = C51(envs, C51Config.tuned(job.preset, **job.changes), eval_envs=eval_envs, **common)
        elif flags.agent == "ppo":
            agent = PPO(envs, PPOConfig.tuned(envs, **job.changes), **common)
        else:
            demos = flags.demos or record_teacher(replace(job, agent="ppo", changes={}), flags, 200, max_pipes=100)
            agent = GAIL(envs, demos, GAILConfig.tuned(envs, **job.changes), **common)
            call_on_main(print, f"Imitating {agent.demonstrations}, first by {flags.clone_updates:,} cloning updates")
            if flags.clone_updates:
                agent.clone(flags.clone_updates)
        run = Run(agent, flags.run_config, flags.out, job=job)
        train_in_terminal(run)  # Ctrl-C ends the training, and the script goes on.
    continue_on_main()  # Under torchrun, the other ranks exit here.

    policy = load(run.path, device=flags.device)
    with parenv.make_vec(ENV, min(flags.eval_games, job.num_envs), **env_args) as envs:
        pipes = evaluate(policy, envs, flags.eval_games).infos["score"]
    capped = (pipes == flags.max_pipes).sum()
    print(f"Mean pipes of {len(pipes)} greedy games: {pipes.mean():,.1f} ({capped} reached {flags.max_pipes:,})")

    with parenv.make_vec(ENV, 1, render_mode="rgb_array", **env_args) as envs:
        print("Wrote", record_video(policy, envs, run.path / "flappy.gif", max_steps=450 // flags.frame_skip + 1))
        if flags.agent == "c51":  # Plot its predictions at four steps before the first pipe, or an earlier death.
            obs, _ = envs.reset(seed=UNSEEN_SEED)
            panels, terminated = [], False
            while not terminated and (distance := first_pipe_distance(len(panels) * flags.frame_skip)) > -40:
                title = f"{distance} px to the pipe" if distance > 0 else "in the gap"
                panels.append((title, envs.render()[0], obs[0]))
                obs, _, (terminated,), _, _ = envs.step(policy.act(obs))
            panels = panels[:: -max(7 // flags.frame_skip, 1)][:4][::-1]
            print("Wrote", plot_return_distributions(policy, panels, ["glide", "flap"], run.path / "distributions.png"))


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
