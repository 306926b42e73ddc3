"""Beams spread evenly round a car. Each reads the share of its range that is free."""

import math

import numpy as np

from parenv.envs.compiled import rule
from parenv.envs.driving.grid import CELL, cell_at, entries
from parenv.envs.driving.layout import Indexed
from parenv.envs.driving.records import Record

LIDAR_HEIGHT = 1.2


@rule
def scan_boxes(car: Record, boxes: np.ndarray, own: int, reach: float, out: np.ndarray) -> None:
    """Lidar, from straight ahead. Each box is tried against only the beams that pass through its bounding circle."""
    beams = len(out)
    spacing = math.tau / beams
    for beam in range(beams):
        out[beam] = 1.0
    for index in range(len(boxes)):
        box = boxes[index]
        dx, dy = box.centre[0] - car.x, box.centre[1] - car.y
        distance = math.sqrt(dx * dx + dy * dy)
        radius = math.sqrt(box.half[0] ** 2 + box.half[1] ** 2 + box.half[2] ** 2)
        if index == own or distance - radius > reach:
            continue
        bearing = math.atan2(dy, dx) - car.heading
        spread = math.asin(radius / distance) if distance > radius else math.pi
        for turn in range(math.ceil((bearing - spread) / spacing), math.floor((bearing + spread) / spacing) + 1):
            beam, angle = turn % beams, car.heading + turn * spacing
            if out[beam] * reach > distance - radius:
                out[beam] = min(out[beam], _to_box(box, car.x, car.y, math.cos(angle), math.sin(angle)) / reach)


@rule
def scan_lines(car: Record, lines: Indexed, kinds: int, reach: float, out: np.ndarray) -> None:
    """The lines of some `kinds`, from the car's left."""
    for beam in range(len(out)):
        angle = car.heading + math.pi / 2 + beam * math.tau / len(out)
        out[beam] = _to_line(lines, kinds, car.x, car.y, math.cos(angle), math.sin(angle), reach) / reach


@rule
def _to_line(lines: Indexed, kinds: int, x: float, y: float, dx: float, dy: float, reach: float) -> float:
    """Walks the grid cell by cell (Amanatides and Woo 1987), and stops once nothing nearer can follow."""
    grid = lines.grid
    column, row = cell_at(grid, x, y)
    leave_x = (grid.x + (column + (dx > 0)) * CELL - x) / dx if dx else math.inf
    leave_y = (grid.y + (row + (dy > 0)) * CELL - y) / dy if dy else math.inf
    nearest, entered = reach, 0.0
    while entered < nearest:
        for entry in entries(grid, column, row):
            line = lines.pieces[grid.items[entry]]
            if line.kind & kinds:
                nearest = min(nearest, _to_rectangle(line, x, y, dx, dy))
        if leave_x < leave_y:
            column, entered, leave_x = column + (1 if dx > 0 else -1), leave_x, leave_x + CELL / abs(dx)
        else:
            row, entered, leave_y = row + (1 if dy > 0 else -1), leave_y, leave_y + CELL / abs(dy)
    return nearest


@rule
def _to_rectangle(shape: Record, x: float, y: float, dx: float, dy: float) -> float:
    x, y, ux, uy = x - shape.x, y - shape.y, shape.ux, shape.uy
    near, far = _slab(x * ux + y * uy, dx * ux + dy * uy, shape.half_length, -math.inf, math.inf)
    near, far = _slab(x * uy - y * ux, dx * uy - dy * ux, shape.half_width, near, far)
    return near if 0 <= near <= far else math.inf  # as in Bullet, a ray that starts inside hits nothing


@rule
def _to_box(box: Record, x: float, y: float, dx: float, dy: float) -> float:
    x, y, z = x - box.centre[0], y - box.centre[1], LIDAR_HEIGHT - box.centre[2]
    near, far = -math.inf, math.inf
    for axis in range(3):
        ux, uy, uz = box.axes[axis, 0], box.axes[axis, 1], box.axes[axis, 2]
        near, far = _slab(x * ux + y * uy + z * uz, dx * ux + dy * uy, box.half[axis], near, far)
    return near if 0 <= near <= far else math.inf


@rule
def _slab(start: float, rate: float, half: float, near: float, far: float) -> tuple[float, float]:
    """Narrow the stretch of a ray from `near` to `far` to where `start + t * rate` is within `half` of 0."""
    if rate == 0:
        return (near, far) if abs(start) <= half else (math.inf, -math.inf)
    middle, spread = -start / rate, half / abs(rate)
    return max(near, middle - spread), min(far, middle + spread)
