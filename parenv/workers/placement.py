"""Keeps each worker on a core of its own, without pinning it.

With a worker for every core, the parent is one task too many, and to the scheduler two workers on one core with the
parent on another look as well balanced as any other arrangement. That one halves the speed, and can last for seconds.
"""

import ctypes
import os
from collections.abc import Callable

from parenv.system import SYSTEM


def home_cores(num_workers: int) -> list[int]:
    """Each worker's core, where there is exactly one for each, and otherwise nothing."""
    cores = SYSTEM.assignable_cores()
    return cores if len(cores) == num_workers > 1 else []


def neighbour_finder(homes: list[int]) -> Callable[[], int | None]:
    """A function that gives the worker whose home the caller is running on."""
    if not homes:
        return lambda: None
    current_core, residents = ctypes.PyDLL(None).sched_getcpu, {core: index for index, core in enumerate(homes)}
    return lambda: residents.get(current_core())


def homing(home: int) -> Callable[[], None]:
    """A function that moves this thread back to `home`. It stays free to go, and its children inherit nothing."""
    current_core = ctypes.PyDLL(None).sched_getcpu

    def go_home() -> None:
        if current_core() != home and home in (allowed := os.sched_getaffinity(0)):
            os.sched_setaffinity(0, {home})
            os.sched_setaffinity(0, allowed)

    return go_home
