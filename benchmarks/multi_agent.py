"""simple_spread's agent steps a second, against SuperSuit and the limit."""

import itertools
from functools import partial

import numpy as np
from mpe2 import simple_spread_v4

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.limits import usable_cores
from parenv.tools.rates import ACTIONS_DRAWN, ThroughputLimit, VectorThroughput

WORLDS_PER_CORE = 16


def parallel_env() -> object:
    return simple_spread_v4.parallel_env()


def ours(count: int) -> Contender:
    return VectorThroughput(parenv.make_vec(parallel_env, count))


def supersuit(count: int) -> Contender:
    import multiprocessing

    import supersuit

    multiprocessing.set_start_method("fork", force=True)  # its default on Linux, which the harness has changed
    envs = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(parallel_env()), count, usable_cores())
    envs.reset(seed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(5, size=(ACTIONS_DRAWN, envs.num_envs)))
    return Stepper(lambda: len(envs.step(next(actions))[1]), envs.close)


def main() -> None:
    count = WORLDS_PER_CORE * usable_cores()
    limit = partial(ThroughputLimit, parallel_env, count, usable_cores())
    rates = race(
        {"limit": limit, "SubprocVecEnv": partial(ours, count), "SuperSuit": partial(supersuit, count)}, 15, 0.6
    )
    print(hardware())
    report(f"simple_spread, {count} worlds", rates, "limit", "SuperSuit")


if __name__ == "__main__":
    main()
