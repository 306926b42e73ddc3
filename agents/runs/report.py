"""How a run stands, for its logs and its display."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from parenv.agents.agent import Agent
from parenv.agents.progress import Progress
from parenv.agents.runs.logging import Record
from parenv.agents.runs.statistics import Statistics, figures

PACE_REPORTS = 10
"""The speed and the shares of time are over so many of the last reports."""


@dataclass(frozen=True, kw_only=True)
class Report:
    progress: Progress
    statistics: Statistics
    templates: Mapping[str, str] | None
    """The env's `metadata["figures"]`."""
    speed: float
    """Steps a second, lately."""
    time_shares: dict[str, float]
    """By activity, lately."""

    @property
    def figures(self) -> list[str]:
        return figures(self.statistics.infos, self.templates)

    def record(self) -> Record:
        progress, statistics = self.progress, self.statistics
        record: Record = {
            "steps": progress.steps,
            "episodes": progress.episodes,
            "seconds": progress.seconds,
            "steps_per_second": self.speed,
            "mean_return": statistics.mean_return,
            "mean_length": statistics.mean_length,
        }
        if progress.evaluation is not None:
            record["greedy_return"] = progress.evaluation.mean
        for kind, values in (
            ("env", statistics.mean_infos),
            ("loss", progress.losses),
            ("train", progress.metrics),
            ("time", self.time_shares),
        ):
            record |= {f"{kind}/{key}": value for key, value in values.items()}
        return record


class Reporter:
    def __init__(self, agent: Agent, start: Progress) -> None:
        self._seconds, self._templates = agent.stats.seconds, agent.envs.metadata.get("figures")
        self._marks = deque([(start, dict(self._seconds))], maxlen=PACE_REPORTS)

    def report(self, now: Progress, statistics: Statistics) -> Report:
        if now is not self._marks[-1][0]:
            self._marks.append((now, dict(self._seconds)))
        then, earlier = self._marks[0]
        spent = {activity: seconds - earlier.get(activity, 0) for activity, seconds in sorted(self._seconds.items())}
        total = sum(spent.values()) or math.inf
        return Report(
            progress=now,
            statistics=statistics,
            templates=self._templates,
            speed=(now.steps - then.steps) / (now.seconds - then.seconds or math.inf),
            time_shares={activity: seconds / total for activity, seconds in spent.items()},
        )
