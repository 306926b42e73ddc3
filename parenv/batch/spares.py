"""Defines two optional buffers in shared memory, each with room for one more observation in every row."""

from collections.abc import Callable
from mmap import mmap
from typing import Any

import numpy as np

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import variable_parts

Allocate = Callable[[int], mmap]


def can_hold(spec: WorldSpec) -> bool:
    """Return whether worlds have one row each, and observations of a fixed size."""
    return not spec.multi_agent and not variable_parts(spec.groups[0].observation_space)


class FinalObservations:
    """This buffer carries the last observations of the episodes that were reset within a step."""

    def __init__(self, allocate: Allocate, rows: Rows, num_worlds: int) -> None:
        spare = Rows(rows.spec, num_worlds, rows.worlds, allocate(Rows.measure(rows.spec, num_worlds)))
        self._store = spare.observations[0]
        self._is_int = spare.active.data  # These flags say which rows' observations were Python ints.

    def write(self, row: int, observation: Any) -> bool:
        """Store an observation if `read` would give it back in the env's own types, and return whether it would."""
        if (is_int := type(observation) is int) != self._is_int[row]:
            self._is_int[row] = is_int
        if not (is_int or self._store.is_exact(observation)):
            return False
        self._store[row] = observation
        return True

    def read(self, row: int) -> Any:
        """Return a copy of a row's observation."""
        observation = self._store.read(row)
        return int(observation) if self._is_int[row] else observation


class DoubleBuffer:
    """The rows' observations alternate between two buffers, so that a worker that dies leaves the last ones whole.

    The parent calls `flip` before a step of all the workers, and each of them calls `follow` before every command.
    """

    def __init__(self, allocate: Allocate, rows: Rows, num_worlds: int) -> None:
        self._memory = allocate(Rows.measure(rows.spec, num_worlds) + 1)  # The last byte names the current buffer.
        self._rows = rows
        self._spare = Rows(rows.spec, num_worlds, rows.worlds, self._memory)
        self._side = 0

    @property
    def previous(self) -> list[np.ndarray]:
        """The arrays of the buffer that is not the current one."""
        return self._spare.observation_arrays

    def flip(self) -> None:
        """Make the other buffer the current one. No worker may be busy."""
        self._memory[-1] = not self._side
        self.follow()

    def follow(self) -> bool:
        """Point the rows at the current buffer, and return whether that has changed."""
        if self._memory[-1] == self._side:
            return False
        self._side = self._memory[-1]
        rows, spare = self._rows, self._spare
        rows.observations, spare.observations = spare.observations, rows.observations
        rows.observation_arrays, spare.observation_arrays = spare.observation_arrays, rows.observation_arrays
        return True
