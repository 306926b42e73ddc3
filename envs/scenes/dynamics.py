"""The car that every agent drives, and the actions that make it move as a logged vehicle did.

It is MetaDrive's default car, with gentler brakes and no speed limit to speak of.
"""

import numpy as np

from parenv.envs.traffic.records import STEP_SECONDS

LOCK_DEGREES, ENGINE_FORCE, BRAKE_FORCE, TOP_KMH = 40.0, 800.0, 40.0, 200.0
"""MetaDrive's settings for the car."""

# These are fitted to how the car moves in Bullet.
ACCELERATION, BRAKING = 2.91, 7.27
"""The m/s² at full throttle and at full brake."""
WHEELBASE, UNDERSTEER = 2.49, 3e-4
"""The curvature of its path is tan(wheel angle) / (WHEELBASE + UNDERSTEER * speed²)."""

COAST = 1e-6
"""The throttle that holds a speed. At exactly 0, MetaDrive brakes a little."""
MIN_TURNING_SPEED = 1.0
"""Well below this speed in m/s, the turning in a log is noise."""
STANDING_SPEED, STANDING_BRAKE = 0.1, -0.05
"""A vehicle that is slower than the first is taken to be braking, with the second as its throttle."""


def inverse_dynamics(path: np.ndarray) -> np.ndarray:
    """Return the steering and throttle [frames - 1, 2] that retrace a vehicle's bodies [frames], without reversing."""
    speeds = np.maximum(path["speed"], 0.0)
    speed, turn_rate = ((values[1:] + values[:-1]) / 2 for values in (speeds, path["turn_rate"]))
    curvature = turn_rate * speed / (speed**2 + MIN_TURNING_SPEED**2 * np.exp(-speed / MIN_TURNING_SPEED))
    steering = np.degrees(np.arctan(curvature * (WHEELBASE + UNDERSTEER * speed**2))) / LOCK_DEGREES
    acceleration = np.diff(speeds) / STEP_SECONDS
    throttle = np.where(acceleration < 0, acceleration / BRAKING, np.maximum(acceleration / ACCELERATION, COAST))
    throttle = np.where(speeds[1:] < STANDING_SPEED, np.minimum(throttle, STANDING_BRAKE), throttle)
    return np.stack([steering, throttle], axis=1).clip(-1, 1).astype(np.float32)
