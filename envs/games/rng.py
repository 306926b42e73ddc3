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
    """A whole number from 0 to count - 1, for a count from 1 to 2**31."""
    return below(_bits(world), count)


@rule
def random_float(world: Any) -> float:
    """From 0 up to but not including 1."""
    return (_bits(world) >> np.uint64(11)) / 2.0**53
