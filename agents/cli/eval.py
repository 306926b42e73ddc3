"""`parenv eval`."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from parenv import flags
from parenv.agents.cli.envs import make_network
from parenv.agents.cli.saved import Saved
from parenv.agents.config import AgentConfig
from parenv.agents.data.episode_stats import VECTOR_INFO_KEYS
from parenv.agents.evaluation import UNSEEN_SEED, Actor, evaluate
from parenv.agents.opponents.match import head_to_head
from parenv.agents.player import Player
from parenv.agents.policy import load_opponent
from parenv.agents.runs.job import Job
from parenv.agents.runs.statistics import format_infos
from parenv.options import check_choice, check_count
from parenv.tools.play import RandomPlayer
from parenv.tools.target import keywords, resolve_call
from parenv.video import SUFFIXES

CHOICE_OF_SCENES = ("scene_range", "scene_list", "split")


@dataclass(frozen=True, kw_only=True)
class Eval(Saved):
    """Evaluate a run's policy. It plays without the arguments that the env got in training alone."""

    episodes: int | None = None
    """The number of episodes. By default it is 100, unless the env's preset gives another."""
    seed: int = UNSEEN_SEED
    """The default is one that training never uses."""
    max_steps: int = 100_000
    """Stop each copy of the env after this many steps, since a greedy episode may never end."""
    sample: bool = False
    """Sample the actions, as in training. By default they are greedy."""
    against: str | None = None
    """Play head to head against another run or checkpoint, or "random". Both sides sample their actions."""
    scenes: Path | None = None
    """Drive each scene of this data set once. --env-arg split=test and the like choose among them. A run that was
    trained in scenes drives its own test scenes by default."""
    csv: Path | None = None
    """In scenes, write a line for each car to this file."""
    trajectories: Path | None = None
    """In scenes, write each car's poses to this .npz file."""
    video: Path | None = None
    """In scenes, write a .gif or .mp4 of the policy beside the log."""
    scene: str | None = None
    """For --video: the scene's number or its file's name. By default, it is the one in which the most cars failed."""
    follow: str | None = None
    """For --video: the id of a track to stay on."""
    baselines: bool = False
    """In scenes, also score constant velocity and the logged drivers."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Eval, "eval", argv)
    if (given.scene or given.follow) and not given.video:
        raise ValueError("--scene and --follow choose what a video shows; add --video FILE, or give --scenes DIR")
    job = given.job()
    has_own_scenes = "scenes" in job.env_args and job.preset.family == "driving"
    if given.scenes is not None or (has_own_scenes and not (given.episodes or given.against)):
        return _evaluate_scenes(given, job)
    if given.csv or given.trajectories or given.video or given.baselines:
        raise ValueError(
            "--csv, --trajectories, --video and --baselines are for whole data sets; "
            "give --scenes DIR, and no --episodes"
        )
    episodes = job.preset.eval_episodes if given.episodes is None else given.episodes
    check_count("--episodes", episodes)
    with given.open(episodes) as (policy, envs):
        if given.against is not None:
            opponent = _opponent(given.against, given, envs)
            match = head_to_head(policy, opponent, envs, episodes, seed=given.seed, max_steps=given.max_steps)
            print(f"Against {given.against}: {match}")
            return
        result = evaluate(
            policy, envs, episodes, seed=given.seed, max_steps=given.max_steps, deterministic=not given.sample
        )
    unit = "agent episodes" if envs.multi_agent else "episodes"
    print(f"Mean return of {len(result.returns):,} {unit}: {result}")
    infos = {key: values for key, values in result.infos.items() if key not in VECTOR_INFO_KEYS}
    print("   ".join([f"length {result.lengths.mean():,.1f}", *format_infos(infos, envs.metadata.get("figures"))]))
    for name, returns in result.by_policy.items() if len(result.by_policy) > 1 else ():
        print(f"{name}: {returns.mean():,.2f}")
    if len(result.returns) < episodes or result.lengths.max() >= given.max_steps:
        print(f"Play was cut off after {given.max_steps:,} steps; --max-steps raises that.")


def _evaluate_scenes(given: Eval, job: Job) -> None:
    if given.episodes or given.against:
        raise ValueError("--scenes drives each scene once; leave --episodes and --against out")
    scenes: Any = importlib.import_module("parenv.envs.scenes")  # The agents depend on no env until one is named.
    if job.preset.family != "driving":
        raise ValueError(f"{job.env} has no scenes; give a run that drives, or --env drive")
    typed = keywords(given.env_arg)
    # The benchmark scores every car, and a new choice of scenes replaces the run's own.
    is_chosen = given.scenes is not None or typed.keys() & CHOICE_OF_SCENES
    left_out = {"num_agents", "replay_share", *(CHOICE_OF_SCENES if is_chosen else ())}
    options = {name: value for name, value in job.env_args.items() if name not in left_out} | typed
    options["scenes"] = folder = given.scenes or options["scenes"]
    if given.video:
        check_choice("the suffix of --video", given.video.suffix.lower(), SUFFIXES)
    for path in filter(None, (given.csv, given.trajectories, given.video)):
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a file")
    policy = given.policy()

    player = partial(Player, deterministic=not given.sample, seed=given.seed)
    making = {"env": job.target, "wrappers": [resolve_call(name, "--wrapper") for name in job.wrappers]}
    results = {"policy": (own := scenes.evaluate_scenes(policy, player=player, **making, **options))}
    if given.csv:
        own.write_csv(given.csv)
    if given.trajectories:
        own.write_trajectories(given.trajectories)
    if given.baselines:
        continuous = {name: value for name, value in options.items() if name != "discrete_action"}
        results["constant velocity"] = scenes.evaluate_scenes(scenes.ConstantVelocity(), env=job.target, **continuous)
        results["the logs"] = scenes.evaluate_logs(**options)
    print(scenes.format_table(results))
    choice = ", ".join(f"{name}={options[name]!r}" for name in CHOICE_OF_SCENES if options.get(name))
    print(f"\nThese are {len(own.scenes):,} scenes of {folder}, " + (f"with {choice}." if choice else "which is all."))
    if (
        is_chosen
        and (trained := (job.env_args | job.train_args).get("scenes"))
        and Path(trained).resolve() == Path(folder).resolve()
    ):
        print("The run was trained on that data set, so check that these scenes were held out.")
    if given.video:
        print("Wrote", own.write_video(given.video, given.scene, given.follow))


def _opponent(name: str, given: Eval, envs: VectorEnv) -> Actor:
    if name == "random":
        return RandomPlayer(envs, given.seed)
    opponent = load_opponent(name, device=given.device, network=make_network(given.job()))
    opponent.description.check_spaces(AgentConfig().model_spaces(envs), name)
    return opponent
