"""A stream of random numbers for each world (SplitMix64; Steele, Lea and Flood 2014).

`streams` is a uint64 array [worlds] of the generators' states. A world's stream depends on its own seed alone.
"""

import numpy as np

from parenv.envs.jit.decorators import kernel, rule

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""The amount that each draw adds to a stream's state."""


@rule
def next_random(streams: np.ndarray, world: int) -> np.uint64:
    """Advance a world's stream, and return 64 random bits."""
    streams[world] += GOLDEN_GAMMA
    return mix(streams[world])


@rule
def mix(bits: np.uint64) -> np.uint64:
    """Return the random bits that belong to a stream's state."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@rule
def below(bits: np.uint64, count: int) -> int:
    """Turn the low 32 of some random bits into an integer in [0, count)."""
    return np.int64(((bits & np.uint64(0xFFFFFFFF)) * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def seed_streams(streams: np.ndarray, worlds: np.ndarray, seeds: np.ndarray) -> None:
    """Start the streams of `worlds` from uint64 `seeds`, which are hashed so that close seeds give unrelated draws."""
    for index, world in enumerate(worlds):
        streams[world] = mix(seeds[index] + GOLDEN_GAMMA)
