"""Keeping a run's folder up to date: the metrics, the curve, and the latest and best checkpoints."""

import math
from collections.abc import Callable

from parenv.agents.io import tensor_file
from parenv.agents.progress import Progress
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.curves import save_curves
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.logging import MetricsLog, Record
from parenv.agents.runs.report import Report

RECORD_SECONDS, RECORD_FRACTION = 10.0, 0.01
"""A record is logged after this long, or after this fraction of the budget, whichever is sooner."""
CURVE_SECONDS = 120.0


class CheckpointManager:
    """Writes a run's checkpoints, metrics and learning curve when each is due. Only rank 0 has one.

    Args:
        best: The score of the best checkpoint so far.
        take: A function that takes a checkpoint, with or without the replay buffer.
        on_record: A function that is given each record of the metrics.

    Attributes:
        by_mean_return: Whether the rolling mean return picks the best checkpoint. Otherwise only `offer` does.
    """

    def __init__(
        self,
        folder: Folder,
        config: RunConfig,
        progress: Progress,
        best: float,
        take: Callable[[bool], Checkpoint],
        on_record: Callable[[Record], object] | None,
    ) -> None:
        self._folder = folder
        self._config = config
        self._take = take
        self.log = MetricsLog(folder, progress.steps)
        self.best = best
        self.by_mean_return = True
        self._on_record = on_record
        self._logged = self.saved = self._drawn = self._kept = progress
        self._is_evaluated = False
        self._unsaved_best: Checkpoint | None = None

    def offer(self, score: float) -> None:
        """Note an evaluation of the policy as it is now. It becomes the best unless an earlier one scored more."""
        self._is_evaluated = True
        if score >= self.best and score > -math.inf:
            self.best = score
            self._unsaved_best = self._take(False)

    def write_due(self, now: Progress, report: Callable[[], Report], everything: bool = False) -> None:
        """Write whatever is due after an update, or `everything`, as a run does when it pauses or ends."""
        is_last = now.fraction_done == 1  # The run is about to write everything.
        save = everything or (now.seconds - self.saved.seconds >= self._config.checkpoint_seconds and not is_last)
        fraction = now.fraction_done - self._logged.fraction_done
        is_due = now.seconds - self._logged.seconds >= RECORD_SECONDS or fraction >= RECORD_FRACTION
        if save or is_due or self._is_evaluated:
            self._record(report())
        if (every := self._config.keep_every) and now.steps // every > self._kept.steps // every:
            self._kept = now
            self._take(False).write(self._folder.numbered(now.steps))
        if save:
            self.save(now)
        if everything or (now.seconds - self._drawn.seconds >= CURVE_SECONDS and not is_last):
            self._drawn = now
            metric = "mean_return" if now.rating is None else "rating"
            save_curves({self._folder.path.resolve().name: [self.log.records]}, [metric], "steps", self._folder.curve)

    def save(self, now: Progress) -> None:
        """Write the latest checkpoint and policy, and the best checkpoint if there is a new one."""
        latest = self._take(self._config.save_replay)
        if self.best == -math.inf:  # Until there is a first score, the latest counts as the best.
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
        stale = () if self._is_evaluated else ("greedy_return", "rating")
        self._is_evaluated = False
        self.log.add({key: value for key, value in report.record().items() if key not in stale})
        is_whole = self.by_mean_return and len(report.statistics.returns) >= self._config.window
        if is_whole and report.statistics.mean_return > self.best:
            self.best = report.statistics.mean_return
            self._unsaved_best = self._take(False)
        if self._on_record is not None:
            try:
                self._on_record(dict(self.log.records[-1]))
            except Exception as error:
                error.add_note("The run's logger raised this.")
                raise
