"""A step's reward in a logged scene, and whether it ends the car's episode."""

import math

import numpy as np

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.scenes.records import GOAL_RADIUS, OUTCOME, Rules
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.contact import lines_touched, overlap
from parenv.envs.traffic.grid import IndexedShapes
from parenv.envs.traffic.records import INDEX, KERB, Record, Rectangle

Bodies = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each body in the previous frame, each in this frame, and a mask of those that are in both."""


def initial_outcomes(scene: Scene) -> np.ndarray:
    """Return each track's `OUTCOME` before its first step."""
    tracks = scene.tracks
    ends = tracks.bodies[tracks.last, np.arange(len(tracks.last))]
    outcomes = np.zeros(len(ends), OUTCOME)
    outcomes["goal_x"], outcomes["goal_y"] = ends["x"], ends["y"]
    for track in tracks.moving:
        outcomes["leaves_road"][track] = _ever_leaves_road(scene.lines, tracks.path(track))
    return outcomes


@kernel
def score_cars(
    rules: Rules,
    lines: IndexedShapes,
    bodies: Bodies,
    logged: np.ndarray,
    in_log: np.ndarray,
    cars: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Update the `outcomes` of the tracks `cars`. The other arrays are [tracks]."""
    everyone = np.arange(len(outcomes), dtype=INDEX)
    for track in cars:
        score_car(rules, lines, bodies, everyone, track, logged[track], in_log[track], outcomes[track])


@rule
def score_car(
    rules: Rules,
    lines: IndexedShapes,
    bodies: Bodies,
    others: np.ndarray,
    own: int,
    logged: Record,
    in_log: bool,
    out: Record,
) -> None:
    """Update the outcome `out` of the body `own`. If it is `in_log` in this frame, `logged` is where the log has it.

    A crash is the start of an overlap with one of `others` that was there in the previous frame. That is because logs
    have boxes that overlap, and no car can avoid one that appears on top of it.
    """
    before, now, staying = bodies
    car, crashes = now[own], False
    for entry in range(len(others)):
        other = others[entry]
        if staying[other] and overlap(car, now[other]) and not overlap(before[own], before[other]):
            crashes = True
            out.crash_vehicle |= now[other].vehicle
            out.crash_object |= not now[other].vehicle
    out.crash = out.crash_vehicle or out.crash_object
    out.out_of_road = not out.leaves_road and _crosses_edge(lines, before[own], car)
    distance = math.hypot(out.goal_x - car.x, out.goal_y - car.y)
    out.arrive_dest = distance < GOAL_RADIUS and not (crashes or out.out_of_road)
    out.terminated = out.arrive_dest or out.out_of_road or (crashes and rules.crash_done > 0)
    out.step_reward = math.hypot(out.goal_x - before[own].x, out.goal_y - before[own].y) - distance
    out.reward = rules.success_reward if out.arrive_dest else rules.driving_reward * out.step_reward
    if crashes or out.out_of_road:
        out.reward = -rules.crash_penalty if crashes else -rules.out_of_road_penalty
    out.episode_reward += out.reward
    out.episode_length += 1
    out.velocity = car.speed
    if in_log:
        out.logged_steps += 1
        out.displacement += (math.hypot(car.x - logged.x, car.y - logged.y) - out.displacement) / out.logged_steps


@kernel
def _ever_leaves_road(lines: IndexedShapes, path: np.ndarray) -> bool:
    crossed = False
    for frame in range(1, len(path)):
        crossed |= _crosses_edge(lines, path[frame - 1], path[frame])
    return crossed


@rule
def _crosses_edge(lines: IndexedShapes, start: Record, end: Record) -> bool:
    """Tell whether a car's centre crosses a road's edge on its way from `start` to `end`."""
    dx, dy = end.x - start.x, end.y - start.y
    length = math.hypot(dx, dy)
    if not length:
        return False
    segment = Rectangle(start.x + dx / 2, start.y + dy / 2, dx / length, dy / length, length / 2, 0.0)
    return lines_touched(lines, segment) & KERB != 0
