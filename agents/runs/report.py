"""How a run stands, for its logs and its display."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from parenv.agents.agent import Agent
from parenv.agents.progress import Progress
from parenv.agents.runs.logging import Record
from parenv.agents.runs.statistics import Statistics, format_infos

SPEED_WINDOW = 10
"""The speed and the shares of time are averaged over this many of the latest reports."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """A report is the state of a run after one update."""

    progress: Progress
    statistics: Statistics
    templates: Mapping[str, str] | None
    """These format the env's metrics, and come from its `metadata["figures"]`."""
    speed: float
    """The recent number of steps a second."""
    time_shares: dict[str, float]
    """The fraction of recent time that each activity took."""

    @property
    def env_metrics(self) -> list[str]:
        """The env's own metrics, formatted for display."""
        return format_infos(self.statistics.infos, self.templates)

    def record(self) -> Record:
        """Return the metrics to log."""
        progress = self.progress
        record: Record = {
            "steps": progress.steps,
            "episodes": progress.episodes,
            "seconds": progress.seconds,
            "steps_per_second": self.speed,
            "mean_return": self.statistics.mean_return,
            "mean_length": self.statistics.mean_length,
        }
        if progress.evaluation is not None:
            record["greedy_return"] = progress.evaluation.mean
        if progress.rating is not None:
            record["rating"] = progress.rating
        record |= {f"return/{name}": value for name, value in progress.returns.items()}
        groups = {"env": self.statistics.mean_infos, "loss": progress.losses, "train": progress.metrics}
        for kind, values in (groups | {"time": self.time_shares}).items():
            record |= {f"{kind}/{key}": value for key, value in values.items()}
        return record


class Reporter:
    """A reporter makes reports, and remembers the latest few in order to measure the speed."""

    def __init__(self, agent: Agent, start: Progress) -> None:
        self._seconds = agent.episode_stats.seconds
        self._templates = agent.envs.metadata.get("figures")
        self._history = deque([(start, dict(self._seconds))], maxlen=SPEED_WINDOW)

    def report(self, now: Progress, statistics: Statistics) -> Report:
        """Return the report for the progress `now`."""
        if now is not self._history[-1][0]:
            self._history.append((now, dict(self._seconds)))
        then, earlier = self._history[0]
        spent = {activity: seconds - earlier.get(activity, 0) for activity, seconds in sorted(self._seconds.items())}
        total = sum(spent.values()) or math.inf
        return Report(
            progress=now,
            statistics=statistics,
            templates=self._templates,
            speed=(now.steps - then.steps) / (now.seconds - then.seconds or math.inf),
            time_shares={activity: seconds / total for activity, seconds in spent.items()},
        )
