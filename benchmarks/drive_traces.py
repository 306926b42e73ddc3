"""How cars move in MetaDrive, and how the bicycle model moves from the same states with the same actions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from parenv.envs.drive.bicycle import BRAKE_FORCE, FALL_SUBSTEPS, TOP_KMH, Model, step_car
from parenv.envs.drive.slots import SLOT
from parenv.envs.metadrive import parallel_env
from parenv.envs.traffic.records import BODY, SUBSTEP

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
    """[segments, WINDOW + 1, 9]: Bullet's cars and their actions, from every tenth step on. None holds an ending."""
    env, episodes = parallel_env(**options), defaultdict(list)
    observations = env.reset(seed=seed)[0]
    for _ in range(steps):
        actions = drive(np.array([observations[agent] for agent in env.agents])).clip(-1, 1)
        for agent, state, action in zip(env.agents, state_of(env._world._vehicles), actions, strict=True):
            episodes[agent].append([*state, len(episodes[agent]), *action])
        observations = env.step(dict(zip(env.agents, actions, strict=True)))[0]
    env.close()
    return np.array(
        [
            episode[start : start + WINDOW + 1]
            for episode in episodes.values()
            for start in range(0, len(episode) - WINDOW, 10)
        ]
    )


def position_errors(model: Model, segments: np.ndarray, reverses: bool = False) -> np.ndarray:
    """[segments, WINDOW, 2]: where the model's car is after each step, less where Bullet's is."""
    bodies, slots, first = np.zeros(len(segments), BODY), np.zeros(len(segments), SLOT), segments[:, 0].T
    bodies["x"], bodies["y"], bodies["heading"], bodies["speed"], slots["slip"], bodies["turn_rate"] = first[:AGE]
    bodies["ux"], bodies["uy"] = np.cos(first[HEADING]), np.sin(first[HEADING])
    slots[["power", "brakes", "grip", "lock"]], slots["falling"] = (
        (1, BRAKE_FORCE, 1, 1),
        FALL_SUBSTEPS * (first[AGE] == 0),
    )
    return _replay(model, bodies, slots, segments, reverses) - segments[:, 1:, :HEADING]


def last_errors(model: Model, segments: np.ndarray, reverses: bool = False) -> np.ndarray:
    return np.linalg.norm(position_errors(model, segments, reverses)[:, -1], axis=1)


@numba.njit
def _replay(model: Model, bodies: np.ndarray, slots: np.ndarray, segments: np.ndarray, reverses: bool) -> np.ndarray:
    positions = np.empty((len(bodies), WINDOW, 2))
    for car in range(len(bodies)):
        for step in range(WINDOW):
            step_car(
                model,
                bodies[car],
                slots[car],
                segments[car, step, STEERING],
                segments[car, step, THROTTLE],
                TOP_KMH,
                reverses,
            )
            positions[car, step, 0], positions[car, step, 1] = bodies[car].x, bodies[car].y
    return positions
