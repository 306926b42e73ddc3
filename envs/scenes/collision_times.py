"""Times to collision, for a car's present velocity and for some velocities near it."""

import math

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.rays import slab
from parenv.envs.traffic.records import Record

SPEEDS, DRIFTS = 3, 5
"""The numbers of forward and of sideways velocities that are tried. The middle one of each is the present one."""
SPEED_STEP, DRIFT_STEP = 3.0, 0.7
"""The m/s from one to the next."""
HORIZON = 4.0
"""A collision that is more seconds away than this does not count."""


@rule
def write_collision_times(
    car: Record, bodies: np.ndarray, others: np.ndarray, max_range: float, out: np.ndarray
) -> None:
    """Write 1 - time / `HORIZON` for each velocity, or 0 if nothing is hit. `bodies[others]` keep their velocities.

    `out` goes from slow to fast, and within each speed from right to left. Two rectangles overlap while their shadows
    overlap along all four of their axes, so the time is where those four intervals start to intersect.
    """
    for index in range(len(out)):
        out[index] = 0.0
    for entry in range(len(others) if len(out) else 0):
        other = bodies[others[entry]]
        dx, dy = other.x - car.x, other.y - car.y
        x, y = dx * car.ux + dy * car.uy, dy * car.ux - dx * car.uy
        cos, sin = other.ux * car.ux + other.uy * car.uy, other.uy * car.ux - other.ux * car.uy
        length = car.half_length + other.half_length * abs(cos) + other.half_width * abs(sin)
        width = car.half_width + other.half_length * abs(sin) + other.half_width * abs(cos)
        later, reach = y + other.speed * sin * HORIZON, width + DRIFT_STEP * (DRIFTS // 2) * HORIZON
        if x * x + y * y >= max_range**2 or min(y, later) > reach or max(y, later) < -reach:
            continue
        its_length = other.half_length + car.half_length * abs(cos) + car.half_width * abs(sin)
        its_width = other.half_width + car.half_length * abs(sin) + car.half_width * abs(cos)
        for speed in range(SPEEDS):
            vx = other.speed * cos - max(car.speed + SPEED_STEP * (speed - SPEEDS // 2), 0.0)
            start, stop = slab(x, vx, length, -math.inf, HORIZON)
            for drift in range(DRIFTS if start < stop and stop > 0 else 0):
                vy = other.speed * sin - DRIFT_STEP * (drift - DRIFTS // 2)
                near, far = slab(y, vy, width, start, stop)
                near, far = slab(x * cos + y * sin, vx * cos + vy * sin, its_length, near, far)
                near, far = slab(y * cos - x * sin, vy * cos - vx * sin, its_width, near, far)
                if 0 <= near < far:
                    out[speed * DRIFTS + drift] = max(out[speed * DRIFTS + drift], 1 - near / HORIZON)
