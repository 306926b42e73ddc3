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
    parts = [part for _, part in parts_of(space)]
    masks: list[Any]
    if isinstance(given, Mapping | tuple):
        masks = _parts(given, space)
    elif isinstance(given, np.ndarray) and given.dtype == object:  # Each row has its own tuple or dictionary.
        masks = [np.fromiter(part, object) for part in zip(*(_parts(row, space) for row in given), strict=True)]
    else:
        ends = np.cumsum([total_mask_width(part) for part in parts])
        masks = np.split(_checked(given, count, int(ends[-1])), ends[:-1], axis=1)
    return np.hstack([legal_actions(mask, None, count, part) for mask, part in zip(masks, parts, strict=True)])


def _parts(mask: Any, space: spaces.Dict | spaces.Tuple) -> list[Any]:
    """Return the mask of each part of a nested space, or None for a part that has none."""
    keys = [key for key, _ in parts_of(space)]
    if mask is None:
        return [None] * len(keys)
    # Batched infos have a key "_name" beside each name.
    if isinstance(mask, Mapping) and mask.keys() <= {*keys, *(f"_{key}" for key in keys)}:
        return [mask.get(key) for key in keys]
    if isinstance(mask, tuple | list) and isinstance(space, spaces.Tuple) and len(mask) == len(keys):
        return list(mask)
    found = f"the keys {list(mask)}" if isinstance(mask, Mapping) else f"{mask!r:.80}"
    raise ValueError(
        f"an action mask for {space} has the parts {keys}, not {found}; nest it as the space is, or join its parts "
        "into one array, as action_masks() must"
    )


def _checked(given: Any, count: int, width: int) -> np.ndarray:
    masks = np.asarray(given, dtype=bool)
    if masks.shape != (count, width):
        raise ValueError(f"action_mask must have shape {(count, width)}, a flag for each action, not {masks.shape}")
    return masks
