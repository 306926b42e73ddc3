"""Rolling statistics of a run's episodes, and when they have stopped improving."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from parenv.agents.data.episode_stats import FinishedEpisodes

MAX_DEFAULT_METRICS = 4


@dataclass(frozen=True, kw_only=True)
class Episode:
    """`Episode` is an episode that has finished. In a multi-agent env, each agent has its own episodes."""

    number: int
    """Episodes are numbered from 1, over the whole run."""
    row: int
    """The row that the agent played in."""
    total_reward: float
    """The undiscounted sum of its rewards."""
    length: int
    """The number of actions that the agent took."""
    info: dict[str, float]
    """The numeric infos of its last step."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Statistics:
    """`Statistics` holds the latest finished episodes, oldest first. It never changes, so any thread may read it."""

    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0))
    infos: dict[str, np.ndarray] = field(default_factory=dict)
    """The numeric infos of each episode's last step, with NaN where the env gave none."""

    @property
    def mean_return(self) -> float:
        """The mean return, or NaN if no episode has finished."""
        return _mean(self.returns)

    @property
    def mean_length(self) -> float:
        """The mean length, or NaN if no episode has finished."""
        return _mean(self.lengths)

    @property
    def mean_infos(self) -> dict[str, float]:
        """The mean of each info, over the episodes that have it."""
        return {key: _mean(values[~np.isnan(values)]) for key, values in self.infos.items()}


def rolled(statistics: Statistics, finished: Sequence[FinishedEpisodes], window: int) -> Statistics:
    """Return `statistics` with the `finished` episodes added, keeping only the latest `window`."""
    parts: list[Statistics | FinishedEpisodes] = [statistics, *finished]
    total = sum(len(part.returns) for part in parts)
    start = max(0, total - window)
    infos: dict[str, np.ndarray] = {}
    stop = -start
    for part in parts:
        first, stop = stop, stop + len(part.returns)
        for key, values in part.infos.items() if stop > 0 else ():
            if not np.isnan(kept := values[max(0, -first) :]).all():  # A key is dropped with its last episode.
                if key not in infos:
                    infos[key] = np.full(total - start, np.nan)
                infos[key][max(0, first) : stop] = kept
    return Statistics(
        returns=np.concatenate([part.returns for part in parts])[start:],
        lengths=np.concatenate([part.lengths for part in parts])[start:],
        infos=infos,
    )


def episodes(finished: Sequence[FinishedEpisodes], number: int) -> Iterator[Episode]:
    """Yield the `finished` episodes one by one, numbered from `number` + 1."""
    for rows, returns, lengths, infos in finished:
        for index, (row, total) in enumerate(zip(rows.tolist(), returns.tolist(), strict=True)):
            info = {key: float(values[index]) for key, values in infos.items() if not math.isnan(values[index])}
            number += 1
            yield Episode(number=number, row=row, total_reward=total, length=int(lengths[index]), info=info)


def format_infos(infos: Mapping[str, np.ndarray], templates: Mapping[str, str] | None) -> list[str]:
    """Format the infos with the env's `metadata["figures"]`, or if it has none, give the means of the first few."""
    known = {key: given for key, values in infos.items() if len(given := values[~np.isnan(values)])}
    if templates is None:
        return [f"{key} {values.mean():,.4g}" for key, values in known.items()][:MAX_DEFAULT_METRICS]
    try:
        shown = ((text, known[key]) for key, text in templates.items() if key in known)
        return [text.format(mean=values.mean(), most=values.max()) for text, values in shown]
    except LookupError:
        raise ValueError(f'metadata["figures"] may use only {{mean}} and {{most}}, and it is {templates}') from None


@dataclass(frozen=True)
class EarlyStopping:
    """`EarlyStopping` records the last improvement in a run's score, and the episode at which it came."""

    mean: float | None = None
    episode: int = 0

    def after(self, mean: float, episode: int, min_improvement: float) -> Self:
        """Return a new record if `mean` is better by the fraction `min_improvement`, and otherwise this one."""
        improved = self.mean is None or mean > self.mean + min_improvement * abs(self.mean)
        return type(self)(mean, episode) if improved else self


def _mean(values: np.ndarray) -> float:
    return float(values.sum() / len(values)) if len(values) else math.nan
