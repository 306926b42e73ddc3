"""What the compiled games' batches share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from parenv.batch.protocol import Batch
from parenv.batch.single import WorldView
from parenv.batch.spec import WorldSpec
from parenv.envs.jit.streams import Streams

NO_LIMIT = 2**62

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
