"""The envs that the throughput figures are measured on."""

from typing import Any

import gymnasium
import numpy as np


class Frames(gymnasium.Env):
    """A nearly free env with Atari-sized observations, which measures the cost of moving them."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self) -> None:
        self.frame = np.zeros((4, 84, 84), np.uint8)
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.steps = 0
        return self.frame, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        self.frame[0, 0, 0] = self.steps % 256
        return self.frame, 0.0, False, self.steps == 1000, {}


class WithMask(gymnasium.Wrapper):
    """This puts an array in every info. Its key is not "action_mask", so that no contender spends time obeying it."""

    mask = np.ones(8, np.int8)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**arguments)[0], {"mask": self.mask}

    def step(self, action: int) -> tuple[Any, ...]:
        return *self.env.step(action)[:4], {"mask": self.mask}


def masked() -> gymnasium.Env:
    return WithMask(cartpole())


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def frozenlake() -> gymnasium.Env:
    return gymnasium.make("FrozenLake-v1")


def pong() -> gymnasium.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.make("ALE/Pong-v5")


WORKLOADS = {
    "cartpole": (cartpole, 32),
    "frozenlake": (frozenlake, 32),
    "cartpole-few": (cartpole, 4),
    "masked": (masked, 32),
    "frames": (Frames, 8),
    "pong": (pong, 4),
}
"""Each one's factory, and its envs for each core."""
