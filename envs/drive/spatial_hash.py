"""A grid of one world's moving bodies. It wraps round at its edges, so one size serves a map of any."""

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.grid import floor

SIDE, CELL = 32, 16.0
"""Cells along it, which must be a power of two, and metres along each."""
NOBODY = -1

Crowd = tuple[np.ndarray, np.ndarray]
"""Each cell's first body [SIDE, SIDE], and each body's next [bodies]."""


@rule
def clear(crowd: Crowd) -> None:
    for column in range(SIDE):
        for row in range(SIDE):
            crowd[0][column, row] = NOBODY


@rule
def enter(crowd: Crowd, bodies: np.ndarray, index: int) -> None:
    firsts, following = crowd
    column, row = floor(bodies[index].x / CELL) & (SIDE - 1), floor(bodies[index].y / CELL) & (SIDE - 1)
    following[index] = firsts[column, row]
    firsts[column, row] = index


@rule
def near(crowd: Crowd, bodies: np.ndarray, x: float, y: float, reach: float, own: int, room: np.ndarray) -> int:
    """List in `room` the bodies, but for `own`, whose centres are within `reach` of a point. Returns how many."""
    firsts, following = crowd
    count, left, low = 0, floor((x - reach) / CELL), floor((y - reach) / CELL)
    for column in range(left, min(floor((x + reach) / CELL) + 1, left + SIDE)):
        for row in range(low, min(floor((y + reach) / CELL) + 1, low + SIDE)):
            index = firsts[column & (SIDE - 1), row & (SIDE - 1)]
            while index != NOBODY:
                if index != own and (bodies[index].x - x) ** 2 + (bodies[index].y - y) ** 2 <= reach * reach:
                    room[count] = index
                    count += 1
                index = following[index]
    return count
