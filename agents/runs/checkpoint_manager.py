"""Keeps a run's folder up to date: the metrics, the curve, and the latest and best checkpoints."""

import math
from collections.abc import Callable

from parenv.agents.agent import Progress
from parenv.agents.io.policy_file import write_policy
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.curves import save_curves
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.logging import MetricsLog
from parenv.agents.runs.report import Report

RECORD_SECONDS, RECORD_SHARE = 10.0, 0.01
"""A record is logged after so long, or after this share of the budget, whichever is sooner."""
CURVE_SECONDS = 120.0


class CheckpointManager:
    def __init__(
        self, folder: Folder, config: RunConfig, progress: Progress, best: float, take: Callable[[bool], Checkpoint]
    ) -> None:
        """`best` is the rolling mean of the best checkpoint so far. `take` gives one, with or without the replay."""
        self._folder, self._config, self._take = folder, config, take
        self.log, self.best = MetricsLog(folder, progress.steps), best
        self._logged = self.saved = self._drawn = progress
        self._unsaved_best: Checkpoint | None = None

    def record_is_due(self, now: Progress) -> bool:
        return now.seconds - self._logged.seconds >= RECORD_SECONDS or now.done - self._logged.done >= RECORD_SHARE

    def save_is_due(self, now: Progress) -> bool:
        """Not on the last update, since the run saves as it ends."""
        return now.seconds - self.saved.seconds >= self._config.checkpoint_seconds and now.done < 1

    def draw_is_due(self, now: Progress) -> bool:
        return now.seconds - self._drawn.seconds >= CURVE_SECONDS and now.done < 1

    def record(self, report: Report) -> None:
        if report.progress.steps == self._logged.steps:
            return
        self._logged, statistics = report.progress, report.statistics
        self.log.add(report.record())
        if len(statistics.returns) >= self._config.window and statistics.mean_return > self.best:
            self.best = statistics.mean_return
            self._unsaved_best = self._take(False)

    def save(self, now: Progress) -> None:
        folder, latest = self._folder, self._take(self._config.save_replay)
        if self.best == -math.inf:  # until there is a whole window to judge by
            self._unsaved_best = self._take(False)
        self.save_best()
        latest.write(folder.latest)
        self.saved = now
        write_policy(folder.policy, latest.description, latest.weights)

    def save_best(self) -> None:
        if self._unsaved_best is not None:
            self._unsaved_best.write(self._folder.best)
        self._unsaved_best = None

    def draw(self, now: Progress) -> None:
        self._drawn = now
        save_curves({self._folder.path.resolve().name: self.log.records}, ["mean_return"], "steps", self._folder.curve)


class Bystander(CheckpointManager):
    """For the ranks that leave the folder to their lead."""

    def __init__(self, progress: Progress, best: float) -> None:
        self._logged = self.saved = self._drawn = progress
        self.best, self._unsaved_best = best, None

    def save_is_due(self, now: Progress) -> bool:
        return False

    def record(self, report: Report) -> None:
        self._logged = report.progress

    def save(self, now: Progress) -> None:
        self.saved = now

    def draw(self, now: Progress) -> None:
        self._drawn = now
