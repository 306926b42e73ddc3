"""Rolling statistics of a run's episodes, and when they have stopped improving."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from parenv.agents.data.episode_stats import FinishedEpisodes

MAX_PLAIN_FIGURES = 4


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One that has ended. With several agents, it is one agent's life."""

    number: int
    """Counted from 1, over the whole run."""
    row: int
    total_reward: float
    length: int
    info: dict[str, float]
    """The numbers that the env gave on its last tick."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Statistics:
    """The last episodes to end, oldest first. It never changes, so any thread may read it."""

    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0))
    infos: dict[str, np.ndarray] = field(default_factory=dict)
    """The numbers that the env gave on each one's last tick. NaN where it gave none."""

    @property
    def mean_return(self) -> float:
        return _mean(self.returns)

    @property
    def mean_length(self) -> float:
        return _mean(self.lengths)

    @property
    def mean_infos(self) -> dict[str, float]:
        return {key: _mean(values[~np.isnan(values)]) for key, values in self.infos.items()}


def rolled(statistics: Statistics, endings: Sequence[FinishedEpisodes], window: int) -> Statistics:
    parts: list[Statistics | FinishedEpisodes] = [statistics, *endings]

    def column(key: str) -> list[np.ndarray]:
        return [part.infos[key] if key in part.infos else np.full(len(part.returns), np.nan) for part in parts]

    keys = dict.fromkeys(key for part in parts for key in part.infos)
    return Statistics(
        returns=np.concatenate([part.returns for part in parts])[-window:],
        lengths=np.concatenate([part.lengths for part in parts])[-window:],
        infos={key: np.concatenate(column(key))[-window:] for key in keys},
    )


def episodes(endings: Sequence[FinishedEpisodes], number: int) -> Iterator[Episode]:
    """One by one, after the episode of that `number`."""
    for rows, returns, lengths, infos in endings:
        for index, (row, total, length) in enumerate(
            zip(rows.tolist(), returns.tolist(), lengths.tolist(), strict=True)
        ):
            info = {key: float(values[index]) for key, values in infos.items() if not math.isnan(values[index])}
            number += 1
            yield Episode(number=number, row=row, total_reward=total, length=length, info=info)


def figures(infos: Mapping[str, np.ndarray], templates: Mapping[str, str] | None) -> list[str]:
    """The env's own figures, as its `metadata["figures"]` words them, or else the first few numbers that it gives."""
    known = {key: given for key, values in infos.items() if len(given := values[~np.isnan(values)])}
    if templates is None:
        return [f"{key} {values.mean():,.4g}" for key, values in known.items()][:MAX_PLAIN_FIGURES]
    try:
        shown = ((text, known[key]) for key, text in templates.items() if key in known)
        return [text.format(mean=values.mean(), most=values.max()) for text, values in shown]
    except LookupError:
        raise ValueError(f"the env's figures may use only {{mean}} and {{most}}, and they are {templates}") from None


@dataclass(frozen=True)
class EarlyStopping:
    """The last real improvement in the rolling mean."""

    mean: float | None = None
    episode: int = 0

    def after(self, mean: float, episode: int, least_share: float) -> Self:
        improved = self.mean is None or mean > self.mean + least_share * abs(self.mean)
        return type(self)(mean, episode) if improved else self


def _mean(values: np.ndarray) -> float:
    return float(values.sum() / len(values)) if len(values) else math.nan
