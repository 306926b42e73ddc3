"""Implements `parenv bench ENV`, which finds the fastest backend and number of workers for an env on this machine."""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from parenv.errors import OnePerProcessError
from parenv.limits import usable_cores
from parenv.make import make_vec
from parenv.options import check_count
from parenv.tools.rates import ThroughputLimit, VectorThroughput
from parenv.tools.target import SHORT_NAMES, resolve

ROUNDS = 5
ENVS_PER_CORE = 8


class Result(NamedTuple):
    """`Result` is the measured speed of one backend and number of workers, or the error that stopped it."""

    backend: str
    workers: int
    rate: float = 0.0
    share: float = 0.0
    """The rate as a fraction of the limit. They are measured in turn, so a change in machine speed affects both."""
    error: str = ""


def bench(name: str, num_envs: int | None, seconds: float, max_agents: int | None) -> Iterator[str]:
    """Measure each backend, and yield each line of the report as soon as it is known."""
    name = SHORT_NAMES.get(name, name)
    env = resolve(name)
    cores = usable_cores()
    num_envs = ENVS_PER_CORE * cores if num_envs is None else num_envs
    check_count("--num-envs", num_envs)
    if not seconds > 0:
        raise ValueError(f"--seconds must be more than 0, not {seconds}")
    options: dict[str, Any] = {} if max_agents is None else {"max_agents": max_agents}
    make = partial(make_vec, env, num_envs, **options)
    make_vec(env, 1, "subproc", **options).close()  # A broken env is then reported only once.
    yield f"{name}: {num_envs} envs on {cores} cores, with random actions\n"
    yield f"{'backend':<8} {'workers':>7} {'steps/s':>12} {'of the limit':>13}"
    results = []
    try:
        limit = ThroughputLimit(partial(gymnasium.make, env) if isinstance(env, str) else env, num_envs, cores)
    except OnePerProcessError:
        raise ValueError(f"each {name} needs a process of its own; pass --num-envs {cores} or fewer") from None
    with contextlib.closing(limit):
        for backend, workers in _candidates(num_envs, cores):
            results.append(result := _measure(backend, workers, make, limit, seconds))
            columns = f"cannot run: {result.error}" if result.error else f"{result.rate:>12,.0f} {result.share:>13.0%}"
            yield f"{backend:<8} {workers:>7} {columns}"
    best = max(results, key=lambda result: result.share)
    if best.error:
        raise ValueError(f"no backend could run {name}; `parenv check {name}` may say why")
    yield "\nThe limit is one free-running process for each core, stepping single envs with no batch. The fastest:\n"
    module, _, attribute = name.partition(":")
    if not isinstance(env, str):
        yield f"from {module.removesuffix('.py')} import {attribute}"
    settings = "".join(f", {key}={value}" for key, value in {"num_workers": best.workers, **options}.items())
    argument = f'"{name}"' if isinstance(env, str) else attribute
    yield f'envs = parenv.make_vec({argument}, {num_envs}, backend="{best.backend}"{settings})'


def _candidates(num_envs: int, cores: int) -> list[tuple[str, int]]:
    """List the backends and worker counts to try. More workers than cores help envs that wait. "shm" is "subproc"."""
    counts = sorted({min(max(count, 1), num_envs) for count in (cores // 2, cores, 2 * cores, 4 * cores)})
    threads = [("thread", count) for count in counts if count > 1]
    return [("serial", 1), *threads, *(("subproc", count) for count in counts)]


def _measure(backend: str, workers: int, make: Callable[..., Any], limit: ThroughputLimit, seconds: float) -> Result:
    try:
        with make(backend, num_workers=workers) as envs:
            timer = VectorThroughput(envs)
            timer.measure(seconds / ROUNDS)
            rounds = [(timer.measure(seconds / ROUNDS), limit.measure(seconds / ROUNDS)) for _ in range(ROUNDS)]
    except Exception as error:
        return Result(backend, workers, error=f"{type(error).__name__}: {error}".splitlines()[0])
    share = statistics.median(rate / best for rate, best in rounds)
    return Result(backend, workers, statistics.median(rate for rate, _ in rounds), share)
