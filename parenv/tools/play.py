"""Random play in one env."""

from collections.abc import Mapping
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
