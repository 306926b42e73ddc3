"""Lays out, in one block of memory, the arrays that a batch reads its actions from and writes its results to."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from mmap import mmap
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.spec import SINGLE_GROUP, WorldSpec
from parenv.batch.stores import Store, make_store

CACHE_LINE = 64


class Rows:
    """`Rows` is a view of the rows of `worlds`, in a `memory` that is laid out for `num_worlds`.

    Every array is ordered by world, so a worker's part of it is one slice. Object arrays are private to each view, as
    is everything if `memory` is None. `actions`, `observations` and `masks` have one item for each group.
    """

    def __init__(self, spec: WorldSpec, num_worlds: int, worlds: range, memory: mmap | None = None) -> None:
        self.spec = spec
        self.worlds = worlds
        self.nbytes = 0
        self._num_worlds = num_worlds
        self._memory = memory
        self.inputs: list[np.ndarray] = []
        self.observation_arrays: list[np.ndarray] = []
        """The arrays behind `observations` and `masks`."""
        self.outcomes: list[np.ndarray] = []
        """The arrays of the rewards and flags."""

        self.actions: list[Store] = []
        self.observations: list[Store] = []
        self.masks: list[np.ndarray | None] = []
        for group in spec.groups:
            allocate_input = partial(self._allocate, self.inputs, len(group.slots))
            allocate_output = partial(self._allocate, self.observation_arrays, len(group.slots))
            self.actions.append(make_store(group.action_space, allocate_input, for_actions=True))
            self.observations.append(make_store(group.observation_space, allocate_output))
            width = mask_width(group.action_space) if spec.multi_agent else 0
            self.masks.append(allocate_output((width,), np.dtype(bool)) if width else None)

        flat = partial(self._allocate, self.outcomes, spec.num_slots, ())
        self.rewards = flat(np.dtype(np.float64))
        self.terminated, self.truncated, self.active = (flat(np.dtype(bool)) for _ in range(3))
        self.ended = self._allocate(self.outcomes, 1, (), np.dtype(bool))
        """A flag for each world that says that its episode is done and it has not been reset."""
        self.agent_ids = np.full(len(self.rewards), None if spec.multi_agent else SINGLE_GROUP, dtype=object)

    @property
    def outputs(self) -> list[np.ndarray]:
        """The arrays of the observations, masks, rewards and flags."""
        return [*self.observation_arrays, *self.outcomes]

    @property
    def results(self) -> list[np.ndarray]:
        """All the arrays that a reset or a step writes."""
        return [*self.outputs, self.agent_ids]

    @classmethod
    def measure(cls, spec: WorldSpec, num_worlds: int) -> int:
        """Return the number of bytes that the rows of `num_worlds` take."""
        return cls(spec, num_worlds, range(0)).nbytes

    def span(self, worlds: range, per_world: int | None = None) -> slice:
        """Return the rows of some worlds, which are counted from this view's first world."""
        per_world = self.spec.num_slots if per_world is None else per_world
        return slice(worlds.start * per_world, worlds.stop * per_world)

    def parts(self, arrays: Sequence[np.ndarray], worlds: range) -> list[np.ndarray]:
        """Return the slices of `arrays` that belong to some worlds."""
        return [array[self.span(worlds, len(array) // len(self.worlds))] for array in arrays]

    def fill(self, arrays: Sequence[np.ndarray], worlds: range, parts: Sequence[np.ndarray]) -> None:
        """Write `parts` to the slices of `arrays` that belong to some worlds."""
        for target, part in zip(self.parts(arrays, worlds), parts, strict=True):
            target[...] = part

    def end_single_agent_step(self) -> None:
        """Derive `ended` and `active` from the flags, where each world has one row."""
        np.logical_or(self.terminated, self.truncated, out=self.ended)
        np.logical_not(self.ended, out=self.active)

    def begin_step(self, world: int) -> None:
        """Empty the rows of a world's agents that ended on the last step, and make the other rows inactive."""
        span = self.span(range(world, world + 1))
        done = self.terminated[span] | self.truncated[span]
        any_done = done.any()
        for group, store, mask in zip(self.spec.groups, self.observations, self.masks, strict=True):
            first = world * len(group.slots)
            if mask is not None:
                mask[first : first + len(group.slots)] = True
            for position, slot in enumerate(group.slots if any_done else ()):
                if done[slot]:
                    store.clear(first + position)
                    self.agent_ids[span.start + slot] = None
        self.rewards[span] = 0.0
        self.terminated[span] = self.truncated[span] = self.active[span] = False

    def _allocate(
        self, registry: list[np.ndarray], per_world: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray:
        own_shape = (len(self.worlds) * per_world, *shape)
        world_bytes = per_world * math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            array = np.empty(own_shape, dtype)
        elif self._memory is None:
            array = np.zeros(own_shape, dtype)
        else:
            array = np.ndarray(own_shape, dtype, self._memory, self.nbytes + self.worlds.start * world_bytes)
        self.nbytes += -(-self._num_worlds * world_bytes // CACHE_LINE) * CACHE_LINE
        registry.append(array)
        return array


def unshared(arrays: Sequence[np.ndarray], shared: bool) -> list[np.ndarray]:
    """Return the arrays that must travel in messages: the object arrays, or all of them if no memory is `shared`."""
    return [array for array in arrays if array.dtype.hasobject or not shared]


def mask_width(space: Space) -> int:
    """Return the length of a space's action mask, which is 0 for a space that has no masks."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else 0


def has_action_masks(env: Any) -> bool:
    """Return whether a Gymnasium env with discrete or nested actions has sb3-contrib's method `action_masks()`."""
    try:
        may_have = mask_width(env.action_space) or isinstance(env.action_space, spaces.Tuple | spaces.Dict)
        return bool(may_have) and callable(env.get_wrapper_attr("action_masks"))
    except AttributeError:
        return False


def stack_masks(masks: Iterable[Any], width: int) -> np.ndarray:
    """Stack masks as [rows, width]. Each is an array, a list, a `MultiDiscrete`'s tuple, or None for all legal."""
    return np.array([np.ones(width) if mask is None else flat_mask(mask) for mask in masks])


def flat_mask(mask: Any) -> np.ndarray:
    """Return a copy of one action mask as a vector. A `MultiDiscrete`'s may be nested as deeply as its space is."""
    if isinstance(mask, tuple | list) and any(isinstance(part, tuple | list | np.ndarray) for part in mask):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.asarray(mask).flatten()
