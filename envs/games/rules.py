"""A user's game as data, and the rule that its three functions make."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numba
import numpy as np
from gymnasium import Space, spaces

from parenv.batch.protocol import RESET, SKIP
from parenv.batch.stores import FIXED_SIZE
from parenv.envs.games.rng import STREAM
from parenv.envs.jit import decorators
from parenv.envs.jit.batch import Outputs
from parenv.options import suggestion

Function = Callable[..., Any]


@dataclass(frozen=True, repr=False)
class Rules:
    """The arguments of `register_game`, checked."""

    state: np.dtype
    reset: Function
    step: Function
    observe: Function
    observation_space: Space
    action_space: Space
    infos: tuple[str, ...]
    render: Function | None
    metadata: dict[str, Any]

    def __post_init__(self) -> None:
        names = self.state.names
        if not names or any(name.startswith("_") or self.state[name].base.kind not in "biuf" for name in names):
            raise TypeError(
                "state must list numeric fields whose names do not start with _, "
                f'such as [("x", np.int64), ("board", np.uint8, (4, 4))], not {self.state}'
            )
        for name in self.infos:
            if name not in names:
                raise ValueError(f"infos must name fields of the state, and {name!r} is none{suggestion(name, names)}")
        if not (isinstance(self.observation_space, FIXED_SIZE) and self.observation_space.shape):
            raise TypeError(f"a game observes one array, such as a Box of shape (1,), not {self.observation_space}")
        if not isinstance(self.action_space, spaces.Discrete | spaces.Box):
            raise TypeError(f"a game's action space is Discrete or Box, not {self.action_space}")

    @property
    def record(self) -> np.dtype:
        """One world's dtype: parenv's fields and the user's. Boolean arrays, which Numba's records lack, are bytes."""
        types = {name: self.state[name] for name in self.state.names or ()}
        fields = [(name, "u1" if it.shape and it.base.kind == "b" else it.base, it.shape) for name, it in types.items()]
        return np.dtype([(STREAM, np.uint64), ("_steps", np.int64), *fields], align=True)


def rule(function: Function) -> Function:
    """Mark a function that a game's rules call. It is compiled with them, and on a CPU its indices are checked."""
    return numba.njit(function, boundscheck=True, **decorators.RULE_OPTIONS)


@cache
def bind(reset: Function, step: Function, observe: Function) -> Function:
    """Compile a game's three functions into the rule that advances one world.

    That rule's `state` is the worlds' records, and one more record that is all zeros.
    """
    reset, step, observe = (rule(getattr(each, "py_func", each)) for each in (reset, step, observe))

    @decorators.rule
    def step_world(index: int, orders: np.ndarray, actions: np.ndarray, limit: int, state: Any, out: Outputs) -> None:
        worlds, blank = state
        world = worlds[index]
        if orders[index] == SKIP:
            return
        if orders[index] == RESET:
            stream = world._random
            worlds[index] = blank[0]
            world._random = stream
            out.rewards[index], out.terminated[index] = 0.0, False
            reset(world)
        else:
            world._steps += 1
            out.rewards[index], out.terminated[index] = step(world, actions[index])
        out.truncated[index] = world._steps >= limit
        obs = out.observations[index]
        for position in range(obs.size):  # Its memory may hold any earlier step's observation.
            obs.flat[position] = 0
        observe(world, obs)

    return step_world
