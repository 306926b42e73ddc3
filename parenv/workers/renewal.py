"""When a worker is replaced (after a failure, or after enough episodes), and what its successor goes on from."""

import traceback
import warnings
from collections import Counter
from collections.abc import Mapping

import numpy as np

from parenv.errors import WorkerError
from parenv.options import Options
from parenv.workers.crew import Crew
from parenv.workers.lane import Lane

MAX_FAILURES = 5
PROBATION_STEPS = 20
"""A worker that fails `MAX_FAILURES` times in a row, each within this many steps of its start, is not restarted."""


class Renewal:
    def __init__(self, crew: Crew, options: Options) -> None:
        self.restarts = 0
        self.restarting = options.on_error == "restart"
        self.recycling = options.recycle_after is not None
        self.watching = self.restarting or self.recycling
        self._crew, self._recycle_after = crew, options.recycle_after
        self._arrays = crew.rows.results
        # A worker that dies may leave its rows half written, so restarting needs a copy of the last good ones.
        self._last_good = [array.copy() for array in self._arrays] if self.restarting else self._arrays
        self._failures: Counter[Lane] = Counter()
        self._steps: Counter[Lane] = Counter()
        self._episodes: Counter[Lane] = Counter()
        self._seeds = {lane: np.random.SeedSequence() for lane in crew.lanes}

    def seed(self, lane: Lane, seeds: Mapping[int, int]) -> None:
        """Make the seeds of this lane's successors follow from those that it is being reset with."""
        self._seeds[lane] = np.random.SeedSequence(seeds[min(seeds)])

    def record(self, lane: Lane) -> None:
        """Note that a lane has finished a reset or a step."""
        rows = self._crew.rows
        if self.restarting:
            rows.fill(self._last_good, lane.worlds, rows.parts(self._arrays, lane.worlds))
        if lane.command.op == "step":
            self._steps[lane] += 1
            if self._steps[lane] == PROBATION_STEPS:
                self._failures[lane] = 0
            if self._recycle_after is not None:
                first = lane.worlds[0]
                flagged = not rows.spec.multi_agent and (rows.terminated[first] or rows.truncated[first])
                self._episodes[lane] += bool(rows.ended[first] or flagged)

    def is_spent(self, lane: Lane) -> bool:
        return self._recycle_after is not None and self._episodes[lane] >= self._recycle_after

    def replace(self, lane: Lane) -> None:
        results = [part.copy() for part in self._crew.rows.parts(self._last_good, lane.worlds)]
        seeds = self._seeds[lane].spawn(1)[0].generate_state(len(lane.worlds)) >> 1  # some envs want an int32
        self._steps[lane] = self._episodes[lane] = 0
        self._crew.replace(lane, results, dict(enumerate(seeds.tolist())))

    def recycle(self, lane: Lane) -> None:
        self._failures[lane] = 0  # it has lived out its life, however short
        try:
            self.replace(lane)
        except Exception as error:
            if not self.restarting:
                raise
            self.restart(lane, error)

    def restart(self, lane: Lane, cause: Exception) -> None:
        """Replace a worker that has failed, or raise if it keeps failing."""
        while True:
            self._failures[lane] += 1
            if self._failures[lane] >= MAX_FAILURES:
                self._failures[lane] = 0
                raise WorkerError(
                    f"{lane.subject(None)} has failed {MAX_FAILURES} times in a row, so restarting does not help. "
                    f"The last time: {_describe(cause)}"
                ) from cause
            self.restarts += 1
            message = f"restart {self.restarts}: replacing {lane.subject(None)}, because {_describe(cause)}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            try:
                return self.replace(lane)
            except Exception as error:
                cause = error


def _describe(error: Exception) -> str:
    report = error.__cause__ if isinstance(error.__cause__, WorkerError) else error
    if isinstance(report, WorkerError):
        return str(report)
    return f"of this exception:\n{''.join(traceback.format_exception(error)).rstrip()}"
