"""Random play, in one env or in a batch."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces


def legal_action(space: Space, observation: Any, info: Any) -> Any:
    """A random action, from among the legal ones where the observation or the info has a mask."""
    for holder in (observation, info):
        if isinstance(space, spaces.Discrete) and isinstance(holder, Mapping) and "action_mask" in holder:
            legal = np.flatnonzero(holder["action_mask"])
            if len(legal):
                return space.start + legal[int(space.np_random.random() * len(legal))]
    return space.sample()


class RandomPlayer:
    """Random legal actions for a whole batch. It stands in for a policy."""

    def __init__(self, batch_space: Space, seed: int) -> None:
        self._space, self._generator = deepcopy(batch_space), np.random.default_rng(seed)
        self._space.seed(seed)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        return self.make_legal(self._space.sample(), action_mask)

    def make_legal(self, actions: Any, masks: Any) -> Any:
        """`actions` if all are allowed, and otherwise new ones, where the actions are `Discrete`."""
        return self._legal(self._space, actions, masks)

    def _legal(self, space: Space, actions: Any, masks: Any) -> Any:
        if isinstance(masks, dict) and isinstance(space, spaces.Dict):
            return {group: self._legal(space[group], batch, masks.get(group)) for group, batch in actions.items()}
        if not isinstance(space, spaces.MultiDiscrete) or np.ndim(masks) != 2 or masks.all():
            return actions
        return space.start + (self._generator.random(masks.shape) * masks).argmax(axis=1)
