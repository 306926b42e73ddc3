"""Checks the cars' actions, which MetaDrive itself does not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces


def stack_actions(actions: Mapping[str, Any], agents: Sequence[str], space: Space) -> np.ndarray | None:
    """The actions of `agents` as floats [agents, ...], or None for the space of a policy of the user's own."""
    if not isinstance(actions, Mapping):
        raise TypeError(f"step takes a dictionary with an action for each of env.agents, not {actions!r:.80}")
    try:
        listed = [actions[agent] for agent in agents]
    except KeyError as error:
        raise ValueError(f"there is no action for {error}; give one for each of env.agents, new cars too") from None
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return None
    stacked = _conformed(listed, space)
    if stacked is None:
        agent = next(agent for agent in agents if _conformed([actions[agent]], space) is None)
        if isinstance(space, spaces.Box):
            cure = "give two finite numbers, steering and throttle; a NaN often means that the policy has diverged"
        else:
            cure = f"give a member of {space}"
        raise ValueError(f"the action for {agent!r} is {actions[agent]!r}: {cure}")
    return stacked


def _conformed(actions: list[Any], space: spaces.Box | spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray | None:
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
