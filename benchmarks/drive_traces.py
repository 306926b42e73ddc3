"""How cars move in MetaDrive, and how the bicycle model moves from the same states with the same actions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from parenv.envs.drive.bicycle import BRAKE_FORCE, FALL, SUBSTEP, TOP_KMH, Model, roll
from parenv.envs.drive.slots import SEAT
from parenv.envs.metadrive import parallel_env
from parenv.envs.scenes.records import BODY

WINDOW = 30
"""Steps, which make 3 s."""
X, Y, HEADING, SPEED, SLIP, TURN_RATE, AGE, STEERING, THROTTLE = range(9)


def state_of(vehicles: Sequence[Any]) -> np.ndarray:
    """[vehicles, 6]: up to the turn rate. Bullet reports a pose that is one substep old."""
    from parenv.envs.metadrive.internals import bullet

    poses, motions = (array.astype(float) for array in bullet.read(vehicles))
    velocity, turn_rate = motions[:, 0, :2], motions[:, 1, 2]
    heading = np.arctan2(poses[:, 1, 1], poses[:, 1, 0]) + SUBSTEP * turn_rate
    own = velocity @ (1, 1j) * np.exp(-1j * heading)
    return np.c_[poses[:, 3, :2] + SUBSTEP * velocity, heading, own.real, own.imag, turn_rate]


def windows(drive: Callable[[np.ndarray], np.ndarray], steps: int, seed: int, **options: Any) -> np.ndarray:
    """[stretches, WINDOW + 1, 9]: Bullet's cars and their actions, from every tenth step on. None holds an ending."""
    env, lives = parallel_env(**options), defaultdict(list)
    observations = env.reset(seed=seed)[0]
    for _ in range(steps):
        actions = drive(np.array([observations[agent] for agent in env.agents])).clip(-1, 1)
        for agent, state, action in zip(env.agents, state_of(env._world._vehicles), actions, strict=True):
            lives[agent].append([*state, len(lives[agent]), *action])
        observations = env.step(dict(zip(env.agents, actions, strict=True)))[0]
    env.close()
    return np.array(
        [life[start : start + WINDOW + 1] for life in lives.values() for start in range(0, len(life) - WINDOW, 10)]
    )


def misses(model: Model, stretches: np.ndarray) -> np.ndarray:
    """[stretches, WINDOW, 2]: where the model's car is after each step, less where Bullet's is."""
    bodies, seats, first = np.zeros(len(stretches), BODY), np.zeros(len(stretches), SEAT), stretches[:, 0].T
    bodies["x"], bodies["y"], bodies["heading"], bodies["speed"], seats["slip"], bodies["turn_rate"] = first[:AGE]
    bodies["ux"], bodies["uy"] = np.cos(first[HEADING]), np.sin(first[HEADING])
    seats[["power", "brakes", "grip", "lock"]], seats["falling"] = (1, BRAKE_FORCE, 1, 1), FALL * (first[AGE] == 0)
    return _replay(model, bodies, seats, stretches) - stretches[:, 1:, :HEADING]


def last_errors(model: Model, stretches: np.ndarray) -> np.ndarray:
    return np.linalg.norm(misses(model, stretches)[:, -1], axis=1)


@numba.njit
def _replay(model: Model, bodies: np.ndarray, seats: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    places = np.empty((len(bodies), WINDOW, 2))
    for car in range(len(bodies)):
        for step in range(WINDOW):
            roll(
                model, bodies[car], seats[car], stretches[car, step, STEERING], stretches[car, step, THROTTLE], TOP_KMH
            )
            places[car, step, 0], places[car, step, 1] = bodies[car].x, bodies[car].y
    return places
