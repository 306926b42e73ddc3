"""Returns large observations without copying them, while still letting the caller keep them.

Workers write each step's observations to one of a few spare buffers, and `step` returns that buffer itself. A buffer is
not written again while any array refers to it. If the caller holds them all, the observations are copied as usual.
"""

import os
import sys
import weakref
from collections.abc import Callable
from mmap import mmap

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import variable_parts

NUM_BUFFERS = 3
"""A training loop holds the previous and the current observations while the next are written."""
WORTHWHILE_BYTES = range(2**16, 2**30)


class ObservationBuffers:
    """This is one process's view of the buffers. Buffer 0 is the rows' own storage, and is always copied."""

    def __init__(self, allocate: Callable[[int], mmap], rows: Rows, num_worlds: int) -> None:
        self._rows = rows
        total = NUM_BUFFERS * num_worlds
        self._memory = allocate(Rows.measure(rows.spec, total) + 1)  # The last byte is the current buffer's number.
        spares = [
            Rows(rows.spec, total, range(start + rows.worlds.start, start + rows.worlds.stop), self._memory)
            for start in range(0, total, num_worlds)
        ]
        self._stores = [each.observations for each in (rows, *spares)]
        self._arrays = [[], *(spare.observation_arrays for spare in spares)]
        del spares
        self._free_refcounts = {buffer: self._refcount(buffer) for buffer in range(1, NUM_BUFFERS + 1)}
        _instances.add(self)

    @staticmethod
    def are_worthwhile(spec: WorldSpec, num_worlds: int) -> bool:
        """Return whether buffers suit these worlds. Multi-agent ones need a single buffer, as waiting rows persist."""
        fixed = not spec.multi_agent and not variable_parts(spec.groups[0].observation_space)
        return fixed and Rows.measure(spec, num_worlds) in WORTHWHILE_BYTES

    @property
    def zero_copy(self) -> bool:
        """Whether the current buffer can be returned to the caller as it is."""
        return self._memory[-1] != 0

    def select(self, zero_copy: bool) -> None:
        """Switch to a spare buffer if one is wanted and free, and otherwise to buffer 0. No worker may be busy."""
        self._memory[-1] = 0
        for buffer, free_refcount in self._free_refcounts.items() if zero_copy else ():
            if self._refcount(buffer) == free_refcount:
                self._memory[-1] = buffer
                break
        self.sync()

    def sync(self) -> None:
        """Point the rows' observations at the buffer that the parent has selected."""
        self._rows.observations = self._stores[self._memory[-1]]

    def retire_held(self) -> None:
        """Never reuse the buffers that the caller holds now."""
        counts = self._free_refcounts.items()
        self._free_refcounts = {buffer: count for buffer, count in counts if self._refcount(buffer) == count}

    def _refcount(self, buffer: int) -> int:
        # Every NumPy view, however it was derived, holds a reference to the array at its root.
        return sum(map(sys.getrefcount, self._arrays[buffer]))


_instances: weakref.WeakSet[ObservationBuffers] = weakref.WeakSet()


def _retire_all_held() -> None:
    """Prepare for a fork. It shares the buffers, and nothing tells this process when the fork has released one."""
    for buffers in list(_instances):
        buffers.retire_held()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_retire_all_held)
