"""A bicycle model of MetaDrive's default car, with tyres that slip and weight that shifts."""

import math
from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp
from parenv.envs.traffic.records import SUBSTEP, SUBSTEPS, Record

FALL_SUBSTEPS = 7
"""The substeps before a new car's wheels grip, since MetaDrive drops it from above the road."""
HALF_LENGTH, HALF_WIDTH = 4.515 / 2, 1.852 / 2
TO_FRONT, TO_REAR = 1.05234, 1.4166
"""The distances from the centre to each axle."""
STEERING_LOCK = math.radians(40)
BRAKE_FORCE, ROLLING_BRAKE = 150.0, 2.0
"""Forces in MetaDrive's units. The second applies whenever neither the engine nor the brakes do."""
TOP_KMH = 80.0
LEVELS = 5
"""The number of levels of steering, and of throttle, where actions are discrete."""


class Model(NamedTuple):
    """The model's constants, which `python -m benchmarks.drive_fit` fits to MetaDrive.

    Attributes:
        power: The acceleration at full throttle, in m/s².
        braking: The m/s² for each unit of brake force, until the tyres slide.
        grip: The most m/s² sideways. Forwards it is twice as much, as in Bullet.
        front_stiffness, rear_stiffness: The share of an axle's sideways speed that it takes off the car's in a substep.
        inertia: The moment of inertia about the vertical axis, for each kilogram.
        shift: The share of the weight that each m/s² of braking moves forwards.
        settling: The share of that shift which comes in one substep.
    """

    power: float = 2.87
    braking: float = 0.1789
    grip: float = 8.307
    front_stiffness: float = 0.1667
    rear_stiffness: float = 0.128
    inertia: float = 2.186
    shift: float = 0.0276
    settling: float = 0.3454


@rule
def controls(actions: np.ndarray, row: int) -> tuple[float, float]:
    """Return a row's steering and throttle, from -1 to 1. `actions` is [rows, 2], or [rows, 1] if they are discrete."""
    first, last = np.float64(actions[row, 0]), np.float64(actions[row, actions.shape[1] - 1])
    if actions.shape[1] == 1:
        first, last = first % LEVELS * (2 / (LEVELS - 1)) - 1, first // LEVELS * (2 / (LEVELS - 1)) - 1
    return _clip(first), _clip(last)


@rule
def step_car(
    model: Model, body: Record, slot: Record, steering: float, throttle: float, top_kmh: float, reverses: bool
) -> None:
    """Move `body` on by one step. `slot` holds the rest of the car's motion, and how it differs from the `model`.

    A negative throttle brakes, or if the car `reverses`, runs its engine backwards.
    """
    angle = steering * STEERING_LOCK * slot.lock
    cos, sin = math.cos(angle), math.sin(angle)
    accelerating = (throttle > 0 and 3.6 * math.hypot(body.speed, slot.slip) <= top_kmh) or (throttle < 0 and reverses)
    engine = throttle * model.power * slot.power * SUBSTEP / 2 if accelerating else 0.0
    force = -throttle * slot.brakes if throttle < 0 else ROLLING_BRAKE
    brake = 0.0 if accelerating else force * model.braking * SUBSTEP / 2
    grip = model.grip * slot.grip * SUBSTEP
    ahead, left, turn = body.speed, slot.slip, body.turn_rate
    for _ in range(SUBSTEPS):
        if slot.falling > 0:
            slot.falling -= 1
            continue
        load = clamp(TO_REAR / (TO_FRONT + TO_REAR) + slot.dive, 0.0, 1.0)  # on the front axle
        front_left = left + TO_FRONT * turn
        cornering = model.front_stiffness * (ahead * sin - front_left * cos)
        front, front_side = _tyres(ahead * cos + front_left * sin, cornering, engine, brake, grip * load)
        cornering = model.rear_stiffness * (TO_REAR * turn - left)
        rear, rear_side = _tyres(ahead, cornering, engine, brake, grip * (1 - load))
        forward, lateral = front * cos - front_side * sin + rear, front * sin + front_side * cos
        ahead, left = ahead + forward, left + lateral + rear_side
        turn += (TO_FRONT * lateral - TO_REAR * rear_side) / model.inertia
        slot.dive += model.settling * (-model.shift * forward / SUBSTEP - slot.dive)
        body.x += (ahead * body.ux - left * body.uy) * SUBSTEP
        body.y += (ahead * body.uy + left * body.ux) * SUBSTEP
        body.heading += turn * SUBSTEP
        ahead, left = _rotate(ahead, left, -turn * SUBSTEP)
        body.ux, body.uy = _rotate(body.ux, body.uy, turn * SUBSTEP)
    body.speed, slot.slip, body.turn_rate = ahead, left, turn
    body.ux, body.uy = math.cos(body.heading), math.sin(body.heading)


@rule
def _tyres(speed: float, side: float, engine: float, brake: float, grip: float) -> tuple[float, float]:
    """Return what an axle adds to the car's velocity in a substep, along its wheels and to their left."""
    along = engine - clamp(speed / 4, -brake, brake)
    demand = along * along / 4 + side * side
    scale = grip / math.sqrt(demand) if demand > grip * grip else 1.0
    return along * scale, side * scale


@rule
def _rotate(x: float, y: float, angle: float) -> tuple[float, float]:
    """Rotate a vector by a small angle."""
    cos, sin = 1 - angle * angle / 2, angle - angle * angle * angle / 6
    return x * cos - y * sin, x * sin + y * cos


@rule
def _clip(value: float) -> float:
    """Clip to [-1, 1]. The result is never NaN, which would take a car off every grid."""
    return value if abs(value) <= 1 else 1.0 if value > 0 else -1.0
