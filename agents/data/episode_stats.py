"""The statistics of training so far: its steps, its episodes, and where its time went."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from parenv.agents.clock import awake_seconds
from parenv.agents.distributed import Ranks
from parenv.batch.autoreset import RESTARTED

RECENT_EPISODES = 100
RECENT_EPISODES_PER_ROW = 8
"""In a world of many agents, how one ends depends on when: time-outs all come last, for example. So rolling statistics
must span several episodes of every world, or they would follow the worlds' clocks."""
ZERO_SUM_GAMES = 20
"""An env counts as zero-sum once this many games have had rewards, and each game's have added up to 0."""
VECTOR_INFO_KEYS = ("active", "rows", RESTARTED)


class FinishedEpisodes(NamedTuple):
    """These episodes have finished. Each array is [episodes]."""

    rows: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    infos: dict[str, np.ndarray]
    """The numeric infos of each episode's last step, with NaN where the env gave none."""


def concatenate(batches: Sequence[FinishedEpisodes]) -> FinishedEpisodes:
    """Join at least one batch of episodes."""
    keys = dict.fromkeys(key for batch in batches for key in batch.infos)
    infos = {
        key: np.concatenate([batch.infos.get(key, np.full(len(batch.rows), np.nan)) for batch in batches])
        for key in keys
    }
    rows, returns, lengths = (np.concatenate([batch[part] for batch in batches]) for part in range(3))
    return FinishedEpisodes(rows, returns, lengths, infos)


class RunningEpisodes:
    """`RunningEpisodes` adds up the return and the length of each row's current episode."""

    def __init__(self, num_rows: int) -> None:
        self.returns, self.lengths = np.zeros(num_rows), np.zeros(num_rows, dtype=np.int64)

    def add(
        self, rows: np.ndarray | slice, rewards: np.ndarray, active: np.ndarray, done: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add one step of `rows` (a slice means all), and return the returns and lengths of those that are `done`."""
        self.returns[rows] += rewards
        self.lengths[rows] += active
        ended = done.nonzero()[0] if isinstance(rows, slice) else rows[done]
        results = self.returns[ended], self.lengths[ended]
        self.returns[ended], self.lengths[ended] = 0.0, 0
        return results


class ZeroSumTest:
    """This watches the first games of a multi-agent env, to tell whether one agent's gain is another's loss."""

    def __init__(self, num_rows: int, rows_per_world: int) -> None:
        self.verdict: bool | None = None if rows_per_world > 1 else False
        self.sums = np.zeros((2, num_rows // rows_per_world))
        """This [2, worlds] adds up the rewards of each world's game so far, and their magnitudes."""
        self._width = rows_per_world
        self.games = 0

    def add(self, rows: np.ndarray, rewards: np.ndarray, active: np.ndarray, restarted: np.ndarray | None) -> None:
        """Add one step of the whole worlds that `rows` make up."""
        worlds, by_world = rows[:: self._width] // self._width, rewards.reshape(-1, self._width)
        self.sums[:, worlds] += by_world.sum(axis=1), np.abs(by_world).sum(axis=1)
        if restarted is not None:
            self.sums[:, rows[restarted] // self._width] = 0
        ended = worlds[~active.reshape(-1, self._width).any(axis=1)]
        totals, magnitudes = self.sums[:, ended]
        self.sums[:, ended] = 0
        self.count(None if (np.abs(totals) > 1e-5 * magnitudes).any() else int(np.count_nonzero(magnitudes)))

    def count(self, games: int | None) -> None:
        """Count some games whose rewards added up to 0. None stands for a game whose rewards did not."""
        if self.verdict is None:
            self.games += games or 0
            self.verdict = False if games is None else True if self.games >= ZERO_SUM_GAMES else None


class EpisodeStats:
    """`EpisodeStats` counts an agent's steps and episodes, and the seconds that it spends on each activity."""

    def __init__(self, num_rows: int, rows_per_world: int = 1) -> None:
        self.steps = self.episodes = 0
        self.zero_sum = ZeroSumTest(num_rows, rows_per_world)
        self.policy_of: np.ndarray | None = None
        """The name of the policy that plays each row, if there are several."""
        self.is_opponent: np.ndarray | None = None
        """True for the rows that do not learn. Their episodes count only in `returns_by_policy`."""
        self.returns_by_policy: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=RECENT_EPISODES))
        self.window = max(RECENT_EPISODES, RECENT_EPISODES_PER_ROW * num_rows * (rows_per_world > 1))
        """The number of episodes that rolling statistics cover by default."""
        self.recent_returns: deque[float] = deque(maxlen=self.window)
        self.running = RunningEpisodes(num_rows)
        self._rows = np.arange(num_rows)
        self.finished: list[FinishedEpisodes] | None = None
        """If a caller puts a list here, finished episodes are appended to it. The caller must empty it."""
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._lap_start = 0.0

    def drop_running(self) -> None:
        """Forget the episodes that are under way, as after a reset."""
        self.running = RunningEpisodes(len(self.running.returns))
        self.zero_sum.sums[:] = 0

    def add(
        self, rows: np.ndarray | slice, rewards: np.ndarray, active: np.ndarray, done: np.ndarray, info: dict[str, Any]
    ) -> None:
        """Add one step of `rows`. An episode that a worker's restart truncated is not counted."""
        self.steps += int(np.count_nonzero(active))
        if self.zero_sum.verdict is None:
            self.zero_sum.add(self._rows[rows], rewards, active, info.get(RESTARTED))
        returns, lengths = self.running.add(rows, rewards, active, done)
        if not len(returns):
            return
        indices = np.flatnonzero(done)
        if RESTARTED in info:
            real = ~info[RESTARTED][indices]
            indices, returns, lengths = indices[real], returns[real], lengths[real]
        self.add_by_policy(self._rows[rows][indices], returns)
        if self.is_opponent is not None:
            own = ~self.is_opponent[rows][indices]
            indices, returns, lengths = indices[own], returns[own], lengths[own]
        infos = {} if self.finished is None else _numeric_infos(info, indices)
        self.add_finished(FinishedEpisodes(self._rows[rows][indices], returns, lengths, infos))

    def add_by_policy(self, rows: np.ndarray, returns: np.ndarray) -> None:
        """Note the returns of finished episodes under their rows' policies, if there are several."""
        if self.policy_of is not None:
            for name, total in zip(self.policy_of[rows], returns.tolist(), strict=True):
                self.returns_by_policy[name].append(total)

    def add_finished(self, episodes: FinishedEpisodes) -> None:
        """Count episodes that have finished."""
        self.recent_returns.extend(episodes.returns[-self.window :].tolist())
        self.episodes += len(episodes.returns)
        if self.finished is not None:
            self.finished.append(episodes)

    @contextlib.contextmanager
    def pooled(self, ranks: Ranks) -> Iterator[None]:
        """When the block ends, replace what this rank counted within it with what all ranks counted.

        Each rank's rows are numbered after those of the rank before it.
        """
        if not ranks.is_distributed:
            yield
            return
        steps, episodes, recent = self.steps, self.episodes, self.recent_returns.copy()
        wanted = self.finished
        own = self.finished = []
        try:
            yield
        finally:
            self.finished = wanted
        everyone = ranks.gather((self.steps - steps, len(self._rows), own))
        self.steps, self.episodes, self.recent_returns = steps, episodes, recent
        first_row = 0
        for more_steps, rows, finished in everyone:
            for batch in finished:
                self.add_finished(batch._replace(rows=batch.rows + first_row))
            self.steps += more_steps
            first_row += rows

    def lap(self, activity: str | None) -> None:
        """Charge the time since the last lap to `activity`, or to nothing."""
        start, self._lap_start = self._lap_start, awake_seconds()
        if activity is not None:
            self.seconds[activity] += self._lap_start - start


def _numeric_infos(info: dict[str, Any], indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return the infos that are numbers, for the rows at `indices`, with NaN where a row has none."""
    return {
        _storable(key): np.where(info[f"_{key}"][indices], values[indices].astype(np.float64), np.nan)
        for key, values in info.items()
        if f"_{key}" in info and key not in VECTOR_INFO_KEYS
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    }


def _storable(key: Any) -> Any:
    """Return an info's key in a form that a checkpoint can hold."""
    if isinstance(key, tuple):
        return tuple(map(_storable, key))
    return key if isinstance(key, str | int | float | np.number | None) else str(key)
