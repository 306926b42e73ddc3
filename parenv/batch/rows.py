"""The arrays that a batch reads its actions from and writes its results to, laid out in one block of memory."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from mmap import mmap
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.spec import SOLE_GROUP, WorldSpec
from parenv.batch.stores import action_store, observation_store

CACHE_LINE = 64


class Rows:
    """A view of `worlds`, out of the `num_worlds` that `memory` is laid out for.

    Every array is ordered by world, so a worker's part of it is one slice. Object arrays are private to each view, as
    is everything if `memory` is None.
    """

    def __init__(self, spec: WorldSpec, num_worlds: int, worlds: range, memory: mmap | None = None) -> None:
        self.spec, self.worlds, self.nbytes = spec, worlds, 0
        self._num_worlds, self._memory = num_worlds, memory
        self.inputs: list[np.ndarray] = []
        self.outputs: list[np.ndarray] = []

        self.actions, self.observations = [], []
        self.masks: list[np.ndarray | None] = []
        for group in spec.groups:
            output = partial(self._allocate, self.outputs, len(group.slots))
            self.actions.append(
                action_store(group.action_space, partial(self._allocate, self.inputs, len(group.slots)))
            )
            self.observations.append(observation_store(group.observation_space, output))
            width = mask_width(group.action_space) if spec.multi_agent else 0
            self.masks.append(output((width,), np.dtype(bool)) if width else None)

        self.observation_arrays = list(self.outputs)
        """With the masks, where there are any."""
        flat = partial(self._allocate, self.outputs, spec.num_seats, ())
        self.rewards = flat(np.dtype(np.float64))
        self.terminated, self.truncated, self.active = (flat(np.dtype(bool)) for _ in range(3))
        self.ended = self._allocate(self.outputs, 1, (), np.dtype(bool))
        """[worlds]: the world's episode is over, and it has not been reset."""
        self.agent_ids = np.full(len(self.rewards), None if spec.multi_agent else SOLE_GROUP, dtype=object)
        self.results = [*self.outputs, self.agent_ids]
        """All that a reset or a step writes."""

    @classmethod
    def measure(cls, spec: WorldSpec, num_worlds: int) -> int:
        return cls(spec, num_worlds, range(0)).nbytes

    def span(self, worlds: range, per_world: int | None = None) -> slice:
        """The rows of some worlds, which are counted from this view's first."""
        per_world = self.spec.num_seats if per_world is None else per_world
        return slice(worlds.start * per_world, worlds.stop * per_world)

    def parts(self, arrays: Sequence[np.ndarray], worlds: range) -> list[np.ndarray]:
        """Some worlds' slices of `arrays`."""
        return [array[self.span(worlds, len(array) // len(self.worlds))] for array in arrays]

    def fill(self, arrays: Sequence[np.ndarray], worlds: range, parts: Sequence[np.ndarray]) -> None:
        """The reverse of `parts`."""
        for target, part in zip(self.parts(arrays, worlds), parts, strict=True):
            target[...] = part

    def end_single_agent_tick(self) -> None:
        """Derive `ended` and `active` from the flags, where each world has one row."""
        np.logical_or(self.terminated, self.truncated, out=self.ended)
        np.logical_not(self.ended, out=self.active)

    def begin_step(self, world: int) -> None:
        """Empty the rows of the agents who ended on the last step, and leave the others waiting."""
        span = self.span(range(world, world + 1))
        over = self.terminated[span] | self.truncated[span]
        leaving = over.any()
        for group, store, mask in zip(self.spec.groups, self.observations, self.masks, strict=True):
            first = world * len(group.slots)
            if mask is not None:
                mask[first : first + len(group.slots)] = True
            for position, slot in enumerate(group.slots if leaving else ()):
                if over[slot]:
                    store.clear(first + position)
                    self.agent_ids[span.start + slot] = None
        self.rewards[span] = 0.0
        self.terminated[span] = self.truncated[span] = self.active[span] = False

    def _allocate(self, role: list[np.ndarray], per_world: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        own_shape = (len(self.worlds) * per_world, *shape)
        world_bytes = per_world * math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            array = np.empty(own_shape, dtype)
        elif self._memory is None:
            array = np.zeros(own_shape, dtype)
        else:
            array = np.ndarray(own_shape, dtype, self._memory, self.nbytes + self.worlds.start * world_bytes)
        self.nbytes += -(-self._num_worlds * world_bytes // CACHE_LINE) * CACHE_LINE
        role.append(array)
        return array


def unshared(arrays: Sequence[np.ndarray], shared: bool) -> list[np.ndarray]:
    """Those of `arrays` that must travel in messages, between views that do or do not share their memory."""
    return [array for array in arrays if array.dtype.hasobject or not shared]


def mask_width(space: Space) -> int:
    """How many flags say which of a space's actions are legal: 0 for a space that has no masks."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else 0


def stack_masks(masks: Iterable[Any], width: int) -> np.ndarray:
    """[rows, width], from masks that are arrays, lists, a `MultiDiscrete`'s tuples of parts, or None for all legal."""
    flat = (mask if isinstance(mask, np.ndarray) and mask.ndim == 1 else _joined(mask, width) for mask in masks)
    return np.array(list(flat))


def _joined(mask: Any, width: int) -> np.ndarray:
    return np.ones(width) if mask is None else np.hstack(mask)
