"""Keeping a run's folder up to date: the metrics, the curve, and the latest and best checkpoints."""

import math
from collections.abc import Callable

from parenv.agents.io import tensor_file
from parenv.agents.progress import Progress
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.curves import save_curves
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.logging import MetricsLog
from parenv.agents.runs.report import Report

RECORD_SECONDS, RECORD_FRACTION = 10.0, 0.01
"""A record is logged after this long, or after this fraction of the budget, whichever is sooner."""
CURVE_SECONDS = 120.0


class CheckpointManager:
    """Writes a run's checkpoints, metrics and learning curve when each is due. Only rank 0 has one.

    Args:
        best: The rolling mean return of the best checkpoint so far.
        take: A function that takes a checkpoint, with or without the replay buffer.
    """

    def __init__(
        self, folder: Folder, config: RunConfig, progress: Progress, best: float, take: Callable[[bool], Checkpoint]
    ) -> None:
        self._folder = folder
        self._config = config
        self._take = take
        self.log = MetricsLog(folder, progress.steps)
        self.best = best
        self._logged = self.saved = self._drawn = progress
        self._unsaved_best: Checkpoint | None = None

    def write_due(self, now: Progress, report: Callable[[], Report], everything: bool = False) -> None:
        """Write whatever is due after an update, or `everything`, as a run does when it pauses or ends."""
        is_last = now.fraction_done == 1  # The run is about to write everything.
        save = everything or (now.seconds - self.saved.seconds >= self._config.checkpoint_seconds and not is_last)
        fraction = now.fraction_done - self._logged.fraction_done
        if save or now.seconds - self._logged.seconds >= RECORD_SECONDS or fraction >= RECORD_FRACTION:
            self._record(report())
        if save:
            self.save(now)
        if everything or (now.seconds - self._drawn.seconds >= CURVE_SECONDS and not is_last):
            self._drawn = now
            records = {self._folder.path.resolve().name: self.log.records}
            save_curves(records, ["mean_return"], "steps", self._folder.curve)

    def save(self, now: Progress) -> None:
        """Write the latest checkpoint and policy, and the best checkpoint if there is a new one."""
        latest = self._take(self._config.save_replay)
        if self.best == -math.inf:  # Until there is a whole window of episodes, the latest counts as the best.
            self._unsaved_best = self._take(False)
        self.save_best()
        latest.write(self._folder.latest)
        self.saved = now
        tensor_file.write(self._folder.policy, latest.weights, latest.description.metadata())

    def save_best(self) -> None:
        """Write the best checkpoint, if it is newer than the file."""
        if self._unsaved_best is not None:
            self._unsaved_best.write(self._folder.best)
        self._unsaved_best = None

    def _record(self, report: Report) -> None:
        if report.progress.steps == self._logged.steps:
            return
        self._logged = report.progress
        self.log.add(report.record())
        if len(report.statistics.returns) >= self._config.window and report.statistics.mean_return > self.best:
            self.best = report.statistics.mean_return
            self._unsaved_best = self._take(False)
