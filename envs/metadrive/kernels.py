"""The fast path's loops over one world's cars. Car i's body is box i."""

import math

import numpy as np

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.traffic.contact import lines_touched, overlap
from parenv.envs.traffic.layout import PATCH_BORDER, Layout
from parenv.envs.traffic.navigation import follow_route, lanes_under
from parenv.envs.traffic.observation import lidar_part, write_lines, write_state, write_toll
from parenv.envs.traffic.rays import scan_boxes
from parenv.envs.traffic.records import KERB, RECTANGLE, Record
from parenv.envs.traffic.scoring import score_car

SURELY_ON_LANE, MAYBE_ON_LANE = 0.02, 0.07
"""Bullet grows a lane by 4 cm, give or take its tolerance. Between these distances outside one, Bullet is asked."""
assert MAYBE_ON_LANE <= PATCH_BORDER
CLEARANCE = 0.15
"""Footprints are grown by this, so that a car which they show to be clear is clear by Bullet's measure too."""

State = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The cars, every body's box, and the toll clocks."""


@kernel
def set_poses(poses: np.ndarray, motions: np.ndarray, lag: float, boxes: np.ndarray, cars: np.ndarray) -> None:
    """Set boxes and cars from Panda's matrices [bodies, 4, 4] and linear and angular velocities [bodies, 2, 3]."""
    for body in range(len(poses)):
        pose, velocity, spin, box = poses[body], motions[body, 0], motions[body, 1], boxes[body]
        # Bullet casts rays against bodies one substep ahead of their reported pose.
        for k in range(3):
            a, b = (k + 1) % 3, (k + 2) % 3
            for axis in range(3):
                box.axes[axis, k] = pose[axis, k] + lag * (spin[a] * pose[axis, b] - spin[b] * pose[axis, a])
            box.centre[k] = pose[3, k] + lag * velocity[k] + box.half[2] * box.axes[2, k]
        if body < len(cars):
            car = cars[body]
            car.x, car.y = pose[3, 0], pose[3, 1]
            car.ahead_x, car.ahead_y, car.left_x, car.left_y = pose[1, 0], pose[1, 1], -pose[0, 0], -pose[0, 1]
            car.heading = math.atan2(car.ahead_y, car.ahead_x)
            car.speed = math.sqrt(np.float64(velocity[0]) ** 2 + np.float64(velocity[1]) ** 2)


@kernel
def find_close_calls(
    layout: Layout, rules: np.ndarray, cars: np.ndarray, boxes: np.ndarray, lanes: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the `lanes` under each car. Return the cars whose lanes, and those whose contacts, Bullet must check."""
    footprints = np.empty(len(boxes), RECTANGLE)
    for body in range(len(boxes)):
        _footprint(boxes[body], footprints[body])
    ambiguous, close = np.zeros(len(cars), np.bool_), np.zeros(len(cars), np.bool_)
    for index in range(len(cars)):
        car, own = cars[index], footprints[index]
        counts[index], ambiguous[index] = lanes_under(layout, car, SURELY_ON_LANE, MAYBE_ON_LANE, lanes[index])
        for body in range(len(boxes)):
            close[index] |= body != index and overlap(own, footprints[body])
    for index in range(len(cars)):
        # MetaDrive looks for kerbs at the reported pose, and for lines at Bullet's. This covers both.
        car, own = cars[index], footprints[index]
        dx, dy = own.x - car.x, own.y - car.y
        own.half_length += abs(dx * own.ux + dy * own.uy) + CLEARANCE
        own.half_width += abs(dx * own.uy - dy * own.ux) + CLEARANCE
        close[index] |= lines_touched(layout.lines, own) & (rules[0].off_road | KERB) != 0
    return np.flatnonzero(ambiguous), np.flatnonzero(close)


@kernel
def score_cars(
    layout: Layout, rules: np.ndarray, cars: np.ndarray, lanes: np.ndarray, counts: np.ndarray, outcomes: np.ndarray
) -> None:
    """Update each car's progress along its route and its outcome, given the `counts` of `lanes` under it."""
    for index in range(len(cars)):
        follow_route(layout, cars[index], lanes[index], counts[index])
        score_car(layout, rules[0], cars[index], outcomes[index])


@kernel
def observe(
    layout: Layout, sensing: np.ndarray, state: State, first: int, fresh_beams: bool, out: np.ndarray
) -> np.ndarray:
    """Write the observations of the cars from `first` on. Return those whose lidar Bullet must cast instead.

    A car can spawn inside a wreck. Its beams then skim the wreck's faces, where a millimetre decides what they read.
    """
    cars, boxes, clocks = state
    inside = np.zeros(len(cars), np.bool_)
    for index in range(first, len(cars)):
        write_state(layout, sensing[0], cars[index], out[index])
        if fresh_beams:
            write_lines(layout, sensing[0], cars[index], out[index])
            if sensing[0].lidar:
                scan_boxes(cars[index], boxes, index, sensing[0].lidar_range, out[index, lidar_part(sensing[0])])
            for body in range(len(boxes)):
                inside[index] |= body != index and _contains(boxes[body], cars[index])
        if sensing[0].toll:
            write_toll(sensing[0], cars[index], clocks, out[index])
    return np.flatnonzero(inside)


@rule
def _contains(box: Record, car: Record) -> bool:
    dx, dy = car.x - box.centre[0], car.y - box.centre[1]
    across, along = dx * box.axes[0, 0] + dy * box.axes[0, 1], dx * box.axes[1, 0] + dy * box.axes[1, 1]
    return abs(across) < box.half[0] + CLEARANCE and abs(along) < box.half[1] + CLEARANCE


@rule
def _footprint(box: Record, out: Record) -> None:
    """Write a rectangle that holds a box's shadow, with `CLEARANCE` to spare."""
    heading = math.atan2(box.axes[1, 1], box.axes[1, 0])
    out.x, out.y, out.ux, out.uy = box.centre[0], box.centre[1], math.cos(heading), math.sin(heading)
    out.half_length = out.half_width = CLEARANCE
    for axis in range(3):
        out.half_length += box.half[axis] * abs(box.axes[axis, 0] * out.ux + box.axes[axis, 1] * out.uy)
        out.half_width += box.half[axis] * abs(box.axes[axis, 0] * out.uy - box.axes[axis, 1] * out.ux)
