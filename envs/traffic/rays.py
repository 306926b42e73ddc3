"""Casts beams that are spread evenly round a car. Each reads the share of its range that is free."""

import math

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.grid import CELL, IndexedShapes, cell_at, entries, floor
from parenv.envs.traffic.records import Record

LIDAR_HEIGHT = 1.2
Pose = tuple[float, float, float, float]
"""The point at which the beams start, and the unit vector straight ahead."""


def beam_directions(beams: int) -> np.ndarray:
    """Return each lidar beam's unit vector [beams, 2] in the car's frame, anticlockwise from straight ahead."""
    angles = np.linspace(0, math.tau, beams, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@rule
def scan_boxes(car: Record, boxes: np.ndarray, own: int, max_range: float, out: np.ndarray) -> None:
    """Cast a lidar beam for each element of `out`, against boxes that may tilt. The box `own` is the car's."""
    for beam in range(len(out)):
        out[beam] = 1.0
    pose = car.x, car.y, math.cos(car.heading), math.sin(car.heading)
    for index in range(len(boxes)):
        box = boxes[index]
        radius = math.sqrt(box.half[0] ** 2 + box.half[1] ** 2 + box.half[2] ** 2)
        if index != own:
            for offset in _beams_through(pose, box.centre[0], box.centre[1], radius, max_range, len(out)):
                beam, angle = offset % len(out), car.heading + offset * math.tau / len(out)
                out[beam] = min(out[beam], _to_box(box, car.x, car.y, math.cos(angle), math.sin(angle)) / max_range)


@rule
def scan_bodies(
    pose: Pose, bodies: np.ndarray, others: np.ndarray, directions: np.ndarray, max_range: float, out: np.ndarray
) -> None:
    """Cast a lidar beam for each element of `out`, against the upright rectangles `bodies[others]`."""
    for beam in range(len(out)):
        out[beam] = 1.0
    x, y, ux, uy = pose
    for entry in range(len(others)):
        body = bodies[others[entry]]
        radius = math.sqrt(body.half_length**2 + body.half_width**2)
        for offset in _beams_through(pose, body.x, body.y, radius, max_range, len(out)):
            beam = offset + len(out) * ((offset < 0) * 1 - (offset >= len(out)) * 1)
            dx, dy = (
                directions[beam, 0] * ux - directions[beam, 1] * uy,
                directions[beam, 0] * uy + directions[beam, 1] * ux,
            )
            out[beam] = min(out[beam], _to_rectangle(body, x, y, dx, dy) * (1 / max_range))


@rule
def scan_lines(car: Record, lines: IndexedShapes, kinds: int, max_range: float, out: np.ndarray) -> None:
    """Cast a beam for each element of `out`, starting from the car's left, against the lines of some `kinds`."""
    if not len(out):
        return
    dx, dy = -math.sin(car.heading), math.cos(car.heading)
    cos, sin = math.cos(math.tau / len(out)), math.sin(math.tau / len(out))
    for beam in range(len(out)):
        out[beam] = distance_to_line(lines, kinds, car.x, car.y, dx, dy, max_range) / max_range
        dx, dy = dx * cos - dy * sin, dx * sin + dy * cos


@rule
def _beams_through(pose: Pose, x: float, y: float, radius: float, max_range: float, beams: int) -> range:
    """Return the beams that may pass through a circle. Clockwise ones count backwards from 0."""
    dx, dy, ux, uy = x - pose[0], y - pose[1], pose[2], pose[3]
    square = dx * dx + dy * dy
    if square > (max_range + radius) ** 2:
        return range(0, 0)
    bearing, scale = math.atan2(dy * ux - dx * uy, dx * ux + dy * uy), beams / math.tau
    spread = min(radius / math.sqrt(max(square - radius * radius, 1e-9)), math.pi)  # an angle's tangent is no less
    return range(-floor((spread - bearing) * scale), floor((bearing + spread) * scale) + 1)


@rule
def distance_to_line(
    lines: IndexedShapes, kinds: int, x: float, y: float, dx: float, dy: float, max_range: float
) -> float:
    """Return the distance along a ray to the nearest line, or `max_range`.

    It walks the grid cell by cell (Amanatides and Woo 1987), and stops once nothing nearer can follow.
    """
    grid = lines.grid
    column, row = cell_at(grid, x, y)
    leave_x = (grid.x + (column + (dx > 0)) * CELL - x) / dx if dx else math.inf
    leave_y = (grid.y + (row + (dy > 0)) * CELL - y) / dy if dy else math.inf
    nearest, entered = max_range, 0.0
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
    along, across = dx * ux + dy * uy, dx * uy - dy * ux
    if abs(x * dy - y * dx) > shape.half_length * abs(across) + shape.half_width * abs(along):  # it passes beside
        return math.inf
    near, far = slab(x * ux + y * uy, along, shape.half_length, -math.inf, math.inf)
    near, far = slab(x * uy - y * ux, across, shape.half_width, near, far)
    return near if 0 <= near <= far else math.inf  # as in Bullet, a ray that starts inside hits nothing


@rule
def _to_box(box: Record, x: float, y: float, dx: float, dy: float) -> float:
    x, y, z = x - box.centre[0], y - box.centre[1], LIDAR_HEIGHT - box.centre[2]
    near, far = -math.inf, math.inf
    for axis in range(3):
        ux, uy, uz = box.axes[axis, 0], box.axes[axis, 1], box.axes[axis, 2]
        near, far = slab(x * ux + y * uy + z * uz, dx * ux + dy * uy, box.half[axis], near, far)
    return near if 0 <= near <= far else math.inf


@rule
def slab(start: float, rate: float, half: float, near: float, far: float) -> tuple[float, float]:
    """Narrow the stretch of a ray from `near` to `far` to where `start + t * rate` is within `half` of 0."""
    if rate == 0:
        return (near, far) if abs(start) <= half else (math.inf, -math.inf)
    inverse = 1 / rate
    middle, spread = -start * inverse, half * abs(inverse)
    return max(near, middle - spread), min(far, middle + spread)
