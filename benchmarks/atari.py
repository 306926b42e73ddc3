"""Pong with the standard preprocessing: ALE's vector implementation alone, in parenv's workers, and its peers.

EnvPool takes part if it is installed.
"""

import argparse
import importlib.util
from functools import partial
from typing import Any

import gymnasium

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.limits import usable_cores
from parenv.tools.rates import VectorThroughput

ENV = "ale_py:ALE/Pong-v5"


def preprocessed() -> gymnasium.Env:
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(ENV, frameskip=1))
    return gymnasium.wrappers.FrameStackObservation(env, 4)


def contender(name: str, mode: str, num_envs: int) -> Contender:
    if name == "AtariVectorEnv":
        return VectorThroughput(gymnasium.make_vec(ENV, num_envs, autoreset_mode=mode))
    if name == "vector_entry_point":
        return VectorThroughput(parenv.make_vec(ENV, num_envs, vectorization_mode=name, autoreset_mode=mode))
    if name == "single envs":
        return VectorThroughput(parenv.make_vec(preprocessed, num_envs, autoreset_mode=mode))
    envpool: Any = importlib.import_module("envpool")
    envs = envpool.make("Pong-v5", env_type="gymnasium", num_envs=num_envs, repeat_action_probability=0.25)
    envs.reset()
    sample = gymnasium.vector.utils.batch_space(gymnasium.spaces.Discrete(6), num_envs).sample
    return Stepper(lambda: len(envs.step(sample())[1]), envs.close)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    args = parser.parse_args()
    print(hardware())
    num_envs = 4 * usable_cores()
    for mode in ("NextStep", "SameStep"):
        names = ["AtariVectorEnv", "vector_entry_point", "single envs"]
        names += ["EnvPool"] * (mode == "NextStep" and importlib.util.find_spec("envpool") is not None)
        rates = race({name: partial(contender, name, mode, num_envs) for name in names}, args.rounds, 0.2)
        report(f"{mode}, {num_envs} envs", rates, "AtariVectorEnv")
