"""What the compiled games share: how their rules are compiled, their random numbers, and their worlds' views."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, overload

import numba
import numpy as np

from parenv.batch.protocol import Batch
from parenv.batch.single import WorldView
from parenv.batch.spec import WorldSpec
from parenv.jit.cache import cached

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""What a stream's state grows by for each draw."""

NO_LIMIT = 2**62

RULE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}

Function = TypeVar("Function", bound=Callable[..., Any])


def rule(function: Function) -> Function:
    """Compile a scalar helper. Inlined, and with no reference counts on its arrays, it is three times as fast."""
    return numba.njit(function, **RULE_OPTIONS)  # type: ignore[return-value]


def kernel(function: Function) -> Function:
    """Compile a loop over worlds, which releases the GIL and is cached on disk."""
    return cached(numba.njit(function, nogil=True, error_model="numpy"))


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


Outcomes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rewards, terminated and truncated, each [worlds]."""

Phase = tuple[Callable[..., None], int]
"""A rule, `phase(index, *arguments)`, and the number of indices for which a GPU runs it at once."""


class Portable(NamedTuple):
    """A game's tick, with all that it reads and writes, so that a GPU can run it on copies."""

    phases: Sequence[Phase]
    """Each ends before the next begins."""
    arguments: tuple[Any, ...]
    """Numbers, contiguous arrays, and tuples of them. The rest are views of these arrays."""
    streams: Streams
    observations: np.ndarray | dict[str, np.ndarray]
    infos: dict[str, np.ndarray]
    final_infos: dict[str, np.ndarray]
    """Those that only an episode's last tick has."""
    turnover: tuple[np.ndarray, np.ndarray] | None = None
    """In a multi-agent game, which rows are active and which worlds have ended."""


class PortableGame(Batch, Protocol):
    def portable(self, orders: np.ndarray, actions: np.ndarray, outcomes: Outcomes) -> Portable: ...


class Views(Sequence[WorldView]):
    """A game's `Batch.envs`, made on demand since it may have millions of worlds."""

    def __init__(self, spec: WorldSpec, streams: Streams, render: Callable[[int], Any]) -> None:
        self._spec, self._streams, self._render = spec, streams, render

    def __len__(self) -> int:
        return len(self._streams.state)

    @overload
    def __getitem__(self, index: int) -> WorldView: ...

    @overload
    def __getitem__(self, index: slice) -> list[WorldView]: ...

    def __getitem__(self, index: int | slice) -> WorldView | list[WorldView]:
        worlds = range(len(self))[index]
        if isinstance(worlds, range):
            return [self[world] for world in worlds]
        return WorldView(partial(self._render, worlds), self._spec, self._streams.seeds.get(worlds))
