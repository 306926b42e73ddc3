"""Evaluating a policy on whole episodes."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import VectorEnv
from torch import nn

from parenv.agents.data.env_access import for_agents, reset
from parenv.agents.data.episode_stats import RunningEpisodes
from parenv.agents.data.mapping import PolicyMapping
from parenv.agents.data.rows import RowView, check_finite
from parenv.agents.player import Player
from parenv.agents.policy import Policy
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
    """The undiscounted sum of each episode's rewards."""
    lengths: np.ndarray
    """The number of actions that the agent took."""
    rows: np.ndarray
    """The row that the agent played in."""
    infos: dict[str, np.ndarray]
    """The numeric infos of each episode's last step, such as 2048's "score", with NaN where there is none."""
    by_policy: dict[str, np.ndarray] = field(default_factory=dict)
    """The returns of each group's agents, or with a `policy_mapping`, of each policy's."""

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def interval(self) -> float:
        """Half the width of the mean's 95% confidence interval, if the episodes are independent."""
        return interval(self.returns)

    def __str__(self) -> str:
        return f"{self.mean:,.2f}" + (f" ± {self.interval:,.2f}" if len(self.returns) > 1 else "")


def interval(samples: np.ndarray) -> float:
    """Return half the width of the 95% confidence interval of the mean of independent `samples`."""
    return 1.96 * float(samples.std(ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else math.nan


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


Chooser = Callable[[Any, np.ndarray, np.ndarray, dict[str, Any]], Any]
"""This gives the actions for a step's observations, terminations, truncations and infos. It may keep a state."""


def chooser(policy: Actor, envs: VectorEnv, deterministic: bool, seed: int) -> Chooser:
    """Return what plays `policy` in `envs`, from their next reset on."""
    if not hasattr(policy, "act"):
        raise TypeError(f"a policy has act(obs, action_mask), and {policy!r:.80} has none; for a run, pass load(RUN)")
    trained = getattr(policy, "policy", policy)
    is_network = isinstance(trained, nn.Module)  # A script may give NaN a meaning.
    # A player skips empty rows, but it would also skip a subclass's own `act`.
    skips_rows = RowView(envs).multi_agent and getattr(type(policy), "act", None) is Policy.act
    player = None
    if not deterministic or (isinstance(trained, Policy) and (trained.is_recurrent or trained.mapping or skips_rows)):
        player = Player(policy, envs, deterministic=deterministic, seed=seed)

    def choose(obs: Any, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]) -> Any:
        check_finite(np.zeros(0), obs if is_network else (), limit=math.inf)
        if player is None:
            return policy.act(obs, info.get("action_mask"))
        return player._decide(obs, terminated, truncated, info, actions_only=True).actions

    return choose


def play(
    policy: Actor, envs: VectorEnv, episodes: int, seed: int, max_steps: int | None = None, deterministic: bool = True
) -> Iterator[PlayStep]:
    """Reset `envs` and play `episodes` episodes, each world an equal share.

    It plays the first episodes to start, because the first to finish would be biased towards short ones.
    """
    return play_with(chooser(policy, envs, deterministic, seed), envs, episodes, seed, max_steps)


def play_with(choose: Chooser, envs: VectorEnv, episodes: int, seed: int, max_steps: int | None) -> Iterator[PlayStep]:
    """Do as `play` does, with the actions that `choose` gives."""
    check_count("episodes", episodes)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    view = RowView(envs)
    nobody = np.zeros(envs.num_envs, dtype=bool)
    envs = for_agents(envs)
    num_worlds = envs.num_envs // view.rows_per_world
    to_play = (min(episodes, 2**62) + np.arange(num_worlds)[::-1]) // num_worlds
    observations, info = reset(envs, seed)
    rewards, terminated, truncated = np.zeros(envs.num_envs), nobody, nobody
    for step in itertools.count():
        active = view.active(terminated, truncated, info)
        cut_short = info.get(RESTARTED, nobody)
        if step == max_steps:
            active, truncated = nobody, truncated | active
        wanted = (to_play > 0).repeat(view.rows_per_world) & ~cut_short
        check_finite(rewards, ())
        actions = choose(observations, terminated, truncated, info)
        yield PlayStep(observations, rewards, terminated, info, active, terminated | truncated, wanted, actions)
        to_play -= (to_play > 0) & ~(active | cut_short).reshape(num_worlds, -1).any(axis=1)
        if step == max_steps or not to_play.any():
            return
        observations, rewards, terminated, truncated, info = envs.step(actions)


def evaluate(
    policy: Actor,
    envs: VectorEnv,
    episodes: int = 100,
    *,
    seed: int = UNSEEN_SEED,
    max_steps: int | None = None,
    deterministic: bool = True,
) -> Evaluation:
    """Reset `envs` and score the first `episodes` episodes to start, of which each world plays an equal share.

    It waits for them to end, or for `max_steps` steps of `envs`, after which unfinished episodes count as they stand.
    The actions are greedy, or with `deterministic=False` sampled, which `seed` repeats too.
    """
    running = RunningEpisodes(envs.num_envs)
    records: list[tuple[float, int, int, dict[str, float]]] = []
    for step in play(policy, envs, episodes, seed, max_steps, deterministic):
        finished = running.add(slice(None), step.rewards, step.active, step.done)
        for row, total, length in zip(np.flatnonzero(step.done).tolist(), *finished, strict=True):
            if step.wanted[row]:
                records.append((total, length, row, _numeric_infos(step.info, row)))
    *columns, finals = zip(*records, strict=True)
    returns, lengths, rows = map(np.array, columns)
    groups = RowView(envs, mapping_of(policy)).groups.items()
    by_policy = {name: own for name, group in groups if len(own := returns[np.isin(rows, group.rows)])}
    keys = dict.fromkeys(key for final in finals for key in final)
    infos = {key: np.array([final.get(key, math.nan) for final in finals]) for key in keys}
    return Evaluation(returns=returns, lengths=lengths, rows=rows, infos=infos, by_policy=by_policy)


def mapping_of(policy: Actor) -> PolicyMapping | None:
    """Return the mapping of a policy or an agent that has one."""
    trained = getattr(policy, "policy", policy)
    return trained.mapping if isinstance(trained, Policy) else None


def _numeric_infos(info: dict[str, Any], row: int) -> dict[str, float]:
    given = ((key, values) for key, values in info.items() if f"_{key}" in info and info[f"_{key}"][row])
    scalars = ((key, values[row]) for key, values in given if isinstance(values, np.ndarray) and values.ndim == 1)
    return {key: float(value) for key, value in scalars if isinstance(value, int | float | np.number | np.bool_)}
