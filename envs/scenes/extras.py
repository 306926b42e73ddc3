"""A user's own observations and rewards, which both simulators and the demonstrations share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes.records import POSE_KEYS, Sensors
from parenv.envs.scenes.sensing import extra_columns, observation_space


class Cars(NamedTuple):
    """Some cars, each at one instant. They may be from any scenes and frames. Each array is [cars], but for `obs`.

    Attributes:
        obs: The observation [cars, values]. For `extra_observation`, it lacks the values that are being added.
        x, y, heading, speed: The pose, in the file's coordinates, radians and m/s.
        frame, scene, track: The frame, the scene's number in the `SceneSet`, and the car's index among its tracks.
    """

    obs: np.ndarray
    x: np.ndarray
    y: np.ndarray
    heading: np.ndarray
    speed: np.ndarray
    frame: np.ndarray
    scene: np.ndarray
    track: np.ndarray


ExtraObservation = Callable[[Cars], np.ndarray]
ExtraReward = Callable[[Cars, np.ndarray], np.ndarray]


def count_extra_values(function: ExtraObservation, sensors: Sensors) -> int:
    """Return the number of values that `function` adds to what `sensors` give, by calling it on one car of zeros."""
    obs = np.zeros((1, *observation_space(sensors).shape), np.float32)
    with np.errstate(all="ignore"):
        shape = np.shape(function(Cars(obs, *np.zeros((4, 1)), *np.zeros((3, 1), np.int64))))
    if len(shape) not in (1, 2) or shape[0] != 1 or 0 in shape:
        raise ValueError(f"extra_observation must return an array [cars, values], but for one car its shape is {shape}")
    return shape[-1]


def add_observation(function: ExtraObservation, sensors: Sensors, obs: np.ndarray, poses: dict[str, Any]) -> None:
    """Write what `function` gives into its place in `obs` [cars, values]."""
    columns = extra_columns(sensors)
    if len(obs):
        values = np.asarray(function(_cars(np.delete(obs, columns, axis=1), poses)))
        values = values[:, None] if values.ndim == 1 else values
        obs[:, columns] = _checked("extra_observation", values, (len(obs), sensors.extra))


def extra_rewards(function: ExtraReward, obs: np.ndarray, poses: dict[str, Any], actions: np.ndarray) -> np.ndarray:
    """Return what `function` gives for some cars that have just taken `actions`."""
    if not len(obs):
        return np.zeros(0)
    return _checked("extra_reward", np.asarray(function(_cars(obs.copy(), poses), actions.clip(-1, 1))), (len(obs),))


def _cars(obs: np.ndarray, poses: dict[str, Any]) -> Cars:
    return Cars(obs, *(poses[key].copy() for key in POSE_KEYS))


def _checked(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape != shape:
        raise ValueError(f"{name} must return an array of shape {shape} for {shape[0]} cars, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} returned a NaN or an infinity; look for a division by a speed or a distance of 0")
    return values
