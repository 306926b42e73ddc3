"""The order of a step's phases, and the phases that are the same on a map and in scenes.

Within a phase, no row or world writes what another reads, so a GPU runs them all at once. Each phase takes a row or a
world, and then `orders`, `actions`, `params`, `state` and `out`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.drive.shared import Shared, locate_row, scratch_index
from parenv.envs.drive.slots import DRIVING, EMPTY, ENDED, SPAWNED
from parenv.envs.drive.spatial_hash import find_nearby
from parenv.envs.jit.batch import Arrays, Outputs
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.traffic.records import Record

IDLE_SPEED = 2.0
"""The idle penalty fades to nothing at this speed, in m/s."""

Rule = Callable[..., None]
Step = tuple[Rule, tuple[tuple[Rule, bool], ...]]
"""A step as one kernel for the CPU, and as phases for a GPU. A phase's flag says that it runs by row, not by world."""


def build_step(move: Rule, index_bodies: Rule, score: Rule, observe: Rule, spawn: Rule) -> Step:
    """Put the rules of one kind of world in order.

    Args:
        move: The phase that applies a row's action.
        index_bodies: The phase that rebuilds a world's spatial hash.
        score: The phase that works out a row's outcome.
        observe: `observe(row, params, state, obs)` writes the observation of a row that has an agent.
        spawn: The phase that resets a world or adds cars to it, and writes `out.ended`.
    """

    @rule
    def report(row: int, orders: np.ndarray, actions: np.ndarray, params: Any, state: Any, out: Outputs) -> None:
        """Write the observation and the reward of a car that has acted. It does not see this step's new cars."""
        world, index = locate_row(state.shared, row)
        if orders[world] == STEP and state.shared.slots[world, index].status > SPAWNED:
            observe(row, params, state, out.observations[row])
            out.rewards[row] = _reward(state.shared, params.settings[0], row)

    @rule
    def finish(row: int, orders: np.ndarray, actions: np.ndarray, params: Any, state: Any, out: Outputs) -> None:
        """Write a row's flags, a new car's observation, and the zeros of a row that has not acted."""
        world, index = locate_row(state.shared, row)
        status, outcome = state.shared.slots[world, index].status, state.shared.outcomes[world, index]
        if orders[world] == SKIP:
            return
        is_stale = orders[world] == RESET or out.active[row] or out.terminated[row] or out.truncated[row]
        out.active[row] = SPAWNED <= status < ENDED
        out.terminated[row] = status == ENDED and outcome.terminated
        out.truncated[row] = status == ENDED and outcome.max_step
        if status <= SPAWNED:
            out.rewards[row] = 0.0
        if status == SPAWNED:
            observe(row, params, state, out.observations[row])
        for column in range(out.observations.shape[1] if status < SPAWNED and is_stale else 0):
            out.observations[row, column] = 0.0

    @kernel
    def advance(orders: np.ndarray, actions: np.ndarray, params: Any, state: Any, arrays: Arrays) -> None:
        """Run all the phases, one world at a time."""
        out = Outputs(*arrays)
        num_slots = state.shared.slots.shape[1]
        for world in range(len(orders)):
            if orders[world] == SKIP:
                continue
            slots, first = state.shared.slots[world], world * num_slots
            for index in range(num_slots):
                if slots[index].status != EMPTY:
                    move(first + index, orders, actions, params, state, out)
            index_bodies(world, orders, actions, params, state, out)
            for index in range(num_slots):
                if slots[index].status != EMPTY:
                    score(first + index, orders, actions, params, state, out)
            for index in range(num_slots):
                if slots[index].status != EMPTY:
                    report(first + index, orders, actions, params, state, out)
            spawn(world, orders, actions, params, state, out)
            for index in range(num_slots):
                finish(first + index, orders, actions, params, state, out)

    return advance, ((move, True), (index_bodies, False), (score, True), (report, True), (spawn, False), (finish, True))


@rule
def _reward(shared: Shared, settings: Record, row: int) -> float:
    """Return a car's reward, mixed with the mean of its neighbours that have just acted, less any idle penalty."""
    world, index = locate_row(shared, row)
    slots, car, own = shared.slots[world], shared.grid.bodies[world, index], shared.outcomes[world, index].reward
    total, count = 0.0, 0
    if settings.reward_sharing:
        found = shared.scratch[scratch_index(shared, row)]
        for entry in range(find_nearby(shared.grid, world, car.x, car.y, settings.sharing_radius, index, found)):
            if found[entry] < len(slots) and slots[found[entry]].status > SPAWNED:
                total += shared.outcomes[world, found[entry]].reward
                count += 1
    idling = max(1 - abs(car.speed) / IDLE_SPEED, 0.0) if slots[index].status == DRIVING else 0.0
    mixed = own + settings.reward_sharing * (total / count - own) if count else own
    return mixed - settings.idle_penalty * idling
