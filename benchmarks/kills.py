"""Kills a run at random moments and resumes it each time; and fills its disk. It must end as an unbroken run does."""

import argparse
import errno
import multiprocessing
import random
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from parenv import cli
from parenv.agents import load
from parenv.agents.runs.checkpoint import Checkpoint

FLAGS = "flappy --agent c51 --num-envs 16 --replay-size 50000 --save-replay --learning-starts 200 --no-prioritized"
STEADY = "--no-anneal --epsilon-steps 5000 --greedy-envs 0 --display none --checkpoint-seconds 0.02"
"""Nothing depends on the budget, so that it can be set once the kills are over."""


def train(*flags: object) -> multiprocessing.process.BaseProcess:
    """Forked, so that the kills land in training and not in the import of torch."""
    process = multiprocessing.get_context("fork").Process(target=cli.main, args=[["train", *map(str, flags)]])
    process.start()
    return process


def finish(*flags: object) -> int | None:
    process = train(*flags)
    process.join()
    return process.exitcode


def steps(run: Path) -> int:
    return Checkpoint.read(run / "latest.safetensors", "the run has failed").state["run"]["spent"]["steps"]


def kill_often(run: Path, kills: int, chance: random.Random) -> int:
    """Returns how many kills cut a file's writing short."""
    in_a_save = 0
    for _ in range(kills):
        stamp = (run / "settings.json").stat().st_mtime_ns
        process = train("--resume", run, "--steps", 1e9)
        while process.is_alive() and (run / "settings.json").stat().st_mtime_ns == stamp:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.3))
        assert process.is_alive(), "the run did not resume"
        process.kill()
        process.join()
        in_a_save += any(run.glob(".*.partial"))
    return in_a_save


def fill_disk(run: Path, chance: random.Random) -> None:
    """Leave it a little room, or none."""
    ballast = run.parent / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while file.write(bytes(1 << 16)):
                pass
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        file.truncate(max(0, file.tell() - chance.choice([0, 1 << 13, 1 << 16, 1 << 20])))
    assert finish("--resume", run, "--steps", 1e9) == 1
    ballast.unlink()


def ends_as_unbroken(run: Path, whole: Path) -> bool:
    total = steps(run) + 1000
    assert finish("--resume", run, "--steps", total, "--checkpoint-seconds", 60) == 0
    assert finish(*FLAGS.split(), *STEADY.split(), "--steps", total, "--checkpoint-seconds", 60, "--out", whole) == 0
    return all(map(torch.equal, *(load(each).state_dict().values() for each in (run, whole))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=Path, help="an empty folder on a file system that may be filled")
    args, chance = parser.parse_args(), random.Random(0)
    torch.set_num_threads(1)  # a fork is unsafe after OpenMP's threads have started
    with TemporaryDirectory() as folder:
        run = Path(folder) / "killed"
        cli.main(["train", *FLAGS.split(), *STEADY.split(), "--steps", "300", "--out", str(run)])
        if args.small_disk:
            small = Path(shutil.copytree(run, args.small_disk / "run"))
            for _ in range(20):
                fill_disk(small, chance)
            print(f"20 full disks; ends as an unbroken run: {ends_as_unbroken(small, Path(folder) / 'roomy')}")
        in_a_save = kill_often(run, args.kills, chance)
        outcome = f"{steps(run):,} steps; ends as an unbroken run: {ends_as_unbroken(run, Path(folder) / 'whole')}"
        print(f"{args.kills} kills, {in_a_save} during a save, over {outcome}")


if __name__ == "__main__":
    main()
