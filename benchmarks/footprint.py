"""Memory over a long run, descriptors over many vector envs, and how costs grow with the number of envs."""

import argparse
import statistics
import time

import numpy as np
import psutil

import parenv
from benchmarks.harness import hardware


def megabytes(envs: parenv.VecEnv) -> float:
    """Of this process and the workers, with shared pages counted once."""
    return sum(psutil.Process(pid).memory_full_info().pss for pid in (None, *envs.worker_pids)) / 2**20


def long_run() -> None:
    with parenv.make_vec("FrozenLake-v1", 256) as envs:
        envs.reset(seed=0)
        actions, readings = np.random.default_rng(0).integers(4, size=(7813, 256)), []
        for _ in range(5):
            for batch in actions:
                envs.step(batch)
            readings.append(f"{megabytes(envs):.1f}")
    print("MiB after each 2M of 10M FrozenLake steps:", ", ".join(readings))


def cycles() -> None:
    readings = []
    for cycle in range(1, 201):
        with parenv.make_vec("CartPole-v1", 4) as envs:
            envs.reset()
            envs.step([0] * 4)
        if cycle in (1, 100, 200):
            me = psutil.Process()
            readings.append(f"{cycle}: {me.num_fds()}, {len(me.children())}, {me.memory_info().rss / 2**20:.1f}")
    print("Descriptors, children and MiB after open-and-close cycle", "; ".join(readings))


def growth() -> None:
    results: dict[int, list[tuple[float, float, float]]] = {64: [], 640: [], 4096: []}
    for _ in range(5):
        for count, rounds in results.items():
            start = time.perf_counter()
            with parenv.make_vec("CartPole-v1", count) as envs:
                envs.reset(seed=0)
                ready = time.perf_counter()
                actions = np.random.default_rng(0).integers(2, size=(60_000 // count + 40, count))
                for batch in actions:
                    envs.step(batch)
                rounds.append((ready - start, 1000 * (time.perf_counter() - ready) / len(actions), megabytes(envs)))
    for count, rounds in results.items():
        start_up, step, memory = map(statistics.median, zip(*rounds, strict=True))
        print(f"{count:>5} CartPoles: start-up {start_up:.2f} s, step {step:.2f} ms, {memory:.0f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, long_run, cycles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    print(hardware())
    for name in parser.parse_args().parts:
        parts[name]()
