"""2048's steps a second, with observations and masks, against EnvPool's. Run `pip install envpool` first."""

import itertools
import os
from functools import partial

import numpy as np

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.limits import usable_cores
from parenv.tools.rates import ACTIONS_DRAWN


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def stepper(envs: object, count: int) -> Stepper:
    """Both games count a step that resets, and both get the same kind of random moves, legal or not."""
    envs.reset()
    actions = itertools.cycle(np.random.default_rng(0).integers(4, size=(ACTIONS_DRAWN, count)))
    return Stepper(lambda: len(envs.step(next(actions))[1]), envs.close)


def ours(count: int, workers: int) -> Contender:
    if workers == 1:
        keep_to_one_core()
    return stepper(parenv.make_vec("parenv/2048-v0", count, num_workers=workers), count)


def envpool(count: int) -> Contender:
    keep_to_one_core()
    import envpool

    return stepper(envpool.make_gymnasium("Play2048-v1", num_envs=count, num_threads=1), count)


def main() -> None:
    contenders = {f"EnvPool, {count}": partial(envpool, count) for count in (256, 4096)}
    contenders |= {f"parenv, {count}": partial(ours, count, 1) for count in (256, 4096, 65536, 262144)}
    contenders[f"parenv, 262144, {usable_cores()} threads"] = partial(ours, 262144, usable_cores())
    print(hardware())
    report("2048 on one core, by boards", race(contenders, 9, 0.3), "EnvPool, 256", "EnvPool, 4096")


if __name__ == "__main__":
    main()
