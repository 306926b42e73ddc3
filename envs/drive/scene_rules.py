"""A tick in logged scenes, in the same phases as on a map."""

import math
from typing import NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.drive import spatial_hash
from parenv.envs.drive.bicycle import Model, roll
from parenv.envs.drive.scene_pack import Pack, take
from parenv.envs.drive.slots import (
    BORN,
    DRIVING,
    EMPTY,
    ENDED,
    WAITING,
    Out,
    Shared,
    around,
    controls,
    give_car,
    pay,
    place_of,
    report,
    room_of,
)
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.jit.streams import below, next_random
from parenv.envs.scenes.dynamics import BRAKE_FORCE, TOP_KMH
from parenv.envs.scenes.scoring import judge_one
from parenv.envs.scenes.sensing import LIDAR_RANGE, NEIGHBOUR_RANGE, describe_one, sense_one
from parenv.envs.traffic.records import record_type

CLOCK = record_type("", "scene frame next_scene")
"""A seed picks the `next_scene`. It is -1 where chance will."""


class Rules(NamedTuple):
    pack: Pack
    fan: np.ndarray
    model: Model
    sensors: np.ndarray
    traffic: np.ndarray
    agents: np.ndarray
    """[scenes]: how many of each one's movers are agents."""


class State(NamedTuple):
    shared: Shared
    """Its bodies are the seats', and then each track's as it is replayed. So are the next four [worlds, bodies]."""
    before: np.ndarray
    present: np.ndarray
    staying: np.ndarray
    replayed: np.ndarray
    clocks: np.ndarray
    arrivals: np.ndarray
    """[worlds, seats]: the frame in which each one's car appears."""


@rule
def move(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    world, place = place_of(state.shared, row)
    seat = state.shared.seats[world, place]
    if orders[world] != STEP or seat.status < BORN:
        return
    seat.status = EMPTY if seat.status == ENDED else DRIVING
    if seat.status == DRIVING:
        state.before[world, place] = state.shared.bodies[world, place]
        steering, throttle = controls(actions, row)
        roll(rules.model, state.shared.bodies[world, place], seat, steering, throttle, TOP_KMH)


@rule
def gather(world: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    if orders[world] == STEP:
        _go_to(world, state.clocks[world].frame + 1, rules, state)


@rule
def _go_to(world: int, frame: int, rules: Rules, state: State) -> None:
    """Replay a frame, and bring in the agents that appear in it."""
    shared, pack, clock = state.shared, rules.pack, state.clocks[world]
    scene, seats, bodies = pack.scenes[clock.scene], shared.seats[world], shared.bodies[world]
    clock.frame, first = frame, scene.first_body + frame * scene.tracks
    grid = shared.firsts[world], shared.following[world]
    spatial_hash.clear(grid)
    for index in range(len(seats) + scene.tracks):
        if index < len(seats):
            if seats[index].status == WAITING and state.arrivals[world, index] == frame:
                bodies[index] = pack.bodies[first + seats[index].track]
                give_car(shared, world, seats[index], rules.traffic[0].vary, BRAKE_FORCE)
            present = BORN <= seats[index].status < ENDED
        else:
            present = state.replayed[world, index] and pack.present[first + index - len(seats)]
            if present:
                state.before[world, index] = bodies[index]
                bodies[index] = pack.bodies[first + index - len(seats)]
        state.staying[world, index], state.present[world, index] = present and state.present[world, index], present
        if present:
            spatial_hash.enter(grid, bodies, index)


@rule
def judge(row: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    shared, pack = state.shared, rules.pack
    world, place = place_of(shared, row)
    seat, car, drive, clock = (
        shared.seats[world, place],
        shared.bodies[world, place],
        shared.outcomes[world, place],
        state.clocks[world],
    )
    if orders[world] != STEP or seat.status != DRIVING:
        return
    scene = pack.scenes[clock.scene]
    log = scene.first_body + clock.frame * scene.tracks + seat.track
    room = shared.rooms[room_of(shared, row)]
    others = room[
        : around(
            shared,
            world,
            car.x,
            car.y,
            math.hypot(car.half_length, car.half_width) + rules.traffic[0].widest,
            place,
            room,
        )
    ]
    bodies = state.before[world], shared.bodies[world], state.staying[world]
    judge_one(take(pack.lines, clock.scene), bodies, others, place, pack.bodies[log], pack.present[log], drive)
    drive.max_step = clock.frame == scene.frames - 1 and not drive.terminated
    if drive.terminated or drive.max_step:
        seat.status = ENDED


@rule
def observe(row: int, newborn: bool, rules: Rules, state: State, out: Out) -> None:
    shared, pack, sensors = state.shared, rules.pack, rules.sensors[0]
    world, place = place_of(shared, row)
    status, bodies, clock = shared.seats[world, place].status, shared.bodies[world], state.clocks[world]
    if status < BORN or (status == BORN) != newborn:
        return
    scene, car, drive = pack.scenes[clock.scene], bodies[place], shared.outcomes[world, place]
    reach = max(LIDAR_RANGE + rules.traffic[0].widest, NEIGHBOUR_RANGE if sensors.nearest else 0.0)
    room = shared.rooms[room_of(shared, row)]
    others = room[: around(shared, world, car.x, car.y, reach, place, room)]
    colours = scene.first_colour + clock.frame * scene.lights
    roads = take(pack.lines, clock.scene), take(pack.lanes, clock.scene), pack.colours[colours:]
    sense_one(roads, sensors, rules.fan, car, bodies, others, out.observations[row])
    describe_one(sensors, car, bodies, others, drive.goal_x, drive.goal_y, out.observations[row])


@rule
def turn_over(world: int, orders: np.ndarray, actions: np.ndarray, rules: Rules, state: State, out: Out) -> None:
    """Skip any time in which no agent drives."""
    if orders[world] == SKIP:
        return
    if orders[world] == RESET:
        _cast(world, rules, state)
    seats, driving, soonest = state.shared.seats[world], False, -1
    for place in range(len(seats)):
        driving = driving or BORN <= seats[place].status < ENDED
        if soonest < 0 and seats[place].status == WAITING:
            soonest = state.arrivals[world, place]
    if not driving and soonest >= 0:
        _go_to(world, soonest, rules, state)
    out.ended[world] = not driving and soonest < 0


@rule
def _cast(world: int, rules: Rules, state: State) -> None:
    """Pick a scene, and which of its movers are agents (by Knuth's algorithm S). They are seated as they appear."""
    shared, pack, clock = state.shared, rules.pack, state.clocks[world]
    seats, drawn = shared.seats[world], below(next_random(shared.streams, world), len(pack.scenes))
    clock.scene, clock.next_scene = drawn if clock.next_scene < 0 else clock.next_scene, -1
    for index in range(state.present.shape[1]):
        state.present[world, index], state.replayed[world, index] = False, index >= len(seats)
    for place in range(len(seats)):
        seats[place].status = EMPTY
    scene, place = pack.scenes[clock.scene], 0
    for index in range(scene.movers):
        if below(next_random(shared.streams, world), scene.movers - index) < rules.agents[clock.scene] - place:
            mover, seat = pack.movers[scene.first_mover + index], seats[place]
            seat.status, seat.number, seat.track = WAITING, place, mover.track
            shared.outcomes[world, place] = pack.drives[scene.first_mover + index]
            state.arrivals[world, place], state.replayed[world, len(seats) + mover.track] = mover.first, False
            place += 1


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
