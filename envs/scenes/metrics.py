"""Comparing one car's drive with its log."""

import math

import numpy as np

from parenv.envs.jit.decorators import kernel
from parenv.envs.scenes.poses import bodies_of, path_to_goal
from parenv.envs.scenes.records import RED
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.sensing import lane_under
from parenv.envs.traffic.grid import IndexedShapes
from parenv.envs.traffic.records import STEP_SECONDS

HORIZONS = (1, 3, 5, 8)
"""The seconds after a car appears at which its errors are also given."""


def car_metrics(scene: Scene, track: int, poses: np.ndarray) -> dict[str, float]:
    """Score a drive, whose `poses` [steps + 1, 4] are x, y, heading and speed, from the frame in which the car appears.

    "ade" and "fde" are the mean and the last distance from the log, over the steps that both have. At a fixed horizon,
    a car that has ended counts as standing where it did, and the errors are NaN if its log is shorter.
    """
    log, steps = scene.tracks.path(track), len(poses) - 1
    bodies = bodies_of(scene, track, poses)
    held = bodies[np.arange(len(log)).clip(max=steps)]
    errors = np.hypot(held["x"] - log["x"], held["y"] - log["y"])[1:]
    lights = scene.lights[scene.tracks.first[track] :]
    metrics: dict[str, float] = {"red_light": _runs_red_light(scene.lanes, lights, bodies), "steps": steps}
    metrics |= {"ade": errors[:steps].mean(), "fde": errors[:steps][-1]}
    for seconds in HORIZONS:
        count = round(seconds / STEP_SECONDS)
        is_logged = count <= len(errors)
        metrics[f"ade_{seconds}s"] = errors[:count].mean() if is_logged else math.nan
        metrics[f"fde_{seconds}s"] = errors[count - 1] if is_logged else math.nan
    return metrics


def logged_speeds(scene: Scene, track: int) -> np.ndarray:
    """Return a person's speed in each frame, up to their goal."""
    return path_to_goal(scene, track)["speed"].copy()


def wasserstein_distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the earth mover's distance between two samples, which is the area between their distribution functions."""
    values = np.sort(np.concatenate([ours, theirs]))
    below = [np.searchsorted(np.sort(sample), values[:-1], "right") / len(sample) for sample in (ours, theirs)]
    return float((np.abs(below[0] - below[1]) * np.diff(values)).sum())


@kernel
def _runs_red_light(lanes: IndexedShapes, lights: np.ndarray, bodies: np.ndarray) -> bool:
    """Tell whether a car's centre passes the stop line of the light that it observes, while that light is red."""
    for step in range(len(bodies) - 1):
        car, moved = bodies[step], bodies[step + 1]
        index = lane_under(lanes, car)
        if index >= 0 and lanes.pieces[index].light >= 0:
            lane = lanes.pieces[index]
            before = lane.to_light - (car.x - lane.x) * lane.ux - (car.y - lane.y) * lane.uy
            after = lane.to_light - (moved.x - lane.x) * lane.ux - (moved.y - lane.y) * lane.uy
            if before >= 0 > after and lights[step, lane.light] == RED:
                return True
    return False
