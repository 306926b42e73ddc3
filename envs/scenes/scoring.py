"""A step's reward in a logged scene, and whether it ends the drive."""

import math

import numpy as np

from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.scenes.records import DRIVE, GOAL_RADIUS, INDEX
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.contact import lines_touched, overlap
from parenv.envs.traffic.layout import Indexed
from parenv.envs.traffic.records import KERB, Record, Rectangle

ENDING_REWARD = 10.0
"""For reaching the goal, and taken away for a crash or for leaving the road."""
Bodies = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each [tracks]: in the frame before, in this one, and whether it is in both."""


def start_drives(scene: Scene) -> np.ndarray:
    """[tracks]: each one's drive before its first step."""
    tracks = scene.tracks
    drives, ends = np.zeros(len(tracks.last), DRIVE), tracks.bodies[tracks.last, np.arange(len(tracks.last))]
    drives["goal_x"], drives["goal_y"] = ends["x"], ends["y"]
    for track in tracks.movers:
        path = np.ascontiguousarray(tracks.bodies[tracks.first[track] : tracks.last[track] + 1, track])
        drives["leaves_road"][track] = _ever_leaves_road(scene.lines, path)
    return drives


@kernel
def judge(
    lines: Indexed,
    before: np.ndarray,
    now: np.ndarray,
    staying: np.ndarray,
    logged: np.ndarray,
    in_log: np.ndarray,
    cars: np.ndarray,
    drives: np.ndarray,
) -> None:
    """Update the `drives` of the tracks `cars`. The other arrays are [tracks]."""
    everyone = np.arange(len(now), dtype=INDEX)
    for track in cars:
        judge_one(lines, (before, now, staying), everyone, track, logged[track], in_log[track], drives[track])


@rule
def judge_one(
    lines: Indexed, bodies: Bodies, others: np.ndarray, track: int, logged: Record, in_log: bool, drive: Record
) -> None:
    """A crash is the start of an overlap with one of `others` who is staying from the frame before.

    Logs have boxes that overlap, and nobody can avoid one that appears on top of them.
    """
    before, now, staying = bodies
    car = now[track]
    for place in range(len(others)):
        other = others[place]
        if staying[other] and overlap(car, now[other]) and not overlap(before[track], before[other]):
            drive.crash_vehicle |= now[other].vehicle
            drive.crash_object |= not now[other].vehicle
    drive.crash = drive.crash_vehicle or drive.crash_object
    drive.out_of_road = not drive.leaves_road and _crosses_edge(lines, before[track], car)
    failed, left = drive.crash or drive.out_of_road, _to_goal(drive, car)
    drive.arrive_dest = left < GOAL_RADIUS and not failed
    drive.terminated = drive.arrive_dest or failed
    drive.step_reward = _to_goal(drive, before[track]) - left
    drive.reward = ENDING_REWARD if drive.arrive_dest else -ENDING_REWARD if failed else drive.step_reward
    drive.episode_reward += drive.reward
    drive.episode_length += 1
    drive.velocity = car.speed
    if in_log:
        drive.logged_steps += 1
        error = math.hypot(car.x - logged.x, car.y - logged.y)
        drive.displacement += (error - drive.displacement) / drive.logged_steps


@kernel
def _ever_leaves_road(lines: Indexed, path: np.ndarray) -> bool:
    crossed = False
    for frame in range(1, len(path)):
        crossed |= _crosses_edge(lines, path[frame - 1], path[frame])
    return crossed


@rule
def _crosses_edge(lines: Indexed, start: Record, end: Record) -> bool:
    """Whether a car's centre does."""
    dx, dy = end.x - start.x, end.y - start.y
    length = math.hypot(dx, dy)
    if not length:
        return False
    way = Rectangle(start.x + dx / 2, start.y + dy / 2, dx / length, dy / length, length / 2, 0.0)
    return lines_touched(lines, way) & KERB != 0


@rule
def _to_goal(drive: Record, car: Record) -> float:
    return math.hypot(drive.goal_x - car.x, drive.goal_y - car.y)
