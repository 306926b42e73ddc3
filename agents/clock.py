"""A clock that stands still while the process is suspended, so that Ctrl-Z or a scheduler's pause spends no budget."""

import os
import threading
import time

TICK_SECONDS = 0.2
PAUSE_SECONDS = 1.0
"""If the ticking thread is this late, and the process has not been computing either, it was suspended."""


class _Clock:
    """A thread ticks this clock, and a gap between two ticks shows a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_ticking = False
        self._state = time.perf_counter(), time.process_time(), 0.0
        """The wall clock and the processor's clock at the last tick, and the seconds of all pauses before it."""

    def read(self) -> float:
        ticked_at, _, paused = self._state
        now = time.perf_counter()
        return now - paused if self._is_ticking and now - ticked_at < PAUSE_SECONDS else self._tick()

    def _tick(self) -> float:
        with self._lock:
            ticked_at, cpu_then, paused = self._state
            now, cpu = time.perf_counter(), time.process_time()
            if (idle := now - ticked_at - (cpu - cpu_then)) > PAUSE_SECONDS:
                paused += idle - TICK_SECONDS
            self._state = now, cpu, paused
            if not self._is_ticking:
                self._is_ticking = True
                threading.Thread(target=self._keep_ticking, name="parenv-clock", daemon=True).start()
        return now - paused

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self._tick()


_clock = _Clock()


def awake_seconds() -> float:
    """Return the time in seconds, from an arbitrary start, without the time for which the process was suspended."""
    return _clock.read()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_clock).update(_lock=threading.Lock(), _is_ticking=False))
