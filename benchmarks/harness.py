"""Runs contenders in fresh processes, in turn, so that a noisy machine treats them all alike."""

import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol


class Contender(Protocol):
    def measure(self, seconds: float) -> float:
        """Run for about this long, and return the rate."""

    @property
    def close(self) -> Callable[[], None]: ...


def race(contenders: Mapping[str, Callable[[], Contender]], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each contender's rate in each round. All are built first, and each is idle while another runs."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    try:
        for name, make in contenders.items():
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(make, theirs))
            process.start()
            processes.append(process)
            theirs.close()
            pipes[name].send(seconds)  # a warm-up, which also waits for it to be built
            pipes[name].recv()
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, pipe in pipes.items():
                pipe.send(seconds)
                rates[name].append(pipe.recv())
        return rates
    finally:
        for pipe in pipes.values():
            pipe.close()
        for process in processes:
            process.join()


def ratio(rates: list[float], baseline: list[float]) -> float:
    """The median over the rounds of one contender's rate against another's in the same round."""
    return statistics.median(rate / base for rate, base in zip(rates, baseline, strict=True))


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{model}, {os.cpu_count()} cores, Python {platform.python_version()}"


def _serve(make: Callable[[], Contender], pipe: Connection) -> None:
    contender = make()
    try:
        while True:
            pipe.send(contender.measure(pipe.recv()))
    except EOFError:
        contender.close()


class Stepper:
    """A contender made of a function that takes one step, and returns how many agents acted in it."""

    def __init__(self, step: Callable[[], int], close: Callable[[], None]) -> None:
        self.step, self.close = step, close

    def measure(self, seconds: float) -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            steps += self.step()
        return steps / elapsed


def updating(agent: Any, envs: Any, budget: int = 10**9) -> Stepper:
    """A contender that trains an agent, from the first update that has a loss."""
    updates = agent.train(steps=budget)
    taken = next(progress.steps for progress in updates if progress.losses)

    def update() -> int:
        nonlocal taken
        earlier, taken = taken, next(updates).steps
        return taken - earlier

    return Stepper(update, envs.close)


def report(title: str, rates: Mapping[str, list[float]], *baselines: str) -> None:
    """Print each contender's median rate, and its ratio to each baseline."""
    print(f"\n{title}\n  {'':<28} {'steps/s':>12}", *(f"{'/ ' + name:>18}" for name in baselines))
    for name, own in rates.items():
        print(
            f"  {name:<28} {statistics.median(own):>12,.0f}",
            *(f"{ratio(own, rates[base]):>18.2f}" for base in baselines),
        )
