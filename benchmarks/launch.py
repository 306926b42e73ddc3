"""The host's time to launch one step of a game on a GPU, outside a graph. It uses the mock driver, so needs no GPU."""

import statistics
import timeit
from collections.abc import Callable

import torch

import parenv
from benchmarks.harness import hardware
from benchmarks.mock_driver import MockDriver

GAMES = {
    "2048": ("parenv/2048-v0", {}),
    "Flappy Bird from pixels": ("parenv/FlappyBird-v0", {"obs_type": "pixels"}),
    "driving": ("parenv/Drive-v0", {}),
}


def microseconds(work: Callable[[], object]) -> float:
    """Return the median time of a call over nine rounds."""
    return statistics.median(timeit.repeat(work, number=200, repeat=9)) / 200 * 1e6


def main() -> None:
    MockDriver().install()
    torch.set_num_threads(1)
    print(hardware())
    for name, (env_id, options) in GAMES.items():
        with parenv.make_vec(env_id, 4, device="cuda", **options) as envs:
            print(f"{name}: {microseconds(envs._run_phases):,.1f} microseconds to launch a step's kernels")


if __name__ == "__main__":
    main()
