"""A compiled game as a single Gymnasium env, and as a vector env on the CPU or on a GPU."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from parenv.batch.single import SingleWorldEnv
from parenv.envs.jit.batch import CompiledBatch
from parenv.errors import require_extra
from parenv.make import make_compiled
from parenv.options import OPTION_NAMES, Options, check_count, check_keywords

Game = Callable[..., CompiledBatch]
"""Takes the number of worlds, and then the game's options."""


class CompiledEnv(SingleWorldEnv):
    """One world of a compiled game. A subclass names the `game`, whose options the constructor takes."""

    game: ClassVar[Game]
    action_hint: ClassVar[str] = ""
    """The end of the error message for an invalid action."""

    def __init__(self, **options: Any) -> None:
        super().__init__(batch := type(self).game(1, **options))
        self.metadata = batch.spec.metadata

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take a step. The kernels trust a `Discrete` action, so it is checked here, as a vector env checks it."""
        space, value = self.action_space, np.asarray(action)
        is_number = value.shape == () and value.dtype.kind in "biuf"  # `SingleWorldEnv` refuses anything else.
        if isinstance(space, spaces.Discrete) and is_number and not 0 <= value.item() - int(space.start) < int(space.n):
            raise ValueError(f"got the action {action!r}, but the action space is {space}{self.action_hint}")
        return super().step(action)


def make_game(game: Game, /, num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> Any:
    """Make a `VecEnv` of `game`, or a `CudaVecEnv` if `kwargs` name a CUDA device.

    With `game` bound, this is a vector entry point for `parenv.make_vec` and `gymnasium.make_vec`.
    """
    device = str(kwargs.pop("device", "cpu"))
    if device == "cpu":
        return make_compiled(game, num_envs, backend, kwargs)
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise ValueError(f"a game's device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    check_count("num_envs", num_envs)
    options = Options.parse({name: kwargs.pop(name) for name in OPTION_NAMES & kwargs.keys()})
    check_keywords(game, kwargs)
    defaults = vars(Options(copy=options.copy)) | {"backend": "auto"}
    for name, value in (vars(options) | {"backend": backend}).items():
        if value != defaults[name]:
            raise ValueError(f"a game on a GPU has no workers and resets on the next step; leave {name} out")
    require_extra("cuda", "torch")
    from parenv.envs.jit.cuda.binding import open_device
    from parenv.envs.jit.cuda.vector import CudaVecEnv

    torch_device = open_device(device)
    return CudaVecEnv(game(int(num_envs), **kwargs), torch_device, options.copy)
