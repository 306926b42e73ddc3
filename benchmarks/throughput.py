"""Steps a second of every backend, against Gymnasium, Stable-Baselines3 and the limit."""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report
from benchmarks.lockstep import BareLockStep
from benchmarks.workloads import WORKLOADS
from parenv.limits import usable_cores
from parenv.tools.rates import ACTIONS_DRAWN, ThroughputLimit, VectorThroughput

OURS = ["SubprocVecEnv", "ShmVecEnv", "Subproc, restart", "SerialVecEnv", "ThreadVecEnv"]
PEERS = ["SyncVectorEnv", "AsyncVectorEnv", "SB3 DummyVecEnv", "SB3 SubprocVecEnv"]


def sb3(name: str, env_fns: list[Callable[[], gymnasium.Env]]) -> Stepper:
    from stable_baselines3.common import vec_env

    # Forking steps as fast as its default, and saves each of its workers from importing torch.
    envs = vec_env.DummyVecEnv(env_fns) if "Dummy" in name else vec_env.SubprocVecEnv(env_fns, "fork")
    envs.reset()
    actions = itertools.cycle([np.array([envs.action_space.sample() for _ in env_fns]) for _ in range(ACTIONS_DRAWN)])
    return Stepper(lambda: len(envs.step(next(actions))[1]), envs.close)


def contender(name: str, factory: Callable[[], Any], num_envs: int) -> Contender:
    if name == "limit":
        return ThroughputLimit(factory, num_envs, usable_cores())
    if name == "bare lock-step":
        return BareLockStep(factory, num_envs, usable_cores())
    if name == "Subproc, restart":
        return VectorThroughput(parenv.SubprocVecEnv([factory] * num_envs, timeout=60, on_error="restart"))
    if name.startswith("SB3"):
        return sb3(name, [factory] * num_envs)
    if name == "AsyncVectorEnv":  # forking is its default on Linux, which the harness's own start method would hide
        return VectorThroughput(gymnasium.vector.AsyncVectorEnv([factory] * num_envs, context="fork"))
    return VectorThroughput(getattr(parenv if name in OURS else gymnasium.vector, name)([factory] * num_envs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--ours", nargs="+", default=OURS, choices=OURS)
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.15, help="each contender's turn in a round")
    args = parser.parse_args()
    print(hardware())
    for workload in args.workloads:
        factory, per_core = WORKLOADS[workload]
        num_envs = per_core * usable_cores()
        names = ["limit", "bare lock-step", *args.ours, *args.peers]
        rates = race({name: partial(contender, name, factory, num_envs) for name in names}, args.rounds, args.seconds)
        best = max(args.peers, key=lambda name: statistics.median(rates[name]))
        report(f"{workload}, {num_envs} envs", rates, "limit", "bare lock-step", best)


if __name__ == "__main__":
    main()
