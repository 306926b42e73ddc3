"""Samples random legal actions, for one env or for a batch."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv

from parenv.batch.rows import mask_width, stack_masks


def legal_action(space: Space, observation: Any, info: Any) -> Any:
    """Return a random action, which is a legal one if the observation or the info has an action mask."""
    for holder in (observation, info):
        if mask_width(space) and isinstance(holder, Mapping) and "action_mask" in holder:
            return _sample_legal(space, stack_masks([holder["action_mask"]], mask_width(space)), space.np_random)[0]
    return space.sample()


def _sample_legal(space: Any, masks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Sample a legal action for each of `masks` [rows, width], in one agent's `Discrete` or `MultiDiscrete` space."""
    scores = generator.random(masks.shape) + masks.astype(bool)
    if isinstance(space, spaces.Discrete):
        return space.start + scores.argmax(axis=1)
    parts = np.split(scores, np.cumsum(space.nvec)[:-1], axis=1)
    return space.start + np.stack([part.argmax(axis=1) for part in parts], axis=1).reshape(-1, *space.shape)


class RandomPlayer:
    """A random player is a policy that takes legal actions in every row of `envs`, drawn at random from `seed`."""

    def __init__(self, envs: VectorEnv, seed: int) -> None:
        self._space = envs.single_action_space
        self._batch_space = deepcopy(envs.action_space)
        self._batch_space.seed(seed)
        self._generator = np.random.default_rng(seed)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Return a batch of random actions that `action_mask` allows."""
        return self.make_legal(self._batch_space.sample(), action_mask)

    def make_legal(self, actions: Any, masks: Any) -> Any:
        """Return `actions` if `masks` allow every action, and otherwise sample legal ones."""
        return self._legal(self._space, actions, masks)

    def _legal(self, space: Space, actions: Any, masks: Any) -> Any:
        if isinstance(masks, dict) and isinstance(space, spaces.Dict):
            return {group: self._legal(space[group], batch, masks.get(group)) for group, batch in actions.items()}
        if masks is None or not mask_width(space):
            return actions
        if masks.dtype == object:
            masks = stack_masks(masks, mask_width(space))
        return actions if masks.all() else _sample_legal(space, masks, self._generator)
