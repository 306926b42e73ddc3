"""Decides when a worker is replaced, and which state its replacement starts from.

A worker is *restarted* after a failure, under `on_error="restart"`. It is *recycled* after `recycle_after` episodes.
"""

import math
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.error import ClosedEnvironmentError

from parenv.batch.rows import Rows
from parenv.batch.spares import DoubleBuffer
from parenv.errors import WorkerError
from parenv.options import Options
from parenv.workers.handle import WorkerHandle

MAX_FAILURES = 5
STABLE_STEPS = 20
"""A worker that fails `MAX_FAILURES` times in a row, each within this many steps of its start, is not restarted."""


class RestartPolicy:
    """The policy counts each worker's steps, episodes and failures, and keeps its last valid results."""

    def __init__(self, rows: Rows, options: Options, double_buffer: DoubleBuffer | None, is_shared: bool) -> None:
        self.restarts = 0
        self.restarting = options.on_error == "restart"
        self.recycling = options.recycle_after is not None
        self.enabled = self.restarting or self.recycling
        self._rows = rows
        self._recycle_after = options.recycle_after or math.inf
        self._double_buffer = double_buffer
        # A worker that dies may leave shared rows half written, so restarting needs a copy of the last valid ones.
        # A double buffer spares it the observations.
        self._saved = [] if not (self.restarting and is_shared) else rows.outcomes if double_buffer else rows.results
        self._copies = [array.copy() for array in self._saved]
        pairs = zip(self._copies, self._saved, strict=True)
        # Memory views copy a few bytes faster than arrays do.
        self._whole_views: list[Any] = [
            (copy.data, live.data) if double_buffer else (copy, live) for copy, live in pairs
        ]
        self._copy_views: dict[WorkerHandle, list[tuple[np.ndarray, np.ndarray]]] = {}
        self._in_mid_step: set[WorkerHandle] = set()
        """With a double buffer, the workers whose last valid observations are in the previous one."""
        self._failures: Counter[WorkerHandle] = Counter()
        self._steps: Counter[WorkerHandle] = Counter()
        self._episodes: Counter[WorkerHandle] = Counter()
        self._seeds: dict[WorkerHandle, np.random.SeedSequence] = defaultdict(np.random.SeedSequence)

    def seed(self, handle: WorkerHandle, seeds: Mapping[int, int]) -> None:
        """Derive the seeds of a worker's future replacements from those that it is being reset with."""
        self._seeds[handle] = np.random.SeedSequence(seeds[min(seeds)])

    def before_step(self, handles: Sequence[WorkerHandle], is_everyone: bool) -> None:
        """Keep some workers' observations safe from the step that they are about to take."""
        if self._double_buffer is None:
            return
        if is_everyone:
            self._double_buffer.flip()
        else:  # Other workers may be writing to the current buffer.
            rows = self._rows
            for handle in handles:
                rows.fill(
                    self._double_buffer.previous, handle.worlds, rows.parts(rows.observation_arrays, handle.worlds)
                )
        self._in_mid_step.update(handles)

    def record(self, handle: WorkerHandle) -> None:
        """Record that a worker has finished a reset or a step."""
        rows = self._rows
        if handle not in self._copy_views:
            parts = (rows.parts(arrays, handle.worlds) for arrays in (self._copies, self._saved))
            self._copy_views[handle] = list(zip(*parts, strict=True))
        for copy, live in self._copy_views[handle]:
            copy[...] = live
        self._in_mid_step.discard(handle)
        if handle.command.op == "step":
            self._count_step(handle)
            if self.recycling:
                world = handle.worlds[0]  # A recycled worker has only one.
                done = not rows.spec.multi_agent and (rows.terminated[world] or rows.truncated[world])
                self._episodes[handle] += bool(rows.ended[world] or done)

    def record_all(self, handles: Sequence[WorkerHandle]) -> None:
        """Record that every worker has finished a step. This is `record` for them all at once, without recycling."""
        for copy, live in self._whole_views:
            copy[:] = live
        self._in_mid_step.clear()
        for handle in handles if self._failures else ():
            self._count_step(handle)

    def _count_step(self, handle: WorkerHandle) -> None:
        self._steps[handle] += 1
        if self._steps[handle] == STABLE_STEPS:
            self.forget_failures(handle)

    def forget_failures(self, handle: WorkerHandle) -> None:
        """Count a worker as stable."""
        self._failures.pop(handle, 0)

    def should_recycle(self, handle: WorkerHandle) -> bool:
        """Return whether a worker has finished `recycle_after` episodes."""
        return self._episodes[handle] >= self._recycle_after

    def begin_replacement(self, handle: WorkerHandle) -> tuple[list[np.ndarray], dict[int, int]]:
        """Reset a worker's counts, and return the results and the seeds from which its replacement resumes."""
        self._steps[handle] = self._episodes[handle] = 0
        rows = self._rows
        valid = {id(live): copy for live, copy in zip(self._saved, self._copies, strict=True)}
        if self._double_buffer is not None and handle in self._in_mid_step:
            valid |= zip(map(id, rows.observation_arrays), self._double_buffer.previous, strict=True)
        results = [
            part.copy() for part in rows.parts([valid.get(id(live), live) for live in rows.results], handle.worlds)
        ]
        seeds = self._seeds[handle].spawn(1)[0].generate_state(len(handle.worlds)) >> 1  # Some envs need an int32.
        return results, dict(enumerate(seeds.tolist()))

    def recycle(self, handle: WorkerHandle, replace: Callable[[WorkerHandle], None]) -> None:
        """Call `replace` for a worker that has finished its episodes. If that fails, restart it where allowed."""
        self._failures[handle] = 0  # It counts as stable, however few steps its episodes took.
        try:
            replace(handle)
        except Exception as error:
            self.restart(handle, error, replace)

    def restart(self, handle: WorkerHandle, cause: Exception, replace: Callable[[WorkerHandle], None]) -> None:
        """Call `replace` for a failed worker until that succeeds. Raise if restarts are off, or if it keeps failing."""
        while self.restarting and not isinstance(cause, ClosedEnvironmentError):
            self._failures[handle] += 1
            if self._failures[handle] >= MAX_FAILURES:
                self._failures[handle] = 0
                raise WorkerError(
                    f"{handle.describe()} has failed {MAX_FAILURES} times in a row, so restarting does not help. "
                    f"The last time: {_describe(cause)}"
                ) from cause
            self.restarts += 1
            message = f"restart {self.restarts}: replacing {handle.describe()}, because {_describe(cause)}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            try:
                return replace(handle)
            except Exception as error:
                cause = error
        raise cause


def _describe(error: Exception) -> str:
    report = error.__cause__ if isinstance(error.__cause__, WorkerError) else error
    if isinstance(report, WorkerError):
        return str(report)
    return f"of this exception:\n{''.join(traceback.format_exception(error)).rstrip()}"
