"""A uniform grid that lists, for each cell, the fixed shapes that may reach into it."""

import math
from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule

CELL = 4.0


class Grid(NamedTuple):
    """A grid of `columns` by `rows` cells, whose lowest corner is at `x`, `y`."""

    x: float
    y: float
    columns: int
    rows: int
    starts: np.ndarray
    """Cell c's shapes are `items[starts[c] : starts[c + 1]]`."""
    items: np.ndarray


class IndexedShapes(NamedTuple):
    """Records that have a rectangle's fields, and the grid in which to find them."""

    pieces: np.ndarray
    grid: Grid


def index_shapes(pieces: np.ndarray, border: float = 0.0) -> IndexedShapes:
    """Build a grid in which each rectangle can be found from up to `border` metres outside it."""
    centres, directions = np.c_[pieces["x"], pieces["y"]], np.abs(np.c_[pieces["ux"], pieces["uy"]])
    extent = directions * pieces["half_length"][:, None] + directions[:, ::-1] * pieces["half_width"][:, None] + border
    return IndexedShapes(pieces, build_grid(centres - extent, centres + extent))


def build_grid(low: np.ndarray, high: np.ndarray) -> Grid:
    """Build a grid from the corners of some shapes' bounding boxes, each [shapes, 2]."""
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
    """Round down to an integer, on a CPU or a GPU."""
    return int(math.floor(value))  # noqa: RUF046 (on CUDA, `math.floor` gives a float)


@rule
def cell_at(grid: Grid, x: float, y: float) -> tuple[int, int]:
    """Return the column and the row that hold a point. They may be outside the grid."""
    return floor((x - grid.x) / CELL), floor((y - grid.y) / CELL)


@rule
def entries(grid: Grid, column: int, row: int) -> range:
    """Return a cell's positions in `grid.items`. A cell outside the grid has none."""
    if not (0 <= column < grid.columns and 0 <= row < grid.rows):
        return range(0, 0)
    cell = column * grid.rows + row
    return range(grid.starts[cell], grid.starts[cell + 1])
