"""What a map and a scene share: each row's seat in its world, its car's controls, and what the row reports."""

from typing import NamedTuple

import numpy as np

from parenv.envs.drive.spatial_hash import near
from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import next_random
from parenv.envs.traffic.records import Record, record_type

EMPTY, WAITING, WRECK, BORN, DRIVING, ENDED = range(6)
"""A seat's status. From `BORN` on, it has an agent: one who is new, who has just acted, or who has just ended."""
WALKING = 2.0
"""m/s. The idle penalty fades away up to this."""
LEVELS = 5
"""Of steering and of throttle, where actions are discrete."""

SEAT = record_type("slip dive power brakes grip lock", "status number track falling stay")
"""`slip` is its speed to the left, and `dive` the weight that has shifted forwards. It is `falling` to the road for
so many substeps, and will `stay` as a wreck for so many steps. `number` names its agent, and in a scene `track` is
its log."""

TRAFFIC = record_type("vary idle_penalty reward_sharing sharing_radius widest", "num_agents")
"""`widest` is the farthest that any body reaches from its centre."""


class Shared(NamedTuple):
    """The state that every kind of world has. All but the last are [worlds, ...]."""

    streams: np.ndarray
    seats: np.ndarray
    outcomes: np.ndarray
    bodies: np.ndarray
    """A world's first are its seats'."""
    firsts: np.ndarray
    following: np.ndarray
    """These two are the `Crowd`."""
    rooms: np.ndarray
    """Scratch space for each row that can run at once. A rule cannot return an array, so its caller takes its own."""


class Out(NamedTuple):
    """[rows, ...], but for the last, which is [worlds]."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray
    ended: np.ndarray


@rule
def place_of(shared: Shared, row: int) -> tuple[int, int]:
    """Its world, and its seat in that."""
    return row // shared.seats.shape[1], row % shared.seats.shape[1]


@rule
def room_of(shared: Shared, row: int) -> int:
    """Which of the `rooms` is the row's."""
    return row if len(shared.rooms) > 1 else 0


@rule
def around(shared: Shared, world: int, x: float, y: float, reach: float, own: int, room: np.ndarray) -> int:
    return near((shared.firsts[world], shared.following[world]), shared.bodies[world], x, y, reach, own, room)


@rule
def uniform(shared: Shared, world: int) -> float:
    """From -1 to 1."""
    return np.float64(next_random(shared.streams, world) >> np.uint64(11)) * 2.0**-52 - 1


@rule
def controls(actions: np.ndarray, row: int) -> tuple[float, float]:
    """Steering and throttle from -1 to 1. A discrete action is the one column of its row."""
    first, last = np.float64(actions[row, 0]), np.float64(actions[row, actions.shape[1] - 1])
    if actions.shape[1] == 1:
        first, last = first % LEVELS * (2 / (LEVELS - 1)) - 1, first // LEVELS * (2 / (LEVELS - 1)) - 1
    return _clipped(first), _clipped(last)


@rule
def give_car(shared: Shared, world: int, seat: Record, vary: float, brakes: float) -> None:
    seat.status, seat.slip, seat.dive = BORN, 0.0, 0.0
    seat.power, seat.brakes = 1 + vary * uniform(shared, world), brakes * (1 + vary * uniform(shared, world))
    seat.grip, seat.lock = 1 + vary * uniform(shared, world), 1 + vary * uniform(shared, world)


@rule
def report(shared: Shared, row: int, out: Out) -> None:
    """A row's flags, and the zeros of one that has not acted."""
    world, place = place_of(shared, row)
    status, outcome = shared.seats[world, place].status, shared.outcomes[world, place]
    out.active[row] = BORN <= status < ENDED
    out.terminated[row], out.truncated[row] = (
        status == ENDED and outcome.terminated,
        status == ENDED and outcome.max_step,
    )
    if status <= BORN:
        out.rewards[row] = 0.0
    if status < BORN:
        for column in range(out.observations.shape[1]):
            out.observations[row, column] = 0.0


@rule
def pay(shared: Shared, traffic: Record, row: int, out: Out) -> None:
    """A car's reward, mixed with the mean of those of its neighbours who have just acted, less any for idling."""
    world, place = place_of(shared, row)
    seats, car, own = shared.seats[world], shared.bodies[world, place], shared.outcomes[world, place].reward
    total, count = 0.0, 0
    if traffic.reward_sharing and seats[place].status > BORN:
        room = shared.rooms[room_of(shared, row)]
        others = room[: around(shared, world, car.x, car.y, traffic.sharing_radius, place, room)]
        for index in range(len(others)):
            if others[index] < len(seats) and seats[others[index]].status > BORN:
                total, count = total + shared.outcomes[world, others[index]].reward, count + 1
    idling = max(1 - abs(car.speed) / WALKING, 0.0) if seats[place].status == DRIVING else 0.0
    mixed = own + traffic.reward_sharing * (total / count - own) if count else own
    out.rewards[row] = mixed - traffic.idle_penalty * idling


@rule
def _clipped(value: float) -> float:
    """Never NaN, which would take a car off every grid."""
    return value if abs(value) <= 1 else 1.0 if value > 0 else -1.0
