"""Data sets at real size: the time to start, and the memory and speed of training on many scenes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path

import psutil

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report, updating
from parenv.envs.scenes import SceneSet

START = "import parenv; parenv.make_vec('parenv/Drive-v0', 32, scenes={!r}, scene_range=(0, {})).reset(seed=0)"


def seconds_to_start(folder: Path, count: int) -> float:
    """The time for a new process to import parenv, make the simulator and reset it."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", START.format(str(folder), count)], check=True)
    return time.perf_counter() - start


def trainer(folder: Path) -> Contender:
    from parenv.agents import PPO

    envs, peak = parenv.make_vec("parenv/Drive-v0", 64, scenes=folder), 0
    training = updating(PPO(envs, seed=0, device="cpu"), envs)

    def update() -> int:
        nonlocal peak
        peak = max(peak, psutil.Process().memory_info().rss)
        return training.step()

    return Stepper(update, lambda: print(f"With {folder.name} scenes, memory was at most {peak / 1e9:.2f} GB"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a data set, whose scenes are linked to as often as needed")
    parser.add_argument("--start", type=int, default=400, help="the number of scenes to start on")
    parser.add_argument("--sizes", type=int, nargs=2, default=[1000, 10_000])
    parser.add_argument("--seconds", type=float, default=30, help="each turn, which should span some of a pool's loads")
    args = parser.parse_args()
    print(hardware())
    seconds_to_start(args.folder, 1)  # This compiles the kernels.
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PARENV_CACHE"] = temporary
        for name in ("first", "second"):
            print(f"The {name} start on {args.start} scenes took {seconds_to_start(args.folder, args.start):.1f} s")
        folders = [Path(temporary, str(size)) for size in args.sizes]
        for folder, size in zip(folders, args.sizes, strict=True):
            folder.mkdir()
            for number, path in zip(range(size), cycle(SceneSet(args.folder).paths)):
                (folder / f"{number}.pkl").symlink_to(path)
        rates = race({f"{folder.name} scenes": partial(trainer, folder) for folder in folders}, 2, args.seconds)
    report("PPO in the simulator", rates, f"{args.sizes[0]} scenes")


if __name__ == "__main__":
    main()
