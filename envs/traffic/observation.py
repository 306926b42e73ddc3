"""A car's observation, laid out and scaled as MetaDrive's is: every value from 0 to 1."""

import math

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp, from_lane, rightwards, to_lane, wrapped
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import road_of, room_on_route
from parenv.envs.traffic.rays import scan_lines
from parenv.envs.traffic.records import BROKEN, SOLID, TOLL, Record

# What MetaDrive 0.4.3 divides by.
WIDEST_LANE = 4.5
WIDEST_ROAD = 4 * WIDEST_LANE
STEERING_SCALE = 60.0
STEP_SECONDS = 0.1
WAYPOINT_RANGE = 50.0
WIDEST_BEND = 60.0
LONGEST_BEND = math.radians(135)

MOTION, WAYPOINT = 6, 5
"""How many values each takes."""


@rule
def offsets(sensing: Record) -> tuple[int, int, int, int]:
    """Where motion, the lane lines, the waypoints and lidar start. The sides come first, and the toll last."""
    motion = sensing.side or 2
    waypoints = motion + MOTION + (sensing.line or 1)
    return motion, motion + MOTION, waypoints, waypoints + (0 if sensing.toll else 2 * WAYPOINT)


@rule
def write_lines(layout: Layout, sensing: Record, car: Record, out: np.ndarray) -> None:
    """The side beams and the lane-line beams."""
    lines = offsets(sensing)[1]
    scan_lines(car, layout.lines, SOLID, sensing.side_range, out[: sensing.side])
    scan_lines(car, layout.lines, SOLID | BROKEN, sensing.line_range, out[lines : lines + sensing.line])


@rule
def lidar_part(sensing: Record) -> slice:
    return slice(offsets(sensing)[3], offsets(sensing)[3] + sensing.lidar)


@rule
def write_state(layout: Layout, routes: np.ndarray, sensing: Record, car: Record, out: np.ndarray) -> None:
    """All but the beams and the toll. A sensor with no beams gives distances from the lanes in their place."""
    motion, lines, waypoints, _ = offsets(sensing)
    road = road_of(layout, routes, car, car.leg)
    if not sensing.side:
        left, right = room_on_route(layout, routes, car)
        out[0], out[1] = clamp(left / WIDEST_ROAD, 0.0, 1.0), clamp(right / WIDEST_ROAD, 0.0, 1.0)
    across_x, across_y = rightwards(layout.lanes[road.first_lane + road.lanes - 1], car.x, car.y)
    out[motion] = _centred(across_x * math.cos(car.heading) + across_y * math.sin(car.heading))
    out[motion + 1] = min((3.6 * car.speed + 1) / (car.top_speed + 1), 1.0)
    out[motion + 2] = _centred(car.steering / STEERING_SCALE)
    out[motion + 3] = _centred(car.steering)
    out[motion + 4] = _centred(car.throttle)
    out[motion + 5] = min(abs(wrapped(car.heading - car.last_heading)) / STEP_SECONDS, 1.0)
    if not sensing.line:
        out[lines] = _centred(2 * to_lane(layout.lanes[car.lane], car.x, car.y)[1] / WIDEST_LANE)
    if not sensing.toll:
        for ahead in range(2):
            lane = layout.lanes[road_of(layout, routes, car, car.leg + ahead).first_lane]
            _write_waypoint(car, lane, road.lanes, layout.lanes[car.lane].width, out[waypoints + ahead * WAYPOINT :])


@rule
def write_toll(sensing: Record, car: Record, clocks: np.ndarray, out: np.ndarray) -> None:
    """Whether the car is at the booths, and whether its clock, which this advances, says that it may leave."""
    inside = car.road_kind == TOLL
    clocks[car.toll_clock] += inside
    out[-2], out[-1] = inside, inside and clocks[car.toll_clock] > sensing.min_pass_steps


@rule
def _write_waypoint(car: Record, lane: Record, lanes: int, width: float, out: np.ndarray) -> None:
    """The middle of a road's end in the car's frame, and the road's bend. `lane` is its leftmost."""
    x, y = from_lane(lane, lane.length, (lanes - 1) / 2 * width)
    dx, dy = x - car.x, y - car.y
    scale = max(math.sqrt(dx * dx + dy * dy), WAYPOINT_RANGE)
    out[0] = _centred((dx * car.ahead_x + dy * car.ahead_y) / scale)
    out[1] = _centred((dx * car.left_x + dy * car.left_y) / scale)
    out[2] = min(lane.radius / (WIDEST_BEND + lanes * width), 1.0)
    out[3] = _centred(-lane.turn)
    out[4] = _centred(lane.angle / LONGEST_BEND)


@rule
def _centred(value: float) -> float:
    """From [-1, 1] to [0, 1]."""
    return clamp((value + 1) / 2, 0.0, 1.0)
