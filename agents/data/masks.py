"""Which actions are legal, wherever the env says so."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from parenv.batch.rows import stack_masks


def legal_actions(given: Any, observations: Any, count: int, width: int) -> np.ndarray:
    """[count, width] bool, from a batch of masks, or else from the observations' own, or else all true.

    A row with no legal action, as one that gave no mask has, may take any.
    """
    if given is None and isinstance(observations, Mapping):
        given = observations.get("action_mask")
    if given is None or not width:
        return np.ones((count, width), dtype=bool)
    if isinstance(given, np.ndarray) and given.dtype == object:  # lists, or a MultiDiscrete's tuples, from an info
        given = stack_masks(given, width)
    masks = np.asarray(given, dtype=bool)
    if masks.shape != (count, width):
        raise ValueError(f"action_mask must have shape {(count, width)}, a flag for each action, not {masks.shape}")
    return masks | ~masks.any(axis=1, keepdims=True)
