"""A car's observation in a logged scene, in its own frame. Both simulators and the demonstrations share it."""

import math

import numpy as np
from gymnasium import spaces

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.scenes.collision_times import write_collision_times
from parenv.envs.scenes.records import NO_LIGHT, Sensors
from parenv.envs.scenes.roads import LANE_MARGIN, LIGHT_RANGE
from parenv.envs.traffic.grid import IndexedShapes, cell_at, entries
from parenv.envs.traffic.options import with_sensor_layout
from parenv.envs.traffic.rays import distance_to_line, scan_bodies, scan_lines
from parenv.envs.traffic.records import BROKEN, INDEX, KERB, SOLID, STEP_SECONDS, Record

LIDAR_RANGE, SIDE_RANGE, LINE_RANGE, EDGE_RANGE, NEIGHBOUR_RANGE = 30.0, 8.0, 3.0, 30.0, 50.0
SPEED_SCALE, GOAL_SCALE, SIZE_SCALE, TIME_SCALE, ACCELERATION_SCALE = 40.0, 50.0, 20.0, 5.0, 4.0
MIN_ALIGNMENT = 0.7
"""The least cosine of the angle between a car and a lane that it is on."""

GOAL, LIGHT, BEAMS = 4, 8, 12
"""The index at which each part of the observation starts. Motion and size come first, and the neighbours last."""
NEIGHBOUR, CLOCK = 7, 3
"""The number of values for each neighbour, and for the time that is left."""

View = tuple[IndexedShapes, IndexedShapes, np.ndarray, np.ndarray, int]
"""All that there is to observe in one frame: the lines, the lanes, the lights, the bodies and the frames to come."""


def observation_space(sensors: Sensors) -> spaces.Box:
    """Return the observation space of a car with these sensors."""
    high = np.ones(extra_columns(sensors).stop + NEIGHBOUR * sensors.nearest, np.float32)
    high[extra_columns(sensors)] = np.inf
    counts = {
        "edge beams": sensors.edge,
        "collision times": sensors.collision,
        "values for the time left": sensors.clock,
    }
    more = "".join(
        f", with {count} {name}" for name, count in (counts | {"extra values": sensors.extra}).items() if count
    )
    return with_sensor_layout(spaces.Box(-high, high), sensors.lidar, sensors.side, sensors.line, sensors.nearest, more)


def extra_columns(sensors: Sensors) -> slice:
    """Return the place of the user's own values in an observation."""
    start = BEAMS + sensors.lidar + sensors.side + sensors.line + sensors.edge + sensors.collision + sensors.clock
    return slice(start, start + sensors.extra)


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
    lines, lanes, lights, bodies, frames_left = view
    obs[0], obs[1] = _clip(car.speed / SPEED_SCALE), _clip(car.turn_rate)
    obs[2], obs[3] = _clip(2 * car.half_length / SIZE_SCALE), _clip(2 * car.half_width / SIZE_SCALE)

    ahead, left = _in_frame(car, outcome.goal_x - car.x, outcome.goal_y - car.y)
    distance = max(math.hypot(ahead, left), 1e-9)
    obs[GOAL], obs[GOAL + 1] = ahead / distance, left / distance
    obs[GOAL + 2], obs[GOAL + 3] = distance / (distance + GOAL_SCALE), _clip(left / SIZE_SCALE)

    obs[LIGHT] = obs[LIGHT + 1] = obs[LIGHT + 2] = obs[LIGHT + 3] = 0.0
    lane = lane_under(lanes, car)
    if lane >= 0:
        write_light(car, lanes.pieces[lane], lights, obs)

    side_start = BEAMS + sensors.lidar
    line_start = side_start + sensors.side
    if sensors.lidar:
        pose = car.x, car.y, car.ux, car.uy
        scan_bodies(pose, bodies, others, sensors.directions, LIDAR_RANGE, obs[BEAMS:side_start])
    scan_lines(car, lines, SOLID, SIDE_RANGE, obs[side_start:line_start])
    edge_start = line_start + sensors.line
    scan_lines(car, lines, SOLID | BROKEN, LINE_RANGE, obs[line_start:edge_start])
    for beam in range(sensors.edge):
        angle = car.heading + math.pi * (0.5 - (beam + 0.5) / sensors.edge)
        to_edge = distance_to_line(lines, KERB, car.x, car.y, math.cos(angle), math.sin(angle), EDGE_RANGE)
        obs[edge_start + beam] = to_edge / EDGE_RANGE

    clock_start = edge_start + sensors.edge + sensors.collision
    write_collision_times(car, bodies, others, NEIGHBOUR_RANGE, obs[edge_start + sensors.edge : clock_start])
    if sensors.clock:
        seconds = (frames_left + 1) * STEP_SECONDS
        obs[clock_start], obs[clock_start + 1] = (
            seconds / (seconds + TIME_SCALE),
            _clip(distance / seconds / SPEED_SCALE),
        )
        obs[clock_start + 2] = _clip(2 * (distance - car.speed * seconds) / seconds**2 / ACCELERATION_SCALE)
    _write_neighbours(car, bodies, others, obs[len(obs) - NEIGHBOUR * sensors.nearest :])


@rule
def write_light(car: Record, lane: Record, lights: np.ndarray, out: np.ndarray) -> None:
    """Write a one-hot of the lane's light, and how near its stop line is. A car that has passed the line sees none."""
    distance = lane.to_light - (car.x - lane.x) * lane.ux - (car.y - lane.y) * lane.uy
    if lane.light >= 0 and lights[lane.light] != NO_LIGHT and 0 <= distance < LIGHT_RANGE:
        out[LIGHT + lights[lane.light] - 1], out[LIGHT + 3] = 1.0, 1 - distance / LIGHT_RANGE


@rule
def lane_under(lanes: IndexedShapes, car: Record) -> int:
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
