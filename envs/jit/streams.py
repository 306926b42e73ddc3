"""A stream of random numbers for each world."""

from collections.abc import Mapping

import numpy as np

from parenv.envs.jit.decorators import kernel, rule

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""What a stream's state grows by for each draw."""


@rule
def next_random(state: np.ndarray, world: int) -> np.uint64:
    """64 random bits from a world's own stream (SplitMix64; Steele, Lea and Flood 2014)."""
    state[world] += GOLDEN_GAMMA
    return mix(state[world])


@rule
def mix(bits: np.uint64) -> np.uint64:
    """The random bits for a stream's state."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@rule
def below(bits: np.uint64, count: int) -> int:
    """A number in [0, count), from the low 32 of some random bits."""
    return np.int64(((bits & np.uint64(0xFFFFFFFF)) * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _scramble(state: np.ndarray, worlds: np.ndarray) -> None:
    for world in worlds:
        state[world] = next_random(state, world)


class Streams:
    """A random state for each world. A world's stream depends on its own seed alone."""

    def __init__(self, num_worlds: int, state: np.ndarray | None = None) -> None:
        """`state` is where to keep them, if not in an array of their own."""
        self.state = np.empty(num_worlds, np.uint64) if state is None else state
        self.state[:] = np.random.default_rng().integers(2**64, size=num_worlds, dtype=np.uint64)
        self.seeds: dict[int, int] = {}

    def seed(self, seeds: Mapping[int, int]) -> None:
        if seeds:
            self.seeds.update(seeds)
            worlds = np.fromiter(seeds, np.int64)
            self.state[worlds] = np.fromiter((seed % 2**64 for seed in seeds.values()), np.uint64)
            _scramble(self.state, worlds)
