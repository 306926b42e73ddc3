"""A user's game as data, and the kernel that its three functions make."""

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
from parenv.envs.jit.decorators import RULE_OPTIONS, kernel
from parenv.envs.jit.decorators import rule as unchecked_rule
from parenv.options import suggestion

Function = Callable[..., Any]
STEPS = "_steps"


@dataclass(frozen=True, repr=False)
class Rules:
    """See `register_game`."""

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
        """One world: parenv's fields and the user's. Numba's records hold no boolean arrays, so those are bytes."""
        fields = {name: self.state[name] for name in self.state.names or ()}
        own = [(name, "u1" if it.shape and it.base.kind == "b" else it.base, it.shape) for name, it in fields.items()]
        return np.dtype([(STREAM, np.uint64), (STEPS, np.int64), *own], align=True)


def rule(function: Function) -> Function:
    """Mark a function that a game's rules call."""
    return numba.njit(function, boundscheck=True, **RULE_OPTIONS)


@cache
def bind(reset: Function, step: Function, observe: Function) -> tuple[Function, Function]:
    """Return the rule that advances one world, and the kernel that loops over all of them."""
    reset, step, observe = (rule(getattr(each, "py_func", each)) for each in (reset, step, observe))

    @unchecked_rule
    def tick(index: int, orders: Any, actions: Any, max_steps: int, worlds: Any, blank: Any, outputs: Any) -> None:
        observations, rewards, terminated, truncated = outputs
        world = worlds[index]
        if orders[index] == SKIP:
            return
        if orders[index] == RESET:
            stream = world._random
            worlds[index] = blank[0]
            world._random, rewards[index], terminated[index] = stream, 0.0, False
            reset(world)
        else:
            world._steps += 1
            rewards[index], terminated[index] = step(world, actions[index])
        truncated[index] = world._steps >= max_steps
        out = observations[index]
        for place in range(out.size):  # its memory may have held any earlier tick's
            out.flat[place] = 0
        observe(world, out)

    @kernel
    def advance(orders: Any, actions: Any, max_steps: int, worlds: Any, blank: Any, outputs: Any) -> None:
        for index in range(len(orders)):
            tick(index, orders, actions, max_steps, worlds, blank, outputs)

    return tick, advance
