"""A grid of each world's moving bodies. It wraps round at its edges, so one size serves a map of any size."""

from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.grid import floor

SIDE = 32
"""The number of cells along each side, which must be a power of two."""
CELL = 16.0
"""The side of a cell, in metres."""
NO_BODY = -1


class SpatialHash(NamedTuple):
    """Each world's `bodies` [worlds, bodies], in a linked list for each cell.

    `heads` [worlds, SIDE, SIDE] is each cell's first body, and `links` [worlds, bodies] is each body's next.
    """

    bodies: np.ndarray
    heads: np.ndarray
    links: np.ndarray


@rule
def clear(grid: SpatialHash, world: int) -> None:
    """Empty a world's cells."""
    for column in range(SIDE):
        for row in range(SIDE):
            grid.heads[world, column, row] = NO_BODY


@rule
def insert(grid: SpatialHash, world: int, index: int) -> None:
    """Add a body to the cell that holds its centre."""
    bodies, heads, links = grid.bodies[world], grid.heads[world], grid.links[world]
    column, row = floor(bodies[index].x / CELL) & (SIDE - 1), floor(bodies[index].y / CELL) & (SIDE - 1)
    links[index] = heads[column, row]
    heads[column, row] = index


@rule
def find_nearby(grid: SpatialHash, world: int, x: float, y: float, radius: float, own: int, out: np.ndarray) -> int:
    """List in `out` the bodies, except `own`, whose centres are within `radius` of a point. Return how many."""
    bodies, heads, links = grid.bodies[world], grid.heads[world], grid.links[world]
    left, bottom = floor((x - radius) / CELL), floor((y - radius) / CELL)
    count = 0
    for column in range(left, min(floor((x + radius) / CELL) + 1, left + SIDE)):
        for row in range(bottom, min(floor((y + radius) / CELL) + 1, bottom + SIDE)):
            index = heads[column & (SIDE - 1), row & (SIDE - 1)]
            while index != NO_BODY:
                if index != own and (bodies[index].x - x) ** 2 + (bodies[index].y - y) ** 2 <= radius * radius:
                    out[count] = index
                    count += 1
                index = links[index]
    return count
