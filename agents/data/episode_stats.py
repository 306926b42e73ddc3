"""What training has done so far: its steps, its episodes, and where its time went."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parenv.agents.data.rows import RunningEpisodes
from parenv.agents.distributed import Ranks
from parenv.batch.autoreset import RESTARTED

RECENT_EPISODES = 100
VECTOR_INFO_KEYS = ("active", "rows", RESTARTED)


class FinishedEpisodes(NamedTuple):
    """RunningEpisodes that have ended. The arrays are [lives]."""

    rows: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    infos: dict[str, np.ndarray]
    """The numbers that the env gave on each one's last tick. NaN where it gave none."""


class EpisodeStats:
    def __init__(self, num_rows: int) -> None:
        self.steps = self.episodes = 0
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.running, self._rows = RunningEpisodes(num_rows), np.arange(num_rows)
        self.endings: list[FinishedEpisodes] | None = None
        """They are gathered only for one who puts a list here, and empties it."""
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._lap_start = 0.0

    def drop_running(self) -> None:
        self.running = RunningEpisodes(len(self.running.returns))

    def add(
        self, rows: np.ndarray | slice, rewards: np.ndarray, active: np.ndarray, over: np.ndarray, info: dict[str, Any]
    ) -> None:
        """Take in one tick of `rows`. An ending that was restarted for a failed worker is no episode."""
        self.steps += int(np.count_nonzero(active))
        returns, lengths = self.running.add(rows, rewards, active, over)
        if not len(returns):
            return
        places = np.flatnonzero(over)
        if RESTARTED in info:
            real = ~info[RESTARTED][places]
            places, returns, lengths = places[real], returns[real], lengths[real]
        self.end(
            FinishedEpisodes(
                self._rows[rows][places], returns, lengths, {} if self.endings is None else _numbers(info, places)
            )
        )

    def end(self, lives: FinishedEpisodes) -> None:
        self.recent_returns.extend(lives.returns[-RECENT_EPISODES:].tolist())
        self.episodes += len(lives.returns)
        if self.endings is not None:
            self.endings.append(lives)

    @contextlib.contextmanager
    def pooled(self, ranks: Ranks) -> Iterator[None]:
        """What is tallied within is, afterwards, every rank's. Rows are numbered on from one rank to the next."""
        if not ranks.is_distributed:
            yield
            return
        steps, episodes, recent, wanted = self.steps, self.episodes, self.recent_returns.copy(), self.endings
        own = self.endings = []
        try:
            yield
        finally:
            self.endings = wanted
        everyone = ranks.gather((self.steps - steps, len(self._rows), own))
        self.steps, self.episodes, self.recent_returns, first_row = steps, episodes, recent, 0
        for more_steps, rows, endings in everyone:
            for lives in endings:
                self.end(lives._replace(rows=lives.rows + first_row))
            self.steps, first_row = self.steps + more_steps, first_row + rows

    def lap(self, activity: str | None) -> None:
        """Charge the time since the last lap to `activity`, or to nothing."""
        start, self._lap_start = self._lap_start, time.perf_counter()
        if activity is not None:
            self.seconds[activity] += self._lap_start - start


def _numbers(info: dict[str, Any], places: np.ndarray) -> dict[str, np.ndarray]:
    return {
        key: np.where(info[f"_{key}"][places], values[places].astype(np.float64), np.nan)
        for key, values in info.items()
        if f"_{key}" in info and key not in VECTOR_INFO_KEYS
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    }
