"""What each agent learns on each bundled env with its preset, played greedily on unseen seeds.

With no names it runs the whole table, which takes about three hours. GAIL's teacher is the PPO run of the same seed,
which is trained first unless --out already holds it. The cells named after maps are also scored in stock MetaDrive.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import parenv
from benchmarks.harness import hardware
from parenv.agents import UNSEEN_SEED, Job, Policy, RunConfig, evaluate, load, record
from parenv.agents.cli.training import SEED_SPACING, start
from parenv.envs import drive

CARS = 500
SHORT_MINUTES = 5
"""A run of up to this length is repeated with three seeds."""


class Cell(NamedTuple):
    job: Job
    minutes: float
    teacher: str = ""
    demonstrations: tuple[int, dict[str, Any]] = 0, {}
    """The number of the teacher's episodes, and the env's arguments for recording them."""


def on_2048(agent: str, net: str, **changes: Any) -> Job:
    return Job(env="2048", agent=agent, changes={"net": net} | changes)


def on_map(map: str, agent: str = "ppo") -> Job:
    return Job(env="drive", agent=agent, env_args={"map": map})


CELLS = {
    "2048-ppo": Cell(on_2048("ppo", "afterstates"), 10),
    "2048-ppo-large": Cell(on_2048("ppo", "afterstates", tuple_cells=6), 10),
    "2048-ppo-mlp": Cell(on_2048("ppo", "mlp"), 10),
    "2048-ppo-transformer": Cell(on_2048("ppo", "transformer"), 10),
    "2048-c51": Cell(on_2048("c51", "afterstates"), 1),
    "2048-gail": Cell(on_2048("gail", "mlp"), 10, "2048-ppo-mlp", (1000, {})),
    "flappy-ppo": Cell(Job(env="flappy"), 1.5),
    "flappy-ppo-pixels": Cell(Job(env="flappy", env_args={"obs_type": "pixels"}), 10),
    "flappy-c51": Cell(Job(env="flappy", agent="c51"), 2),
    "flappy-gail": Cell(Job(env="flappy", agent="gail"), 2.5, "flappy-ppo", (200, {"max_pipes": 100})),
    "roundabout": Cell(on_map("roundabout"), 10),
    "roundabout-c51": Cell(on_map("roundabout", "c51"), 6),
    "roundabout-gail": Cell(on_map("roundabout", "gail"), 6, "roundabout", (8, {})),
    "intersection": Cell(on_map("intersection"), 20),
    "bottleneck": Cell(on_map("bottleneck"), 6),
    "tollgate": Cell(on_map("tollgate"), 10),
    "parking_lot": Cell(on_map("parking_lot"), 10),
    "procedural": Cell(on_map("procedural"), 6),
}


def score_2048(policy: Policy, job: Job) -> str:
    with parenv.make_vec(job.target, 500, **job.env_args) as envs:
        result = evaluate(policy, envs, 1000)
    return f"{result.mean:,.0f} ± {result.interval:,.0f} points"


def score_flappy(policy: Policy, job: Job) -> str:
    with parenv.make_vec(job.target, 100, **job.env_args) as envs:
        return f"{evaluate(policy, envs, 100).infos['score'].mean():,.1f} pipes"


def score_driving(policy: Policy, job: Job, worlds: int = 32, **options: Any) -> str:
    """Play whole episodes until at least `CARS` cars have finished, and say how they ended."""
    rounds: list[dict[str, np.ndarray]] = []
    with parenv.make_vec(job.target, worlds, **job.env_args | options) as envs:
        while sum(len(infos["crash"]) for infos in rounds) < CARS:
            rounds.append(evaluate(policy, envs, worlds, seed=UNSEEN_SEED + len(rounds) * worlds).infos)
    keys = ("arrive_dest", "crash", *drive.CRASHES, "out_of_road", "max_step")
    infos = {key: np.concatenate([each[key] for each in rounds]) for key in keys if key in rounds[0]}
    rates = ", ".join(f"{ending} {rate:.1%}" for ending, rate in drive.ending_rates(infos).items())
    return f"{rates} of {len(infos['crash']):,} cars in {len(rounds) * worlds} episodes"


SCORES: dict[str, Callable[[Policy, Job], str]] = {"2048": score_2048, "flappy": score_flappy, "drive": score_driving}


def trained(name: str, seed: int, minutes: float | None, out: Path) -> Policy:
    """Return a cell's policy, which is trained unless `out` holds its run."""
    cell, path = CELLS[name], out / f"{name}-{seed}"
    if not path.exists():
        job, demos = replace(cell.job, seed=seed, greedy_envs=0), None
        if cell.teacher:
            teacher, (episodes, options) = trained(cell.teacher, seed, minutes, out), cell.demonstrations
            with parenv.make_vec(job.target, episodes, **job.env_args | options) as envs:
                demos = record(teacher, envs, episodes)
        unfinished = path.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        run = start(job, RunConfig(minutes=minutes or cell.minutes, display="none"), unfinished, demos)
        if run.status != "finished":
            raise SystemExit(f"{path.name} was {run.status}; run this again to go on from that cell")
        unfinished.rename(path)
        progress = run.progress
        print(f"{path.name}: trained for {progress.seconds / 60:.1f} minutes, {progress.steps:,} steps", flush=True)
    return load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CELLS))
    parser.add_argument("--minutes", type=float, help="in place of each cell's own budget")
    parser.add_argument("--seeds", type=int, help="by default 3 for a cell of up to five minutes, and else 1")
    parser.add_argument("--out", type=Path, default=Path("runs/bundled-envs"), help="the runs are kept here")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CELLS]:
        parser.error(f"there is no cell {unknown[0]}; choose among {', '.join(CELLS)}")
    print(f"{hardware()}, {torch.get_num_threads()} threads")
    for name in args.names or CELLS:
        job = CELLS[name].job.with_preset()
        for number in range(args.seeds or (3 if CELLS[name].minutes <= SHORT_MINUTES else 1)):
            policy = trained(name, seed := number * SEED_SPACING, args.minutes, args.out)
            print(f"{name}-{seed}: {SCORES[job.env](policy, job)}", flush=True)
            if name == job.env_args.get("map"):
                stock = score_driving(policy, job.in_simulator("metadrive"), 1, fast=False)
                print(f"{name}-{seed}, in stock MetaDrive: {stock}", flush=True)


if __name__ == "__main__":
    main()
