"""Reading what a vector env gives: its groups, its active rows, its legal actions, and whether its numbers are finite.

The env may be parenv's, or any other that resets on the next step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from parenv.batch.rows import stack_masks
from parenv.batch.spec import SINGLE_GROUP
from parenv.selection import Group


class RowView:
    """`RowView` gives single-agent and multi-agent vector envs the same interface to their rows and groups."""

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(f"an agent needs a vector env, such as parenv.make_vec(...) gives, not {envs!r}")
        if envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) is not AutoresetMode.NEXT_STEP:
            hint = "leave autoreset_mode out"
            raise ValueError(f"agents need envs that reset on the next step, which is the default; {hint}")
        core: Any = envs.unwrapped
        self.rows = np.arange(envs.num_envs)
        self.multi_agent: bool = getattr(core, "multi_agent", False)
        self.rows_per_world: int = envs.num_envs // core.num_worlds if self.multi_agent else 1
        self.groups: dict[str, Group] = core.groups if self.multi_agent else {}
        if len(self.groups) <= 1:  # A wrapper may have changed the spaces.
            name = next(iter(self.groups), SINGLE_GROUP)
            self.groups = {name: Group(name, self.rows, envs.single_observation_space, envs.single_action_space)}

    def active(self, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        """Return a mask [rows] that is true where an agent must act now."""
        return info["active"] if self.multi_agent else ~(terminated | truncated)


def legal_actions(given: Any, observations: Any, count: int, width: int) -> np.ndarray:
    """Return the legal actions as bool [count, width], from the `given` masks, or else from the observations' own.

    A row that has no mask, or no legal action, may take any action.
    """
    if given is None and isinstance(observations, Mapping):
        given = observations.get("action_mask")
    if given is None or not width:
        return np.ones((count, width), dtype=bool)
    if isinstance(given, np.ndarray) and given.dtype == object:  # An info may hold lists, or a MultiDiscrete's tuples.
        given = stack_masks(given, width)
    masks = np.asarray(given, dtype=bool)
    if masks.shape != (count, width):
        raise ValueError(f"action_mask must have shape {(count, width)}, a flag for each action, not {masks.shape}")
    return masks | ~masks.any(axis=1, keepdims=True)


def _is_finite(value: Any) -> bool:
    """Tell whether an array, or every array in a dictionary or tuple, is free of NaN and infinity."""
    if isinstance(value, dict | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return (array := np.asarray(value)).dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size


def check_finite(rewards: np.ndarray, observations: Any) -> None:
    """Raise `FloatingPointError` if a reward or an observation is NaN or infinite."""
    for name, value in (("a reward", rewards), ("an observation", observations)):
        if not _is_finite(value):
            raise not_finite(name)


def not_finite(what: str) -> FloatingPointError:
    """Return the error for an env that gave `what`, such as "a reward", as NaN or infinity."""
    return FloatingPointError(f"an env gave {what} that is NaN or infinite; `parenv check` can find where")
