"""MetaDrive's agent steps a second at the reference load: the fast path against stock, its options, and two workers.

The cars follow the road and ignore each other, so crashes, respawns and resets are all in the time.
"""

import argparse
import os
from functools import partial
from typing import Any

import numpy as np

import parenv
from benchmarks.drivers import follow_road
from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.envs.metadrive import parallel_env
from parenv.envs.traffic.options import BEAM_PRESETS

REFERENCE_LOAD: dict[str, Any] = {"num_agents": 51, "beams": 100, "map_config": {"exit_length": 70}}


def drive(obs: np.ndarray, beams: int) -> np.ndarray:
    _, side, line = BEAM_PRESETS[beams]
    return follow_road(obs, side, side + 6 + line, pace=0.25)


def one_core(**changes: Any) -> Contender:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    options = REFERENCE_LOAD | changes
    env = parallel_env(**options)
    latest = [env.reset(seed=0)[0]]

    def step() -> int:
        observations = latest[0] if env.agents else env.reset()[0]
        controls = drive(np.array([observations[agent] for agent in env.agents]), options["beams"])
        latest[0] = env.step(dict(zip(env.agents, controls, strict=True)))[0]
        return len(controls)

    step()
    return Stepper(step, env.close)


def workers(count: int, first_ready: bool, backend: str = "subproc", fast: bool = True) -> Contender:
    envs = parenv.make_vec(parallel_env, count, backend, fast=fast, **REFERENCE_LOAD)
    latest = [envs.reset(seed=0)[0], None]

    def step() -> int:
        envs.send(drive(latest[0], 100), latest[1])
        observations, *_, info = envs.recv() if first_ready else envs.step_wait()
        latest[:] = observations, info.get("rows")
        return int(info["active"].sum())

    step()
    return Stepper(step, envs.close)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["core", "workers"])
    only = parser.parse_args().only
    print(hardware())
    if only != "workers":
        options = {
            "stock": {"fast": False},
            "stock, 52 beams": {"fast": False, "beams": 52},
            "stock, sensors every 3": {"fast": False, "sensor_every": 3},
            "fast": {},
            "fast, 52 beams": {"beams": 52},
            "fast, sensors every 3": {"sensor_every": 3},
        }
        rates = race({name: partial(one_core, **changes) for name, changes in options.items()}, 15, 1.0)
        report("One core", rates, "stock", "fast")
    if only != "core":
        shapes = {"one worker": (1, False), "two workers": (2, False), "two workers, first-ready": (2, True)}
        rates = race({name: partial(workers, *shape) for name, shape in shapes.items()}, 15, 1.0)
        report("A world for each worker", rates, "one worker")


if __name__ == "__main__":
    main()
