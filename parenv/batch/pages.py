"""Large observations reach the caller without a copy, and are still the caller's to keep.

Workers write each step's observations to one of a few spare pages, and `step` returns that page itself. A page is not
written again while any array refers to it. If the caller holds them all, the observations are copied as usual.
"""

import os
import sys
import weakref
from mmap import mmap

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import variable_parts

NUM_PAGES = 3
"""A training loop holds the previous and the current observations while the next are written."""
WORTHWHILE_BYTES = range(2**16, 2**30)


class Pages:
    """One process's view of the pages. Page 0 is the home of the rows' own observations, and is never lent."""

    def __init__(self, rows: Rows, num_worlds: int, memory: mmap) -> None:
        self._rows, self._memory = rows, memory
        first, stop = rows.worlds.start, rows.worlds.stop
        spares = [
            Rows(rows.spec, NUM_PAGES * num_worlds, range(start + first, start + stop), memory)
            for start in range(0, NUM_PAGES * num_worlds, num_worlds)
        ]
        self._stores = [each.observations for each in (rows, *spares)]
        self._arrays = [[], *(spare.observation_arrays for spare in spares)]
        del spares
        self._when_free = {page: self._references(page) for page in range(1, NUM_PAGES + 1)}
        _everyones.add(self)

    @staticmethod
    def suit(spec: WorldSpec, num_worlds: int) -> bool:
        """A waiting agent's row is not written on every tick, so multi-agent worlds need their one page."""
        fixed = not spec.multi_agent and not variable_parts(spec.groups[0].observation_space)
        return fixed and Rows.measure(spec, num_worlds) in WORTHWHILE_BYTES

    @staticmethod
    def nbytes(spec: WorldSpec, num_worlds: int) -> int:
        return Rows.measure(spec, NUM_PAGES * num_worlds) + 1  # the last byte names the current page

    @property
    def lending(self) -> bool:
        return self._memory[-1] != 0

    def choose(self, spare: bool) -> None:
        """In the parent, while no worker is busy: turn to a spare page if one is wanted and free, else to page 0."""
        chosen = 0
        for page, when_free in self._when_free.items() if spare else ():
            if self._references(page) == when_free:
                chosen = page
                break
        self._memory[-1] = chosen
        self.follow()

    def follow(self) -> None:
        """Point the rows' observations at the page that the parent has chosen."""
        self._rows.observations = self._stores[self._memory[-1]]

    def retire_lent(self) -> None:
        self._when_free = {page: count for page, count in self._when_free.items() if self._references(page) == count}

    def _references(self, page: int) -> int:
        # Every NumPy view, however it was derived, holds a reference to the array at its root.
        return sum(map(sys.getrefcount, self._arrays[page]))


_everyones: weakref.WeakSet[Pages] = weakref.WeakSet()


def _retire_all_lent() -> None:
    """A fork shares the pages, and nothing tells this process when the fork has let go of one."""
    for pages in list(_everyones):
        pages.retire_lent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_retire_all_lent)
