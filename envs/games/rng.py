"""Random numbers for a game's rules, from a stream that lies in the world's own record."""

from typing import Any

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import GOLDEN_GAMMA, below, mix

STREAM = "_random"


@rule
def _bits(world: Any) -> np.uint64:
    world._random += GOLDEN_GAMMA
    return mix(world._random)


@rule
def random_below(world: Any, count: int) -> int:
    """Draw an integer from 0 to `count - 1` from the world's own stream. `count` may be from 1 to 2**31."""
    return below(_bits(world), count)


@rule
def random_float(world: Any) -> float:
    """Draw a float in [0, 1) from the world's own stream."""
    return (_bits(world) >> np.uint64(11)) / 2.0**53
