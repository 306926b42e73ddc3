"""The limit's processes, made to wait for each other after every step and to do nothing else.

It moves no actions, observations or infos. What it loses to the limit, any `step` that returns the whole batch loses
too: the batch is ready only when the slowest core is.
"""

import mmap
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

from parenv.batch.rows import CACHE_LINE
from parenv.tools.rates import FreeRunningEnvs
from parenv.workers.process.semaphore import FLAG, Semaphore, Spinner
from parenv.workers.process.transport import SPIN_SECONDS


class BareLockStep:
    """Each process has a semaphore and a flag for each direction, which are used as parenv's own are."""

    def __init__(self, factory: Callable[[], Any], num_envs: int, cores: int) -> None:
        self._memory = mmap.mmap(-1, CACHE_LINE * 2 * cores)
        self._spinner = Spinner(self._memory, SPIN_SECONDS)
        self._semaphores = [Semaphore(self._memory, CACHE_LINE * line) for line in range(2 * cores)]
        for semaphore in self._semaphores:
            semaphore.initialize()
        self._num_envs, self._cores = num_envs, cores
        fork = multiprocessing.get_context("fork")
        self._processes = [fork.Process(target=self._serve, args=(factory, core)) for core in range(cores)]
        for process in self._processes:
            process.start()

    def measure(self, seconds: float) -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            for core in range(self._cores):
                self._signal(core)
            for core in range(self._cores):
                self._wait(self._cores + core)
            steps += self._num_envs
        return steps / elapsed

    def close(self) -> None:
        for process in self._processes:
            process.kill()

    def _signal(self, line: int) -> None:
        self._memory[CACHE_LINE * line + FLAG] = 1
        self._semaphores[line].release()

    def _wait(self, line: int) -> None:
        self._spinner.wait(CACHE_LINE * line + FLAG)
        if self._semaphores[line].try_wait() and not self._semaphores[line].acquire(3600):
            raise TimeoutError("no signal came within an hour")
        self._memory[CACHE_LINE * line + FLAG] = 0

    def _serve(self, factory: Callable[[], Any], core: int) -> None:
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
        rounds = FreeRunningEnvs(factory, self._num_envs // self._cores).rounds
        while True:
            self._wait(core)
            next(rounds)
            self._signal(self._cores + core)
