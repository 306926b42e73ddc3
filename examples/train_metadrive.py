"""Train one policy for every car on a MetaDrive map or in recorded traffic, count how journeys end, and film them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

from parenv.agents import GAIL, Demonstrations, Evaluation, RunConfig, evaluate, from_dataset
from parenv.agents.evaluation import UNSEEN_SEED, Actor
from parenv.agents.script import (
    ImitationFlags,
    Job,
    Saved,
    fine_tune,
    in_both_simulators,
    new_path,
    once,
    refuse,
    train,
)
from parenv.console import plain_errors
from parenv.envs.driving.endings import CRASHES, ending_rates
from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.scenes import recorded_drives, write_crossroads
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.dynamics import COAST
from parenv.options import check_count

KEYS = ("arrive_dest", "crash", *CRASHES, "out_of_road", "max_step", "displacement")
CARS_PER_EPISODE = 100
"""Roughly, at the least."""


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Literal["ppo", "c51", "gail"] = "ppo"
    """C51 picks among five levels each of steering and throttle. GAIL with no --scenes or --demos makes up scenes."""
    sim: Literal["metadrive", "drive"] = "metadrive"
    """Where to train. drive is parenv's batched simulator, whose policies are then judged in both."""
    fine_tune_minutes: float = 0.0
    """After --sim drive, train for this long in MetaDrive itself."""
    scenes: Path | None = None
    """A ScenarioNet data set to drive in, in place of a map. GAIL imitates its drivers."""
    test_scenes: int = 4
    """The last so many, by file name, are kept for judging."""
    demo_scenes: int = 200
    """GAIL imitates the drivers of the first so many, at most."""
    nearest_vehicles: int = 10
    """In scenes, a car also sees this many."""
    map: str = "roundabout"
    """roundabout, intersection, tollgate, bottleneck, parking_lot, procedural, or a procedural map's blocks. With
    --sim drive, one of the first four, or an exported .npz file, which is then not judged in MetaDrive."""
    num_agents: int | None = None
    """Cars in each world. By default, as many as MetaDrive puts on the map."""
    num_worlds: int | None = None
    """By default 32 with --sim drive, and in MetaDrive, where each has a process, one for each core."""
    backend: Literal["auto", "ray"] = "auto"
    """With ray, the worlds run on a cluster: that of RAY_ADDRESS or `ray start`, or else a local one."""
    beams: Literal[52, 100] | None = None
    """By default, the map's own sensors."""
    sensor_every: int = 1
    """Cast the beams only on every Nth step."""
    reward_sharing: float | None = None
    """The share of a car's reward that is the mean of its neighbours' within 10 m: 0, or 0.3 on --sim drive's maps."""
    penalty: float = 15.0
    """In training on a map, for a crash or for leaving the road. The docs give training's other rewards."""
    first_ready: bool = True
    """In MetaDrive, PPO does not wait for a world that is spawning or resetting. A run then does not repeat."""
    eval_cars: int = 200
    """Judge whole episodes, until at least this many cars have finished."""
    eval_stock: bool = False
    """Judge in stock MetaDrive, which is slow."""


def main(flags: Flags) -> None:
    if is_file := flags.map.endswith(".npz"):
        refuse(flags, ["fine_tune_minutes", "eval_stock"], "on a map file, which MetaDrive cannot load")
    job = Job(
        env="metadrive",
        env_args={
            "map": str(Path(flags.map).resolve()) if is_file else int(flags.map) if flags.map.isdigit() else flags.map,
            **{name: getattr(flags, name) for name in ("num_agents", "beams", "sensor_every")},
        },
        train_args={} if flags.reward_sharing is None else {"reward_sharing": flags.reward_sharing},
        num_envs=flags.num_worlds if flags.sim == "metadrive" else None,
        backend=flags.backend,
        agent=flags.agent,
        changes={"v_min": -flags.penalty - 5} if flags.agent == "c51" else {"first_ready": flags.first_ready},
    )
    if flags.sim == "metadrive":
        refuse(flags, ["fine_tune_minutes"], "without --sim drive")
    else:
        refuse(flags, ["sensor_every"], "with --sim drive")
        if flags.fine_tune_minutes:
            RunConfig(minutes=flags.fine_tune_minutes)  # a mistake is found now, and not after the training
            require_metadrive()
    in_logs = flags.scenes is not None or (flags.agent == "gail" and flags.demos is None)
    if in_logs:
        refuse(
            flags, ["map", "sensor_every", "penalty", "eval_cars"], "in scenes, where GAIL drives unless it has --demos"
        )
    else:
        refuse(flags, ["test_scenes", "demo_scenes", "nearest_vehicles"], "without --scenes")
    if flags.sim == "metadrive":
        try:
            require_metadrive()
        except ImportError as error:
            raise ImportError(f"{error}, or add --sim drive to train in parenv's own simulator") from None
    if flags.scenes is not None:
        if flags.agent == "c51":
            raise ValueError("actions in --scenes are continuous; use --agent gail or --agent ppo")
        in_scenes(flags.scenes, job, flags)
    elif in_logs:
        print("There are no --scenes or --demos, so these are made-up cars at a crossroads.")
        out = flags.out or once(lambda: new_path("crossroads"))
        scenes = once(lambda: write_crossroads(out / "scenes", count=20 + flags.test_scenes))
        in_scenes(scenes, job, replace(flags, out=out))
    else:
        on_map(job, flags)


def trained(job: Job, flags: Flags, demos: Demonstrations | None = None) -> Iterator[tuple[str, Saved, dict[str, Any]]]:
    """Train, and give each policy to judge: a label, its run with the env to judge it in, and that env's options."""
    options, there = {"fast": not flags.eval_stock}, "stock MetaDrive" if flags.eval_stock else "MetaDrive's fast path"
    if flags.sim == "metadrive":
        yield there, train(job, flags, demos), options
        return
    same = in_both_simulators(job.env_args)
    changes = {"v_min": -flags.penalty - 15} if flags.agent == "c51" else {}  # idling costs too
    run = train(replace(job, env="drive", env_args=same, num_envs=flags.num_worlds, changes=changes), flags, demos)
    yield "the batched simulator", run, {}
    try:
        if flags.map.endswith(".npz"):
            raise ValueError("it cannot load a map file; give `parenv eval --env metadrive` the map's own arguments")
        require_metadrive()
    except (ImportError, ValueError) as error:
        print(f"It was not judged in MetaDrive: {error}")
        return
    yield f"{there}, with no fine-tuning", replace(run, env="metadrive"), options
    if flags.fine_tune_minutes:
        yield f"{there}, after fine-tuning", fine_tune(run, job, flags, flags.fine_tune_minutes), options


def on_map(job: Job, flags: Flags) -> None:
    check_count("--eval-cars", flags.eval_cars)
    penalties = {"crash_vehicle_penalty": flags.penalty, "out_of_road_penalty": flags.penalty}
    for number, (label, run, options) in enumerate(trained(replace(job, train_args=job.train_args | penalties), flags)):
        results: list[Evaluation] = []
        with run.open(math.ceil(flags.eval_cars / CARS_PER_EPISODE), **options) as (policy, envs):
            while sum(len(result.returns) for result in results) < flags.eval_cars:
                seed = UNSEEN_SEED + len(results) * envs.num_worlds
                results.append(evaluate(policy, envs, envs.num_worlds, seed=seed))
        print(f"On unseen seeds, in {label}:", summary(results))
        if not number:
            print("Wrote", run.film("cars.gif", steps=300, every=2))


def in_scenes(folder: Path, job: Job, flags: Flags) -> None:
    total = len(SceneSet(folder))
    if not 0 < (split := total - flags.test_scenes) < total:
        raise ValueError(f"{folder} has {total} scenes, and both training and --test-scenes need at least one of them")
    check_count("--demo-scenes", flags.demo_scenes)
    list(SceneSet(folder, (split, total)))  # a bad file is found now, and not after the training
    sensors = {"beams": flags.beams, "nearest_vehicles": flags.nearest_vehicles}
    scenes = {"scenes": str(folder.resolve()), "scene_range": (split, total), **sensors}
    job = replace(job, env_args=job.env_args | scenes, train_args=job.train_args | {"scene_range": (0, split)})
    demos = Demonstrations.load(flags.demos) if flags.demos else None
    if flags.agent == "gail" and demos is None:
        demos = from_dataset(recorded_drives(folder, scene_range=(0, min(split, flags.demo_scenes)), **sensors))
    drivers: dict[str, Actor] = {"constant velocity": Coasting()}
    for number, (label, run, options) in enumerate(trained(job, flags, demos)):
        print(f"In the last {flags.test_scenes} scenes, which training never saw, in {label}:")
        with run.open(1, **options) as (policy, envs):
            if demos is not None and not number:
                drivers["behaviour cloning"] = clone = GAIL(envs, demos, seed=flags.seed, device=flags.device)
                clone.clone(flags.clone_updates or ImitationFlags.clone_updates)
            for name, driver in (drivers | {flags.agent.upper(): policy}).items():
                print(
                    f"{name:>19}:", summary([evaluate(driver, envs, 1, seed=scene) for scene in range(total - split)])
                )
        if not number:
            print("Wrote", run.film("cars.gif", steps=300, every=2))


class Coasting:
    """Goes straight on, at the speed that it appeared with."""

    def act(self, obs: np.ndarray, action_mask: None = None) -> np.ndarray:
        return np.tile(np.array([0, COAST], np.float32), (len(obs), 1))


def summary(results: list[Evaluation]) -> str:
    infos = {key: np.concatenate([result.infos[key] for result in results]) for key in results[0].infos if key in KEYS}
    parts = [f"{len(infos['crash']):,} cars", *(f"{key} {rate:.1%}" for key, rate in ending_rates(infos).items())]
    if "displacement" in infos:
        parts.append(f"{infos['displacement'].mean():.1f} m from the log")
    return ", ".join(parts)


if __name__ == "__main__":
    with plain_errors():
        main(tyro.cli(Flags, description=__doc__))
