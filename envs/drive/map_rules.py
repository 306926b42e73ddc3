"""The phases of a step on a map. `phases.build_step` says what each does."""

import math
from typing import NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.drive import bicycle
from parenv.envs.drive.bicycle import HALF_LENGTH, HALF_WIDTH
from parenv.envs.drive.phases import build_step
from parenv.envs.drive.shared import Shared, locate_row, scratch_index, spawn_car, uniform
from parenv.envs.drive.slots import DRIVING, EMPTY, ENDED, SPAWNED, WRECK
from parenv.envs.drive.spatial_hash import clear, find_nearby, insert
from parenv.envs.jit.batch import Outputs
from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import below, next_random
from parenv.envs.traffic.contact import lines_touched, overlap
from parenv.envs.traffic.lanes import from_lane, to_lane
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import follow_route, lanes_under
from parenv.envs.traffic.observation import lidar_part, write_lines, write_state, write_toll
from parenv.envs.traffic.rays import scan_bodies
from parenv.envs.traffic.records import BUILDING, STEP_SECONDS, SUBSTEP, TOLL, VEHICLE, Record, Rectangle, record_type
from parenv.envs.traffic.scoring import score_car

LANE_MARGIN = 0.04
"""Bullet grows a lane by this many metres."""
CLEAR_AHEAD, CLEAR_BESIDE = 4.0, 1.5
"""A car respawns only if no other is this near the spawn point."""
JITTER_AHEAD, JITTER_BESIDE = 1.0, 0.25
"""An episode's first cars start up to this far from their spawn points."""

CLOCK = record_type("", "step born")
"""The number of steps in a world's episode so far, and the number of cars that have spawned in it."""


class Params(NamedTuple):
    """What the worlds on a map or a pool have in common. Each array from `scoring` on holds one record.

    Attributes:
        first_points: Where each map's spawn points start, and then where the last map's end.
        map_of_lane: The map that each lane belongs to.
        space_of_journey: For each journey, the road of the parking space that it ends in, or else -1.
    """

    layout: Layout
    journeys: np.ndarray
    spawn_points: np.ndarray
    first_points: np.ndarray
    map_of_lane: np.ndarray
    space_of_journey: np.ndarray
    beams: np.ndarray
    model: bicycle.Model
    scoring: np.ndarray
    sensing: np.ndarray
    settings: np.ndarray
    blank_car: np.ndarray
    blank_outcome: np.ndarray


class State(NamedTuple):
    """The worlds' arrays. The bodies are the slots' cars and then the buildings. Checkpoints store these names."""

    shared: Shared
    cars: np.ndarray
    clocks: np.ndarray
    toll_clocks: np.ndarray


@rule
def _move(row: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    world, index = locate_row(state.shared, row)
    slot, car, body = state.shared.slots[world, index], state.cars[world, index], state.shared.grid.bodies[world, index]
    if orders[world] != STEP or slot.status == EMPTY:
        return
    if slot.status == ENDED or slot.status == WRECK:
        slot.stay -= 1
        slot.status = WRECK if slot.stay > 0 else EMPTY
        return
    slot.status = DRIVING
    car.steering, car.throttle = bicycle.controls(actions, row)
    car.last_x, car.last_y, car.last_heading = car.x, car.y, car.heading
    bicycle.step_car(params.model, body, slot, car.steering, car.throttle, bicycle.TOP_KMH, params.settings[0].reverses)
    _update_pose(car, body, slot.slip)


@rule
def _update_pose(car: Record, body: Record, slip: float) -> None:
    """Set the pose from which MetaDrive senses and scores, which is one substep older than the body's."""
    car.x = body.x - SUBSTEP * (body.speed * body.ux - slip * body.uy)
    car.y = body.y - SUBSTEP * (body.speed * body.uy + slip * body.ux)
    car.heading = body.heading - SUBSTEP * body.turn_rate
    car.speed = math.hypot(body.speed, slip)
    car.ahead_x, car.ahead_y = math.cos(car.heading), math.sin(car.heading)
    car.left_x, car.left_y = -car.ahead_y, car.ahead_x


@rule
def _index(world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    if orders[world] == SKIP:
        return
    slots, grid = state.shared.slots[world], state.shared.grid
    clear(grid, world)
    for index in range(grid.bodies.shape[1]):
        if index >= len(slots) or (orders[world] == STEP and slots[index].status != EMPTY):
            insert(grid, world, index)


@rule
def _score(row: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    shared, layout, settings = state.shared, params.layout, params.settings[0]
    world, index = locate_row(shared, row)
    slot, car, body = shared.slots[world, index], state.cars[world, index], shared.grid.bodies[world, index]
    if orders[world] != STEP or slot.status != DRIVING:
        return
    car.touches = lines_touched(layout.lines, body)
    found = shared.scratch[scratch_index(shared, row)]
    radius = math.hypot(HALF_LENGTH, HALF_WIDTH) + settings.max_radius
    for entry in range(find_nearby(shared.grid, world, body.x, body.y, radius, index, found)):
        if overlap(body, shared.grid.bodies[world, found[entry]]):
            car.touches |= VEHICLE if found[entry] < shared.slots.shape[1] else BUILDING
    outcome = shared.outcomes[world, index]
    follow_route(layout, car, found, lanes_under(layout, car, LANE_MARGIN, LANE_MARGIN, found)[0])
    score_car(layout, params.scoring[0], car, outcome)
    outcome.reward -= _extra_penalties(car, outcome, params)
    if outcome.terminated or outcome.max_step:
        slot.status = ENDED
        slot.stay = 0 if outcome.arrive_dest else settings.delay_done


@rule
def _extra_penalties(car: Record, outcome: Record, params: Params) -> float:
    """Return the penalties that MetaDrive lacks: for speeding, and for hitting a toll booth or leaving it too soon."""
    settings, min_pass_steps = params.settings[0], params.scoring[0].min_pass_steps
    limit = settings.speed_limit
    if car.road_kind == TOLL and min_pass_steps:
        limit = min(limit, params.layout.lanes[car.lane].length / (min_pass_steps * STEP_SECONDS))
    speeding = settings.speeding_penalty * max(car.speed - limit, 0.0)
    return speeding + settings.toll_penalty * (outcome.terminated and (outcome.crash_building or car.rushed_toll))


@rule
def _observe(row: int, params: Params, state: State, obs: np.ndarray) -> None:
    shared, sensing = state.shared, params.sensing[0]
    world, index = locate_row(shared, row)
    car = state.cars[world, index]
    write_state(params.layout, sensing, car, obs)
    write_lines(params.layout, sensing, car, obs)
    if sensing.lidar:
        found = shared.scratch[scratch_index(shared, row)]
        radius = sensing.lidar_range + params.settings[0].max_radius
        others = found[: find_nearby(shared.grid, world, car.x, car.y, radius, index, found)]
        pose = car.x, car.y, car.ahead_x, car.ahead_y
        lidar = obs[lidar_part(sensing)]
        scan_bodies(pose, shared.grid.bodies[world], others, params.beams, sensing.lidar_range, lidar)


@rule
def _spawn(world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    if orders[world] == SKIP:
        return
    slots, clock = state.shared.slots[world], state.clocks[world]
    resets = orders[world] == RESET
    map = params.map_of_lane[state.cars[world, 0].lane]  # Every episode fills the first slot.
    if resets:
        clock.step = clock.born = 0
        num_maps = len(params.first_points) - 1
        map = below(next_random(state.shared.streams, world), num_maps) if num_maps > 1 else 0
        for index in range(len(slots)):
            slots[index].status = EMPTY
    else:
        clock.step += 1
        _observe_tolls(world, False, params, state, out)
    respawn = -1 if resets else _free_entrance(world, map, params, state)
    for point in range(params.first_points[map], params.first_points[map + 1]):
        # At a reset, each set of spawn points is equally likely (Knuth's algorithm S).
        wanted, remaining = params.settings[0].num_agents - clock.born, params.first_points[map + 1] - point
        if point == respawn or (resets and below(next_random(state.shared.streams, world), remaining) < wanted):
            _add_car(world, params.spawn_points[point], resets, params, state)
    _observe_tolls(world, True, params, state, out)
    out.ended[world] = True
    for index in range(len(slots)):
        if SPAWNED <= slots[index].status < ENDED:
            out.ended[world] = False


@rule
def _observe_tolls(world: int, spawned: bool, params: Params, state: State, out: Outputs) -> None:
    """Write the toll values of the cars that have acted, or of the new ones. Cars share clocks, so this is serial."""
    slots = state.shared.slots[world]
    for index in range(len(slots) if params.sensing[0].toll else 0):
        if slots[index].status >= SPAWNED and (slots[index].status == SPAWNED) == spawned:
            obs = out.observations[world * len(slots) + index]
            write_toll(params.sensing[0], state.cars[world, index], state.toll_clocks[world], obs)


@rule
def _free_entrance(world: int, map: int, params: Params, state: State) -> int:
    """Pick a spawn point among the entrances that are clear. Return -1 if there is none, or no car may respawn."""
    shared, slots, settings = state.shared, state.shared.slots[world], params.settings[0]
    num_cars = 0
    for index in range(len(slots)):
        num_cars += _is_on_road(slots[index])
    if num_cars >= settings.num_agents or state.clocks[world].step >= settings.until:
        return -1
    chosen, num_clear = -1, 0
    found = shared.scratch[scratch_index(shared, world * len(slots))]
    for index in range(params.first_points[map], params.first_points[map + 1]):
        point = params.spawn_points[index]
        if not point.entrance or _count_open_journeys(world, point, params, state) == 0:
            continue
        lane = params.layout.lanes[point.lane]
        x, y = from_lane(lane, point.along, 0.0)
        area, is_clear = Rectangle(x, y, lane.ux, lane.uy, CLEAR_AHEAD, CLEAR_BESIDE), True
        radius = CLEAR_AHEAD + CLEAR_BESIDE + HALF_LENGTH + HALF_WIDTH
        for entry in range(find_nearby(shared.grid, world, x, y, radius, -1, found)):
            if found[entry] < len(slots) and _is_on_road(slots[found[entry]]):
                is_clear = is_clear and not overlap(area, shared.grid.bodies[world, found[entry]])
        num_clear += is_clear
        if is_clear and below(next_random(shared.streams, world), num_clear) == 0:
            chosen = index
    return chosen


@rule
def _is_on_road(slot: Record) -> bool:
    return slot.status != EMPTY and (slot.status != ENDED or slot.stay > 0)


@rule
def _is_open(world: int, journey: int, params: Params, state: State) -> bool:
    """Tell whether a new car may take a journey, which it may not if another is on its way to that parking space."""
    space, slots = params.space_of_journey[journey], state.shared.slots[world]
    for index in range(len(slots) if space >= 0 else 0):
        car = state.cars[world, index]
        is_driving = SPAWNED <= slots[index].status < ENDED and car.legs > 0  # The new car has no route yet.
        if is_driving and params.layout.routes[car.route + car.legs - 1] == space:
            return False
    return True


@rule
def _count_open_journeys(world: int, point: Record, params: Params, state: State) -> int:
    count = 0
    for journey in range(point.first_journey, point.first_journey + point.journeys):
        count += _is_open(world, journey, params, state)
    return count


@rule
def _nth_open_journey(world: int, point: Record, number: int, params: Params, state: State) -> int:
    """Return one of a spawn point's open journeys. If more cars start than there are spaces, some share the first."""
    for journey in range(point.first_journey, point.first_journey + point.journeys):
        number -= _is_open(world, journey, params, state)
        if number < 0:
            return journey
    return point.first_journey


@rule
def _add_car(world: int, point: Record, at_reset: bool, params: Params, state: State) -> None:
    shared, clock, lane = state.shared, state.clocks[world], params.layout.lanes[point.lane]
    index = 0
    while shared.slots[world, index].status != EMPTY:
        index += 1
    state.cars[world, index], shared.outcomes[world, index] = params.blank_car[0], params.blank_outcome[0]
    slot, car, body = shared.slots[world, index], state.cars[world, index], shared.grid.bodies[world, index]
    spawn_car(shared, world, slot, params.settings[0].vary, bicycle.BRAKE_FORCE)
    slot.number, slot.falling = clock.born, bicycle.FALL_SUBSTEPS
    clock.born += 1
    along = point.along + at_reset * JITTER_AHEAD * uniform(shared, world)
    body.x, body.y = from_lane(lane, along, at_reset * JITTER_BESIDE * uniform(shared, world))
    body.ux, body.uy, body.heading = lane.ux, lane.uy, math.atan2(lane.uy, lane.ux)
    body.half_length, body.half_width = HALF_LENGTH, HALF_WIDTH
    body.speed = body.turn_rate = 0.0
    insert(shared.grid, world, index)

    _update_pose(car, body, 0.0)
    number = below(next_random(shared.streams, world), _count_open_journeys(world, point, params, state))
    journey = params.journeys[_nth_open_journey(world, point, number, params, state)]
    car.route, car.legs, car.route_length = journey.route, journey.legs, journey.length
    road = params.layout.roads[lane.road]
    car.lane, car.road_kind = point.lane, road.kind
    car.along = car.travelled = to_lane(params.layout.lanes[road.first_lane], car.x, car.y)[0]
    car.last_heading, car.top_speed = car.heading, bicycle.TOP_KMH
    car.toll_clock = index if at_reset else 0  # In MetaDrive, respawned cars share the first car's, and restart it.
    state.toll_clocks[world, car.toll_clock] = 0


MAP_STEP = build_step(_move, _index, _score, _observe, _spawn)
