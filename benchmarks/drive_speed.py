"""The driving simulator's agent steps a second on one core, against stock MetaDrive's, and as it grows.

The load and the driver are those of `metadrive_speed`. Crashes, respawns, resets and infos are all in the time.
"""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import metadrive_speed
from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.envs import drive
from parenv.limits import usable_cores


def simulator(map: Path, cars: int, worlds: int, workers: int = 1) -> Contender:
    if workers == 1:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    envs = drive.make(map, worlds, num_agents=cars, beams=100, num_workers=workers)
    latest: list[Any] = [envs.reset(seed=0)[0]]

    def step() -> int:
        acting = int(envs.active.sum())
        latest[0] = envs.step(metadrive_speed.drive(latest[0], 100))[0]
        return acting

    for _ in range(60):  # until the cars have met
        step()
    return Stepper(step, envs.close)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        short, reference, long = (
            drive.export_map("roundabout", Path(folder, f"{length}.npz"), exit_length=length)
            for length in (40, 70, 220)
        )
        contenders = {
            "stock": partial(metadrive_speed.one_core, fast=False),
            "32 worlds": partial(simulator, reference, 51, 32),
            "320 worlds": partial(simulator, reference, 51, 320),
            f"32 worlds, {usable_cores()} threads": partial(simulator, reference, 51, 32, usable_cores()),
            "20 cars": partial(simulator, short, 20, 80),
            "20 cars, on the long map": partial(simulator, long, 20, 80),
            "200 cars, on the long map": partial(simulator, long, 200, 8),
        }
        print(hardware())
        report("The roundabout", race(contenders, 9, 0.6), "stock", "32 worlds", "20 cars")


if __name__ == "__main__":
    main()
