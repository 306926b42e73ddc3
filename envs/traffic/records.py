"""The records that the rules read and write."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

Record: TypeAlias = Any
"""One element of a structured array. Numba reads its fields as attributes, and passes it by reference."""

SUBSTEPS, SUBSTEP = 5, 0.02
"""The number of physics substeps in one of MetaDrive's steps, and the seconds in each."""
STEP_SECONDS = 0.1
MAX_COORDINATE = 5000.0
"""The farthest in metres that anything may be from the origin. This bounds the grids' memory."""
INDEX = np.int32
"""The dtype of a body's index among its world's bodies."""

# What a car touches or has left, as bits. The first four are also the kinds of line.
WHITE, YELLOW, BROKEN, KERB, VEHICLE, BUILDING, OFF_LANE, OFF_ROUTE = (1 << bit for bit in range(8))
SOLID = 1 << 8
"""A line that the side beams stop at. A guardrail's is both this and `BROKEN`."""
WRONG_WAY = 1 << 9
"""A car is on some lanes, and none of them runs its way."""

PLAIN, TOLL, TAPER = range(3)
"""The kinds of road: the tollgate's booths, and where lanes split or merge."""


def record_type(floats: str, integers: str = "", flags: str = "") -> np.dtype:
    """Return an aligned structured dtype, from the space-separated names of its fields of each type."""
    kinds = ((floats, np.float64), (integers, np.int64), (flags, np.bool_))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def record_from(dtype: np.dtype, values: Mapping[str, Any]) -> np.ndarray:
    """Return an array of one record. Each field has the value of that name, or else 0."""
    return np.array([tuple(values.get(name, 0) for name in dtype.names or ())], dtype)


def control_space() -> spaces.Box:
    """Return the space of a car's continuous action, which is its steering and its throttle."""
    return spaces.Box(-1.0, 1.0, (2,), np.float32)


LANE = record_type("x y ux uy radius start_phase end_phase angle length width speed_limit", "turn road")
"""A straight lane (`turn` 0) runs from x, y along ux, uy. An arc is centred on x, y, and turns left (1) or right."""

ROAD = record_type("", "first_lane lanes start_node kind", "oncoming")
"""Lanes side by side, from left to right, between two nodes of the road graph."""

PATCH = record_type("", "lane first_edge edges")
"""The convex area in which a car counts as on a lane. Each edge is a row (nx, ny, offset), at most 0 inside."""

RECTANGLE = record_type("x y ux uy half_length half_width", "kind")
"""A piece of a painted line or of a kerb, or a body's footprint."""

BODY = record_type("x y ux uy half_length half_width heading speed turn_rate", flags="vehicle")
"""A road user at one instant. It has a rectangle's fields."""


class Rectangle(NamedTuple):
    """A rectangle that a rule makes for itself, with the same fields as a `RECTANGLE` record."""

    x: float
    y: float
    ux: float
    uy: float
    half_length: float
    half_width: float


BOX = np.dtype([("centre", np.float64, 3), ("axes", np.float64, (3, 3)), ("half", np.float64, 3)])
"""A solid that lidar sees. Its axes are its right, its front and its top."""

CAR = record_type(
    "x y heading speed last_x last_y last_heading"
    " ahead_x ahead_y left_x left_y"  # its own axes, which are shorter than 1 when it tilts
    " steering throttle top_speed"  # the last action, and km/h
    " route_length travelled along",  # `along` is its place on its current road
    "route legs leg lane touches age"  # its route is `legs` roads in the table of routes, from `route` on
    " road_kind toll_entry toll_clock",
    "rushed_toll",
)
"""A car on a map: its pose, its last action and its progress along its route. Checkpoints store the fields' names."""

OUTCOME = record_type(
    "reward step_reward cost route_completion velocity episode_reward",
    "episode_length",
    "terminated arrive_dest crash crash_vehicle crash_building crash_sidewalk out_of_road max_step",
)
"""The result of a car's last step, and its episode's totals."""
INFO_KEYS = [name for name in OUTCOME.names or () if name not in ("reward", "terminated")]

SCORING = record_type(
    "driving_reward speed_reward success_reward out_of_road_penalty crash_vehicle_penalty crash_sidewalk_penalty"
    " overspeed_penalty out_of_road_cost crash_vehicle_cost min_pass_steps horizon",
    "off_road harmless",  # the touches that count as out of road, and those that `crash_done=False` ignores
    "use_lateral_reward out_of_road_done crash_vehicle_done truncate_as_terminate"
    " toll oncoming_penalised kerb_penalised",
)
"""MetaDrive's settings by their own names, and the ways in which its maps' rules differ."""

SENSING = record_type("lidar_range side_range line_range min_pass_steps", "lidar side line", "toll")
"""Each sensor's range, and its number of beams."""
