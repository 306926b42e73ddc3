"""Where some workers' rows lie in the whole batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from parenv.batch.spec import WorldSpec
from parenv.batch.stores import Index
from parenv.workers.lane import Lane


class Group(NamedTuple):
    """Agents with the same spaces."""

    name: str
    rows: np.ndarray
    """Their rows, ascending. The group's observations and actions are in this order."""
    observation_space: Space
    """One agent's."""
    action_space: Space


class Selection(NamedTuple):
    """The rows of some lanes, in some order."""

    lanes: Sequence[Lane]
    rows: Index
    size: int
    by_group: list[Index]
    """The same rows, as places in each group's arrays."""
    group_sizes: list[int]
    first_rows: list[int]
    """Each lane's."""


class RowMap:
    def __init__(self, spec: WorldSpec, lanes: Sequence[Lane]) -> None:
        self._spec, self._lanes = spec, lanes
        num_worlds = lanes[-1].worlds.stop
        self.num_rows = num_worlds * spec.num_seats
        self.numbers = np.arange(self.num_rows)
        self.groups: dict[str, Group] = {}
        self._group_of, self._place = np.empty((2, self.num_rows), dtype=np.intp)
        for index, group in enumerate(spec.groups):
            rows = self.numbers.reshape(num_worlds, -1)[:, group.seats].ravel()
            rows.flags.writeable = False
            self.groups[group.name] = Group(group.name, rows, group.observation_space, group.action_space)
            self._group_of[rows], self._place[rows] = index, np.arange(len(rows))
        self._lane_sizes = np.array([len(lane.worlds) * spec.num_seats for lane in lanes])
        self._lane_of = np.repeat(np.arange(len(lanes)), self._lane_sizes)
        self.everything = self._stretch(lanes)
        self._single = [self._stretch([lane]) for lane in lanes]

    def lane_of_world(self, world: int) -> Lane:
        return self._lanes[self._lane_of[world * self._spec.num_seats]]

    def of_lanes(self, lanes: Sequence[Lane]) -> Selection:
        if len(lanes) == 1:
            return self._single[lanes[0].index]
        if lanes == self._lanes:
            return self.everything
        return self._scattered(lanes, np.concatenate([self.numbers[self._single[lane.index].rows] for lane in lanes]))

    def of_rows(self, given: Any) -> Selection:
        """The selection for rows that the user names, which must be whole workers'."""
        rows = np.asarray(given)
        if (
            rows.ndim != 1
            or rows.dtype.kind not in "iu"
            or not len(rows)
            or not 0 <= rows.min() <= rows.max() < self.num_rows
        ):
            raise ValueError(
                f'rows must list row numbers from 0 to {self.num_rows - 1}, as info["rows"] does: {given!r}'
            )
        indices = list(dict.fromkeys(self._lane_of[rows].tolist()))
        if len(set(rows.tolist())) != len(rows):
            raise ValueError(f"rows names a row twice: {given!r}")
        if self._lane_sizes[indices].sum() != len(rows):
            missing = np.setdiff1d(np.flatnonzero(np.isin(self._lane_of, indices)), rows)
            raise ValueError(
                f"a worker steps all its rows together, so rows must also hold {missing.tolist()}; "
                'send the rows that recv() gave in info["rows"]'
            )
        return self._scattered([self._lanes[index] for index in indices], rows)

    def _stretch(self, lanes: Sequence[Lane]) -> Selection:
        """For lanes that follow one another."""
        first, stop = lanes[0].worlds.start, lanes[-1].worlds.stop
        widths = [len(group.seats) for group in self._spec.groups]
        by_group: list[Index] = [slice(first * width, stop * width) for width in widths]
        rows = slice(first * sum(widths), stop * sum(widths))
        return Selection(
            lanes,
            rows,
            rows.stop - rows.start,
            by_group,
            [(stop - first) * width for width in widths],
            self._first_rows(lanes),
        )

    def _scattered(self, lanes: Sequence[Lane], rows: np.ndarray) -> Selection:
        groups = range(len(self.groups))
        places = [rows] if len(groups) == 1 else [self._place[rows[self._group_of[rows] == index]] for index in groups]
        return Selection(
            lanes, rows, len(rows), list(places), [len(place) for place in places], self._first_rows(lanes)
        )

    def _first_rows(self, lanes: Sequence[Lane]) -> list[int]:
        return [lane.worlds.start * self._spec.num_seats for lane in lanes]
