"""The car that every agent drives, and the actions that make it move as a logged vehicle did.

It is MetaDrive's default car, with gentler brakes and no speed limit to speak of.
"""

import numpy as np
from gymnasium import spaces

from parenv.envs.scenes.records import STEP

LOCK_DEGREES, ENGINE_FORCE, BRAKE_FORCE, TOP_KMH = 40.0, 800.0, 40.0, 200.0
"""MetaDrive's settings for it."""

# Fitted to how it moves in Bullet.
ACCELERATION, BRAKING = 2.91, 7.27
"""m/s² at full throttle and at full brake."""
WHEELBASE, UNDERSTEER = 2.49, 3e-4
"""The curvature of its path is tan(wheel angle) / (WHEELBASE + UNDERSTEER * speed²)."""

COAST = 1e-6
"""The throttle that holds a speed. At exactly 0, MetaDrive brakes a little."""
CRAWL = 1.0
"""m/s. Well below this a log's turning is noise."""
STANDING, HOLD = 0.1, -0.05
"""A vehicle that is slower than the first is taken to hold its brake by the second."""


def action_space() -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (2,), np.float32)


def inverse_dynamics(path: np.ndarray) -> np.ndarray:
    """Steering and throttle [frames - 1, 2] between a vehicle's bodies [frames]. The car cannot reverse."""
    speeds = np.maximum(path["speed"], 0.0)
    speed, turn_rate = ((values[1:] + values[:-1]) / 2 for values in (speeds, path["turn_rate"]))
    curvature = turn_rate * speed / (speed**2 + CRAWL**2 * np.exp(-speed / CRAWL))
    steering = np.degrees(np.arctan(curvature * (WHEELBASE + UNDERSTEER * speed**2))) / LOCK_DEGREES
    gain = np.diff(speeds) / STEP
    throttle = np.where(gain < 0, gain / BRAKING, np.maximum(gain / ACCELERATION, COAST))
    throttle = np.where(speeds[1:] < STANDING, np.minimum(throttle, HOLD), throttle)
    return np.stack([steering, throttle], axis=1).clip(-1, 1).astype(np.float32)
