"""Steps a second of every backend in both autoreset modes, against other libraries and the limit.

PufferLib 3.0 takes part if it is installed. It and Stable-Baselines3 have one mode each.
"""

import argparse
import contextlib
import importlib.util
import itertools
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report
from benchmarks.lockstep import BareLockStep
from benchmarks.workloads import WORKLOADS
from parenv.limits import usable_cores
from parenv.tools.rates import ACTIONS_DRAWN, ThroughputLimit, VectorThroughput

Factory = Callable[[], gymnasium.Env]
MODES = ["NextStep", "SameStep"]
WITH_MODES: dict[str, Callable[..., Any]] = {
    "subproc": parenv.SubprocVecEnv,
    "restart": partial(parenv.SubprocVecEnv, timeout=60, on_error="restart"),
    "views": partial(parenv.SubprocVecEnv, copy=False),
    "caller": partial(parenv.SubprocVecEnv, caller_steps=True),
    "serial": parenv.SerialVecEnv,
    "thread": parenv.ThreadVecEnv,
    "sync": gymnasium.vector.SyncVectorEnv,
    # Forking is its default on Linux, which the harness's own start method would hide.
    "async": partial(gymnasium.vector.AsyncVectorEnv, context="fork"),
}
OURS = ["subproc", "restart", "views", "caller", "serial", "thread"]
PEERS = ["sync", "async", "sb3-dummy", "sb3-subproc", "puffer-serial", "puffer-processes"]


def sb3(name: str, factory: Factory, num_envs: int) -> Stepper:
    from stable_baselines3.common import vec_env

    # Forking steps as fast as its default, and saves each of its workers from importing torch.
    env_fns = [factory] * num_envs
    envs = vec_env.DummyVecEnv(env_fns) if name == "sb3-dummy" else vec_env.SubprocVecEnv(env_fns, "fork")
    envs.reset()
    actions = itertools.cycle([np.array([envs.action_space.sample() for _ in env_fns]) for _ in range(ACTIONS_DRAWN)])
    return Stepper(lambda: len(envs.step(next(actions))[1]), envs.close)


def puffer(name: str, factory: Factory, num_envs: int) -> Stepper:
    """Make PufferLib's vector env, in lock-step. It resets on the next step, and does not copy its observations."""
    import multiprocessing

    from pufferlib import emulation, vector

    def make(buf: Any = None, seed: int = 0) -> Any:
        return emulation.GymnasiumPufferEnv(env_creator=factory, buf=buf)

    multiprocessing.set_start_method("fork", force=True)
    if name == "puffer-serial":
        envs = vector.make(make, backend=vector.Serial, num_envs=num_envs)
    else:
        # Its caller waits without yielding, so it does best with a core to itself.
        workers = max(count for count in range(1, max(2, usable_cores())) if num_envs % count == 0)
        options = {"num_workers": workers, "batch_size": num_envs, "overwork": True}
        envs = vector.make(make, backend=vector.Multiprocessing, num_envs=num_envs, **options)
    envs.reset()
    actions = itertools.cycle([envs.action_space.sample() for _ in range(ACTIONS_DRAWN)])

    def step() -> int:
        _, _, terminated, truncated, _ = envs.step(next(actions))
        return num_envs - np.count_nonzero(terminated | truncated)

    def close() -> None:
        for child in psutil.Process().children():
            child.kill()

    return Suspended(step, close)


class Suspended(Stepper):
    """This contender's child processes are stopped between its turns, since they would spin through the others'."""

    def measure(self, seconds: float) -> float:
        children = psutil.Process().children()
        for child in children:
            child.resume()
        rate = super().measure(seconds)
        for child in children:
            child.suspend()
        return rate


def contender(name: str, mode: str, factory: Factory, num_envs: int) -> Contender:
    if name == "limit":
        return ThroughputLimit(factory, num_envs, usable_cores())
    if name == "bare lock-step":
        return BareLockStep(factory, num_envs, usable_cores())
    if name in WITH_MODES:
        return VectorThroughput(WITH_MODES[name]([factory] * num_envs, autoreset_mode=mode))
    return (sb3 if name.startswith("sb3") else puffer)(name, factory, num_envs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = [name for name in PEERS if not name.startswith("puffer") or importlib.util.find_spec("pufferlib")]
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--ours", nargs="+", default=OURS, choices=OURS)
    parser.add_argument("--peers", nargs="+", default=installed, choices=installed)
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--hogs", type=int, default=0, help="run beside this many processes that never rest")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.1, help="each contender's turn in a round")
    args = parser.parse_args()
    print(hardware())
    with contextlib.ExitStack() as stack:
        for _ in range(args.hogs):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        for workload in args.workloads:
            factory, per_core = WORKLOADS[workload]
            num_envs = per_core * usable_cores()
            contenders = {
                f"{name} {mode}".strip(): partial(contender, name, mode, factory, num_envs)
                for name in ["limit", "bare lock-step", *args.ours, *args.peers]
                for mode in (args.modes if name in WITH_MODES else [""])
            }
            rates = race(contenders, args.rounds, args.seconds)
            peers = [name for name in rates if name.split()[0] in args.peers]
            baselines = ["limit", max(peers, key=lambda name: statistics.median(rates[name]))]
            baselines += [name for name in rates if name.split()[0] in ("sync", "subproc")]
            report(f"{workload}, {num_envs} envs", rates, *dict.fromkeys(baselines))


if __name__ == "__main__":
    main()
