"""Scores a policy on whole episodes."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.agents.rows import Lives, RowView
from parenv.batch.autoreset import RESTARTED
from parenv.options import check_count

UNSEEN_SEED = 10**9
"""Training seeds its worlds from small numbers, so it never meets these."""


class Actor(Protocol):
    def act(self, obs: Any, action_mask: Any = None) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One entry for each agent's life, which in a Gymnasium env is an episode."""

    returns: np.ndarray
    lengths: np.ndarray
    rows: np.ndarray
    infos: dict[str, np.ndarray]
    """The numbers that the env gave on each life's last tick, such as 2048's "score". NaN where it gave none."""

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> float:
        """Half the width of the mean's 95% confidence interval, taking the lives as independent."""
        count = len(self.returns)
        return 1.96 * float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    def __str__(self) -> str:
        return f"{self.mean:,.2f} ± {self.interval:,.2f}"


def evaluate(policy: Actor, envs: VectorEnv, episodes: int = 100, *, seed: int = UNSEEN_SEED) -> Evaluation:
    """Reset `envs` and play `episodes` episodes, each world an equal share.

    These are the first episodes to start. The first to finish would be the short ones.
    """
    check_count("episodes", episodes)
    view, rows, lives = RowView(envs), np.arange(envs.num_envs), Lives(envs.num_envs)
    num_worlds = envs.num_envs // view.seats
    to_play = (episodes + np.arange(num_worlds)[::-1]) // num_worlds
    observations, info = envs.reset(seed=seed)
    nobody = np.zeros(envs.num_envs, dtype=bool)
    lives.add(rows, np.zeros(envs.num_envs), view.active(nobody, nobody, info), nobody)
    records: list[tuple[float, int, int, dict[str, float]]] = []
    while to_play.any():
        observations, rewards, terminated, truncated, info = envs.step(
            policy.act(observations, info.get("action_mask"))
        )
        active, over = view.active(terminated, truncated, info), terminated | truncated
        cut_short = info.get(RESTARTED, nobody)
        for row, total, length in zip(rows[over], *lives.add(rows, rewards, active, over), strict=True):
            if to_play[row // view.seats] and not cut_short[row]:
                records.append((total, length, row, _numbers(info, row)))
        to_play -= (to_play > 0) & ~(active | cut_short).reshape(num_worlds, -1).any(axis=1)
    returns, lengths, owners, finals = zip(*records, strict=True)
    keys = dict.fromkeys(key for final in finals for key in final)
    infos = {key: np.array([final.get(key, math.nan) for final in finals]) for key in keys}
    return Evaluation(returns=np.array(returns), lengths=np.array(lengths), rows=np.array(owners), infos=infos)


def _numbers(info: dict[str, Any], row: int) -> dict[str, float]:
    given = ((key, values) for key, values in info.items() if f"_{key}" in info and info[f"_{key}"][row])
    scalars = ((key, values[row]) for key, values in given if isinstance(values, np.ndarray) and values.ndim == 1)
    return {key: float(value) for key, value in scalars if isinstance(value, int | float | np.number | np.bool_)}
