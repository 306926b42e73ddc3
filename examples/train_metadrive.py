"""Train one policy for every car on a MetaDrive map, count how their journeys end, and film them from above."""

from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Literal

import numpy as np
import tyro

import parenv
from parenv.agents import C51, PPO, Policy, PPOConfig, evaluate, load
from parenv.agents.evaluation import UNSEEN_SEED
from parenv.agents.film import save_gif
from parenv.agents.script import RunFlags, train_and_save
from parenv.cli import plain_errors
from parenv.envs.driving.endings import ending_rates
from parenv.envs.metadrive import parallel_env
from parenv.limits import usable_cores
from parenv.options import check_count

INFO_KEYS = ("arrive_dest", "crash_vehicle", "crash_building", "out_of_road", "max_step")


@dataclass(frozen=True, kw_only=True)
class Flags(RunFlags):
    agent: Literal["ppo", "c51"] = "ppo"
    """C51 picks among five levels each of steering and throttle."""
    map: str = "roundabout"
    """roundabout, intersection, tollgate, bottleneck, parking_lot, procedural, or a procedural map's blocks."""
    num_agents: int | None = None
    """Cars in each world. By default, as many as MetaDrive puts on the map."""
    num_worlds: int | None = None
    """Each has a process. By default, one for each core."""
    beams: Literal[52, 100] | None = None
    """By default, the map's own sensors."""
    sensor_every: int = 1
    """Cast the beams only on every Nth step."""
    reward_sharing: float = 0.25
    """The share of a car's reward, from 0 to 1, that is the mean of its neighbours' within 10 m."""
    penalty: float = 40.0
    """In training, for a crash or for leaving the road. With MetaDrive's 10, a long run learns to race and crash."""
    first_ready: bool = True
    """PPO does not wait for a world that is spawning a car or resetting. A run then does not repeat from its seed."""
    eval_cars: int = 200
    """Judge whole episodes, until at least this many cars have finished."""
    eval_stock: bool = False
    """Judge in stock MetaDrive, which is slow."""


def main(flags: Flags) -> None:
    check_count("--eval-cars", flags.eval_cars)
    worlds = usable_cores() if flags.num_worlds is None else flags.num_worlds
    options = {"beams": flags.beams, "sensor_every": flags.sensor_every, "discrete_action": flags.agent == "c51"}
    make = partial(parallel_env, int(flags.map) if flags.map.isdigit() else flags.map, flags.num_agents, **options)
    penalties = {"crash_vehicle_penalty": flags.penalty, "out_of_road_penalty": flags.penalty}
    with parenv.make_vec(make, worlds, reward_sharing=flags.reward_sharing, **penalties) as envs:
        agent: C51 | PPO
        if flags.agent == "c51":
            agent = C51(envs, seed=flags.seed, device=flags.device)
        else:
            agent = PPO(
                envs, PPOConfig.tuned(envs, first_ready=flags.first_ready), seed=flags.seed, device=flags.device
            )
        out = train_and_save(agent, flags, "metadrive")
    policy = load(out, device=flags.device)

    with parenv.make_vec(make, worlds, fast=not flags.eval_stock) as envs:
        cars, rates = judge(policy, envs, flags.eval_cars)
    simulator = "stock MetaDrive" if flags.eval_stock else "the fast path"
    print(f"{cars:,} cars on unseen seeds, in {simulator}:", ", ".join(f"{k} {v:.1%}" for k, v in rates.items()))

    with parenv.make_vec(make, 1, render_mode="rgb_array") as envs:
        print("Wrote", save_gif(policy, envs, out / "cars.gif", steps=300, every=2))


def judge(policy: Policy, envs: parenv.VecEnv, least: int) -> tuple[int, dict[str, float]]:
    """How many cars drove, and the share of them that ended in each way."""
    results = []
    for seed in count(UNSEEN_SEED, envs.num_worlds):
        results.append(evaluate(policy, envs, envs.num_worlds, seed=seed))
        if (cars := sum(len(result.returns) for result in results)) >= least:
            break
    return cars, ending_rates({key: np.concatenate([result.infos[key] for result in results]) for key in INFO_KEYS})


if __name__ == "__main__":
    with plain_errors():
        main(tyro.cli(Flags, description=__doc__))
