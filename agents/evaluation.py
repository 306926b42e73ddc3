"""Evaluating a policy on whole episodes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import VectorEnv
from torch import nn

from parenv.agents.data.env_access import for_agents, reset
from parenv.agents.data.episode_stats import RunningEpisodes
from parenv.agents.data.rows import RowView, check_finite
from parenv.batch.autoreset import RESTARTED
from parenv.options import check_count

UNSEEN_SEED = 10**9
"""Training seeds its worlds from small numbers, so it never meets these."""


class Actor(Protocol):
    """An actor is anything that maps a batch of observations to a batch of actions."""

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Return an action for each row of `obs`, among those that `action_mask` allows."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """An evaluation has one entry for each episode of each agent. The arrays are [episodes]."""

    returns: np.ndarray
    lengths: np.ndarray
    rows: np.ndarray
    infos: dict[str, np.ndarray]
    """The numeric infos of each episode's last step, such as 2048's "score", with NaN where there is none."""

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def interval(self) -> float:
        """Half the width of the mean's 95% confidence interval, if the episodes are independent."""
        count = len(self.returns)
        return 1.96 * float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    def __str__(self) -> str:
        return f"{self.mean:,.2f}" + (f" ± {self.interval:,.2f}" if len(self.returns) > 1 else "")


class PlayStep(NamedTuple):
    """`PlayStep` is one time step of a policy playing. The arrays are [rows]."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    info: dict[str, Any]
    active: np.ndarray
    done: np.ndarray
    wanted: np.ndarray
    """True where the row's episode is one of those requested, and no worker's restart has truncated it."""
    actions: Any
    """The policy takes these actions next."""


def play(policy: Actor, envs: VectorEnv, episodes: int, seed: int, max_steps: int | None = None) -> Iterator[PlayStep]:
    """Reset `envs` and play `episodes` episodes, each world an equal share.

    It plays the first episodes to start, because the first to finish would be biased towards short ones.
    """
    if not hasattr(policy, "act"):
        raise TypeError(f"a policy has act(obs, action_mask), and {policy!r:.80} has none; for a run, pass load(RUN)")
    check_count("episodes", episodes)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    view = RowView(envs)
    nobody = np.zeros(envs.num_envs, dtype=bool)
    envs = for_agents(envs)
    num_worlds = envs.num_envs // view.rows_per_world
    to_play = (min(episodes, 2**62) + np.arange(num_worlds)[::-1]) // num_worlds
    is_network = isinstance(getattr(policy, "policy", policy), nn.Module)  # A script may give NaN a meaning.
    observations, info = reset(envs, seed)
    rewards, terminated, truncated = np.zeros(envs.num_envs), nobody, nobody
    for step in itertools.count():
        active = view.active(terminated, truncated, info)
        cut_short = info.get(RESTARTED, nobody)
        if step == max_steps:
            active, truncated = nobody, truncated | active
        wanted = (to_play > 0).repeat(view.rows_per_world) & ~cut_short
        check_finite(rewards, observations if is_network else (), limit=math.inf)
        actions = policy.act(observations, info.get("action_mask"))
        yield PlayStep(observations, rewards, terminated, info, active, terminated | truncated, wanted, actions)
        to_play -= (to_play > 0) & ~(active | cut_short).reshape(num_worlds, -1).any(axis=1)
        if step == max_steps or not to_play.any():
            return
        observations, rewards, terminated, truncated, info = envs.step(actions)


def evaluate(
    policy: Actor, envs: VectorEnv, episodes: int = 100, *, seed: int = UNSEEN_SEED, max_steps: int | None = None
) -> Evaluation:
    """Reset `envs` and score the first `episodes` episodes to start, of which each world plays an equal share.

    It waits for them to end, or for `max_steps` steps of `envs`, after which unfinished episodes count as they stand.
    """
    running = RunningEpisodes(envs.num_envs)
    records: list[tuple[float, int, int, dict[str, float]]] = []
    for step in play(policy, envs, episodes, seed, max_steps):
        finished = running.add(slice(None), step.rewards, step.active, step.done)
        for row, total, length in zip(np.flatnonzero(step.done).tolist(), *finished, strict=True):
            if step.wanted[row]:
                records.append((total, length, row, _numeric_infos(step.info, row)))
    returns, lengths, rows, finals = zip(*records, strict=True)
    keys = dict.fromkeys(key for final in finals for key in final)
    infos = {key: np.array([final.get(key, math.nan) for final in finals]) for key in keys}
    return Evaluation(returns=np.array(returns), lengths=np.array(lengths), rows=np.array(rows), infos=infos)


def _numeric_infos(info: dict[str, Any], row: int) -> dict[str, float]:
    given = ((key, values) for key, values in info.items() if f"_{key}" in info and info[f"_{key}"][row])
    scalars = ((key, values[row]) for key, values in given if isinstance(values, np.ndarray) and values.ndim == 1)
    return {key: float(value) for key, value in scalars if isinstance(value, int | float | np.number | np.bool_)}
