"""Reading the action masks that envs give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from parenv.agents.spaces import parts_of, total_mask_width
from parenv.batch.rows import mask_width, stack_masks


def legal_actions(given: Any, observations: Any, count: int, space: Space) -> np.ndarray:
    """Return the legal actions as bool [count, width], from the `given` masks, or else from the observations' own.

    A row that has no mask, or no legal action, may take any action. The masks of a nested action `space` are either
    nested as it is, or joined end to end.
    """
    if given is None and isinstance(observations, Mapping):
        given = observations.get("action_mask")
    if not (width := mask_width(space)) and (width := total_mask_width(space)) and given is not None:
        return _of_nested(given, count, space)
    if given is None or not width:
        return np.ones((count, width), dtype=bool)
    if isinstance(given, np.ndarray) and given.dtype == object:  # An info may hold lists, or a MultiDiscrete's tuples.
        given = stack_masks(given, width)
    masks = _checked(given, count, width)
    return masks | ~masks.any(axis=1, keepdims=True)


def _of_nested(given: Any, count: int, space: Any) -> np.ndarray:
    keys, parts = zip(*parts_of(space), strict=True)
    masks: list[Any]
    if isinstance(given, Mapping):
        masks = [given.get(key) for key in keys]
    elif isinstance(given, tuple) and isinstance(space, spaces.Tuple):
        masks = [*given, *[None] * (len(keys) - len(given))]
    elif isinstance(given, np.ndarray) and given.dtype == object:  # Each row has its own tuple or dictionary.
        masks = [np.fromiter((_part(row, key) for row in given), object, len(given)) for key in keys]
    else:
        ends = np.cumsum([total_mask_width(part) for part in parts])
        masks = np.split(_checked(given, count, int(ends[-1])), ends[:-1], axis=1)
    return np.hstack([legal_actions(mask, None, count, part) for mask, part in zip(masks, parts, strict=True)])


def _part(mask: Any, key: Any) -> Any:
    if isinstance(mask, Mapping):
        return mask.get(key)
    return mask[key] if mask is not None and key < len(mask) else None


def _checked(given: Any, count: int, width: int) -> np.ndarray:
    masks = np.asarray(given, dtype=bool)
    if masks.shape != (count, width):
        raise ValueError(f"action_mask must have shape {(count, width)}, a flag for each action, not {masks.shape}")
    return masks
