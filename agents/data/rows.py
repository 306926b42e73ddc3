"""Reading what a vector env gives: its groups, its active rows, its legal actions, and whether its numbers are finite.

The env may be parenv's, or any other that resets on the next step.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from parenv.batch.rows import stack_masks
from parenv.batch.spec import SINGLE_GROUP
from parenv.selection import Group

MAX_MAGNITUDE = 9e18
"""The square of a difference between larger numbers does not fit in a float32."""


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


def check_finite(rewards: np.ndarray, observations: Any, limit: float = MAX_MAGNITUDE) -> None:
    """Raise `FloatingPointError` if a reward or an observation is not finite, or an observation is past `limit`."""
    for name, value, most in (("a reward", rewards, math.inf), ("an observation", observations, limit)):
        for array in _float_arrays(value):
            check_magnitude(name, float(np.abs(array).max(initial=0)), most)


def check_magnitude(what: str, largest: float, limit: float = MAX_MAGNITUDE) -> None:
    """Raise `FloatingPointError` unless the `largest` magnitude of `what`, such as "a reward", can be learned from."""
    if not math.isfinite(largest):
        raise FloatingPointError(
            f"an env gave {what} that is NaN or infinite in float32; `parenv check` can find where"
        )
    if largest > limit:
        hint = f"scale or clip it to within {limit:g} with a wrapper"
        raise FloatingPointError(f"an env gave {what} of size {largest:.3g}, whose variance would overflow; {hint}")


def _float_arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _float_arrays(part)
    elif (array := np.asarray(value)).dtype.kind == "f":
        yield array
