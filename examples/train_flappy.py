"""Train a Flappy Bird player from state or pixels, count its pipes in 100 new games, film it, and draw its beliefs."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium
import tyro

from parenv.agents import Policy, evaluate
from parenv.agents.evaluation import UNSEEN_SEED
from parenv.agents.io.plots import Scene, save_distributions
from parenv.agents.script import ImitationFlags, Job, teach, train
from parenv.console import plain_errors
from parenv.envs.flappy.rules import BIRD_WIDTH, BIRD_X, pipe_x
from parenv.options import check_count

ENV = "parenv/FlappyBird-v0"
CLASSIC: dict[str, Any] = {
    "batch_size": 64,
    "replay_size": 20_000,
    "learning_rate": 1e-4,
    "anneal": False,
    "epsilon_start": 0.1,
    "epsilon_end": 0.01,
    "epsilon_steps": 90_000,  # by 1e-6 a step
    "target_every": 200,
    "train_every": 1,
    "n_step": 1,
    "double": False,
    "dueling": False,
    "prioritized": False,
    "net": "auto",  # from pixels, the three convolutions of Mnih et al. (2015)
    "hidden": (256,),
    "eval_every": 10_000,
}


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Literal["c51", "ppo", "gail"] = "c51"
    obs_type: Literal["state", "pixels"] = "state"
    preset: Literal["tuned", "classic"] = "tuned"
    """For C51. "classic" is the small set-up of the first Flappy Bird DQNs: one game, and an update on every step."""
    num_envs: int | None = None
    """Games that are played at once. By default 256 from state, 128 from pixels, and 1 with the classic preset."""
    gap: int = 100
    flap_speed: int = -9
    frame_skip: int = 1
    eval_games: int = 100
    max_pipes: int = 1000
    """A game stops at this score."""


def main(flags: Flags) -> None:
    check_count("--eval-games", flags.eval_games)
    classic = flags.preset == "classic"
    if classic and flags.agent != "c51":
        raise ValueError("the classic preset is C51's; drop --preset, or use --agent c51")
    options = {name: getattr(flags, name) for name in ("obs_type", "gap", "flap_speed", "frame_skip", "max_pipes")}
    count = 1 if classic and flags.num_envs is None else flags.num_envs
    job = Job(env="flappy", env_args=options, num_envs=count, agent=flags.agent, changes=CLASSIC if classic else {})
    needs_teacher = flags.agent == "gail" and not flags.demos
    run = train(
        job, flags, teach(replace(job, agent="c51"), flags, episodes=50, max_pipes=10) if needs_teacher else None
    )
    with run.open(flags.eval_games) as (policy, envs):
        pipes = evaluate(policy, envs, flags.eval_games).infos["score"]
    capped = (pipes == flags.max_pipes).sum()
    print(f"Mean pipes of {len(pipes)} greedy games: {pipes.mean():,.1f} ({capped} reached {flags.max_pipes:,})")

    print("Wrote", run.film("flappy.gif", steps=450 // flags.frame_skip + 1))
    if flags.agent == "c51":
        scenes = approach(policy, gymnasium.make(ENV, render_mode="rgb_array", **options), flags.frame_skip)
        print("Wrote", save_distributions(policy, scenes, ["glide", "flap"], run.run / "distributions.png"))


def approach(policy: Policy, env: gymnasium.Env, frame_skip: int) -> list[Scene]:
    """Four moments on the way into the first pipe, or on the way to an earlier death."""
    obs, scenes, over = env.reset(seed=UNSEEN_SEED)[0], [], False
    while not over and (room := pipe_x(0, len(scenes) * frame_skip) - BIRD_X - BIRD_WIDTH) > -40:
        title = f"{room} px to the pipe" if room > 0 else "in the gap"
        scenes.append(Scene(title, env.render(), obs))
        obs, _, over, _, _ = env.step(policy.act(obs[None])[0])
    return scenes[:: -max(7 // frame_skip, 1)][:4][::-1]


if __name__ == "__main__":
    with plain_errors():
        main(tyro.cli(Flags, description=__doc__))
