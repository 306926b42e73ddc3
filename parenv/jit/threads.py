"""Runs the parts of one computation on several cores, for work that takes a millisecond or so and releases the GIL.

The caller takes the first part itself, and helper threads take the others. `concurrent.futures` would cost twice as
long for each part, and refuses work once the main thread has finished.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


def count_parts(work: float, overhead: float, max_threads: int) -> int:
    """Return the number of parts that finishes `work` soonest, if each adds `overhead` that no two can do at once."""
    return max(1, min(max_threads, int(math.sqrt(work / overhead))))


def split(start: int, stop: int, count: int) -> list[slice]:
    """Divide a range into `count` even slices."""
    return [slice(*ends) for ends in pairwise(start + (stop - start) * part // count for part in range(count + 1))]


def in_parallel(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Do as `map` does, with all the calls at once. They have all ended when it returns or raises."""
    first, *others = zip(*arguments, strict=False)
    if not others:
        return [function(*first)]
    calls = [_helpers.start(function, each, len(others)) for each in others]
    try:
        result = function(*first)
        return [result, *(call.result() for call in calls)]
    finally:
        for call in calls:  # After Ctrl-C, none may go on writing to the caller's arrays.
            call.join()


class _Call:
    """One call of a function, which a helper makes."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        self._error: BaseException | None = None
        self._is_done = False
        self._signal: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        try:
            self._result = self._function(*self._arguments)
        except BaseException as error:
            self._error = error
        self._is_done = True
        self._signal.put(None)

    def join(self) -> None:
        if not self._is_done:
            self._signal.get()

    def result(self) -> Any:
        self.join()
        if self._error is not None:
            raise self._error
        return self._result


class _Helpers:
    """The process's helper threads, which are started as they are needed."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._count = 0

    def start(self, function: Callable[..., Any], arguments: tuple[Any, ...], min_threads: int) -> _Call:
        while self._count < min_threads:
            threading.Thread(target=self._serve, name="parenv-helper", daemon=True).start()
            self._count += 1
        self._calls.put(call := _Call(function, arguments))
        return call

    def _serve(self) -> None:
        while True:
            self._calls.get().run()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):  # A fork has none of its parent's threads.
    os.register_at_fork(after_in_child=_helpers.forget)
