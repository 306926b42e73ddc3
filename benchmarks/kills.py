"""Kills a run at random times, or fills its disk, and resumes it each time. It must end as an unbroken run does."""

import argparse
import errno
import multiprocessing
import random
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from parenv import cli
from parenv.agents import load
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.files import PARTIAL

FLAGS = "flappy --agent c51 --num-envs 16 --replay-size 50000 --save-replay --learning-starts 200 --no-prioritized"
STEADY = "--no-anneal --epsilon-steps 5000 --greedy-envs 0 --display none --checkpoint-seconds 0.02"
"""Nothing depends on the budget, so that it can be set once the kills are over."""


def train(*flags: object) -> multiprocessing.process.BaseProcess:
    """Start training in a forked process, so that the kills land in training and not in the import of torch."""
    process = multiprocessing.get_context("fork").Process(target=cli.main, args=[["train", *map(str, flags)]])
    process.start()
    return process


def finish(*flags: object) -> int | None:
    process = train(*flags)
    process.join()
    return process.exitcode


def steps(run: Path) -> int:
    return Checkpoint.read(run / "latest.safetensors", "the run has failed").state["run"]["spent"]["steps"]


def wait_for_write(file: Path, process: multiprocessing.process.BaseProcess, mtime_ns: int) -> None:
    """Wait until `file` is newer than `mtime_ns`, or `process` has exited."""
    deadline = time.monotonic() + 120
    while process.is_alive() and file.stat().st_mtime_ns == mtime_ns:
        if time.monotonic() > deadline:
            process.kill()
            raise TimeoutError(f"the run did not write {file}")
        time.sleep(0.001)


def kill_often(run: Path, kills: int, rng: random.Random) -> int:
    """Resume and kill the run `kills` times, and return how many kills interrupted the writing of a file."""
    settings, latest = run / "settings.json", run / "latest.safetensors"
    in_a_save = 0
    for kill in range(kills):
        before = steps(run)
        mtime_ns = settings.stat().st_mtime_ns
        process = train("--resume", run, "--steps", 1e9)
        wait_for_write(settings, process, mtime_ns)
        # Every other kill waits for two checkpoints, so the run must have advanced. The rest may land in the first.
        must_advance = kill % 2 == 0
        for _ in range(2 if must_advance else 0):
            wait_for_write(latest, process, latest.stat().st_mtime_ns)
        time.sleep(rng.uniform(0, 0.3))
        assert process.is_alive(), "the run did not resume"
        process.kill()
        process.join()
        assert steps(run) >= before + must_advance, "the run made no progress"
        in_a_save += any(run.glob(f".*{PARTIAL}"))
    return in_a_save


def fill_disk(run: Path, rng: random.Random) -> None:
    """Resume the run on a disk with little room or none, and check that it fails cleanly."""
    ballast = run.parent / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while file.write(bytes(1 << 16)):
                pass
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        file.truncate(max(0, file.tell() - rng.choice([0, 1 << 13, 1 << 16, 1 << 20])))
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
    args = parser.parse_args()
    rng = random.Random(0)
    torch.set_num_threads(1)  # A fork is unsafe after OpenMP's threads have started.
    outcomes = []
    with TemporaryDirectory() as folder:
        run = Path(folder) / "killed"
        cli.main(["train", *FLAGS.split(), *STEADY.split(), "--steps", "300", "--out", str(run)])
        if args.small_disk:
            small = Path(shutil.copytree(run, args.small_disk / "run"))
            for _ in range(20):
                fill_disk(small, rng)
            outcomes.append(ends_as_unbroken(small, Path(folder) / "roomy"))
            print(f"20 full disks; ends as an unbroken run: {outcomes[-1]}")
        in_a_save = kill_often(run, args.kills, rng)
        summary = f"{args.kills} kills, {in_a_save} during a save, over {steps(run):,} steps"
        outcomes.append(ends_as_unbroken(run, Path(folder) / "whole"))
        print(f"{summary}; ends as an unbroken run: {outcomes[-1]}")
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
