"""What the PettingZoo envs of MetaDrive and of the driving simulator have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv


class TrafficEnv(ParallelEnv):
    """A world of cars named "agent0", "agent1" and so on, which all have the same spaces.

    It has `possible_agents` only if `max_agent_ids` bounds the number of cars in an episode.
    """

    def __init__(self, observations: Space, actions: Space, max_agent_ids: int | None, render_mode: str | None) -> None:
        self._observation_space, self._action_space = observations, actions
        self.render_mode = render_mode
        self.agents: list[str] = []
        if max_agent_ids is not None:
            self.possible_agents = [f"agent{number}" for number in range(max_agent_ids)]

    def observation_space(self, agent: str) -> Space:
        """Return the observation space that every car has."""
        return self._observation_space

    def action_space(self, agent: str) -> Space:
        """Return the action space that every car has."""
        return self._action_space

    def _stack_actions(self, actions: Mapping[str, Any]) -> np.ndarray | None:
        """Check the actions of `agents`, which MetaDrive itself does not, and return them as floats [agents, ...].

        The result is None for any other kind of space, which a user's own `agent_policy` can give MetaDrive.
        """
        space = self._action_space
        if not self.agents:
            raise ResetNeeded("no car is driving; call reset()")
        if not isinstance(actions, Mapping):
            raise TypeError(f"step takes a dictionary with an action for each of env.agents, not {actions!r:.80}")
        try:
            listed = [actions[agent] for agent in self.agents]
        except KeyError as error:
            raise ValueError(f"there is no action for {error}; give one for each of env.agents, new cars too") from None
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
            return None
        if (stacked := _as_array(listed, space)) is None:
            agent = next(agent for agent in self.agents if _as_array([actions[agent]], space) is None)
            numbers = "two finite numbers, steering and throttle; a NaN often means that the policy has diverged"
            hint = numbers if isinstance(space, spaces.Box) else f"a member of {space}"
            raise ValueError(f"the action for {agent!r} is {actions[agent]!r}: give {hint}")
        return stacked


def _as_array(actions: list[Any], space: spaces.Box | spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray | None:
    """Stack actions as floats, or return None if any of them does not fit the space."""
    try:
        stacked = np.array(actions, dtype=np.float64)
    except (TypeError, ValueError):
        return None
    if stacked.shape[1:] != space.shape or not np.isfinite(stacked).all():
        return None
    if isinstance(space, spaces.Box):
        return stacked
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return stacked if ((stacked >= 0) & (stacked < count) & (stacked % 1 == 0)).all() else None
