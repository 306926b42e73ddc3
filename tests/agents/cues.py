"""One-step tasks, one for each kind of space."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Cue(gymnasium.Env):
    """In its one step, the observation shows a bit, and the reward is 1 for the action that goes with it."""

    def __init__(self, observation_space, shown, action_space, wanted):
        self.observation_space = observation_space
        self.shown = shown
        self.action_space = action_space
        self.wanted = wanted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.shown[self.bit], {}

    def step(self, action):
        assert action in self.action_space
        return self.shown[0], 1 - float(np.abs(action - np.array(self.wanted[self.bit])).mean()), True, False, {}


def lit(shape, index, value):
    image = np.zeros(shape, np.uint8)
    image[index] = value
    return image


VECTOR = spaces.Box(0, 2000, (1,)), np.array([[1000], [1001]], np.float32)  # It is useless unless normalised.
DISCRETE = spaces.Discrete(2, start=5), [5, 6]
BOARD = spaces.Box(0, 9, (3, 3), np.uint8), [lit((3, 3), (0, 0), 4), lit((3, 3), (0, 0), 5)]
CUES = {
    "discrete": (*VECTOR, *DISCRETE, {}),
    "multi_discrete": (*VECTOR, spaces.MultiDiscrete([2, 3]), [[0, 2], [1, 0]], {}),
    "multi_binary": (*VECTOR, spaces.MultiBinary(2), [[0, 1], [1, 0]], {}),
    "box": (*VECTOR, spaces.Box(2, 4, (1,)), [[2.4], [3.6]], {}),
    "dict": (
        spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiBinary(2)),
        [{"a": a, "b": np.ones(2, np.int8)} for a in (0, 1)],
        *DISCRETE,
        {},
    ),
    "image": (
        spaces.Box(0, 255, (36, 36, 3), np.uint8),
        [lit((36, 36, 3), (..., c), 255) for c in (0, 1)],
        *DISCRETE,
        {"learning_rate": 5e-4, "epochs": 2},
    ),
    "board_cnn": (*BOARD, *DISCRETE, {"net": "cnn", "learning_rate": 1e-3}),
    "board_transformer": (*BOARD, *DISCRETE, {"net": "transformer", "share_trunk": True, "learning_rate": 1e-3}),
}
