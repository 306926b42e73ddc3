"""What the panel, the logs and the checkpoints cost PPO on 2048. Run it in a terminal, or under `script`.

All of a run's wall time that is not inside an update is its cost, start and end included. The gathering of episodes'
figures is inside the updates, so that is timed apart, against a bare agent that takes turns with the run.
"""

import argparse
import itertools
import statistics
import time
from tempfile import TemporaryDirectory

import parenv
from benchmarks.harness import hardware
from parenv.agents import PPO, Progress, Run, RunConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2.0)
    minutes = parser.parse_args().minutes
    agent, twin = (PPO(parenv.make_vec("parenv/2048-v0", 512), seed=0) for _ in range(2))
    bare = twin.train(steps=10**12)
    marks = [(0.0, next(bare).seconds)]  # the first loads the game's compiled code, which any loop must
    away = 0.0

    def take_turn(progress: Progress) -> None:
        nonlocal away
        start = time.perf_counter()
        marks.append((progress.seconds, next(bare).seconds))
        away += time.perf_counter() - start

    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        trained = Run(agent, RunConfig(minutes=minutes, display="panel"), folder, on_update=take_turn).train()
        whole = time.perf_counter() - start - away
    pairs = itertools.pairwise(marks)
    inside = statistics.median((ours - ours_then) / (its - its_then) for (ours_then, its_then), (ours, its) in pairs)
    print(hardware())
    print(f"{trained.steps:,} steps in {whole:.1f} s, of which {whole - trained.seconds:.2f} s were between updates")
    print(f"An update takes {inside:.4f} times a bare one")
    print(f"In all, the run is {1 - trained.seconds / inside / whole:.1%} slower than a bare loop")


if __name__ == "__main__":
    main()
