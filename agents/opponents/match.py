"""Head-to-head games between two policies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.agents.data.rows import RowView
from parenv.agents.evaluation import UNSEEN_SEED, Actor, Chooser, chooser, interval, mapping_of, play_with
from parenv.agents.policy import Policy
from parenv.agents.spaces import leaves, nest
from parenv.options import check_count


@dataclass(frozen=True, kw_only=True)
class Match:
    """A match has one entry for each game. A side's return in a game is the mean over its agents."""

    returns: np.ndarray
    """The policy's return in each game."""
    opponent_returns: np.ndarray
    """The opponent's return in each game."""
    teams: np.ndarray
    """The number of the team that the policy played."""

    @property
    def wins(self) -> int:
        """The number of games in which the policy's return was the larger."""
        return int((self.returns > self.opponent_returns).sum())

    @property
    def losses(self) -> int:
        """The number of games in which the opponent's return was the larger."""
        return int((self.returns < self.opponent_returns).sum())

    @property
    def draws(self) -> int:
        """The number of games in which the returns were equal."""
        return len(self.returns) - self.wins - self.losses

    @property
    def margin(self) -> float:
        """The policy's mean return, less the opponent's."""
        return float((self.returns - self.opponent_returns).mean())

    @property
    def interval(self) -> float:
        """Half the width of the margin's 95% confidence interval."""
        return interval(self.returns - self.opponent_returns)

    def __str__(self) -> str:
        results = f"{self.wins:,} wins, {self.draws:,} draws and {self.losses:,} losses"
        return f"{results}, by a margin of {self.margin:,.2f} ± {self.interval:,.2f}"


def head_to_head(
    policy: Actor,
    opponent: Actor,
    envs: VectorEnv,
    games: int = 200,
    *,
    seed: int = UNSEEN_SEED,
    max_steps: int | None = None,
    deterministic: bool = False,
    teams: Callable[[Any], str] | None = None,
) -> Match:
    """Reset `envs`, and play games in which `policy` controls one team and `opponent` all the others.

    The policy plays each team in an equal share of the games, rounded up, from the same seeds.

    Args:
        policy: A policy, an agent, or anything else with `act(obs, action_mask)`. It must be able to play every agent.
        opponent: Another, such as a loaded policy or a `RandomPlayer`.
        envs: A multi-agent vector env.
        games: The number of games.
        seed: The seed of the envs and of the sampling.
        max_steps: Each team's games end after this many steps of `envs`, and count as they stand.
        deterministic: Play greedily. By default, a policy that can sample does, since greedy players repeat one game.
        teams: A function that names an agent's team. By default, each policy of a `policy_mapping` is a team, or else
            each group. In one group, so are the agents whose ids differ only in a final number. If all do, they
            alternate between two teams.
    """
    check_count("games", games)
    view = RowView(envs)
    team_of = RowView(envs, mapping_of(policy) or mapping_of(opponent)).teams(teams)
    numbers = np.unique(team_of).tolist()
    records = []
    for team in numbers:
        is_own = np.resize(team_of == team, envs.num_envs)
        sides = [
            chooser(each, envs, deterministic or not _can_sample(each), seed + 2 * team + side)
            for side, each in enumerate((policy, opponent))
        ]
        steps = play_with(_either(view, is_own, *sides), envs, -(-games // len(numbers)), seed, max_steps)
        records += [(*returns, team) for returns in _games(steps, team_of == team, envs.num_envs)]
    returns, opponent_returns, played = map(np.array, zip(*records, strict=True))
    return Match(returns=returns, opponent_returns=opponent_returns, teams=played)


def _can_sample(policy: Actor) -> bool:
    trained = getattr(policy, "policy", policy)
    return isinstance(trained, Policy) and trained._can_sample


def _either(view: RowView, is_own: np.ndarray, own: Chooser, other: Chooser) -> Chooser:
    """Return a chooser that takes `own`'s actions in the rows where `is_own`, and `other`'s in the rest."""

    def choose(*step: Any) -> Any:
        choices = [each(*step) for each in (own, other)]
        actions = {}
        for name, group in view.groups.items():
            ours, theirs = (leaves(group.action_space, x[name] if len(view.groups) > 1 else x) for x in choices)
            mine = is_own[group.rows]
            parts = (
                np.where(mine, np.asarray(a).T, np.asarray(b).T).T for (_, a), (_, b) in zip(ours, theirs, strict=True)
            )
            actions[name] = nest(group.action_space, parts)
        return view.merge(actions)

    return choose


def _games(steps: Iterator[Any], is_own: np.ndarray, num_rows: int) -> Iterator[list[float]]:
    """Yield both sides' returns in each game. `is_own` is true for the first side's rows of a world."""
    width = len(is_own)
    rewards, agents = np.zeros((2, num_rows // width, width))
    for step in steps:
        rewards += step.rewards.reshape(-1, width)
        agents += step.done.reshape(-1, width)
        for world in np.flatnonzero(~step.active.reshape(-1, width).any(axis=1)):
            if step.wanted.reshape(-1, width)[world].all() and agents[world].any():
                yield [rewards[world, side].sum() / max(1, agents[world, side].sum()) for side in (is_own, ~is_own)]
            rewards[world] = agents[world] = 0
