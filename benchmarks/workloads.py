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


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def frozenlake() -> gymnasium.Env:
    return gymnasium.make("FrozenLake-v1")


def pong() -> gymnasium.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.make("ALE/Pong-v5")


WORKLOADS = {"cartpole": (cartpole, 32), "frozenlake": (frozenlake, 32), "pong": (pong, 4), "frames": (Frames, 8)}
"""Each one's factory, and its envs for each core."""
