"""The phases of a step in logged scenes. `phases.build_step` says what each does."""

import math
from typing import NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.drive import bicycle
from parenv.envs.drive.phases import build_step
from parenv.envs.drive.scene_pack import PackedScenes, shapes_of
from parenv.envs.drive.shared import Shared, locate_row, scratch_index, spawn_car
from parenv.envs.drive.slots import DRIVING, EMPTY, ENDED, SPAWNED, WAITING
from parenv.envs.drive.spatial_hash import clear, find_nearby, insert
from parenv.envs.jit.batch import Outputs
from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import below, next_random
from parenv.envs.scenes.dynamics import BRAKE_FORCE, TOP_KMH
from parenv.envs.scenes.records import Rules, Sensors
from parenv.envs.scenes.scoring import score_car
from parenv.envs.scenes.sensing import LIDAR_RANGE, NEIGHBOUR_RANGE, observe_car
from parenv.envs.traffic.records import record_type

CLOCK = record_type("", "scene frame next_scene")
"""Where a world is in the loaded scenes. A seed sets `next_scene`, and while it is -1 the next is drawn at random."""


class Params(NamedTuple):
    """What the worlds have in common. `num_agents` [scenes] is how many of a scene's moving vehicles are agents."""

    pack: PackedScenes
    model: bicycle.Model
    sensors: Sensors
    rules: Rules
    settings: np.ndarray
    num_agents: np.ndarray


class State(NamedTuple):
    """The worlds' arrays. The bodies are the slots' cars and then every track. Checkpoints store the fields' names.

    Attributes:
        before: [worlds, bodies], each body in the previous frame.
        present: [worlds, bodies], whether a body is in this frame.
        staying: [worlds, bodies], whether it is in both frames.
        replayed: [worlds, bodies], whether it follows the log.
        arrivals: [worlds, slots], the frame in which each slot's car appears.
    """

    shared: Shared
    before: np.ndarray
    present: np.ndarray
    staying: np.ndarray
    replayed: np.ndarray
    clocks: np.ndarray
    arrivals: np.ndarray


@rule
def _move(row: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    world, index = locate_row(state.shared, row)
    slot = state.shared.slots[world, index]
    if orders[world] != STEP or slot.status < SPAWNED:
        return
    slot.status = EMPTY if slot.status == ENDED else DRIVING
    if slot.status == DRIVING:
        state.before[world, index] = state.shared.grid.bodies[world, index]
        steering, throttle = bicycle.controls(actions, row)
        bicycle.step_car(params.model, state.shared.grid.bodies[world, index], slot, steering, throttle, TOP_KMH, False)


@rule
def _index(world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    if orders[world] == STEP:
        _load_frame(world, state.clocks[world].frame + 1, params, state)


@rule
def _load_frame(world: int, frame: int, params: Params, state: State) -> None:
    """Replay a frame, spawn the agents that appear in it, and rebuild the spatial hash."""
    shared, pack, clock = state.shared, params.pack, state.clocks[world]
    scene, slots, bodies = pack.scenes[clock.scene], shared.slots[world], shared.grid.bodies[world]
    clock.frame = frame
    first = scene.first_body + frame * scene.tracks
    clear(shared.grid, world)
    for index in range(len(slots) + scene.tracks):
        if index < len(slots):
            if slots[index].status == WAITING and state.arrivals[world, index] == frame:
                bodies[index] = pack.bodies[first + slots[index].track]
                spawn_car(shared, world, slots[index], params.settings[0].vary, BRAKE_FORCE)
            present = SPAWNED <= slots[index].status < ENDED
        else:
            present = state.replayed[world, index] and pack.present[first + index - len(slots)]
            if present:
                state.before[world, index] = bodies[index]
                bodies[index] = pack.bodies[first + index - len(slots)]
        state.staying[world, index], state.present[world, index] = present and state.present[world, index], present
        if present:
            insert(shared.grid, world, index)


@rule
def _score(row: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    shared, pack = state.shared, params.pack
    world, index = locate_row(shared, row)
    slot, car, outcome = shared.slots[world, index], shared.grid.bodies[world, index], shared.outcomes[world, index]
    if orders[world] != STEP or slot.status != DRIVING:
        return
    clock = state.clocks[world]
    scene, lines = pack.scenes[clock.scene], shapes_of(pack.lines, clock.scene)
    logged = scene.first_body + clock.frame * scene.tracks + slot.track
    found = shared.scratch[scratch_index(shared, row)]
    radius = math.hypot(car.half_length, car.half_width) + params.settings[0].max_radius
    others = found[: find_nearby(shared.grid, world, car.x, car.y, radius, index, found)]
    bodies = state.before[world], shared.grid.bodies[world], state.staying[world]
    score_car(params.rules, lines, bodies, others, index, pack.bodies[logged], pack.present[logged], outcome)
    outcome.max_step = clock.frame == scene.frames - 1 and not outcome.terminated
    outcome.terminated |= outcome.max_step and params.sensors.clock > 0
    if outcome.terminated or outcome.max_step:
        slot.status = ENDED


@rule
def _observe(row: int, params: Params, state: State, obs: np.ndarray) -> None:
    shared, pack, sensors = state.shared, params.pack, params.sensors
    world, index = locate_row(shared, row)
    bodies, clock = shared.grid.bodies[world], state.clocks[world]
    scene, car = pack.scenes[clock.scene], bodies[index]
    found = shared.scratch[scratch_index(shared, row)]
    reach = NEIGHBOUR_RANGE if sensors.nearest or sensors.collision else 0.0
    radius = max(LIDAR_RANGE + params.settings[0].max_radius, reach)
    others = found[: find_nearby(shared.grid, world, car.x, car.y, radius, index, found)]
    lights = pack.lights[scene.first_light + clock.frame * scene.lights :]
    lines, lanes = shapes_of(pack.lines, clock.scene), shapes_of(pack.lanes, clock.scene)
    view = lines, lanes, lights, bodies, scene.frames - 1 - clock.frame
    observe_car(view, sensors, car, shared.outcomes[world, index], others, obs)


@rule
def _spawn(world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    """Start a scene if the world resets, and skip any time in which no agent drives."""
    if orders[world] == SKIP:
        return
    if orders[world] == RESET:
        _start_scene(world, params, state)
    slots = state.shared.slots[world]
    driving, next_arrival = False, -1
    for index in range(len(slots)):
        driving = driving or SPAWNED <= slots[index].status < ENDED
        if next_arrival < 0 and slots[index].status == WAITING:
            next_arrival = state.arrivals[world, index]
    if not driving and next_arrival >= 0:
        _load_frame(world, next_arrival, params, state)
    out.ended[world] = not driving and next_arrival < 0


@rule
def _start_scene(world: int, params: Params, state: State) -> None:
    """Pick a scene, and pick its agents by Knuth's algorithm S. They take the slots in order of appearance."""
    shared, pack = state.shared, params.pack
    slots, clock = shared.slots[world], state.clocks[world]
    drawn = below(next_random(shared.streams, world), len(pack.scenes))
    clock.scene, clock.next_scene = drawn if clock.next_scene < 0 else clock.next_scene, -1
    for index in range(state.present.shape[1]):
        state.present[world, index], state.replayed[world, index] = False, index >= len(slots)
    for index in range(len(slots)):
        slots[index].status = EMPTY
    scene = pack.scenes[clock.scene]
    count = 0
    for index in range(scene.moving):
        if below(next_random(shared.streams, world), scene.moving - index) < params.num_agents[clock.scene] - count:
            vehicle, slot = pack.moving[scene.first_moving + index], slots[count]
            slot.status, slot.number, slot.track = WAITING, count, vehicle.track
            shared.outcomes[world, count] = pack.outcomes[scene.first_moving + index]
            state.arrivals[world, count] = vehicle.first_frame
            state.replayed[world, len(slots) + vehicle.track] = False
            count += 1


SCENE_STEP = build_step(_move, _index, _score, _observe, _spawn)
