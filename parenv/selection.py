"""Locates the rows of some workers in the whole batch, for `send` and `recv`."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from parenv.batch.spec import WorldSpec
from parenv.batch.stores import Index
from parenv.workers.pool import Handles


class Group(NamedTuple):
    """A group is the set of agents that have the same spaces."""

    name: str
    rows: np.ndarray
    """The group's rows, in ascending order. Its observations and actions are in this order too."""
    observation_space: Space
    """The observation space of one agent."""
    action_space: Space


class Selection(NamedTuple):
    """A selection holds all the rows of some workers, in some order."""

    handles: Handles
    rows: Index
    size: int
    by_group: list[Index]
    """The same rows, as indices into each group's arrays."""
    group_sizes: list[int]
    first_rows: list[int]
    """The first row of each worker."""


class RowMap:
    """The map knows each row's group and worker, and makes `Selection`s."""

    def __init__(self, spec: WorldSpec, handles: Handles) -> None:
        self._spec = spec
        self._handles = handles
        self.numbers = np.arange(handles[-1].worlds.stop * spec.num_slots)
        """The number of every row."""
        self.groups: dict[str, Group] = {}
        self._group_of, self._index_in_group = np.empty((2, len(self.numbers)), dtype=np.intp)
        for index, group in enumerate(spec.groups):
            rows = self.numbers.reshape(-1, spec.num_slots)[:, group.slots].ravel()
            rows.flags.writeable = False
            self.groups[group.name] = Group(group.name, rows, group.observation_space, group.action_space)
            self._group_of[rows] = index
            self._index_in_group[rows] = np.arange(len(rows))
        self._worker_sizes = np.array([len(handle.worlds) * spec.num_slots for handle in handles])
        self._worker_of = np.repeat(np.arange(len(handles)), self._worker_sizes)
        self.all = self._contiguous(handles)
        self._by_worker = [self._contiguous([handle]) for handle in handles]

    def of_workers(self, handles: Handles) -> Selection:
        """Return the selection of these workers' rows, in the order of the workers."""
        if len(handles) == 1:
            return self._by_worker[handles[0].index]
        if handles == self._handles:
            return self.all
        rows = [self.numbers[self._by_worker[handle.index].rows] for handle in handles]
        return self._scattered(handles, np.concatenate(rows))

    def of_rows(self, given: Any) -> Selection:
        """Return the selection of the rows that the user names, which must include all the rows of their workers."""
        rows = np.asarray(given)
        last = len(self.numbers) - 1
        if not (rows.ndim == 1 and rows.dtype.kind in "iu" and len(rows) and 0 <= rows.min() <= rows.max() <= last):
            raise ValueError(f'rows must list row numbers from 0 to {last}, as info["rows"] does: {given!r}')
        indices = list(dict.fromkeys(self._worker_of[rows].tolist()))
        if len(set(rows.tolist())) != len(rows):
            raise ValueError(f"rows names a row twice: {given!r}")
        if self._worker_sizes[indices].sum() != len(rows):
            missing = np.setdiff1d(np.flatnonzero(np.isin(self._worker_of, indices)), rows)
            raise ValueError(
                f"a worker steps all its rows together, so rows must also hold {missing.tolist()}; "
                'send the rows that recv() gave in info["rows"]'
            )
        return self._scattered([self._handles[index] for index in indices], rows)

    def _contiguous(self, handles: Handles) -> Selection:
        start, stop = handles[0].worlds.start, handles[-1].worlds.stop
        widths = [len(group.slots) for group in self._spec.groups]
        rows = slice(start * sum(widths), stop * sum(widths))
        by_group: list[Index] = [slice(start * width, stop * width) for width in widths]
        return self._select(handles, rows, by_group, [(stop - start) * width for width in widths])

    def _scattered(self, handles: Handles, rows: np.ndarray) -> Selection:
        by_group = [rows]
        if len(self.groups) > 1:
            by_group = [self._index_in_group[rows[self._group_of[rows] == index]] for index in range(len(self.groups))]
        return self._select(handles, rows, list(by_group), list(map(len, by_group)))

    def _select(self, handles: Handles, rows: Index, by_group: list[Index], sizes: list[int]) -> Selection:
        first_rows = [handle.worlds.start * self._spec.num_slots for handle in handles]
        return Selection(handles, rows, sum(sizes), by_group, sizes, first_rows)
