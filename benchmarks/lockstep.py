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
from parenv.workers.process.semaphore import Semaphore
from parenv.workers.process.transport import SPIN_SECONDS


class BareLockStep:
    def __init__(self, factory: Callable[[], Any], num_envs: int, cores: int) -> None:
        memory = mmap.mmap(-1, CACHE_LINE * (cores + 1))
        self._done, *self._go = semaphores = [
            Semaphore(memory, CACHE_LINE * index, SPIN_SECONDS) for index in range(cores + 1)
        ]
        for semaphore in semaphores:
            semaphore.initialize()
        self._num_envs = num_envs
        fork = multiprocessing.get_context("fork")
        self._processes = [fork.Process(target=self._serve, args=(factory, num_envs // cores, go)) for go in self._go]
        for process in self._processes:
            process.start()

    def measure(self, seconds: float) -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            for go in self._go:
                go.release()
            for _ in self._go:
                if not self._done.acquire(60):
                    raise TimeoutError("a process did not finish its step within a minute")
            steps += self._num_envs
        return steps / elapsed

    def close(self) -> None:
        for process in self._processes:
            process.kill()

    def _serve(self, factory: Callable[[], Any], count: int, go: Semaphore) -> None:
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[self._go.index(go)]})
        rounds = FreeRunningEnvs(factory, count).rounds
        while go.acquire(3600):
            next(rounds)
            self._done.release()
