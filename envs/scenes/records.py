"""The records and constants of a logged scene. Lengths are in metres, times in seconds, and left is positive."""

import numpy as np

from parenv.envs.traffic.records import record_type

STEP = 0.1
GOAL_RADIUS = 2.0
FARTHEST = 5000.0
"""From a scene's middle. This bounds the grids' memory."""
LEAST_JOURNEY = 3.0
"""A vehicle that ends nearer than this to where it began is parked."""
NO_LIGHT, RED, YELLOW, GREEN = range(4)

BODY = record_type("x y ux uy half_length half_width heading speed turn_rate", flags="vehicle")
"""A road user at one moment. It has a rectangle's fields."""
INDEX = np.int32
"""Of a body among its world's."""

STRETCH = record_type("x y ux uy half_length half_width to_light", "light")
"""A straight piece of a lane. The light that it leads to, or -1, is `to_light` beyond its middle."""

DRIVE = record_type(
    "goal_x goal_y reward step_reward velocity episode_reward displacement",
    "episode_length logged_steps",
    "terminated arrive_dest crash crash_vehicle crash_object out_of_road max_step leaves_road",
)
"""How an agent's drive stands. `leaves_road` says that its log does so too, which is then allowed."""
INFO_KEYS = [
    *("arrive_dest", "crash", "crash_vehicle", "crash_object", "out_of_road", "max_step"),
    *("step_reward", "velocity", "displacement", "episode_reward", "episode_length"),
]

SENSORS = record_type("", "lidar side line nearest")
"""How many beams of each kind, and how many other vehicles, a car sees."""
