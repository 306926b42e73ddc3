"""The state that worlds on a map and in scenes both keep, and the rules that work on it."""

from typing import NamedTuple

import numpy as np

from parenv.envs.drive.slots import SPAWNED
from parenv.envs.drive.spatial_hash import SpatialHash
from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import next_random
from parenv.envs.traffic.records import Record, record_type

SETTINGS = record_type(
    "vary idle_penalty speed_limit speeding_penalty toll_penalty reward_sharing sharing_radius max_radius",
    "num_agents until delay_done",
    "reverses",
)
"""The options that the rules read.

`max_radius` is the farthest that any body reaches from its centre. On a map, cars respawn before the step `until`.
"""


class Shared(NamedTuple):
    """The state that every kind of world has. All but `scratch` are [worlds, ...].

    Attributes:
        grid: Every body that a car can hit. A world's first bodies are the cars in its slots.
        scratch: Space for a list of indices, for each row that can run at once.
    """

    streams: np.ndarray
    slots: np.ndarray
    outcomes: np.ndarray
    grid: SpatialHash
    scratch: np.ndarray


@rule
def locate_row(shared: Shared, row: int) -> tuple[int, int]:
    """Return a row's world, and the index of its slot in that world."""
    return row // shared.slots.shape[1], row % shared.slots.shape[1]


@rule
def scratch_index(shared: Shared, row: int) -> int:
    """Return the index of a row's scratch space. A rule cannot return the array itself."""
    return row if len(shared.scratch) > 1 else 0


@rule
def uniform(shared: Shared, world: int) -> float:
    """Draw a number from -1 to 1."""
    return np.float64(next_random(shared.streams, world) >> np.uint64(11)) * 2.0**-52 - 1


@rule
def spawn_car(shared: Shared, world: int, slot: Record, vary: float, brakes: float) -> None:
    """Put a new car in a slot. Its engine, brakes, grip and steering lock are each off by up to the share `vary`."""
    slot.status = SPAWNED
    slot.slip = slot.dive = 0.0
    slot.power, slot.brakes = 1 + vary * uniform(shared, world), brakes * (1 + vary * uniform(shared, world))
    slot.grip, slot.lock = 1 + vary * uniform(shared, world), 1 + vary * uniform(shared, world)
