"""What a car sees in a logged scene, in its own frame. The env and the demonstrations share it."""

import math

import numpy as np
from gymnasium import spaces

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.scenes.records import INDEX, NO_LIGHT
from parenv.envs.scenes.roads import LANE_REACH, LIGHT_RANGE
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.grid import cell_at, entries
from parenv.envs.traffic.layout import Indexed
from parenv.envs.traffic.rays import beam_fan, scan_bodies, scan_lines
from parenv.envs.traffic.records import BROKEN, SOLID, Record

LIDAR_RANGE, SIDE_RANGE, LINE_RANGE, NEIGHBOUR_RANGE = 30.0, 8.0, 3.0, 50.0
SPEED_SCALE, GOAL_SCALE, SIZE_SCALE = 40.0, 50.0, 20.0
ALIGNED = 0.7
"""The least cosine between a car and its lane."""

GOAL, LIGHT, BEAMS = 4, 8, 12
"""Where each starts. Motion and size come first, and the neighbours last."""
NEIGHBOUR = 7
"""The values for each."""


def observation_space(sensors: np.ndarray) -> spaces.Box:
    lidar, side, line, nearest = sensors[0].item()
    return spaces.Box(-1.0, 1.0, (BEAMS + lidar + side + line + NEIGHBOUR * nearest,), np.float32)


def sense(
    scene: Scene, frame: int, sensors: np.ndarray, bodies: np.ndarray, watchers: np.ndarray, out: np.ndarray
) -> None:
    """Write the light and the beams of `watchers`, which are indices into `bodies`, to `out` [watchers, values]."""
    fan = beam_fan(sensors["lidar"][0])
    _sense(scene.lines, scene.lanes, scene.lights[frame], sensors, fan, bodies, watchers, out)


@kernel
def describe(sensors: np.ndarray, bodies: np.ndarray, watchers: np.ndarray, goals: np.ndarray, out: np.ndarray) -> None:
    """Write all that `sense` does not. `goals` is [watchers, 2]."""
    for row, own in enumerate(watchers):
        describe_one(sensors[0], bodies[own], bodies, _all_but(own, bodies), goals[row, 0], goals[row, 1], out[row])


@rule
def describe_one(
    sensors: Record, car: Record, bodies: np.ndarray, others: np.ndarray, goal_x: float, goal_y: float, seen: np.ndarray
) -> None:
    """`others` are indices into `bodies`, in any order, of at least those within range."""
    ahead, left = _in_frame(car, goal_x - car.x, goal_y - car.y)
    distance = max(math.hypot(ahead, left), 1e-9)
    seen[0], seen[1] = _unit(car.speed / SPEED_SCALE), _unit(car.turn_rate)
    seen[2], seen[3] = _unit(2 * car.half_length / SIZE_SCALE), _unit(2 * car.half_width / SIZE_SCALE)
    seen[GOAL], seen[GOAL + 1] = ahead / distance, left / distance
    seen[GOAL + 2], seen[GOAL + 3] = distance / (distance + GOAL_SCALE), _unit(left / SIZE_SCALE)
    _write_neighbours(car, bodies, others, seen[len(seen) - NEIGHBOUR * sensors.nearest :])


@rule
def sense_one(
    roads: tuple[Indexed, Indexed, np.ndarray],
    sensors: Record,
    fan: np.ndarray,
    car: Record,
    bodies: np.ndarray,
    others: np.ndarray,
    seen: np.ndarray,
) -> None:
    """`roads` are the lines, the lanes and the lights' colours. Lidar sees everyone, whatever their height."""
    lines, lanes, colours = roads
    sides = BEAMS + sensors.lidar
    paint = sides + sensors.side
    for place in range(LIGHT, BEAMS):
        seen[place] = 0.0
    lane = _lane_under(lanes, car)
    if lane >= 0:
        write_light(car, lanes.pieces[lane], colours, seen)
    if sensors.lidar:
        scan_bodies((car.x, car.y, car.ux, car.uy), bodies, others, fan, LIDAR_RANGE, seen[BEAMS:sides])
    scan_lines(car, lines, SOLID, SIDE_RANGE, seen[sides:paint])
    scan_lines(car, lines, SOLID | BROKEN, LINE_RANGE, seen[paint : paint + sensors.line])


@rule
def write_light(car: Record, lane: Record, colours: np.ndarray, out: np.ndarray) -> None:
    """A flag for the colour, and how near the stop line is. A car that has passed it sees none."""
    distance = lane.to_light - (car.x - lane.x) * lane.ux - (car.y - lane.y) * lane.uy
    if lane.light >= 0 and colours[lane.light] != NO_LIGHT and 0 <= distance < LIGHT_RANGE:
        out[LIGHT + colours[lane.light] - 1], out[LIGHT + 3] = 1.0, 1 - distance / LIGHT_RANGE


@kernel
def _sense(
    lines: Indexed,
    lanes: Indexed,
    colours: np.ndarray,
    sensors: np.ndarray,
    fan: np.ndarray,
    bodies: np.ndarray,
    watchers: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, own in enumerate(watchers):
        sense_one((lines, lanes, colours), sensors[0], fan, bodies[own], bodies, _all_but(own, bodies), out[row])


@kernel
def _all_but(own: int, bodies: np.ndarray) -> np.ndarray:
    others = np.empty(len(bodies) - 1, INDEX)
    for place in range(len(others)):
        others[place] = place + (place >= own)
    return others


@rule
def _lane_under(lanes: Indexed, car: Record) -> int:
    """The nearest stretch that runs the car's way, or -1."""
    column, row = cell_at(lanes.grid, car.x, car.y)
    found, least = -1, LANE_REACH
    for entry in entries(lanes.grid, column, row):
        lane = lanes.pieces[lanes.grid.items[entry]]
        ahead, left = _in_frame(lane, car.x - lane.x, car.y - lane.y)
        distance = math.hypot(max(abs(ahead) - lane.half_length, 0.0), left)
        if distance < least and lane.ux * car.ux + lane.uy * car.uy > ALIGNED:
            found, least = lanes.grid.items[entry], distance
    return found


@rule
def _write_neighbours(car: Record, bodies: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    """Nearest first: 1, its place, its velocity less the car's, and its heading. Spare places are zero."""
    passed, previous = -1.0, -1
    for start in range(0, len(out), NEIGHBOUR):
        found, least = -1, NEIGHBOUR_RANGE**2
        for place in range(len(others)):
            index = others[place]
            square = (bodies[index].x - car.x) ** 2 + (bodies[index].y - car.y) ** 2
            unlisted = square > passed or (square == passed and index > previous)
            if bodies[index].vehicle and unlisted and (square < least or (square == least and index < found)):
                found, least = index, square
        if found < 0:
            for place in range(start, len(out)):
                out[place] = 0.0
            return
        other, passed, previous = bodies[found], least, found
        ahead, left = _in_frame(car, other.x - car.x, other.y - car.y)
        cos, sin = _in_frame(car, other.ux, other.uy)
        out[start], out[start + 1], out[start + 2] = 1.0, ahead / NEIGHBOUR_RANGE, left / NEIGHBOUR_RANGE
        out[start + 3] = _unit((other.speed * cos - car.speed) / SPEED_SCALE)
        out[start + 4], out[start + 5], out[start + 6] = _unit(other.speed * sin / SPEED_SCALE), cos, sin


@rule
def _in_frame(shape: Record, x: float, y: float) -> tuple[float, float]:
    return x * shape.ux + y * shape.uy, y * shape.ux - x * shape.uy


@rule
def _unit(value: float) -> float:
    return max(-1.0, min(1.0, value))
