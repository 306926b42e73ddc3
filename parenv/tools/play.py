"""Random play, in one env or in a batch."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv

from parenv.batch.rows import mask_width, stack_masks


def legal_action(space: Space, observation: Any, info: Any) -> Any:
    """A random action, from among the legal ones where the observation or the info has a mask."""
    for holder in (observation, info):
        if mask_width(space) and isinstance(holder, Mapping) and "action_mask" in holder:
            return _draw(space, stack_masks([holder["action_mask"]], mask_width(space)), space.np_random)[0]
    return space.sample()


def _draw(space: Any, masks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A legal action for each of `masks` [rows, width], in one agent's `Discrete` or `MultiDiscrete` space."""
    scores = generator.random(masks.shape) + masks.astype(bool)
    if isinstance(space, spaces.Discrete):
        return space.start + scores.argmax(axis=1)
    parts = np.split(scores, np.cumsum(space.nvec)[:-1], axis=1)
    return space.start + np.stack([part.argmax(axis=1) for part in parts], axis=1).reshape(-1, *space.shape)


class RandomPlayer:
    """Random legal actions for a whole batch. It stands in for a policy."""

    def __init__(self, envs: VectorEnv, seed: int) -> None:
        self._batch_space, self._space = deepcopy(envs.action_space), envs.single_action_space
        self._batch_space.seed(seed)
        self._generator = np.random.default_rng(seed)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        return self.make_legal(self._batch_space.sample(), action_mask)

    def make_legal(self, actions: Any, masks: Any) -> Any:
        """`actions` if all are allowed, and otherwise new ones."""
        return self._legal(self._space, actions, masks)

    def _legal(self, space: Space, actions: Any, masks: Any) -> Any:
        if isinstance(masks, dict) and isinstance(space, spaces.Dict):
            return {group: self._legal(space[group], batch, masks.get(group)) for group, batch in actions.items()}
        if masks is None or not mask_width(space):
            return actions
        if masks.dtype == object:
            masks = stack_masks(masks, mask_width(space))
        return actions if masks.all() else _draw(space, masks, self._generator)
