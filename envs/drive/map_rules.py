"""A tick on a map, in phases. Within one, no row or world writes what another reads, so a GPU runs them all at once.

Each takes a row or a world, and then `orders`, `actions`, `Rules`, `State` and `Out`.
"""

import math
from typing import NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.drive import spatial_hash
from parenv.envs.drive.bicycle import BRAKE_FORCE, FALL, HALF_LENGTH, HALF_WIDTH, SUBSTEP, TOP_KMH, Model, roll
from parenv.envs.drive.slots import (
    BORN,
    DRIVING,
    EMPTY,
    ENDED,
    WRECK,
    Out,
    Shared,
    around,
    controls,
    give_car,
    pay,
    place_of,
    report,
    room_of,
    uniform,
)
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.jit.streams import below, next_random
from parenv.envs.traffic.contact import lines_touched, overlap
from parenv.envs.traffic.lanes import from_lane, to_lane
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import follow_route, lanes_under
from parenv.envs.traffic.observation import lidar_part, write_lines, write_state, write_toll
from parenv.envs.traffic.rays import scan_bodies
from parenv.envs.traffic.records import BUILDING, VEHICLE, Record, Rectangle, record_type
from parenv.envs.traffic.scoring import score

LANE_MARGIN = 0.04
"""Bullet grows a lane by this."""
CLEAR_AHEAD, CLEAR_BESIDE = 4.0, 1.5
"""From a slot's middle. Nobody may be there when a car respawns."""
SCATTER_AHEAD, SCATTER_BESIDE = 1.0, 0.25
"""Of an episode's first cars, from their slots' middles."""

CLOCK = record_type("", "step born")
"""A world's steps, and its cars so far."""
RESPAWNS = record_type("", "until delay_done")


class Rules(NamedTuple):
    layout: Layout
    routes: np.ndarray
    journeys: np.ndarray
    slots: np.ndarray
    fan: np.ndarray
    model: Model
    scoring: np.ndarray
    sensing: np.ndarray
    traffic: np.ndarray
    respawns: np.ndarray
    blank_car: np.ndarray
    blank_outcome: np.ndarray
    """These last six hold one record each."""


class State(NamedTuple):
    shared: Shared
    """Its bodies are the seats', and then the buildings."""
    cars: np.ndarray
    clocks: np.ndarray
    toll_clocks: np.ndarray


@rule
def move(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    world, place = place_of(state.shared, row)
    seat, car, body = state.shared.seats[world, place], state.cars[world, place], state.shared.bodies[world, place]
    if orders[world] != STEP or seat.status == EMPTY:
        return
    if seat.status == ENDED or seat.status == WRECK:
        seat.stay -= 1
        seat.status = WRECK if seat.stay > 0 else EMPTY
        return
    seat.status = DRIVING
    car.steering, car.throttle = controls(actions, row)
    car.last_x, car.last_y, car.last_heading = car.x, car.y, car.heading
    roll(rules.model, body, seat, car.steering, car.throttle, TOP_KMH)
    locate(car, body, seat.slip)


@rule
def locate(car: Record, body: Record, slip: float) -> None:
    """MetaDrive senses and scores from a pose that is one substep older than the body's."""
    car.x = body.x - SUBSTEP * (body.speed * body.ux - slip * body.uy)
    car.y = body.y - SUBSTEP * (body.speed * body.uy + slip * body.ux)
    car.heading, car.speed = body.heading - SUBSTEP * body.turn_rate, math.hypot(body.speed, slip)
    car.ahead_x, car.ahead_y = math.cos(car.heading), math.sin(car.heading)
    car.left_x, car.left_y = -car.ahead_y, car.ahead_x


@rule
def gather(world: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    if orders[world] == SKIP:
        return
    shared = state.shared
    seats, bodies, grid = shared.seats[world], shared.bodies[world], (shared.firsts[world], shared.following[world])
    spatial_hash.clear(grid)
    for index in range(len(bodies)):
        if index >= len(seats) or (orders[world] == STEP and seats[index].status != EMPTY):
            spatial_hash.enter(grid, bodies, index)


@rule
def judge(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    shared = state.shared
    world, place = place_of(shared, row)
    seat, car, body = shared.seats[world, place], state.cars[world, place], shared.bodies[world, place]
    if orders[world] != STEP or seat.status != DRIVING:
        return
    car.touches = lines_touched(rules.layout.lines, body)
    room = shared.rooms[room_of(shared, row)]
    others = room[
        : around(
            shared, world, body.x, body.y, math.hypot(HALF_LENGTH, HALF_WIDTH) + rules.traffic[0].widest, place, room
        )
    ]
    for index in range(len(others)):
        if overlap(body, shared.bodies[world, others[index]]):
            car.touches |= VEHICLE if others[index] < shared.seats.shape[1] else BUILDING
    outcome = shared.outcomes[world, place]
    follow_route(
        rules.layout, rules.routes, car, room, lanes_under(rules.layout, car, LANE_MARGIN, LANE_MARGIN, room)[0]
    )
    score(rules.layout, rules.routes, rules.scoring[0], car, outcome)
    if outcome.terminated or outcome.max_step:
        seat.status, seat.stay = ENDED, 0 if outcome.arrive_dest else rules.respawns[0].delay_done


@rule
def observe(row: int, newborn: bool, rules: Rules, state: State, out: Out) -> None:
    """For the cars that have just acted, who do not yet see a new one; or for the `newborn`."""
    shared, sensing = state.shared, rules.sensing[0]
    world, place = place_of(shared, row)
    status, car, seen = shared.seats[world, place].status, state.cars[world, place], out.observations[row]
    if status < BORN or (status == BORN) != newborn:
        return
    write_state(rules.layout, rules.routes, sensing, car, seen)
    write_lines(rules.layout, sensing, car, seen)
    if sensing.lidar:
        room = shared.rooms[room_of(shared, row)]
        others = room[: around(shared, world, car.x, car.y, sensing.lidar_range + rules.traffic[0].widest, place, room)]
        eye = car.x, car.y, car.ahead_x, car.ahead_y
        scan_bodies(eye, shared.bodies[world], others, rules.fan, sensing.lidar_range, seen[lidar_part(sensing)])


@rule
def turn_over(world: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    """Bring in new cars, and find whether any is left."""
    if orders[world] == SKIP:
        return
    seats, clock, resets = state.shared.seats[world], state.clocks[world], orders[world] == RESET
    if resets:
        clock.step = clock.born = 0
        for place in range(len(seats)):
            seats[place].status = EMPTY
    else:
        clock.step += 1
        _time_tolls(world, False, rules, state, out)
    respawn = -1 if resets else _free_slot(world, rules, state.shared, clock.step)
    for slot in range(len(rules.slots)):
        # At a reset, each set of slots is equally likely (Knuth's algorithm S).
        wanted, left = rules.traffic[0].num_agents - clock.born, len(rules.slots) - slot
        if slot == respawn or (resets and below(next_random(state.shared.streams, world), left) < wanted):
            _spawn(world, rules.slots[slot], resets, rules, state)
    _time_tolls(world, True, rules, state, out)
    out.ended[world] = True
    for place in range(len(seats)):
        if BORN <= seats[place].status < ENDED:
            out.ended[world] = False


@rule
def _time_tolls(world: int, newborn: bool, rules: Rules, state: State, out: Out) -> None:
    """By the world, since cars share clocks."""
    seats = state.shared.seats[world]
    for place in range(len(seats) if rules.sensing[0].toll else 0):
        if seats[place].status >= BORN and (seats[place].status == BORN) == newborn:
            seen = out.observations[world * len(seats) + place]
            write_toll(rules.sensing[0], state.cars[world, place], state.toll_clocks[world], seen)


@rule
def _free_slot(world: int, rules: Rules, shared: Shared, step: int) -> int:
    """Any entrance that is clear, if there is room for a car. Otherwise -1."""
    seats, taken = shared.seats[world], 0
    for place in range(len(seats)):
        taken += _takes_room(seats[place])
    chosen, free = -1, 0
    for index in range(
        len(rules.slots) if taken < rules.traffic[0].num_agents and step < rules.respawns[0].until else 0
    ):
        slot, lane = rules.slots[index], rules.layout.lanes[rules.slots[index].lane]
        if not slot.entrance:
            continue
        x, y = from_lane(lane, slot.along, 0.0)
        space, clear = Rectangle(x, y, lane.ux, lane.uy, CLEAR_AHEAD, CLEAR_BESIDE), True
        room = shared.rooms[room_of(shared, world * len(seats))]
        others = room[: around(shared, world, x, y, CLEAR_AHEAD + CLEAR_BESIDE + HALF_LENGTH + HALF_WIDTH, -1, room)]
        for place in range(len(others)):
            if others[place] < len(seats) and _takes_room(seats[others[place]]):
                clear = clear and not overlap(space, shared.bodies[world, others[place]])
        free += clear
        if clear and below(next_random(shared.streams, world), free) == 0:
            chosen = index
    return chosen


@rule
def _takes_room(seat: Record) -> bool:
    return seat.status != EMPTY and (seat.status != ENDED or seat.stay > 0)


@rule
def _spawn(world: int, slot: Record, first: bool, rules: Rules, state: State) -> None:
    shared, clock, lane, place = state.shared, state.clocks[world], rules.layout.lanes[slot.lane], 0
    while shared.seats[world, place].status != EMPTY:
        place += 1
    state.cars[world, place], shared.outcomes[world, place] = rules.blank_car[0], rules.blank_outcome[0]
    seat, car, body = shared.seats[world, place], state.cars[world, place], shared.bodies[world, place]
    give_car(shared, world, seat, rules.traffic[0].vary, BRAKE_FORCE)
    seat.number, seat.falling = clock.born, FALL
    clock.born += 1
    along = slot.along + first * SCATTER_AHEAD * uniform(shared, world)
    body.x, body.y = from_lane(lane, along, first * SCATTER_BESIDE * uniform(shared, world))
    body.ux, body.uy, body.heading = lane.ux, lane.uy, math.atan2(lane.uy, lane.ux)
    body.half_length, body.half_width, body.speed, body.turn_rate = HALF_LENGTH, HALF_WIDTH, 0.0, 0.0
    spatial_hash.enter((shared.firsts[world], shared.following[world]), shared.bodies[world], place)

    locate(car, body, 0.0)
    journey = rules.journeys[slot.first_journey + below(next_random(shared.streams, world), slot.journeys)]
    car.route, car.legs, car.route_length, car.lane = journey.route, journey.legs, journey.length, slot.lane
    road = rules.layout.roads[lane.road]
    car.along = car.travelled = to_lane(rules.layout.lanes[road.first_lane], car.x, car.y)[0]
    car.last_heading, car.top_speed, car.road_kind = car.heading, TOP_KMH, road.kind
    car.toll_clock = place if first else 0  # in MetaDrive, respawned cars share the first car's, and restart it
    state.toll_clocks[world, car.toll_clock] = 0


@rule
def look(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    if orders[place_of(state.shared, row)[0]] == STEP:
        observe(row, False, rules, state, out)
        pay(state.shared, rules.traffic[0], row, out)


@rule
def finish(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    if orders[place_of(state.shared, row)[0]] != SKIP:
        observe(row, True, rules, state, out)
        report(state.shared, row, out)


PHASES = (move, True), (gather, False), (judge, True), (look, True), (turn_over, False), (finish, True)
"""Each, and whether it is by the row."""


@kernel
def advance(orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    """The `PHASES`, a world at a time."""
    seats = state.shared.seats.shape[1]
    for world in range(len(orders)):
        rows = range(world * seats, (world + 1) * seats)
        for row in rows:
            move(row, orders, actions, rules, state, out)
        gather(world, orders, actions, rules, state, out)
        for row in rows:
            judge(row, orders, actions, rules, state, out)
        for row in rows:
            look(row, orders, actions, rules, state, out)
        turn_over(world, orders, actions, rules, state, out)
        for row in rows:
            finish(row, orders, actions, rules, state, out)
