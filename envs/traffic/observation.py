"""A car's observation, laid out and scaled as MetaDrive's is: every value from 0 to 1."""

import math

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp, from_lane, rightwards, to_lane, wrapped
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import edge_distances, road_of
from parenv.envs.traffic.rays import scan_lines
from parenv.envs.traffic.records import BROKEN, SOLID, STEP_SECONDS, TOLL, Record

# MetaDrive 0.4.3 normalises by these.
MAX_LANE_WIDTH = 4.5
MAX_ROAD_WIDTH = 4 * MAX_LANE_WIDTH
STEERING_SCALE = 60.0
WAYPOINT_RANGE = 50.0
MAX_BEND_RADIUS = 60.0
MAX_BEND_ANGLE = math.radians(135)

MOTION, WAYPOINT = 6, 5
"""The number of values that describe the car's motion, and each waypoint."""


@rule
def offsets(sensing: Record) -> tuple[int, int, int, int]:
    """Return where motion, the lane lines, the waypoints and lidar start. The sides come first, and the toll last."""
    motion = sensing.side or 2
    waypoints = motion + MOTION + (sensing.line or 1)
    return motion, motion + MOTION, waypoints, waypoints + (0 if sensing.toll else 2 * WAYPOINT)


@rule
def write_lines(layout: Layout, sensing: Record, car: Record, out: np.ndarray) -> None:
    """Write the side beams and the lane-line beams."""
    lines = offsets(sensing)[1]
    scan_lines(car, layout.lines, SOLID, sensing.side_range, out[: sensing.side])
    scan_lines(car, layout.lines, SOLID | BROKEN, sensing.line_range, out[lines : lines + sensing.line])


@rule
def lidar_part(sensing: Record) -> slice:
    """Return the slice of an observation that holds the lidar beams."""
    return slice(offsets(sensing)[3], offsets(sensing)[3] + sensing.lidar)


@rule
def write_state(layout: Layout, sensing: Record, car: Record, out: np.ndarray) -> None:
    """Write all but the beams and the toll. A sensor with no beams gives distances from the lanes in their place."""
    motion, lines, waypoints, _ = offsets(sensing)
    road = road_of(layout, car, car.leg)
    if not sensing.side:
        left, right = edge_distances(layout, car)
        out[0], out[1] = clamp(left / MAX_ROAD_WIDTH, 0.0, 1.0), clamp(right / MAX_ROAD_WIDTH, 0.0, 1.0)
    across_x, across_y = rightwards(layout.lanes[road.first_lane + road.lanes - 1], car.x, car.y)
    out[motion] = _rescale(across_x * math.cos(car.heading) + across_y * math.sin(car.heading))
    out[motion + 1] = min((3.6 * car.speed + 1) / (car.top_speed + 1), 1.0)
    out[motion + 2] = _rescale(car.steering / STEERING_SCALE)
    out[motion + 3] = _rescale(car.steering)
    out[motion + 4] = _rescale(car.throttle)
    out[motion + 5] = min(abs(wrapped(car.heading - car.last_heading)) / STEP_SECONDS, 1.0)
    if not sensing.line:
        out[lines] = _rescale(2 * to_lane(layout.lanes[car.lane], car.x, car.y)[1] / MAX_LANE_WIDTH)
    if not sensing.toll:
        for ahead in range(2):
            lane = layout.lanes[road_of(layout, car, car.leg + ahead).first_lane]
            _write_waypoint(car, lane, road.lanes, layout.lanes[car.lane].width, out[waypoints + ahead * WAYPOINT :])


@rule
def write_toll(sensing: Record, car: Record, clocks: np.ndarray, out: np.ndarray) -> None:
    """Advance a car's toll clock, and write whether it is at the booths and whether it has waited long enough."""
    inside = car.road_kind == TOLL
    clocks[car.toll_clock] += inside
    out[-2], out[-1] = inside, inside and clocks[car.toll_clock] > sensing.min_pass_steps


@rule
def _write_waypoint(car: Record, lane: Record, lanes: int, width: float, out: np.ndarray) -> None:
    """Write the middle of a road's end in the car's frame, and the road's bend. `lane` is its leftmost lane."""
    x, y = from_lane(lane, lane.length, (lanes - 1) / 2 * width)
    dx, dy = x - car.x, y - car.y
    scale = max(math.sqrt(dx * dx + dy * dy), WAYPOINT_RANGE)
    out[0] = _rescale((dx * car.ahead_x + dy * car.ahead_y) / scale)
    out[1] = _rescale((dx * car.left_x + dy * car.left_y) / scale)
    out[2] = min(lane.radius / (MAX_BEND_RADIUS + lanes * width), 1.0)
    out[3] = _rescale(-lane.turn)
    out[4] = _rescale(lane.angle / MAX_BEND_ANGLE)


@rule
def _rescale(value: float) -> float:
    """Map [-1, 1] to [0, 1], and clip."""
    return clamp((value + 1) / 2, 0.0, 1.0)
