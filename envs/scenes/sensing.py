"""A car's observation in a logged scene, in its own frame. Both simulators and the demonstrations share it."""

import math

import numpy as np
from gymnasium import spaces

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.scenes.records import NO_LIGHT, Sensors
from parenv.envs.scenes.roads import LANE_MARGIN, LIGHT_RANGE
from parenv.envs.traffic.grid import IndexedShapes, cell_at, entries
from parenv.envs.traffic.options import with_sensor_layout
from parenv.envs.traffic.rays import scan_bodies, scan_lines
from parenv.envs.traffic.records import BROKEN, INDEX, SOLID, Record

LIDAR_RANGE, SIDE_RANGE, LINE_RANGE, NEIGHBOUR_RANGE = 30.0, 8.0, 3.0, 50.0
SPEED_SCALE, GOAL_SCALE, SIZE_SCALE = 40.0, 50.0, 20.0
MIN_ALIGNMENT = 0.7
"""The least cosine of the angle between a car and a lane that it is on."""

GOAL, LIGHT, BEAMS = 4, 8, 12
"""The index at which each part of the observation starts. Motion and size come first, and the neighbours last."""
NEIGHBOUR = 7
"""The number of values for each neighbour."""

View = tuple[IndexedShapes, IndexedShapes, np.ndarray, np.ndarray]
"""All that there is to observe in one frame: the lines, the lanes, the lights' states and the bodies."""


def observation_space(sensors: Sensors) -> spaces.Box:
    """Return the observation space of a car with these sensors."""
    lidar, side, line, nearest, _ = sensors
    space = spaces.Box(-1.0, 1.0, (BEAMS + lidar + side + line + NEIGHBOUR * nearest,), np.float32)
    return with_sensor_layout(space, lidar, side, line, nearest)


@kernel
def observe_cars(
    view: View, present: np.ndarray, sensors: Sensors, cars: np.ndarray, outcomes: np.ndarray, out: np.ndarray
) -> None:
    """Write the observations of the tracks `cars` to `out` [cars, values]. The other arrays are [tracks]."""
    visible = np.flatnonzero(present).astype(INDEX)
    for row, track in enumerate(cars):
        observe_car(view, sensors, view[3][track], outcomes[track], visible[visible != track], out[row])


@rule
def observe_car(
    view: View, sensors: Sensors, car: Record, outcome: Record, others: np.ndarray, obs: np.ndarray
) -> None:
    """Write one car's observation. Its `outcome` holds its goal.

    `others` are the indices, in any order, of at least the other bodies within range. Lidar hits all of them, whatever
    their height.
    """
    lines, lanes, lights, bodies = view
    obs[0], obs[1] = _clip(car.speed / SPEED_SCALE), _clip(car.turn_rate)
    obs[2], obs[3] = _clip(2 * car.half_length / SIZE_SCALE), _clip(2 * car.half_width / SIZE_SCALE)

    ahead, left = _in_frame(car, outcome.goal_x - car.x, outcome.goal_y - car.y)
    distance = max(math.hypot(ahead, left), 1e-9)
    obs[GOAL], obs[GOAL + 1] = ahead / distance, left / distance
    obs[GOAL + 2], obs[GOAL + 3] = distance / (distance + GOAL_SCALE), _clip(left / SIZE_SCALE)

    obs[LIGHT] = obs[LIGHT + 1] = obs[LIGHT + 2] = obs[LIGHT + 3] = 0.0
    lane = _lane_under(lanes, car)
    if lane >= 0:
        write_light(car, lanes.pieces[lane], lights, obs)

    side_start = BEAMS + sensors.lidar
    line_start = side_start + sensors.side
    if sensors.lidar:
        pose = car.x, car.y, car.ux, car.uy
        scan_bodies(pose, bodies, others, sensors.directions, LIDAR_RANGE, obs[BEAMS:side_start])
    scan_lines(car, lines, SOLID, SIDE_RANGE, obs[side_start:line_start])
    scan_lines(car, lines, SOLID | BROKEN, LINE_RANGE, obs[line_start : line_start + sensors.line])
    _write_neighbours(car, bodies, others, obs[len(obs) - NEIGHBOUR * sensors.nearest :])


@rule
def write_light(car: Record, lane: Record, lights: np.ndarray, out: np.ndarray) -> None:
    """Write a one-hot of the lane's light, and how near its stop line is. A car that has passed the line sees none."""
    distance = lane.to_light - (car.x - lane.x) * lane.ux - (car.y - lane.y) * lane.uy
    if lane.light >= 0 and lights[lane.light] != NO_LIGHT and 0 <= distance < LIGHT_RANGE:
        out[LIGHT + lights[lane.light] - 1], out[LIGHT + 3] = 1.0, 1 - distance / LIGHT_RANGE


@rule
def _lane_under(lanes: IndexedShapes, car: Record) -> int:
    """Return the index of the nearest piece of lane that runs the car's way, or -1."""
    column, row = cell_at(lanes.grid, car.x, car.y)
    found, nearest = -1, LANE_MARGIN
    for entry in entries(lanes.grid, column, row):
        lane = lanes.pieces[lanes.grid.items[entry]]
        ahead, left = _in_frame(lane, car.x - lane.x, car.y - lane.y)
        distance = math.hypot(max(abs(ahead) - lane.half_length, 0.0), left)
        if distance < nearest and lane.ux * car.ux + lane.uy * car.uy > MIN_ALIGNMENT:
            found, nearest = lanes.grid.items[entry], distance
    return found


@rule
def _write_neighbours(car: Record, bodies: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    """Write the nearest vehicles in order, and zeros for any that are missing.

    Each has a 1, its position, its velocity relative to the car's, and its heading.
    """
    last_square, last_index = -1.0, -1
    for start in range(0, len(out), NEIGHBOUR):
        found, nearest = -1, NEIGHBOUR_RANGE**2
        for entry in range(len(others)):
            index = others[entry]
            square = (bodies[index].x - car.x) ** 2 + (bodies[index].y - car.y) ** 2
            unlisted = square > last_square or (square == last_square and index > last_index)
            if bodies[index].vehicle and unlisted and (square < nearest or (square == nearest and index < found)):
                found, nearest = index, square
        if found < 0:
            for column in range(start, len(out)):
                out[column] = 0.0
            return
        other = bodies[found]
        last_square, last_index = nearest, found
        ahead, left = _in_frame(car, other.x - car.x, other.y - car.y)
        cos, sin = _in_frame(car, other.ux, other.uy)
        out[start], out[start + 1], out[start + 2] = 1.0, ahead / NEIGHBOUR_RANGE, left / NEIGHBOUR_RANGE
        out[start + 3] = _clip((other.speed * cos - car.speed) / SPEED_SCALE)
        out[start + 4], out[start + 5], out[start + 6] = _clip(other.speed * sin / SPEED_SCALE), cos, sin


@rule
def _in_frame(shape: Record, x: float, y: float) -> tuple[float, float]:
    return x * shape.ux + y * shape.uy, y * shape.ux - x * shape.uy


@rule
def _clip(value: float) -> float:
    return max(-1.0, min(1.0, value))
