"""A lane's own coordinates: metres along it from its start, and metres to the right of its middle."""

import math

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.records import Record


@rule
def wrapped(angle: float) -> float:
    """Return the same angle in (-pi, pi]."""
    angle %= math.tau
    return angle - math.tau if angle > math.pi else angle


@rule
def clamp(value: float, low: float, high: float) -> float:
    """Limit a value to [low, high]."""
    return min(max(value, low), high)


@rule
def to_lane(lane: Record, x: float, y: float) -> tuple[float, float]:
    """Convert a point to a lane's coordinates."""
    dx, dy = x - lane.x, y - lane.y
    if lane.turn == 0:
        return dx * lane.ux + dy * lane.uy, dx * lane.uy - dy * lane.ux
    phase = math.atan2(dy, dx)
    past_start = wrapped(lane.turn * (phase - lane.start_phase))
    past_end = wrapped(lane.turn * (phase - lane.end_phase))
    # Measured from the nearer end, so that the jump of a whole circle lies opposite the arc.
    along = past_end * lane.radius + lane.length if abs(past_start) > abs(past_end) else past_start * lane.radius
    return along, lane.turn * (math.sqrt(dx * dx + dy * dy) - lane.radius)


@rule
def from_lane(lane: Record, along: float, right: float) -> tuple[float, float]:
    """Convert a lane's coordinates to a point."""
    if lane.turn == 0:
        return lane.x + along * lane.ux + right * lane.uy, lane.y + along * lane.uy - right * lane.ux
    phase, radius = lane.start_phase + lane.turn * along / lane.radius, lane.radius + lane.turn * right
    return lane.x + radius * math.cos(phase), lane.y + radius * math.sin(phase)


@rule
def rightwards(lane: Record, x: float, y: float) -> tuple[float, float]:
    """Return the unit vector that points across a lane to its right, level with a point."""
    if lane.turn == 0:
        return lane.uy, -lane.ux
    dx, dy = x - lane.x, y - lane.y
    scale = lane.turn / max(math.sqrt(dx * dx + dy * dy), 1e-9)
    return dx * scale, dy * scale
