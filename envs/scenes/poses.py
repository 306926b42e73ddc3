"""Cars' poses and identities, in the form that the envs' infos, the demonstrations and the benchmark share."""

from typing import Any

import numpy as np

from parenv.envs.scenes.records import GOAL_RADIUS, POSE_KEYS
from parenv.envs.scenes.scene import Scene


def pose_infos(bodies: np.ndarray, origin: np.ndarray, frame: Any, scene: Any, track: Any) -> dict[str, np.ndarray]:
    """Return an array [bodies] for each of the `POSE_KEYS`. The other arguments are each for one body, or for all.

    Positions are in the file's coordinates, and headings are from -pi to pi.
    """
    place = bodies["x"] + origin[..., 0], bodies["y"] + origin[..., 1], np.arctan2(bodies["uy"], bodies["ux"])
    identity = (np.broadcast_to(each, len(bodies)).astype(np.int64) for each in (frame, scene, track))
    return dict(zip(POSE_KEYS, (*place, bodies["speed"].copy(), *identity), strict=True))


def path_to_goal(scene: Scene, track: int) -> np.ndarray:
    """Return a vehicle's logged bodies, from its first frame to the first in which it is at its goal."""
    path = scene.tracks.path(track)
    is_there = np.hypot(path["x"] - path["x"][-1], path["y"] - path["y"][-1]) < GOAL_RADIUS
    return path[: is_there.argmax() + 1]


def bodies_of(scene: Scene, track: int, poses: np.ndarray) -> np.ndarray:
    """Return a vehicle's bodies at some `poses` [n, 4]: x and y in the file's coordinates, heading and speed."""
    bodies = scene.tracks.path(track)[:1].repeat(len(poses))
    bodies["x"], bodies["y"] = (poses[:, :2] - scene.origin).T
    bodies["heading"], bodies["speed"] = poses[:, 2:].T
    bodies["ux"], bodies["uy"] = np.cos(poses[:, 2]), np.sin(poses[:, 2])
    return bodies
