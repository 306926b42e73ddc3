"""A bicycle model of MetaDrive's default car, with tyres that slip and weight that shifts."""

import math
from typing import NamedTuple

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp
from parenv.envs.traffic.records import Record

SUBSTEPS, SUBSTEP = 5, 0.02
"""As MetaDrive's physics takes them."""
FALL = 7
"""Substeps before a new car's wheels grip, since MetaDrive drops it from above the road."""
HALF_LENGTH, HALF_WIDTH = 4.515 / 2, 1.852 / 2
TO_FRONT, TO_REAR = 1.05234, 1.4166
"""From the centre to each axle."""
LOCK = math.radians(40)
BRAKE_FORCE, ROLLING_BRAKE, TOP_KMH = 150.0, 2.0, 80.0
"""In MetaDrive's units. The second holds whenever neither the engine nor the brakes do."""


class Model(NamedTuple):
    """`python -m benchmarks.drive_fit` finds these."""

    power: float = 2.87
    """m/s² at full throttle."""
    braking: float = 0.1789
    """m/s² for each unit of brake force, until the tyres slide."""
    grip: float = 8.307
    """The most m/s² sideways. Forwards it is twice as much, as in Bullet."""
    front_stiffness: float = 0.1667
    rear_stiffness: float = 0.128
    """The share of an axle's sideways speed that it takes off the car's in a substep."""
    inertia: float = 2.186
    """About the upright axis, for each kilogram."""
    shift: float = 0.0276
    """The share of the weight that each m/s² of braking moves forwards."""
    settling: float = 0.3454
    """How much of that shift comes in a substep."""


@rule
def roll(model: Model, body: Record, seat: Record, steering: float, throttle: float, top_kmh: float) -> None:
    """Move `body` on by a step. `seat` has the rest of the car's motion, and how it differs from the `model`."""
    angle = steering * LOCK * seat.lock
    cos, sin = math.cos(angle), math.sin(angle)
    pulls = throttle > 0 and 3.6 * math.hypot(body.speed, seat.slip) <= top_kmh
    push = throttle * model.power * seat.power * SUBSTEP / 2 if pulls else 0.0
    force = -throttle * seat.brakes if throttle < 0 else ROLLING_BRAKE
    hold = 0.0 if pulls else force * model.braking * SUBSTEP / 2
    grip, ahead, left, turn = model.grip * seat.grip * SUBSTEP, body.speed, seat.slip, body.turn_rate
    for _ in range(SUBSTEPS):
        if seat.falling > 0:
            seat.falling -= 1
            continue
        share = clamp(TO_REAR / (TO_FRONT + TO_REAR) + seat.dive, 0.0, 1.0)
        nose = left + TO_FRONT * turn
        front, front_side = _tyres(
            ahead * cos + nose * sin, model.front_stiffness * (ahead * sin - nose * cos), push, hold, grip * share
        )
        rear, rear_side = _tyres(ahead, model.rear_stiffness * (TO_REAR * turn - left), push, hold, grip * (1 - share))
        gain, swing = front * cos - front_side * sin + rear, front * sin + front_side * cos
        ahead, left = ahead + gain, left + swing + rear_side
        turn += (TO_FRONT * swing - TO_REAR * rear_side) / model.inertia
        seat.dive += model.settling * (-model.shift * gain / SUBSTEP - seat.dive)
        body.x += (ahead * body.ux - left * body.uy) * SUBSTEP
        body.y += (ahead * body.uy + left * body.ux) * SUBSTEP
        body.heading += turn * SUBSTEP
        ahead, left = _turned(ahead, left, -turn * SUBSTEP)
        body.ux, body.uy = _turned(body.ux, body.uy, turn * SUBSTEP)
    body.speed, seat.slip, body.turn_rate = ahead, left, turn
    body.ux, body.uy = math.cos(body.heading), math.sin(body.heading)


@rule
def _tyres(speed: float, side: float, push: float, hold: float, grip: float) -> tuple[float, float]:
    """What an axle adds to the car's velocity in a substep, along its wheels and to their left."""
    along = push - clamp(speed / 4, -hold, hold)
    asked = along * along / 4 + side * side
    scale = grip / math.sqrt(asked) if asked > grip * grip else 1.0
    return along * scale, side * scale


@rule
def _turned(x: float, y: float, angle: float) -> tuple[float, float]:
    """By a small angle."""
    cos, sin = 1 - angle * angle / 2, angle - angle * angle * angle / 6
    return x * cos - y * sin, x * sin + y * cos
