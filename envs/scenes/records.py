"""The records and constants of a logged scene. Lengths are in metres, times in seconds, and left is positive."""

from typing import NamedTuple

import numpy as np

from parenv.envs.traffic.records import record_type

GOAL_RADIUS = 2.0
NO_LIGHT, RED, YELLOW, GREEN = range(4)

LANE_PIECE = record_type("x y ux uy half_length half_width to_light", "light")
"""A straight piece of a lane. `light` is the light that it leads to, or -1, and is `to_light` beyond its middle."""

OUTCOME = record_type(
    "goal_x goal_y reward step_reward velocity episode_reward displacement",
    "episode_length logged_steps",
    "terminated arrive_dest crash crash_vehicle crash_object out_of_road max_step leaves_road",
)
"""An agent's goal and the result of its last step. If its own log `leaves_road`, it is allowed to do so too."""
INFO_KEYS = [
    *("arrive_dest", "crash", "crash_vehicle", "crash_object", "out_of_road", "max_step"),
    *("step_reward", "velocity", "displacement", "episode_reward", "episode_length"),
]
POSE_KEYS = ("x", "y", "heading", "speed", "frame", "scene", "track")
"""The infos that `poses=True` adds."""


class Rules(NamedTuple):
    """The rewards, and whether a crash ends a car's episode (1) or not (0)."""

    driving_reward: float
    success_reward: float
    crash_penalty: float
    out_of_road_penalty: float
    crash_done: float


class Sensors(NamedTuple):
    """The number of beams or values of each kind, the number of other vehicles observed, and the lidar's directions."""

    lidar: int
    side: int
    line: int
    edge: int
    collision: int
    clock: int
    extra: int
    nearest: int
    directions: np.ndarray
