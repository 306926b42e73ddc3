"""Collision tests between rectangles."""

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.grid import IndexedShapes, cell_at, entries
from parenv.envs.traffic.records import Record


@rule
def overlap(one: Record, other: Record) -> bool:
    """Tell whether two rectangles overlap, by the separating axis test."""
    dx, dy = other.x - one.x, other.y - one.y
    cos, sin = abs(one.ux * other.ux + one.uy * other.uy), abs(one.ux * other.uy - one.uy * other.ux)
    return _meet_on_axes(one, other, dx, dy, cos, sin) and _meet_on_axes(other, one, dx, dy, cos, sin)


@rule
def lines_touched(lines: IndexedShapes, shape: Record) -> int:
    """Return the kinds of line that a rectangle overlaps, as bits."""
    extent_x = abs(shape.ux) * shape.half_length + abs(shape.uy) * shape.half_width
    extent_y = abs(shape.uy) * shape.half_length + abs(shape.ux) * shape.half_width
    grid, kinds = lines.grid, 0
    first_column, first_row = cell_at(grid, shape.x - extent_x, shape.y - extent_y)
    last_column, last_row = cell_at(grid, shape.x + extent_x, shape.y + extent_y)
    for column in range(max(first_column, 0), min(last_column + 1, grid.columns)):
        for row in range(max(first_row, 0), min(last_row + 1, grid.rows)):
            for entry in entries(grid, column, row):
                line = lines.pieces[grid.items[entry]]
                if overlap(shape, line):
                    kinds |= line.kind
    return kinds


@rule
def _meet_on_axes(one: Record, other: Record, dx: float, dy: float, cos: float, sin: float) -> bool:
    return (
        abs(dx * one.ux + dy * one.uy) <= one.half_length + other.half_length * cos + other.half_width * sin
        and abs(dx * one.uy - dy * one.ux) <= one.half_width + other.half_length * sin + other.half_width * cos
    )
