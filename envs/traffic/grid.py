"""A uniform grid that lists, for each cell, the fixed things that may reach into it."""

import math
from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule

CELL = 4.0


class Grid(NamedTuple):
    x: float
    y: float
    columns: int
    rows: int
    starts: np.ndarray
    """Cell c's things are `items[starts[c] : starts[c + 1]]`."""
    items: np.ndarray


def build_grid(low: np.ndarray, high: np.ndarray) -> Grid:
    """From the things' bounding boxes, each [things, 2]."""
    if not len(low):
        return Grid(0.0, 0.0, 0, 0, np.zeros(1, np.int64), np.zeros(0, np.int64))
    corner = low.min(axis=0)
    first, last = (((bound - corner) // CELL).astype(np.int64) for bound in (low, high))
    columns, rows = (last.max(axis=0) + 1).tolist()
    spans = last - first + 1
    counts = spans.prod(axis=1)
    items = np.repeat(np.arange(len(low)), counts)
    across, up = np.divmod(np.arange(len(items)) - (counts.cumsum() - counts)[items], spans[items, 1])
    cells = (first[items, 0] + across) * rows + first[items, 1] + up
    order = cells.argsort(kind="stable")
    starts = np.searchsorted(cells[order], np.arange(columns * rows + 1))
    return Grid(float(corner[0]), float(corner[1]), columns, rows, starts, items[order])


@rule
def floor(value: float) -> int:
    return int(math.floor(value))  # noqa: RUF046 (on CUDA, `math.floor` gives a float)


@rule
def cell_at(grid: Grid, x: float, y: float) -> tuple[int, int]:
    return floor((x - grid.x) / CELL), floor((y - grid.y) / CELL)


@rule
def entries(grid: Grid, column: int, row: int) -> range:
    """A cell's positions in `items`. A cell outside the grid has none."""
    if not (0 <= column < grid.columns and 0 <= row < grid.rows):
        return range(0, 0)
    cell = column * grid.rows + row
    return range(grid.starts[cell], grid.starts[cell + 1])
