"""Keeps each worker on a core of its own, without pinning it.

With a worker for every core, the parent is one task too many, and to the scheduler two workers on one core with the
parent on another look as well balanced as any other arrangement. That one halves the speed, and can last for seconds.
"""

import ctypes
import os
from collections.abc import Callable


def home_core(index: int, num_workers: int) -> int | None:
    """The core that a worker should keep to, where there is exactly one for each."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []
    return cores[index] if len(cores) == num_workers > 1 else None


def homing(home: int) -> Callable[[], None]:
    """A function that moves this thread back to `home`. It stays free to go, and its children inherit nothing."""
    current_core = ctypes.PyDLL(None).sched_getcpu

    def go_home() -> None:
        if current_core() != home and home in (allowed := os.sched_getaffinity(0)):
            os.sched_setaffinity(0, {home})
            os.sched_setaffinity(0, allowed)

    return go_home
